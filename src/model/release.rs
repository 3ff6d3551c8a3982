//! The version of the user's own product.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::report::Invalid;

const MOST_NUMBERS: usize = 4;
const LONGEST: usize = 64;

/// A release is shown as it was typed, and compared by its meaning: `2` equals `v2.0.0`, and follows `2.0.0-rc.1`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Release {
    text: String,
    /// The dotted numbers, without any zeros at the end.
    numbers: Vec<u64>,
    maturity: Maturity,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Maturity {
    /// Each identifier after the `-`, split into runs of digits and of other characters.
    PreRelease(Vec<Vec<Run>>),
    Final,
}

/// Unlike in semver, the digits within a word count as a number, so that `rc10` follows `rc9`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Run {
    Number(u64),
    Word(String),
}

fn runs(identifier: &str) -> Vec<Run> {
    let bytes = identifier.as_bytes();
    let runs = bytes.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    runs.map(String::from_utf8_lossy)
        .map(|run| run.parse().map_or(Run::Word(run.into_owned()), Run::Number))
        .collect()
}

fn are_identifiers(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    text.split('.')
        .all(|part| !part.is_empty() && part.chars().all(is_plain))
}

/// Splits `text` at `mark` into its start and its identifiers. Returns `None` if the identifiers are malformed.
fn split_suffix(text: &str, mark: char) -> Option<(&str, Option<&str>)> {
    match text.split_once(mark) {
        Some((start, suffix)) => are_identifiers(suffix).then_some((start, Some(suffix))),
        None => Some((text, None)),
    }
}

impl Release {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let (bare, _build) = split_suffix(bare, '+')?;
        let (numbers, pre_release) = split_suffix(bare, '-')?;
        let numbers = numbers.split('.').map(|number| number.parse().ok());
        let mut numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
        if numbers.len() > MOST_NUMBERS || text.len() > LONGEST {
            return None;
        }
        while numbers.pop_if(|last| *last == 0).is_some() {}
        Some(Self {
            text: text.to_owned(),
            numbers,
            maturity: pre_release.map_or(Maturity::Final, |suffix| {
                Maturity::PreRelease(suffix.split('.').map(runs).collect())
            }),
        })
    }
}

impl FromStr for Release {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text).ok_or_else(|| {
            Invalid::new(
                format!("{text:?} is not a release that can be put in order"),
                "write up to four numbers, as in \"2.1.0\" or \"2026.12\", and a pre-release as in \"2.1.0-rc.1\"",
            )
        })
    }
}

impl TryFrom<String> for Release {
    type Error = Invalid;
    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Release> for String {
    fn from(release: Release) -> Self {
        release.text
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Ord for Release {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.numbers, &self.maturity).cmp(&(&other.numbers, &other.maturity))
    }
}

impl PartialOrd for Release {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Release {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Release {}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(text: &str) -> Release {
        text.parse().unwrap()
    }

    #[test]
    fn releases_come_in_the_order_that_people_mean() {
        let ascending = "0 0.0.1 1.0.0-1 1.0.0-alpha 1.0.0-alpha.1 1.0.0-alpha.beta 1.0.0-beta.2 1.0.0-beta.11 \
                         1.0.0-rc9 1.0.0-rc10 1 1.0.0.1 v1.9 1.10 2 2026.01.05 2026.1.6 2026.12";
        let all: Vec<Release> = ascending.split_whitespace().map(release).collect();
        for pair in all.windows(2) {
            assert!(pair[0] < pair[1], "{pair:?}");
        }
        assert_eq!(release("2"), release("v2.0.0+build.7"));
        assert_eq!(release("v2.10").to_string(), "v2.10");
    }

    #[test]
    fn what_has_no_order_is_refused() {
        let texts = ",latest,v,1.,.1,1..2,1.x,1.2.3.4.5,1-,1+,+1,1.+2,-1,1 2,1-rc_1,2.1rc1,99999999999999999999";
        for text in texts.split(',') {
            assert!(text.parse::<Release>().is_err(), "{text}");
        }
    }
}
