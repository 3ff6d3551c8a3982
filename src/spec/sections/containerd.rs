//! `[containerd]`.

use super::reader::At;
use crate::spec::tree::Value;
use crate::spec::tree::shape::Shape::{Bool, Foreign};
use crate::spec::tree::shape::{Key, Scope, default, optional, section};

pub const SECTION: Key = section("containerd", &[CONTAINERD], "Settings of containerd.")
    .scope(Scope::Role)
    .in_base();

const CONTAINERD: &[Key] = &[
    default(
        "manage",
        Bool,
        "true",
        "Whether kubebale writes containerd's `config.toml`. With `false`, the host keeps its own.",
    ),
    optional(
        "config",
        Foreign,
        "Settings that override those of the generated `config.toml`. That file has `version = 2`, which containerd 1.7 and 2 both read.",
    ),
];

/// Returns the user's settings, or `None` if kubebale is to leave the host's configuration alone.
pub(super) fn config(at: At<'_>) -> Option<Value> {
    let config = at.get("config");
    if at.get("manage").present()?.truth() {
        return Some(config.document());
    }
    config.refuse(
        "this has no effect with `manage = false`",
        "remove one of the two",
    );
    None
}
