//! A systemd service that a feature owns or configures, and which files restart it.

use crate::model::{Restart, Stage};

pub struct Service {
    /// Of the unit, and of its program in `host.bin-dir`.
    pub name: &'static str,
    pub stage: Stage,
    pub runs: Runs,
    /// A template that sees `program`, and `network` for the target to wait for. `None` is a unit that the host brings.
    pub unit: Option<&'static str>,
    /// `None` is a program that the payload or the host brings.
    pub script: Option<&'static str>,
    /// Files and folders that it reads only at start, besides its unit and its program.
    pub reads: &'static [&'static str],
    /// Folders among those that it reads again by itself.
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
