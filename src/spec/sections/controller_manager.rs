//! `[controller-manager]`.

use super::reader::At;
use super::tweaks::{KUBERNETES, POD, PROCESS};
use crate::model::NodePath;
use crate::report::Sourced;
use crate::spec::tree::shape::Shape::Text;
use crate::spec::tree::shape::{Key, optional, section};

pub const SECTION: Key = section(
    "controller-manager",
    &[CONTROLLER_MANAGER, PROCESS, KUBERNETES, POD],
    "Settings of kube-controller-manager.",
);

const CONTROLLER_MANAGER: &[Key] = &[optional(
    "flex-volume-dir",
    Text,
    "The folder of FlexVolume drivers, mounted writable.",
)];

pub(super) fn flex_volume_dir(at: At<'_>) -> Option<Sourced<NodePath>> {
    at.get("flex-volume-dir").parse()
}
