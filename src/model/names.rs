//! Names, hosts, paths and versions that are valid by construction.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::report::Invalid;

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(String);

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(&self.0)
            }
        }
    };
}

pub fn is_dns_label(text: &str) -> bool {
    let inner = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len())
        && text.bytes().all(inner)
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

text_type! {
    /// The name of a cluster, node, pool or pod. It is also a valid label value and file name.
    Name
}

impl FromStr for Name {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let valid = |text: &str| text.len() <= 63 && is_dns_name(text);
        let tidy = text.trim().to_lowercase().replace(['_', ' '], "-");
        let fix = match valid(&tidy) {
            _ if valid(text) => return Ok(Self(text.to_owned())),
            true => format!("write `{tidy}`: Kubernetes takes only lower-case letters, digits, `-` and `.`"),
            false => {
                "use at most 63 lower-case letters, digits, `-` and `.`, with a letter or digit at each end".into()
            }
        };
        Err(Invalid::new(format!("{text:?} is not a valid name"), fix))
    }
}

text_type! {
    /// A DNS name in lower case, without a final dot.
    DnsName
}

impl FromStr for DnsName {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.strip_suffix('.').unwrap_or(text).to_lowercase();
        // A name that ends in a number is a mistyped address.
        let numeric = name
            .rsplit('.')
            .next()
            .is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
        if is_dns_name(&name) && !numeric {
            return Ok(Self(name));
        }
        let fix = "a DNS name has letters, digits, `-` and `.`, and no scheme or port";
        Err(Invalid::new(
            format!("{text:?} is not a valid DNS name or address"),
            fix,
        ))
    }
}

/// A name or address that a client dials, or that a certificate names. Only a certificate's name may start with `*.`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        match (
            text.trim_matches(['[', ']']).parse(),
            text.strip_prefix("*."),
        ) {
            (Ok(address), _) => Ok(Self::Address(address)),
            (_, Some(rest)) => Ok(Self::Name(format!("*.{}", rest.parse::<DnsName>()?))),
            (_, None) => Ok(Self::Name(text.parse::<DnsName>()?.0)),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(out),
            Self::Address(address) => address.fmt(out),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    pub fn at(address: impl Into<IpAddr>, port: u16) -> Self {
        Self {
            host: Host::Address(address.into()),
            port,
        }
    }

    /// Parses `host[:port]`, with or without `https://`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        let bare = lower
            .strip_prefix("https://")
            .unwrap_or(&lower)
            .trim_end_matches('/');
        let (host, port) = match bare.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, port.parse().unwrap_or(0))
            }
            _ => (bare, default_port),
        };
        match host.parse() {
            Ok(Host::Address(address)) if address.is_unspecified() => None,
            Ok(parsed) if port != 0 && !host.contains('*') => Some(Self { host: parsed, port }),
            _ => None,
        }
        .ok_or_else(|| {
            let fix = "write host[:port], as in `api.example.com:6443` or `[fd00::1]:6443`; only https is spoken";
            Invalid::new(format!("{text:?} is not an endpoint"), fix)
        })
    }

    pub fn url(&self) -> String {
        format!("https://{self}")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(out, "[{address}]:{}", self.port),
            host => write!(out, "{host}:{}", self.port),
        }
    }
}

text_type! {
    /// An absolute path on a node, with no `.`, `..` or empty part.
    NodePath
}

impl FromStr for NodePath {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let path = text.strip_suffix('/').unwrap_or(text);
        let normal = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= 255;
        let printable = !path.contains(char::is_control) && path.len() < 4096;
        if printable
            && path
                .strip_prefix('/')
                .is_some_and(|rest| rest.split('/').all(normal))
        {
            return Ok(Self(path.to_owned()));
        }
        let fix = "start it with `/`, and leave out `.`, `..`, `//` and control characters";
        Err(Invalid::new(
            format!("{text:?} is not an absolute, normal path below `/`"),
            fix,
        ))
    }
}

/// Returns the part of `path` below `folder`. It is empty if the two are equal, and otherwise starts with `/`.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.strip_prefix(folder)
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A release of Kubernetes: 1.`minor`.`patch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub minor: u16,
    pub patch: u16,
}

impl Default for Version {
    fn default() -> Self {
        Self {
            minor: 34,
            patch: 3,
        }
    }
}

impl FromStr for Version {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts: Result<Vec<u16>, _> = text
            .trim_start_matches(['v', 'V'])
            .split('.')
            .map(str::parse)
            .collect();
        match parts.as_deref() {
            Ok(&[1, minor @ 29..=999, patch]) => Ok(Self { minor, patch }),
            Ok(&[1, ..29, ..]) => Err(Invalid::new(
                format!("Kubernetes {text} is too old"),
                "use 1.29.0 or later",
            )),
            Ok(&[1, minor]) => Err(Invalid::new(
                format!("{text:?} names no exact version"),
                format!(
                    "add the patch number, as in \"1.{minor}.3\": the same spec must always give the same bytes"
                ),
            )),
            _ => Err(Invalid::new(
                format!("{text:?} is not a Kubernetes version"),
                "write one like \"1.34.3\"",
            )),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "1.{}.{}", self.minor, self.patch)
    }
}
