//! The clock and environment variables. `clippy.toml` bans both elsewhere, so that none can reach a build unseen.

use std::ffi::OsString;

use jiff::Timestamp;

/// An empty variable counts as an unset one.
#[expect(
    clippy::disallowed_methods,
    reason = "the one place that reads the environment"
)]
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Returns the time in whole seconds.
#[expect(
    clippy::disallowed_methods,
    reason = "the one place that reads the clock"
)]
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_second(now.as_second()).unwrap_or(now)
}

/// Returns the time at the clock's full precision, to compare with a file's times.
#[expect(
    clippy::disallowed_methods,
    reason = "it decides only whether a file is read again"
)]
pub fn since_1970() -> std::time::Duration {
    let since = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH);
    since.unwrap_or_default()
}
