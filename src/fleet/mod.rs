//! Manages many nodes over SSH, from a result alone. The `operator` decides, and each host runs a copy of kubebale, the
//! `agent`, so that every call to etcd or the API server is made from inside the cluster. They share only the
//! `protocol`.

mod agent;
mod backup;
mod operator;
mod protocol;
#[cfg(test)]
mod simulator;

pub use agent::serve;
pub use backup::file::Backup;
pub use operator::support::{SupportBundle, SupportOptions, support_bundle};
pub use operator::{
    Access, BackedUp, Batch, Deployed, Maintained, Operator, Origin, Restored, Rollout, RunOptions,
    Source, backup, defrag, deploy, reboot, restore,
};
pub use protocol::AGENT_COMMAND;
