//! Where SSH goes.

use std::fmt;
use std::str::FromStr;

use crate::report::Invalid;

/// `host`, `user@host` or `ssh://user@host:port`. It can never be taken for an option, or mean anything to a shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination(String);

impl FromStr for Destination {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let rest = text.strip_prefix("ssh://").unwrap_or(text);
        let is_plain = |part: &str| {
            let is_allowed =
                |letter: char| letter.is_ascii_alphanumeric() || "._-:[]".contains(letter);
            !part.is_empty() && !part.starts_with('-') && part.chars().all(is_allowed)
        };
        if !rest.split('@').all(is_plain) {
            return Err(Invalid::new(
                format!("{text:?} is no SSH destination"),
                "write `host`, `user@host` or `ssh://user@host:port`, and put options into SSH's own configuration",
            ));
        }
        let has_port = rest.matches(':').count() == 1 || rest.contains("]:");
        Ok(Self(if has_port {
            format!("ssh://{rest}")
        } else {
            rest.replace(['[', ']'], "")
        }))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}
