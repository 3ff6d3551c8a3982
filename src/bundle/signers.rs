//! OpenSSH's allowed signers format, as ssh-keygen(1) describes it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use ssh_key::PublicKey;

use super::signature::NAMESPACE;

/// The principals of the first line that allows `key` at `now`.
pub fn principal(text: &str, key: &PublicKey, now: Timestamp) -> Result<String> {
    let (mut refusal, mut passed_over) = (None, None);
    for (line, number) in text.lines().map(str::trim).zip(1_usize..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let words = split_unquoted(line, char::is_whitespace);
        let key_at = |at: usize| PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok();
        let (principals, options, listed) = match (&words[..], key_at(1), key_at(2)) {
            ([principals, ..], Some(listed), _) => (principals, Vec::new(), listed),
            ([principals, options, ..], _, Some(listed)) => {
                (principals, split_unquoted(options, |c| c == ','), listed)
            }
            _ => {
                passed_over.get_or_insert(anyhow!(
                    "line {number} is not `NAME [OPTIONS] KEY-TYPE KEY`: correct it"
                ));
                continue;
            }
        };
        if options
            .iter()
            .any(|option| option.eq_ignore_ascii_case("cert-authority"))
        {
            passed_over.get_or_insert(anyhow!(
                "line {number} is a cert-authority, which kubebale does not support: list the signer's own key"
            ));
        } else if listed.key_data() == key.key_data() {
            match options.iter().try_for_each(|option| check(option, now)) {
                Ok(()) => return Ok(principals.trim_matches('"').to_owned()),
                Err(error) => refusal = Some(error.context(format!("line {number}"))),
            }
        }
    }
    Err(refusal
        .or(passed_over)
        .unwrap_or_else(|| anyhow!("if you trust that key, add a line `NAME KEY-TYPE KEY`")))
}

fn check(option: &str, now: Timestamp) -> Result<()> {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    let value = value.trim_matches('"');
    match &*name.to_ascii_lowercase() {
        "namespaces" => ensure!(
            lists_namespace(value),
            "its namespaces leave out {NAMESPACE}: add it"
        ),
        "valid-after" => ensure!(
            now >= time(value)?,
            "the key is not valid until {value}: check the clock"
        ),
        "valid-before" => ensure!(
            now <= time(value)?,
            "the key expired at {value}: sign with a current one"
        ),
        // It might be a restriction, so it cannot be ignored.
        _ => bail!("the option {name:?} is unknown: use namespaces, valid-after or valid-before"),
    }
    Ok(())
}

/// Patterns know `*` and `?`, and a match of one that starts with `!` overrules the rest.
fn lists_namespace(patterns: &str) -> bool {
    let matches = |pattern: &str| {
        let expression = regex::escape(pattern)
            .replace(r"\*", ".*")
            .replace(r"\?", ".");
        regex::Regex::new(&format!("^{expression}$"))
            .is_ok_and(|expression| expression.is_match(NAMESPACE))
    };
    patterns.split(',').any(matches)
        && !patterns
            .split(',')
            .filter_map(|one| one.strip_prefix('!'))
            .any(matches)
}

/// Always UTC, where OpenSSH takes local time without the `Z`: every node must reach the same verdict.
fn time(text: &str) -> Result<Timestamp> {
    let digits = text.strip_suffix(['Z', 'z']).unwrap_or(text);
    let is_whole =
        [8, 12, 14].contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
    let padded = is_whole.then(|| format!("{digits:0<14}"));
    let time = padded.and_then(|padded| {
        format!("{}T{}Z", padded.get(..8)?, padded.get(8..)?)
            .parse()
            .ok()
    });
    time.with_context(|| format!("{text:?} is not a time: write YYYYMMDD[HHMM[SS]]Z"))
}

fn split_unquoted(text: &str, is_gap: fn(char) -> bool) -> Vec<&str> {
    let mut quoted = false;
    let parts = text.split(|letter| {
        quoted ^= letter == '"';
        !quoted && is_gap(letter)
    });
    parts.filter(|part| !part.is_empty()).collect()
}
