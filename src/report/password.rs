//! Finds the password in a URL, however it is spelt. Few users escape one as the standard asks.

use std::ops::Range;

const QUOTES: [char; 3] = ['"', '\'', '`'];

/// The password of each URL in a text that has a scheme.
pub(super) fn url_passwords(text: &str) -> Vec<Range<usize>> {
    let found = after_schemes(text).filter_map(|start| {
        let range = password_at_start(&text[start..])?;
        Some(start + range.start..start + range.end)
    });
    found.collect()
}

/// What is hidden as a likely login, but is too unsure for a finding: the password in `user:password@host:port`,
/// and the token in `https://token@host`.
pub(super) fn likely_logins(text: &str) -> Vec<Range<usize>> {
    let mut logins = Vec::new();
    for word in text.split_whitespace().filter(|word| word.contains('@')) {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        let range = match word.split_once("://") {
            Some((scheme, rest)) => {
                let is_web = ["http", "https", "oci"]
                    .iter()
                    .any(|web| scheme.ends_with(web));
                let at = rest
                    .find(['@', '/', ':', '"', '\''])
                    .filter(|at| is_web && rest[*at..].starts_with('@'));
                at.map(|at| scheme.len() + 3..scheme.len() + 3 + at)
            }
            None => password_of_url(word).filter(|password| {
                let port = word[password.end..].split_once(':').map(|(_, port)| port);
                let is_quoted_apart = word[password.start..].starts_with(QUOTES);
                !is_quoted_apart
                    && port
                        .is_some_and(|port| port.starts_with(|first: char| first.is_ascii_digit()))
            }),
        };
        logins.extend(range.map(|range| start + range.start..start + range.end));
    }
    logins
}

/// Finds the password in a text that is meant as one URL, with or without a scheme.
pub fn password_of_url(url: &str) -> Option<Range<usize>> {
    let scheme = url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains(':'));
    let start = scheme.map_or(0, |(scheme, _)| scheme.len() + 3);
    let at = last_at(url)?;
    let colon = start + url.get(start..at)?.find(':')?;
    Some(colon + 1..at)
}

/// JSON may escape the slashes.
fn after_schemes(text: &str) -> impl Iterator<Item = usize> {
    let marks = text
        .match_indices("://")
        .chain(text.match_indices(r":\/\/"));
    marks.map(|(at, mark)| at + mark.len())
}

/// `host:5000/image@sha256:…` has a port and a digest.
fn last_at(text: &str) -> Option<usize> {
    let is_digest = |at: &usize| {
        ["@sha256:", "@sha512:"]
            .iter()
            .any(|mark| text[*at..].starts_with(mark))
    };
    text.rmatch_indices('@')
        .map(|(at, _)| at)
        .find(|at| !is_digest(at))
}

/// `rest` follows a scheme, and goes on past the URL's end.
fn password_at_start(rest: &str) -> Option<Range<usize>> {
    /// No login is longer, and the bound keeps a line of many URLs from taking quadratic time.
    const LONGEST: usize = 8 << 10;
    let line = rest[..rest.floor_char_boundary(LONGEST)].lines().next()?;
    let mut end = end_of_url(line);
    let colon = line[..end].find(':')?;
    if last_at(&line[..end]).is_none() && is_cut_in_password(line, colon) {
        let at = colon + line[colon..].find('@')?;
        end = at + end_of_url(&line[at..]);
    }
    let at = last_at(&line[..end])?;
    (colon < at).then_some(colon + 1..at)
}

/// A URL ends at a space, at the next URL, or at a quote that closes a text.
fn end_of_url(line: &str) -> usize {
    let ends = |(at, letter): &(usize, char)| {
        let next = line[at + letter.len_utf8()..].chars().next();
        let closes = next.is_none_or(|next| next.is_whitespace() || ",:;)]}>".contains(next));
        letter.is_whitespace()
            || (QUOTES.contains(letter) && closes)
            || line[*at..].starts_with("://")
    };
    line.char_indices()
        .find(ends)
        .map_or(line.len(), |(at, _)| at)
}

/// Whether the first colon follows a plain name, and is followed by neither a port nor a placeholder for one.
fn is_cut_in_password(line: &str, colon: usize) -> bool {
    let after = &line[colon + 1..];
    let past_digits = after.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let is_port = past_digits.len() < after.len() && !past_digits.starts_with(char::is_alphabetic);
    let is_placeholder =
        after.starts_with(|first: char| first.is_whitespace() || "${<%[*/\"'`".contains(first));
    !line[..colon].contains(['/', '[', '$', '{', '"']) && !is_port && !is_placeholder
}

#[cfg(test)]
mod tests {
    use crate::report::{holds_login, redact};

    #[test]
    fn a_password_is_hidden_whatever_it_holds() {
        for middle in [
            "'", "\"", "`", " ", "\", ", "@", "/", "#", "?", ":", "://", "\\", "é", "%27",
        ] {
            for (before, after) in [("", ""), ("a = \"", "\", b = \"me@x\""), ("see '", "' now")] {
                let text = format!("{before}http://u:S3CR{middle}ET@h:3128{after}");
                let stars = "*".repeat(6 + middle.len());
                assert_eq!(
                    redact(&text),
                    format!("{before}http://u:{stars}@h:3128{after}")
                );
                assert!(holds_login(text.as_bytes()), "{text}");
            }
        }
        for text in [
            "u:S3CR@h:3128",
            r"http:\/\/u:S3CR@h",
            "https://S3CR@h/a",
            "http://u:S3CR@h/a@sha256:0",
        ] {
            assert!(!redact(text).contains("S3CR"), "{text}");
        }
    }

    #[test]
    fn a_port_a_digest_or_an_address_is_no_password() {
        for text in [
            r#"{"url":"http://h:80","mail":"me@x"}"#,
            r#"{"url":"http://h","mail":"me@x"}"#,
            "http://h:80/a, or write to me@x",
            "https://h: no route, says me@x",
            "http://h:${PORT} for me@x",
            "http://[fd00::1]:80 for me@x",
            "oci://h:5000/a@sha256:00",
            "h/a:1@sha256:00",
            "ssh://core@h:22",
            "oidc:alice@example.com",
        ] {
            assert_eq!(redact(text), text);
            assert!(!holds_login(text.as_bytes()), "{text}");
        }
    }
}
