//! The seam between a run and its hosts: SSH, a prediction of the answers, or the simulator.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use super::goal::Archive;
use crate::fleet::backup::Section;
use crate::fleet::protocol::{Answer, Request};
use crate::model::Destination;

pub trait Clock {
    /// The time since the run began.
    fn elapsed(&self) -> Duration;
}

pub trait Transport: Clock {
    /// Starts a call. Its reply always comes, if only to say that the deadline has passed.
    fn send(&mut self, call: Call);

    /// Waits for the next reply. With no call under way, this is how a run sleeps.
    fn receive(&mut self, limit: Duration) -> Option<Reply>;

    /// Returns the reason, once a lock that a call has taken is no longer held.
    fn lost_lock(&self) -> Option<String>;
}

pub struct Call {
    pub id: u32,
    /// The host's name in the run.
    pub host: String,
    pub destination: Destination,
    pub request: Request,
    /// What the request is for, as a log names it.
    pub purpose: &'static str,
    pub attachment: Attachment,
    /// How long the host may take to answer. While a file is under way, it counts from the last piece.
    pub deadline: Duration,
}

/// The file that goes with a request.
pub enum Attachment {
    None,
    /// A sealed archive is sent as it is, for the host to open.
    Sealed(Arc<Archive>),
    /// A public archive is sent as a delta to a host that has a base already.
    Archive {
        archive: Arc<Archive>,
        has_base: bool,
    },
    Snapshot(Arc<Section>),
    /// The host sends the file, which is written here.
    Download(File),
}

pub struct Reply {
    pub id: u32,
    pub answer: Result<Answer, Failure>,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// The host may or may not have carried the request out.
    NoAnswer(String),
    /// The host has answered with an error.
    Failed(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::NoAnswer(words) | Self::Failed(words)) = self;
        out.write_str(words)
    }
}

impl std::error::Error for Failure {}
