//! How kubebale runs itself as a step into the sandbox, and how such a step reports back.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::trial::job::Event;

/// The hidden command through which kubebale runs itself.
pub const COMMAND: &str = "sandbox";

pub fn step_command(step: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("kubebale").args([COMMAND, step]);
    command
}

pub fn emit(event: &Event) {
    if let Ok(line) = serde_json::to_string(event) {
        // A failed write needs no handling: if nobody listens, the input has closed too, which ends the sandbox.
        drop(writeln!(io::stdout().lock(), "{line}"));
    }
}
