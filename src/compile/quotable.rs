//! Decides which planned files a review may quote, by where they come from.

use std::collections::BTreeSet;
use std::path::Path;

use super::plan::{BasePlan, Content, File, KeyRef, MachinePlan, in_archive};
use crate::model::layout;
use crate::spec::{Body, Manifest, Sensitivity};
use crate::sys::ignored;

/// Lists a base's files by their paths in the archive, without the payload.
pub fn of_base(plan: &BasePlan<'_>) -> BTreeSet<String> {
    let paths = plan.generated.keys().chain(plan.user_files.keys());
    paths.map(|path| in_archive(path)).collect()
}

/// Lists a machine's quotable files. The kubelet's configuration and drop-in are left out, since they may hold its
/// unit's settings and environment.
pub fn of_machine(plan: &MachinePlan<'_>) -> BTreeSet<String> {
    let mut quotable = BTreeSet::new();
    for (component, process) in &plan.processes {
        if let Some(name) = component.pod().filter(|_| process.env.is_empty()) {
            quotable.insert(in_archive(&layout::static_pod(name)));
        }
    }
    for (path, file) in &plan.files {
        if is_quotable(plan, path, file) {
            quotable.insert(in_archive(path));
        } else {
            quotable.remove(&in_archive(path));
        }
    }
    quotable
}

/// Whether a file comes from a source that git does not ignore. A text written in the spec has no source, and counts
/// as a secret.
fn is_tracked(source: Option<&Path>) -> bool {
    source.is_some_and(|source| !ignored::is_ignored(source))
}

fn is_quotable(plan: &MachinePlan<'_>, path: &str, file: &File) -> bool {
    const OTHERS_READ: u32 = 0o004;
    let settings = plan.settings();
    // A template can put a node's `vars`, which may be secrets, anywhere and in any encoding.
    let vars = plan.machine.vars.as_object();
    let has_vars = vars.is_some_and(|vars| !vars.is_empty());

    let mut files_in_spec = settings.files.iter();
    if let Some(user_file) =
        files_in_spec.find(|user_file| !user_file.base && *user_file.path.value == *path)
    {
        let is_template = matches!(user_file.body.given(), Some(Body::Template(_)));
        return is_tracked(user_file.source.as_deref())
            && user_file.mode & OTHERS_READ != 0
            && !(is_template && has_vars);
    }
    let mut pods_in_spec = settings.static_pods.iter();
    if pods_in_spec.any(|pod| layout::static_pod(&pod.name) == path) {
        return !has_vars;
    }
    let manifests = &plan.context.cluster.manifests;
    let is_match = |manifest: &&Manifest| {
        manifest.text.origin == file.origin && path.ends_with(&format!("-{}.yaml", manifest.name))
    };
    if let Some(manifest) = manifests.iter().find(is_match) {
        return is_tracked(manifest.source.as_deref());
    }
    match &file.content {
        Content::Key(_) | Content::Withheld => false,
        Content::Objects(_, fills) => {
            let mut keys = fills.iter().map(|fill| &fill.key);
            keys.all(|key| matches!(key, KeyRef::Checksum(_)))
        }
        Content::Document(document) => {
            let document = document.to_json();
            Sensitivity::FOREIGN.shown(&document) == document
        }
        Content::Toml(table) => Sensitivity::FOREIGN.shown(table) == *table,
        Content::Bytes(_) | Content::Template(..) | Content::UserTemplate(..) => true,
    }
}
