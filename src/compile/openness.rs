//! Which planned files a review may quote, going by where they come from.

use std::collections::BTreeSet;
use std::path::Path;

use super::plan::{BasePlan, Content, File, KeyRef, MachinePlan};
use crate::model::layout;
use crate::spec::{Body, Manifest, Sensitivity};
use crate::sys::ignored;

/// By their paths in the archive. The payload is not among them.
pub fn of_base(plan: &BasePlan<'_>) -> BTreeSet<String> {
    let paths = plan.generated.keys().chain(plan.own.keys());
    paths.map(|path| in_archive(path)).collect()
}

/// The kubelet's own two files are not among them: they may hold its unit's settings and environment.
pub fn of_machine(plan: &MachinePlan<'_>) -> BTreeSet<String> {
    let mut open = BTreeSet::new();
    for (component, process) in &plan.processes {
        if let Some(name) = component.pod().filter(|_| process.env.is_empty()) {
            open.insert(in_archive(&layout::static_pod(name)));
        }
    }
    for (path, file) in &plan.files {
        if is_open(plan, path, file) {
            open.insert(in_archive(path));
        } else {
            open.remove(&in_archive(path));
        }
    }
    open
}

fn in_archive(path: &str) -> String {
    path.trim_start_matches('/').to_owned()
}

/// A text in the spec has no source, and counts as a secret.
fn is_tracked(source: Option<&Path>) -> bool {
    source.is_some_and(|source| !ignored::is_ignored(source))
}

fn is_open(plan: &MachinePlan<'_>, path: &str, file: &File) -> bool {
    const OTHERS_READ: u32 = 0o004;
    let settings = plan.settings();
    // A template can put a node's `vars`, which may be secrets, anywhere and in any encoding.
    let vars = plan.machine.vars.as_object();
    let has_vars = vars.is_some_and(|vars| !vars.is_empty());

    let mut own_files = settings.files.iter();
    if let Some(own) = own_files.find(|own| !own.base && *own.path.value == *path) {
        let is_template = matches!(own.body.given(), Some(Body::Template(_)));
        return is_tracked(own.source.as_deref())
            && own.mode & OTHERS_READ != 0
            && !(is_template && has_vars);
    }
    let mut own_pods = settings.static_pods.iter();
    if own_pods.any(|pod| layout::static_pod(&pod.name) == path) {
        return !has_vars;
    }
    let manifests = &plan.context.cluster.manifests;
    let is_it = |own: &&Manifest| {
        own.text.origin == file.origin && path.ends_with(&format!("-{}.yaml", own.name))
    };
    if let Some(own) = manifests.iter().find(is_it) {
        return is_tracked(own.source.as_deref());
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
