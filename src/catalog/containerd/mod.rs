//! Which releases of containerd suit which release of Kubernetes, and which settings they read.

pub mod keys;

use semver::Version;

const fn release(major: u64, minor: u64, patch: u64) -> Version {
    Version::new(major, minor, patch)
}

/// This table comes from containerd's RELEASES.md. For a Kubernetes minor and those after it, it gives the first
/// recommended release of each release line. Every release of a later line is recommended.
static RECOMMENDED: [(u16, &[Version]); 8] = [
    (29, &[release(1, 7, 11)]),
    (30, &[release(1, 7, 13)]),
    (31, &[release(1, 7, 20)]),
    (32, &[release(1, 7, 24), release(2, 0, 1)]),
    (33, &[release(1, 7, 24), release(2, 0, 4)]),
    (34, &[release(1, 7, 28), release(2, 0, 6), release(2, 1, 3)]),
    (35, &[release(1, 7, 28), release(2, 1, 5), release(2, 2, 0)]),
    (36, &[release(2, 2, 0)]),
];

/// Returns the release to use instead, if containerd does not recommend `version` for this Kubernetes minor.
pub fn upgrade_for(minor: u16, version: &Version) -> Option<&'static Version> {
    let (_, recommended) = RECOMMENDED.iter().rfind(|(first, _)| *first <= minor)?;
    let mut lines = recommended.iter();
    let nearest = lines.find(|least| line(least) >= line(version));
    nearest.filter(|least| *least > version)
}

/// Whether the line of `version` is older than every line that is recommended for this Kubernetes minor.
pub fn is_too_old(minor: u16, version: &Version) -> bool {
    upgrade_for(minor, &release(0, 0, 0)).is_some_and(|oldest| line(version) < line(oldest))
}

/// Whether a release is past those that promise to read `bin_dir`, and the `auths`, `configs` and `mirrors` of `registry`.
pub fn drops_deprecated_keys(version: &Version) -> bool {
    line(version) >= (2, 4)
}

/// Returns the release line of a version, which is its major and minor number.
pub fn line(version: &Version) -> (u64, u64) {
    (version.major, version.minor)
}
