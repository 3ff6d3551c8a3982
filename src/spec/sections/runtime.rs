//! `[runtime]`: upstream's release files of containerd, runc and the CNI plugins.

use semver::Version;

use super::payload::{self, Pattern};
use super::reader::At;
use crate::report::Sourced;
use crate::spec::tree::shape::Shape::File;
use crate::spec::tree::shape::{Key, Scope, optional, section};

pub const SECTION: Key = section(
    "runtime",
    &[RUNTIME],
    "The container runtime that goes into the bases. Each key takes a version to `fetch`, or a path or URL in which `{arch}` is replaced. The hosts must provide whatever is left out.",
)
.scope(Scope::Cluster)
.in_base();

const RUNTIME: &[Key] = &[
    optional(
        Upstream::Containerd.key(),
        File,
        "The release of containerd, which also gets a systemd unit. A file must be a `.tar.gz` with the programs in `bin/`.",
    ),
    optional(
        Upstream::Runc.key(),
        File,
        "The release of runc. A file must be the program itself.",
    ),
    optional(
        Upstream::CniPlugins.key(),
        File,
        "The release of the reference CNI plugins. A file must be a `.tgz` of the programs.",
    ),
];

/// A project whose release goes into the bases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Upstream {
    Containerd,
    Runc,
    CniPlugins,
}

impl Upstream {
    const ALL: [Self; 3] = [Self::Containerd, Self::Runc, Self::CniPlugins];

    /// Returns the project's key in `[runtime]`.
    pub const fn key(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Runc => "runc",
            Self::CniPlugins => "cni-plugins",
        }
    }

    /// Returns the project's repository on GitHub.
    pub fn repository(self) -> &'static str {
        match self {
            Self::Containerd => "containerd/containerd",
            Self::Runc => "opencontainers/runc",
            Self::CniPlugins => "containernetworking/plugins",
        }
    }

    fn url(self, version: &Version) -> String {
        let file = match self {
            Self::Containerd => format!("containerd-static-{version}-linux-{{arch}}.tar.gz"),
            Self::Runc => "runc.{arch}".to_owned(),
            Self::CniPlugins => format!("cni-plugins-linux-{{arch}}-v{version}.tgz"),
        };
        let repository = self.repository();
        format!("https://github.com/{repository}/releases/download/v{version}/{file}")
    }

    /// Returns the name of the checksum file that is published beside `file`.
    pub fn sums_of(self, file: &str) -> String {
        match self {
            Self::Containerd => format!("{file}.sha256sum"),
            Self::Runc => "runc.sha256sum".to_owned(),
            Self::CniPlugins => format!("{file}.sha256"),
        }
    }
}

pub struct Release {
    pub upstream: Upstream,
    pub source: Sourced<Pattern>,
    /// The version that the spec gives, or else the one in the name of the file or of its folder.
    pub version: Option<Version>,
}

pub struct Runtime(pub Vec<Release>);

impl Runtime {
    pub(super) fn read(at: At<'_>) -> Self {
        let releases = Upstream::ALL
            .into_iter()
            .filter_map(|upstream| release(upstream, at.get(upstream.key())));
        Self(releases.collect())
    }

    pub fn get(&self, upstream: Upstream) -> Option<&Release> {
        self.0.iter().find(|release| release.upstream == upstream)
    }

    pub fn has(&self, upstream: Upstream) -> bool {
        self.get(upstream).is_some()
    }
}

/// Only the spelling tells a version from a path, so that the meaning does not depend on which files exist.
fn release(upstream: Upstream, at: At<'_>) -> Option<Release> {
    let text = at.text()?;
    let bare = text.trim().trim_start_matches(['v', 'V']);
    if let Ok(version) = Version::parse(bare) {
        return Some(Release {
            upstream,
            source: text.origin.of(Pattern::url(upstream.url(&version))),
            version: Some(version),
        });
    }
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    if bare.chars().all(is_numeric) || bare.eq_ignore_ascii_case("latest") {
        at.refuse(
            format!("{:?} is not an exact version", *text),
            "write all three numbers, as in \"2.3.4\", or name a file",
        );
        return None;
    }
    Some(Release {
        upstream,
        source: payload::pattern(at)?,
        version: version_in(&text),
    })
}

/// Finds a version in the name of a file, or of its folder.
pub fn version_in(place: &str) -> Option<Version> {
    let mut names = place.rsplit('/').take(2);
    names.find_map(|name| {
        let marks = name.match_indices(['-', '_', 'v']);
        let mut starts = std::iter::once(0).chain(marks.map(|(at, _)| at + 1));
        let numbers = starts.find_map(|start| three_numbers(&name[start..]))?;
        numbers.parse().ok()
    })
}

/// The `1.2.3` with which a text begins, if no fourth number follows. Every build asks, so it compiles no regex.
fn three_numbers(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|letter: char| letter == '.' || letter.is_ascii_digit());
    let mut numbers = text.strip_suffix(rest)?;
    if rest.starts_with(|letter: char| letter.is_ascii_lowercase()) {
        // The dot begins an extension.
        numbers = numbers.strip_suffix('.').unwrap_or(numbers);
    }
    let parts = || numbers.split('.');
    (parts().count() == 3 && parts().all(|part| !part.is_empty())).then_some(numbers)
}
