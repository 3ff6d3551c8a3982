//! Describes a systemd service that a feature owns or configures.

use crate::model::{Restart, Stage};

pub struct Service {
    /// The name of the unit, and of its program in `host.bin-dir`.
    pub name: &'static str,
    pub stage: Stage,
    pub runs: Runs,
    /// The unit's template, or `None` if the host brings the unit. It sees `program`, and `network` for the target to
    /// wait for.
    pub unit: Option<&'static str>,
    /// The service's script, or `None` if the payload or the host brings its program.
    pub script: Option<&'static str>,
    /// The files and folders that the service reads only at start, besides its unit and its program.
    pub reads: &'static [&'static str],
    /// The folders among `reads` that the service reloads by itself.
    pub reloads: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    Everywhere,
    OnControlPlane,
}

impl Runs {
    pub fn on(self, role: crate::model::Role) -> bool {
        self == Self::Everywhere || role == crate::model::Role::ControlPlane
    }
}

impl Service {
    pub fn restart(&self) -> Restart {
        Restart::new(self.stage, self.name)
    }
}
