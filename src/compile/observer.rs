//! Receives a command's notes, warnings and progress while it works, apart from its final report.

use indicatif::ProgressBar;

use super::Findings;

pub trait Observer: Sync {
    fn note(&self, text: &str);

    /// Says what is going on now. Unlike a note, it is of no use later.
    fn step(&self, text: &str) {
        self.note(text);
    }

    fn warning(&self, text: &str);

    /// Shows the findings that do not stop the command. There may be none.
    fn findings(&self, findings: &Findings);

    /// Starts a progress bar. `what` is a phrase such as "Packing the base".
    fn progress(&self, what: &str, total: u64, unit: Unit) -> ProgressBar;
}

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Items,
    /// The work is a few long waits, each of which has a note of its own.
    Steps,
}
