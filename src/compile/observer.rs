//! What a command has to say while it works, apart from its report.

use indicatif::ProgressBar;

use super::Findings;

pub trait Observer: Sync {
    fn note(&self, text: &str);

    /// What is going on now, which is of no use to hear later.
    fn step(&self, text: &str) {
        self.note(text);
    }

    fn warning(&self, text: &str);

    /// Findings that do not stop the command. There may be none.
    fn findings(&self, findings: &Findings);

    /// `what` reads as "Packing the base" does.
    fn progress(&self, what: &str, total: u64, unit: Unit) -> ProgressBar;
}

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Items,
    /// A few long waits, each of which has a note of its own.
    Steps,
}
