//! Tracks the manifests that git ignores. The lock lists their paths, so that a checkout that lacks one does not
//! build a set without it.

use std::collections::BTreeSet;

use crate::report::Sourced;
use crate::spec::Cluster;
use crate::store::Project;
use crate::sys::{ignored, pattern};

/// The listed manifests that are absent although a pattern still asks for them, each with that pattern's
/// place. A pattern that matches no file at all has been reported or passed over already.
pub(super) fn absent(project: &Project, cluster: &Cluster) -> Vec<Sourced<String>> {
    if cluster.manifest_patterns.is_empty() {
        return Vec::new();
    }
    // A lock that cannot be read is reported where it is needed.
    let lock = project.read_lock().ok().flatten();
    let listed = lock.into_iter().flat_map(|lock| lock.ignored_manifests);
    let if_absent = |name: String| {
        let path = Some(project.folder().join(&name)).filter(|path| !path.exists())?;
        let asking = cluster.manifest_patterns.iter().find(|it| {
            pattern::would_match(&it.folder, &it.typed, &path)
                && pattern::matches(&it.folder, &it.typed).is_ok_and(|paths| !paths.is_empty())
        })?;
        Some(asking.origin.of(name))
    };
    listed.filter_map(if_absent).collect()
}

/// Lists the ignored manifests, relative to the lock's folder. A file outside the spec's repository is left out,
/// since no checkout has it.
pub(super) fn present(project: &Project, cluster: &Cluster) -> BTreeSet<String> {
    let Some(folder) = pattern::without_dots(project.folder()) else {
        return BTreeSet::new();
    };
    let repository = folder.ancestors().find(|it| it.join(".git").exists());
    let sources = cluster.manifests.iter();
    sources
        .filter_map(|manifest| pattern::without_dots(manifest.source.as_ref()?))
        .filter(|path| path.starts_with(repository.unwrap_or(&folder)))
        .filter(|path| ignored::is_ignored(path))
        .filter_map(|path| Some(pattern::relative(&path, &folder).to_str()?.to_owned()))
        .collect()
}
