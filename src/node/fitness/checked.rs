//! The result of one check of a host.

use serde::Serialize;

#[derive(Serialize)]
pub struct Checked {
    pub name: &'static str,
    pub ok: bool,
    pub message: String,
}

/// A check gives what it has found, or else the fault and its fix.
pub type Outcome = Result<String, String>;

impl Checked {
    pub fn new(name: &'static str, outcome: Outcome) -> Self {
        let ok = outcome.is_ok();
        let (Ok(message) | Err(message)) = outcome;
        Self { name, ok, message }
    }
}
