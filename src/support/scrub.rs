//! Takes secrets out of a text: those that are known, and those that look like one.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use anyhow::Result;
use regex::bytes::Regex;

use super::KnownSecrets;
use super::spellings::{DISTINCT, spellings};
use crate::report::{HIDDEN, hidden_ranges};

/// In each of these patterns, the group matches the secret.
const PATTERNS: [&str; 8] = [
    // A JSON web token, such as a service account's.
    r"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    // A bootstrap token. Its first half is its public name.
    r"\b[a-z0-9]{6}\.([a-z0-9]{16})\b",
    r"(AGE-SECRET-KEY-[0-9A-Z-]+)",
    r"(?i)\bbearer[ \t]+([\w.~+/=-]{8,})",
    r#"(?i)authorization[\\"'\]:= \[]+(?:basic|token)[ \t]+([\w.~+/=-]+)"#,
    // A value whose name says what it is, in a flag, a query, a variable, YAML or JSON.
    concat!(
        r#"(?i)(?:password|passwd|passphrase|secret|token|credentials?|signature|(?:api|access|secret|private)[_-]?key|key-data"#,
        r"|[_.-](?:pass|pwd|pw)|(?-i:[a-z]P)(?:ass|wd|w))",
        r#"\\?["']?[ \t]*[:=][ \t]*(\\"[^"\n]*"|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?:[^\s"'&\\]|\\[^\s"])+)"#,
    ),
    r"(?i)--[\w-]*(?:password|passphrase|secret|token|\b(?:pass|pwd|pw))[ \t]+([^\s-]\S*)",
    // The last line of a key whose start is no longer in the log.
    r"([\w+/=]+)\r?\n[^\n]*-----END [A-Z ]*PRIVATE KEY",
];
/// A key of 32 bytes is this long in base64.
const BASE64_RUN: &str = r"(?-u)[A-Za-z0-9+/]{43,}={0,2}";

pub struct Scrubber {
    known: AhoCorasick,
    patterns: Vec<Regex>,
    base64: Option<Regex>,
}

impl Scrubber {
    /// Finds only the keys that may not leave their host.
    pub fn of_keys(known: &KnownSecrets) -> Result<Self> {
        Self::finding(known.keys.iter())
    }

    pub fn new(known: &KnownSecrets) -> Result<Self> {
        let values = known.keys.iter().chain(&known.secrets);
        let patterns = PATTERNS.map(|pattern| Regex::new(&format!("(?-u){pattern}")));
        Ok(Self {
            patterns: patterns.into_iter().collect::<Result<_, _>>()?,
            base64: Some(Regex::new(BASE64_RUN)?),
            ..Self::finding(values.chain(known.private_settings()))?
        })
    }

    fn finding<'a>(values: impl Iterator<Item = &'a String>) -> Result<Self> {
        let all: BTreeSet<Vec<u8>> = values.flat_map(|value| spellings(value)).collect();
        let known = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA))
            .build(all)?;
        Ok(Self {
            known,
            patterns: Vec::new(),
            base64: None,
        })
    }

    pub fn scrub(&self, text: &str) -> String {
        hide(text, self.secrets_in(text))
    }

    /// Scrubs a text, and also hides the values in `more`, which count only for this text.
    pub fn scrub_with(&self, more: &KnownSecrets, text: &str) -> Result<String> {
        let more = Self::finding(more.secrets.iter().chain(more.private_settings()))?;
        Ok(hide(
            text,
            [self.secrets_in(text), more.secrets_in(text)].concat(),
        ))
    }

    /// Every secret is sought in the text as it came, so that hiding one secret cannot keep another from being found.
    fn secrets_in(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges = self.known_in(text.as_bytes());
        if let Some(base64) = &self.base64 {
            ranges.extend(hidden_ranges(text));
            let runs = base64.find_iter(text.as_bytes());
            ranges.extend(
                runs.filter(|run| is_random(run.as_bytes()))
                    .map(|run| run.range()),
            );
        }
        for pattern in &self.patterns {
            let found = pattern.captures_iter(text.as_bytes());
            let ranges_found = found.filter_map(|groups| Some(groups.get(1)?.range()));
            ranges.extend(ranges_found.map(|range| within_quotes(text.as_bytes(), range)));
        }
        ranges
    }

    fn known_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let is_in_word = |at: Option<usize>| {
            at.and_then(|at| text.get(at))
                .is_some_and(u8::is_ascii_alphanumeric)
        };
        let found = self.known.find_overlapping_iter(text).map(|it| it.range());
        let found = found.filter(|range| {
            range.len() >= DISTINCT
                || !(is_in_word(range.start.checked_sub(1)) || is_in_word(Some(range.end)))
        });
        found.collect()
    }
}

