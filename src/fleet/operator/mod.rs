//! The operator's side. A result becomes a goal, and the hosts' answers an inventory. The planner says what comes
//! next, and the executor does that over a transport.

mod backup;
mod calls;
pub mod deploy;
mod executor;
pub mod goal;
mod inventory;
pub mod maintenance;
mod outcomes;
mod planner;
mod prediction;
mod release;
pub mod report;
pub mod restore;
mod ssh;
pub mod step;
pub mod support;
pub mod transport;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::change::Waiver;
use crate::compile::Observer;
use crate::model::Destination;
use crate::pki::seal::Identities;

pub use backup::{BackedUp, backup};
pub use deploy::deploy;
pub use goal::{Batch, Rollout};
pub use maintenance::{Maintained, defrag, reboot};
pub use report::Deployed;
pub use restore::{Origin, Restored, Source, restore};

/// How to reach the hosts of a result.
pub struct Access {
    pub result: PathBuf,
    /// Each pool's name, with one of its hosts.
    pub pool_hosts: Vec<(String, Destination)>,
    pub ssh_config: Option<PathBuf>,
    pub signers: Option<PathBuf>,
    /// The keys that open sealed archives. An archive that none of them opens is left to its host.
    pub identities: Identities,
    /// Builds of kubebale for the hosts on which this one does not run.
    pub agents: Vec<PathBuf>,
    /// How long each node, drain or member is waited for.
    pub timeout: Duration,
    /// How many hosts are worked on at once.
    pub parallel: usize,
    pub now: Timestamp,
}

/// The options of every command that changes hosts.
pub struct RunOptions {
    pub access: Access,
    pub waiver: Waiver,
    pub is_dry_run: bool,
}

/// The person at the terminal.
pub trait Operator: Observer {
    /// Shows a plan, and fails unless it is accepted.
    fn confirm(&self, plan: &str) -> Result<()>;

    fn password(&self, prompt: &str) -> Result<String>;
}
