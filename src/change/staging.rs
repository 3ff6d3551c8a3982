//! A build can be installed in stages. Each stage is a generation of its own, whose manifest lists the earlier files of
//! the parts that are deferred. A reboot therefore starts no part early, and each stage can be rolled back.

use std::collections::BTreeSet;

use super::Contract;
use crate::model::{Deferred, Manifest, Stage, Staged, Trigger, below, layout};

/// Returns the files that stay as they are while these parts are deferred. Routes are merged instead: see
/// [`merged_routes`].
pub fn deferred_files<'a>(
    contracts: impl IntoIterator<Item = &'a Contract>,
    deferred: &BTreeSet<Deferred>,
) -> BTreeSet<&'a String> {
    let (mut kept, mut needed) = (BTreeSet::new(), BTreeSet::new());
    let triggers = contracts
        .into_iter()
        .flat_map(|contract| &contract.restarts);
    for trigger in triggers.flatten() {
        let part = match trigger.restart.stage {
            Stage::Kubelet => Some(Deferred::Kubelet),
            Stage::Bootstrap => Some(Deferred::Bootstrap),
            _ => None,
        };
        if part.is_some_and(|part| deferred.contains(&part)) {
            kept.extend(&trigger.files);
        } else {
            needed.extend(&trigger.files);
        }
    }
    kept.retain(|path| !needed.contains(path) && !is_credential(path));
    kept
}

/// Credentials are never deferred, since they suit any version and the rest of the node needs the new ones.
fn is_credential(path: &str) -> bool {
    let is_below = |folder: &str| below(path, &folder[1..]).is_some();
    let is_kubeconfig = is_below(layout::KUBERNETES) && path.ends_with(".conf");
    is_kubeconfig || is_below(layout::PKI) || is_below("/var/lib/kubelet/pki")
}

/// Returns the manifest of `new` with the deferred files of `old`, or `None` if nothing of it is deferred. `shipped` is
/// the SHA-256 of the manifest in the new archive.
pub fn staged(
    old: &Contract,
    new: &Contract,
    shipped: &str,
    deferred: &BTreeSet<Deferred>,
) -> Option<Manifest> {
    let kept = deferred_files([old, new], deferred);
    let files_of = |contract: &'_ Contract| {
        let files = contract.files.iter();
        Vec::from_iter(files.filter(|file| kept.contains(&file.path)).cloned())
    };
    let earlier = files_of(old);
    // The node's manifest always records what is deferred, since it tells the versions that the node runs.
    if deferred.is_empty() || (new.kind.is_public() && earlier == files_of(new)) {
        return None;
    }
    let mut manifest = Manifest::clone(new);
    manifest.files.retain(|file| !kept.contains(&file.path));
    manifest.files.extend(earlier);
    manifest
        .files
        .sort_by(|one, other| one.path.cmp(&other.path));

    let triggers = manifest.restarts.get_or_insert_default();
    let listed: BTreeSet<String> = triggers.iter().flat_map(|new| new.files.clone()).collect();
    for trigger in old.restarts.iter().flatten() {
        let mut files = trigger.files.clone();
        files.retain(|path| kept.contains(path) && !listed.contains(path));
        let restart = trigger.restart.clone();
        triggers.extend((!files.is_empty()).then_some(Trigger { restart, files }));
    }

    let version_of = |part: &Deferred| {
        let earlier = old.staged.as_ref().and_then(|old| old.deferred.get(part));
        (*part, earlier.unwrap_or(&old.kubernetes).clone())
    };
    manifest.staged = Some(Staged {
        shipped: shipped.to_owned(),
        deferred: deferred.iter().map(version_of).collect(),
    });
    Some(manifest)
}

/// Returns the new lines of [`layout::PEERS`], followed by each old line whose node and range the new ones lack.
pub fn merged_routes(old: &str, new: &str) -> String {
    let taken: BTreeSet<&str> = new.lines().flat_map(name_and_range).collect();
    let is_missing = |line: &&str| !name_and_range(line).any(|word| taken.contains(word));
    let lines = new.lines().chain(old.lines().filter(is_missing));
    lines.flat_map(|line| [line, "\n"]).collect()
}

fn name_and_range(line: &str) -> impl Iterator<Item = &str> {
    line.split(' ').take(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaver_keeps_its_route_unless_its_range_is_another_nodes_now() {
        let old = "stays 10.1.0.0/24 a\nleaves 10.2.0.0/24 b\nousted 10.3.0.0/24 c\n";
        let new = "stays 10.1.0.0/24 d\narrives 10.3.0.0/24 e\n";
        let merged = merged_routes(old, new);
        assert_eq!(merged, format!("{new}leaves 10.2.0.0/24 b\n"));
        assert_eq!(merged_routes(&merged, new), merged);
    }
}
