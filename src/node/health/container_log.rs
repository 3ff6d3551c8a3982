//! Reads what a container that does not run has written.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use jiff::{SignedDuration, Timestamp};

const TAIL: u64 = 256 << 10;
/// containerd makes the log before it starts the program, so for this long an empty one shows no exit.
const START: SignedDuration = SignedDuration::from_secs(8);

/// Returns the log's end, without CRI's prefix on each line, or `None` if the program may be yet to start.
pub fn after_exit(path: &str, now: Timestamp) -> Option<String> {
    let mut file = File::open(path).ok()?;
    let metadata = file.metadata().ok()?;
    let written = Timestamp::try_from(metadata.modified().ok()?).ok()?;
    if metadata.len() == 0 && now.duration_since(written).abs() < START {
        return None;
    }
    let start = metadata.len().saturating_sub(TAIL);
    file.seek(SeekFrom::Start(start)).ok()?;
    let mut bytes = Vec::new();
    file.take(TAIL).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().filter_map(|line| line.splitn(4, ' ').nth(3));
    Some(lines.collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_and_empty_log_shows_no_exit() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let path = log.path().to_str().unwrap();
        let now = crate::sys::environment::now();
        assert_eq!(after_exit(path, now), None);
        assert_eq!(after_exit(path, now + START * 2).as_deref(), Some(""));

        std::fs::write(path, "2026-01-01T00:00:00Z stderr F Error: no\n").unwrap();
        assert_eq!(after_exit(path, now).as_deref(), Some("Error: no"));
    }
}
