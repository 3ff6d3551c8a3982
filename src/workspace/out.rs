//! The folder that `--out` chooses for a result.

use std::path::PathBuf;

use crate::store::Project;

/// Where the results go.
pub enum Out {
    BesideTheSpec,
    Folder(PathBuf),
    /// Each result goes into a folder below this one, which has its cluster's name.
    Within(PathBuf),
}

impl Out {
    pub(super) fn folder(&self, project: &Project, cluster: &str) -> PathBuf {
        match self {
            Self::BesideTheSpec => project.result_folder(),
            Self::Folder(path) => path.clone(),
            Self::Within(path) => path.join(cluster),
        }
    }
}
