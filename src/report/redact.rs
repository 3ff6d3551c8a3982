//! Stars out secrets. Every offset stays, so that a finding still points at its place.

use std::ops::Range;

use super::detect::{key_bodies, possible_roots};
use super::password::{likely_logins, url_passwords};

/// This text replaces a value that is not shown at all.
pub const HIDDEN: &str = "(hidden)";

/// Stars out the passwords of URLs, and private keys.
pub fn redact(text: &str) -> String {
    let mut shown = text.to_owned();
    for range in hidden_ranges(text) {
        star(&mut shown, range);
    }
    shown
}

/// Returns the ranges that [`redact`] stars out.
pub fn hidden_ranges(text: &str) -> Vec<Range<usize>> {
    [login_ranges(text), key_bodies(text)].concat()
}

/// Returns the ranges of the passwords and tokens in URLs.
pub fn login_ranges(text: &str) -> Vec<Range<usize>> {
    [url_passwords(text), likely_logins(text)].concat()
}

pub(super) fn star(text: &mut String, range: Range<usize>) {
    let Some(part) = text.get(range.clone()) else {
        return;
    };
    let stars: String = part
        .bytes()
        .map(|byte| if byte == b'\n' { '\n' } else { '*' })
        .collect();
    text.replace_range(range, &stars);
}

/// Values that are known to be secret, and so are starred out wherever a message repeats them.
#[derive(Clone, Debug, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn add(&mut self, value: &str) {
        // A shorter one would match ordinary words.
        const SHORTEST: usize = 5;
        if value.len() >= SHORTEST {
            self.0.push(value.to_owned());
            let quoted = format!("{value:?}");
            self.0.push(quoted[1..quoted.len() - 1].to_owned());
        }
    }

    pub fn add_possible_roots(&mut self, text: &str) {
        possible_roots(text).for_each(|word| self.add(word));
    }

    pub fn redact(&self, text: &str) -> String {
        let mut shown = redact(text);
        for value in &self.0 {
            for (start, _) in text.match_indices(value) {
                star(&mut shown, start..start + value.len());
            }
        }
        shown
    }
}
