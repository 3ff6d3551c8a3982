//! The files of the old cluster that the spec needs copies of.

use std::path::{Path, PathBuf};

/// Where a file of the old cluster is.
pub enum Source {
    /// This path is relative to the PKI folder.
    Pki(PathBuf),
    Host(PathBuf),
}

impl Source {
    /// The PKI folder may be a copy, so a path beneath `certificatesDir` is looked for there.
    pub(super) fn of(path: &Path, certificates_dir: &str) -> Self {
        path.strip_prefix(certificates_dir)
            .map_or_else(|_| Self::Host(path.into()), |rest| Self::Pki(rest.into()))
    }
}