/// Whether a run of base64 letters looks random. A digest has no capitals, and a long name has no digits.
fn is_random(run: &[u8]) -> bool {
    let kinds = [
        u8::is_ascii_uppercase,
        u8::is_ascii_lowercase,
        u8::is_ascii_digit,
    ];
    kinds.iter().all(|kind| run.iter().any(kind))
}

/// Narrows a range to the inside of its quotes, so that scrubbed JSON is still JSON.
fn within_quotes(text: &[u8], range: Range<usize>) -> Range<usize> {
    let quote = match text[range.clone()] {
        [b'\\', b'"', .., b'\\', b'"'] => 2,
        [b'"', .., b'"'] | [b'\'', .., b'\''] => 1,
        _ => 0,
    };
    range.start + quote..range.end - quote
}

fn hide(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    let mut shown = String::with_capacity(text.len());
    let mut done = 0;
    for (index, range) in ranges.iter().enumerate() {
        let start = text.floor_char_boundary(range.start);
        if start > done || index == 0 {
            shown += &text[done..start];
            shown += HIDDEN;
        }
        done = done.max(text.ceil_char_boundary(range.end));
    }
    shown + &text[done..]
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::json;

    use super::*;

    fn knowing(secrets: &[&str]) -> Scrubber {
        let mut known = KnownSecrets::default();
        for secret in secrets {
            known.learn_secret(&json!({ "data": { "a": BASE64_STANDARD.encode(secret) } }));
        }
        Scrubber::new(&known).unwrap()
    }

    #[test]
    fn secrets_that_overlap_are_hidden_whole_and_a_short_one_only_as_a_word() {
        let scrubber = knowing(&["postgres", "postgres and ünïcode", "tide"]);
        assert_eq!(
            scrubber.scrub("a postgres and ünïcode b tide, tides"),
            "a (hidden) b (hidden), tides"
        );
    }

    #[test]
    fn a_secret_is_found_at_any_offset_within_base64() {
        let scrubber = knowing(&["open sesame"]);
        for user in ["", "a", "ab"] {
            let shown = scrubber.scrub(&BASE64_STANDARD.encode(format!("{user}:open sesame!")));
            assert!(
                shown.contains(HIDDEN) && shown.len() <= HIDDEN.len() + 8,
                "{shown}"
            );
        }
    }

    #[test]
    fn what_looks_like_a_secret_is_hidden() {
        let scrubber = knowing(&[]);
        for line in [
            "Authorization: Bearer xxS3CRxx",
            r#"{"Authorization":["Basic S3CR"]}"#,
            "eyJhbGciOiJS.eyJzdWIiOiJ4.S3CR",
            "join with abcdef.s3cr456789abcdef now",
            "dial postgres://me:S3CR@db:5432/a",
            "GET /a?b=c&access_token=S3CR&d",
            r#"msg="{\"password\": \"a S3CR\"}""#,
            "DB_PASSWORD='a S3CR'",
            "run --client-secret S3CR --other",
            "t -----BEGIN EC PRIVATE KEY-----\nt S3CR\nt -----END EC PRIVATE KEY-----",
            "t S3CR==\nt -----END PRIVATE KEY-----",
            "AGE-SECRET-KEY-1S3CR",
            "key q0Zr+S3CR/abcdefghijklmnopqrstuvwxyzABCDEFG=",
        ] {
            let shown = scrubber.scrub(line).to_uppercase();
            assert!(!shown.contains("S3CR"), "{shown}");
        }
    }

    #[test]
    fn an_ordinary_log_stays_as_it_is() {
        let log = "I0101 10:00:00.1 1 kubelet.go:12] \"SyncLoop ADD\" pods=[\"kube-system/etcd-cp-1\"]\n\
            Get \"https://10.0.0.11:6443/api/v1/namespaces/kube-system/secrets?limit=500\": connection refused\n\
            image a.example/b@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08\n\
            --token-auth-file=/etc/tokens.csv --enable-bootstrap-token-auth=true\n";
        assert_eq!(knowing(&[]).scrub(log), log);
    }
}
