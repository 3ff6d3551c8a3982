//! `[kube-proxy]`. One DaemonSet serves all nodes.

use super::reader::At;
use crate::spec::load::Value;
use crate::spec::load::key::{Key, Scope, optional, section};
use crate::spec::load::shape::Shape::Foreign;

pub const SECTION: Key = section("kube-proxy", &[KUBE_PROXY], "kube-proxy.").scope(Scope::Version);

const KUBE_PROXY: &[Key] = &[optional(
    "config",
    Foreign,
    "KubeProxyConfiguration fields.",
)];

pub(super) fn config(at: At<'_>) -> Value {
    at.get("config").document()
}
