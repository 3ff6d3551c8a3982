//! How long a watch waits, and whether it may take the node back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitOptions {
    pub timeout: Duration,
    pub may_revert: bool,
    /// A node that is well goes back all the same unless [`confirm`] is called within this time.
    pub confirm_within: Option<Duration>,
}

impl WaitOptions {
    pub(super) fn without_way_back(timeout: Duration) -> Self {
        Self {
            timeout,
            may_revert: false,
            confirm_within: None,
        }
    }
}
