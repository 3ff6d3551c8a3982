//! `[scheduler]`, which has only the keys that components share.

use super::tweaks::{KUBERNETES, POD, PROCESS};
use crate::spec::load::key::{Key, section};

pub const SECTION: Key = section("scheduler", &[PROCESS, KUBERNETES, POD], "kube-scheduler.");
