//! OpenSSH's allowed signers format, as ssh-keygen(1) describes it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use ssh_key::PublicKey;

/// The namespace of kubebale's signatures, as `ssh-keygen -Y sign -n` takes it.
pub const NAMESPACE: &str = "kubebale";

/// One line of the file, which allows one key.
struct Line<'a> {
    principals: &'a str,
    options: Vec<&'a str>,
    key: PublicKey,
}

/// Parses each line that is not blank or a comment, and gives it with its number.
fn lines(text: &str) -> impl Iterator<Item = (usize, Result<Line<'_>>)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let listing = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    listing.map(|(number, line)| (number, parse(line, number)))
}

fn parse(line: &str, number: usize) -> Result<Line<'_>> {
    let words = split_unquoted(line, char::is_whitespace);
    let key_at = |at: usize| PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok();
    let (principals, options, key) = match (&words[..], key_at(1), key_at(2)) {
        ([principals, ..], Some(key), _) => (*principals, Vec::new(), key),
        ([principals, options, ..], _, Some(key)) => {
            (*principals, split_unquoted(options, |c| c == ','), key)
        }
        _ => bail!("line {number} is not `NAME [OPTIONS] KEY-TYPE KEY`: correct it"),
    };
    ensure!(
        !(options.iter()).any(|option| option.eq_ignore_ascii_case("cert-authority")),
        "line {number} is a cert-authority, which kubebale does not support: list the signer's own key"
    );
    Ok(Line {
        principals,
        options,
        key,
    })
}

/// Returns the principals of the first line that allows `key` at `now`.
pub fn principal(text: &str, key: &PublicKey, now: Timestamp) -> Result<String> {
    let (mut refusal, mut passed_over) = (None, None);
    for (number, line) in lines(text) {
        match line {
            Err(error) => drop(passed_over.get_or_insert(error)),
            Ok(line) if line.key.key_data() == key.key_data() => {
                match line.options.iter().try_for_each(|it| check(it, now)) {
                    Ok(()) => return Ok(line.principals.trim_matches('"').to_owned()),
                    Err(error) => refusal = Some(error.context(format!("line {number}"))),
                }
            }
            Ok(_) => {}
        }
    }
    Err(refusal
        .or(passed_over)
        .unwrap_or_else(|| anyhow!("if you trust that key, add a line `NAME KEY-TYPE KEY`")))
}

/// Fails unless every line is well formed, and one of them allows its key at some time.
pub fn validate(text: &str) -> Result<()> {
    let mut allows_any = false;
    for (number, line) in lines(text) {
        let mut allows = true;
        for option in line?.options {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = value.trim_matches('"');
            let checked = match &*name.to_ascii_lowercase() {
                "namespaces" => {
                    allows &= lists_namespace(value);
                    Ok(())
                }
                "valid-after" | "valid-before" => time(value).map(drop),
                _ => check(option, Timestamp::UNIX_EPOCH),
            };
            checked.with_context(|| format!("line {number}"))?;
        }
        allows_any |= allows;
    }
    ensure!(
        allows_any,
        "no line lists a key for the namespace {NAMESPACE}"
    );
    Ok(())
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
        // An unknown option might be a restriction, so it cannot be ignored.
        _ => bail!("the option {name:?} is unknown: use namespaces, valid-after or valid-before"),
    }
    Ok(())
}

/// Whether the patterns allow kubebale's namespace. They may use `*` and `?`, and a matching pattern that starts with
/// `!` overrules the rest.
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

/// Parses a time as UTC. OpenSSH takes local time if there is no `Z`, but every node must reach the same verdict.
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
