//! Which releases of containerd suit which Kubernetes.

use semver::Version;

const fn release(major: u64, minor: u64, patch: u64) -> Version {
    Version::new(major, minor, patch)
}

/// From containerd's RELEASES.md: for a Kubernetes minor and those after it, the first recommended release
/// of each line. Lines that came later are recommended whole.
static RECOMMENDED: [(u16, &[Version]); 7] = [
    (29, &[release(1, 7, 11)]),
    (30, &[release(1, 7, 13)]),
    (31, &[release(1, 7, 20)]),
    (32, &[release(1, 7, 24), release(2, 0, 1)]),
    (33, &[release(1, 7, 24), release(2, 0, 4)]),
    (34, &[release(1, 7, 28), release(2, 0, 6), release(2, 1, 3)]),
    (36, &[release(2, 2, 0)]),
];

/// The release to use instead, if containerd does not recommend `version` for this Kubernetes minor.
pub fn upgrade_for(minor: u16, version: &Version) -> Option<&'static Version> {
    let (_, recommended) = RECOMMENDED.iter().rfind(|(first, _)| *first <= minor)?;
    let mut lines = recommended.iter();
    let nearest = lines.find(|least| line(least) >= line(version));
    nearest.filter(|least| *least > version)
}

/// A line of releases shares its major and minor version.
pub fn line(version: &Version) -> (u64, u64) {
    (version.major, version.minor)
}
