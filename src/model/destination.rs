//! The destination of an SSH connection.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::str::FromStr;

use crate::report::Invalid;

/// A destination is `host`, `user@host` or `ssh://user@host:port`, as OpenSSH reads it. It can never be taken for an
/// option, and holds nothing with which a shell would expand, split or run anything. Its text parses back to the same
/// value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination(String);

/// In a URI, OpenSSH ends the user at the first `@` and reads `+` as a space.
const ESCAPES: [(&str, &str); 3] = [("@", "%40"), ("+", "%2B"), ("\\", "%5C")];

impl Destination {
    /// Whether a text that was meant as a destination has the form `user:password@host`, and so may not be shown.
    pub fn holds_password(text: &str) -> bool {
        let rest = text.trim().trim_start_matches("ssh://");
        rest.rsplit_once('@')
            .is_some_and(|(user, _)| user.contains(':'))
    }
}

impl FromStr for Destination {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let uri = text.strip_prefix("ssh://");
        let rest = uri.unwrap_or(text);
        let (user, place) = match rest.rsplit_once('@') {
            Some((user, place)) if uri.is_some() => (Some(unescaped(user)), place),
            Some((user, place)) => (Some(user.to_owned()), place),
            None => (None, rest),
        };
        if Self::holds_password(text) {
            return Err(Invalid::new(
                "this is no SSH destination, since it seems to hold a password",
                "write `user@host` or `ssh://user@host:port`, and log in with a key",
            ));
        }
        let place = host_and_port(place).filter(|_| user.as_deref().is_none_or(is_user));
        let Some((host, port)) = place else {
            return Err(Invalid::new(
                format!("{text:?} is no SSH destination"),
                "write `host`, `user@host` or `ssh://user@host:port`, and put options into SSH's own configuration",
            ));
        };
        let login =
            |user: Option<String>| user.map_or(host.to_owned(), |user| format!("{user}@{host}"));
        match port {
            None => Ok(Self(login(user))),
            Some(_) if host.contains(':') => Err(Invalid::new(
                format!(
                    "{text:?} is no SSH destination, since OpenSSH takes no IPv6 address with a port"
                ),
                "leave the port out, and set `Port` for this host in SSH's own configuration",
            )),
            Some(port) => Ok(Self(format!("ssh://{}:{port}", login(user.map(escaped))))),
        }
    }
}

fn escaped(user: String) -> String {
    ESCAPES
        .iter()
        .fold(user, |user, (plain, escape)| user.replace(plain, escape))
}

/// Undoes [`ESCAPES`]. Any other escape keeps its `%`, which [`is_user`] then refuses.
fn unescaped(user: &str) -> String {
    ESCAPES
        .iter()
        .fold(user.to_owned(), |user, (plain, escape)| {
            user.replace(escape, plain)
                .replace(&escape.to_lowercase(), plain)
        })
}

/// Whether `text` is not empty, does not start like an option, and has only letters, digits and `marks`.
fn is_word(text: &str, marks: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || marks.contains(letter);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_allowed)
}

/// SSH may put the user into a `ProxyCommand`. A backslash stands only between words, where it can quote nothing.
fn is_user(user: &str) -> bool {
    user.split(['@', '\\']).all(|word| is_word(word, "._-+"))
}

fn host_and_port(place: &str) -> Option<(&str, Option<NonZeroU16>)> {
    let (host, port) = match place.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port.parse().ok()?))
        }
        _ => (place, None),
    };
    let bracketed = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'));
    let host = bracketed.unwrap_or(host);
    (is_word(host, "._-") || host.parse::<Ipv6Addr>().is_ok()).then_some((host, port))
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}
