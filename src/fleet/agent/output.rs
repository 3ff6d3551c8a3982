//! The agent's standard output, which carries its frames to the operator.

use std::io;

use crate::fleet::protocol::frame::{self, Frame};

pub fn send(frame: &Frame, bytes: &[u8]) -> io::Result<()> {
    frame::write(io::stdout().lock(), frame, bytes)
}

/// Sends kubebale's own log to the operator.
pub struct ToOperator;

impl log::Log for ToOperator {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("kubebale")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            drop(send(&Frame::Log(record.args().to_string()), &[]));
        }
    }

    fn flush(&self) {}
}
