//! `[scheduler]`, which has only the keys that components share.

use super::tweaks::{KUBERNETES, POD, PROCESS};
use crate::spec::tree::shape::{Key, section};

pub const SECTION: Key = section(
    "scheduler",
    &[PROCESS, KUBERNETES, POD],
    "Settings of kube-scheduler.",
);
