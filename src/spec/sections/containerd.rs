//! `[containerd]`.

use super::reader::At;
use crate::spec::load::Value;
use crate::spec::load::key::{Key, Scope, default, optional, section};
use crate::spec::load::shape::Shape::{Bool, Foreign};

pub const SECTION: Key = section("containerd", &[CONTAINERD], "containerd.")
    .scope(Scope::Role)
    .in_base();

const CONTAINERD: &[Key] = &[
    default(
        "manage",
        Bool,
        "true",
        "`false` leaves the host's own `config.toml` alone.",
    ),
    optional(
        "config",
        Foreign,
        "Merged over the generated `config.toml`, which has `version = 2`: containerd 1.7 and 2 both read that.",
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
