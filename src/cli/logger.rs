//! `--verbose`: prints kubebale's log records to standard error.

use std::io::{self, Write};
use std::time::Instant;

use indicatif::MultiProgress;
use log::{LevelFilter, Log, Metadata, Record};

use super::printable::printable;
use crate::report::Redactor;

struct Logger {
    start: Instant,
    redactor: Redactor,
    bars: MultiProgress,
}

pub fn install(redactor: Redactor, bars: MultiProgress) {
    let logger = Logger {
        start: Instant::now(),
        redactor,
        bars,
    };
    if log::set_boxed_logger(Box::new(logger)).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

impl Log for Logger {
    /// Other crates' records are left out, since they may hold headers and whole URLs.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("kubebale")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let seconds = self.start.elapsed().as_secs_f64();
            let text = printable(&self.redactor.redact(&record.args().to_string()));
            let line = format!("[{seconds:8.3}s] {text}\n");
            drop(
                self.bars
                    .suspend(|| io::stderr().write_all(line.as_bytes())),
            );
        }
    }

    fn flush(&self) {}
}
