//! Tries a request again after a transient failure.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::http::StatusCode;

use crate::sys::environment;
use crate::sys::http::Transient;

const PAUSES: [Duration; 3] = [
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(4),
];
const LONGEST_WAIT_SECONDS: u64 = 60;

pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for pause in PAUSES {
        let error = match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let transient: Transient = error.downcast()?;
        std::thread::sleep(pause.max(transient.wait));
    }
    attempt()
}

/// The error for a server that cannot answer now.
pub fn busy(status: StatusCode, retry_after: Option<&str>) -> Error {
    let seconds = retry_after.and_then(seconds_asked).unwrap_or(0);
    if seconds > LONGEST_WAIT_SECONDS {
        return anyhow!(
            "the server answered {status}, and its Retry-After asks for {seconds} seconds: try again then"
        );
    }
    Error::new(Transient {
        problem: format!("the server answered {status}: try again later"),
        wait: Duration::from_secs(seconds),
    })
}

/// Parses `Retry-After`, which is a number of seconds or a date (RFC 9110, 10.2.3).
pub(super) fn seconds_asked(header: &str) -> Option<u64> {
    if let Ok(seconds) = header.trim().parse() {
        return Some(seconds);
    }
    let date = DateTimeParser::new().parse_timestamp(header).ok()?;
    u64::try_from(date.as_second() - environment::now().as_second()).ok()
}
