//! `[kube-proxy]`. One DaemonSet serves all nodes.

use super::reader::At;
use crate::spec::tree::Value;
use crate::spec::tree::shape::Shape::Foreign;
use crate::spec::tree::shape::{Key, Scope, optional, section};

pub const SECTION: Key =
    section("kube-proxy", &[KUBE_PROXY], "Settings of kube-proxy.").scope(Scope::Version);

const KUBE_PROXY: &[Key] = &[optional(
    "config",
    Foreign,
    "Fields to set in kube-proxy's KubeProxyConfiguration.",
)];

pub(super) fn config(at: At<'_>) -> Value {
    at.get("config").document()
}
