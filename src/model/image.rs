//! Image references, spelt as containerd spells them.

use std::fmt;
use std::str::FromStr;

use super::names::Endpoint;
use crate::report::Invalid;

/// A fully qualified image reference, such as `docker.io/library/haproxy:3.0.11`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageRef {
    pub host: String,
    pub path: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_host(text: &str) -> bool {
    !text.contains('/') && text.trim() == text && Endpoint::parse(text, 443).is_ok()
}

fn is_path(text: &str) -> bool {
    let edge = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let inner = |letter: char| edge(letter) || "._-".contains(letter);
    text.len() <= 255
        && text
            .split('/')
            .all(|part| part.starts_with(edge) && part.ends_with(edge) && part.chars().all(inner))
}

impl FromStr for ImageRef {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, digest) = text
            .split_once('@')
            .map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, digest.is_none().then_some("latest")),
        };
        let (host, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => ("docker.io", path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => ("docker.io", name),
        };
        let is_tag = |tag: &str| {
            (1..=128).contains(&tag.len())
                && tag
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        };
        let is_digest = |digest: &str| digest.strip_prefix("sha256:").is_some_and(is_sha256);
        if !(is_host(host)
            && is_path(path)
            && tag.is_none_or(is_tag)
            && digest.is_none_or(is_digest))
        {
            let fix = "write `host/path:tag`, with the path in lower case, and `@sha256:…` after it if you wish";
            return Err(Invalid::new(
                format!("{text:?} is not an image reference"),
                fix,
            ));
        }
        let library = if host == "docker.io" && !path.contains('/') {
            "library/"
        } else {
            ""
        };
        let (tag, digest) = (tag.map(str::to_owned), digest.map(str::to_owned));
        Ok(Self {
            host: host.to_lowercase(),
            path: format!("{library}{path}"),
            tag,
            digest,
        })
    }
}

impl ImageRef {
    pub fn repository(&self) -> String {
        format!("{}/{}", self.host, self.path)
    }

    /// Returns the name that containerd looks up. It ignores the tag of a reference that has a digest.
    pub fn stored(&self) -> Self {
        Self {
            tag: self.tag.clone().filter(|_| self.digest.is_none()),
            ..self.clone()
        }
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.repository())?;
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        self.digest
            .iter()
            .try_for_each(|digest| write!(out, "@{digest}"))
    }
}

/// A registry with an optional path below it, as `host[:port][/path]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefix(pub String);

impl FromStr for Prefix {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.to_lowercase();
        let prefix = lower
            .strip_prefix("https://")
            .unwrap_or(&lower)
            .trim_end_matches('/');
        let (host, path) = prefix
            .split_once('/')
            .map_or((prefix, None), |(host, path)| (host, Some(path)));
        if is_host(host)
            && (host.contains(['.', ':']) || host == "localhost")
            && path.is_none_or(is_path)
        {
            return Ok(Self(prefix.to_owned()));
        }
        let fix =
            "write `host[:port][/path]`; a host without a dot or a port would mean Docker Hub";
        Err(Invalid::new(format!("{text:?} is not a registry"), fix))
    }
}
