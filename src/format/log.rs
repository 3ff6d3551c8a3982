//! Finds the reason for a failure in a program's log.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value as Json;

const MOST_CHARACTERS: usize = 1500;

/// Matches the lines with which klog, cobra, Go's flags and runtime, zap and logrus report a fatal error.
static FATAL_ERROR: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(concat!(
        r#"command failed|^Error: |^error: |^F\d{4} |^panic: |^fatal error: |^containerd: |level=fatal|"#,
        r#"^flag provided but|^invalid (boolean )?value |"level":"(fatal|panic)"|failed to verify flags|"#,
        r#""Error starting controllers?"|"Error building controller context"|"Failed to start ContainerManager""#,
    ))
    .ok()
});
static KLOG_HEADER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"^[IWEF]\d{4} [^\]]*\] ("command failed" err=)?"#).ok());

/// Matches how kubebale, its HTTP client, the kernel, Go, etcd and Kubernetes report a timeout. The bare word would not
/// do, since many settings have it in their names.
static TIMEOUT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"has not ended after \d|no answer within \d|\btimeout: (global|connect|send|receive)|timed out|",
        r"temporarily unavailable|deadline exceeded|i/o timeout|handshake timeout|Handler timeout|",
        r"Timeout: request did not complete|in the time allotted|(?i:leader ?election lost)",
    ))
    .ok()
});

pub fn mentions_timeout(words: &str) -> bool {
    TIMEOUT.as_ref().is_some_and(|signs| signs.is_match(words))
}

/// Returns the last fatal error in a log, or else its last two lines.
pub fn last_words(log: &str) -> String {
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let is_fatal = |line: &&str| {
        FATAL_ERROR
            .as_ref()
            .is_some_and(|pattern| pattern.is_match(line))
    };
    let chosen: Vec<&str> = match lines.iter().rposition(is_fatal) {
        // klog writes a value of several lines as indented lines below.
        Some(at) if lines[at].ends_with("=<") => lines[at + 1..]
            .iter()
            .copied()
            .take_while(|line| line.starts_with('\t'))
            .collect(),
        Some(at) => vec![lines[at]],
        None => lines[lines.len().saturating_sub(2)..].to_vec(),
    };
    let plain: Vec<String> = chosen.into_iter().map(plain).collect();
    // The kubelet ends every complaint about its configuration with this, so it says nothing.
    let words = plain
        .join(" ")
        .replace(", path: &TypeMeta{Kind:,APIVersion:,}", "");
    words.chars().take(MOST_CHARACTERS).collect()
}

/// Strips the timestamp, source location and quoting from a log line.
pub fn plain(line: &str) -> String {
    if let Ok(record @ Json::Object(_)) = serde_json::from_str(line) {
        let parts: Vec<&str> = ["msg", "error", "err"]
            .iter()
            .filter_map(|field| record[field].as_str())
            .collect();
        return parts.join(": ");
    }
    let line = line.trim();
    let text = KLOG_HEADER
        .as_ref()
        .and_then(|header| header.find(line))
        .map_or(line, |found| &line[found.end()..]);
    serde_json::from_str(text).unwrap_or_else(|_| text.replace("\\\"", "\""))
}
