//! Reads the secrets that a host's logs may repeat.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rayon::prelude::*;

use crate::api::Client;
use crate::change::{HazardName, Waiver};
use crate::format::yaml;
use crate::model::{layout, limits};
use crate::node::containers::Runtime;
use crate::node::kubelet::Settings;
use crate::node::root::Root;
use crate::node::state::State;
use crate::report::long_words;
use crate::support::Gathered;
use crate::sys::process::QUICK;
use crate::sys::{disk, sha256};

/// A hand edit, the kubelet or another tool may have put secrets here that no generation lists.
const FOLDERS: [&str; 5] = [
    layout::KUBERNETES,
    layout::PKI,
    layout::MANIFESTS,
    layout::BOOTSTRAP,
    "/var/lib/kubelet/pki",
];
const APPLIANCE_SECRET: &str = "/var/lib/kubebale/firstboot/cluster.secret";

/// Learns the secrets in the node's files. Logs outlive a generation, so every one that the node keeps counts.
pub fn of_files(root: &Root, gathered: &mut Gathered) -> Result<()> {
    let state = State::read(root, &Waiver::of([HazardName::DamagedState]))?;
    let known = &mut gathered.known;
    let generations = [state.history(), &state.leftovers(), &[state.current()]].concat();
    let pending = state.pending().map(|pending| &pending.target);
    let mut seen = BTreeSet::new();
    let mut paths = BTreeSet::from([layout::APPLIANCE_SITE[1..].to_owned()]);
    for generation in generations.iter().chain(pending) {
        let Some(manifest) = generation.node.as_ref().map(|node| &node.manifest) else {
            continue;
        };
        gathered.cluster.clone_from(&manifest.cluster);
        let roster = manifest.roster().unwrap_or_default();
        let names = (manifest.cluster.iter().chain(&manifest.node)).chain(roster.keys());
        names.for_each(|name| known.add_name(name));
        for file in &manifest.files {
            paths.insert(file.path.clone());
            if !seen.contains(&file.sha256)
                && let Some(bytes) = state.content(root, file)
            {
                seen.insert(file.sha256.clone());
                known.learn_file(&file.path, file.mode(), &bytes);
            }
        }
    }
    for folder in FOLDERS {
        let names = root.list(folder).into_iter();
        paths.extend(names.map(|name| format!("{}/{name}", &folder[1..])));
    }
    for path in paths {
        if let Some(bytes) = read(root, &path)?.filter(|bytes| seen.insert(sha256(bytes))) {
            known.learn_file(&path, root.path(&path)?.metadata()?.mode(), &bytes);
        }
    }
    let root_secrets = read(root, APPLIANCE_SECRET)?.unwrap_or_default();
    long_words(&String::from_utf8_lossy(&root_secrets)).for_each(|word| known.add_key(word));

    let kubelet = Settings::read(root).root_dir();
    let pods = format!("{}/pods", kubelet.as_deref().unwrap_or("/var/lib/kubelet"));
    for pod in root.list(&pods) {
        let volumes = |kind: &str| format!("{pods}/{pod}/volumes/kubernetes.io~{kind}");
        for kind in ["secret", "projected"] {
            walk(root, &volumes(kind), &mut |name, bytes| {
                known.learn_secret_entry(name, bytes)
            })?;
        }
        walk(root, &volumes("configmap"), &mut |name, bytes| {
            known.learn_variable(name, &String::from_utf8_lossy(bytes));
        })?;
    }
    Ok(())
}

/// Reads a plain file, and returns `None` for anything else. A link is not followed.
fn read(root: &Root, path: &str) -> Result<Option<Vec<u8>>> {
    let place = root.path(path)?;
    if !place.symlink_metadata().is_ok_and(|it| it.is_file()) {
        return Ok(None);
    }
    let bytes = disk::optional(disk::read(&place, limits::ATTACHED_BYTES));
    bytes.with_context(|| format!("cannot read {}", place.display()))
}

/// A volume's entries are links into a hidden folder beside them, which the walk reaches too.
fn walk(root: &Root, folder: &str, take: &mut dyn FnMut(&str, &[u8])) -> Result<()> {
    for name in root.list(folder) {
        let path = format!("{folder}/{name}");
        if root
            .path(&path)?
            .symlink_metadata()
            .is_ok_and(|it| it.is_dir())
        {
            walk(root, &path, take)?;
        } else if let Some(bytes) = read(root, &path)? {
            take(&name, &bytes);
        }
    }
    Ok(())
}

/// Reads the containers' environments, into which the kubelet has put the values of Secrets. Returns the UIDs of the
/// pods whose Secrets are all known now. A pod that has ended has lost its volumes, and is not among them.
pub fn of_containers(root: &Root, gathered: &mut Gathered) -> Result<BTreeSet<String>> {
    const OF_PODS: &str = r#"labels."io.cri-containerd.kind"==container"#;
    let known = &mut gathered.known;
    let hostname = nix::unistd::gethostname().unwrap_or_default();
    known.add_name(&hostname.to_string_lossy().to_lowercase());
    let runtime = Runtime::of(root, &Settings::read(root));
    let describe = |id: &str| match runtime.describe(id) {
        // The kubelet has removed it since it was listed.
        Err(error) if error.to_string().ends_with("not found") => None,
        outcome => Some(outcome),
    };
    let ids = runtime.ctr(QUICK, &["containers", "list", "--quiet", OF_PODS])?;
    let containers: Vec<_> = ids
        .par_lines()
        .filter_map(describe)
        .collect::<Result<_>>()?;
    let mut pods = BTreeSet::from_iter(containers.iter().map(|it| it.pod_uid.clone()));
    for container in &containers {
        let environment = gathered
            .environments
            .entry(container.pod_uid.clone())
            .or_default();
        for variable in yaml::items(&container.config["envs"]) {
            let [name, value] = ["key", "value"].map(|it| variable[it].as_str().unwrap_or(""));
            // Since CRI has made the value bytes, containerd may store it in base64.
            let decoded = BASE64_STANDARD.decode(value).ok();
            let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
            for value in decoded.as_deref().into_iter().chain([value]) {
                known.learn_variable(name, value);
                environment.learn_possible_secret(name, value);
            }
        }
        let mounts = yaml::items(&container.config["mounts"]).iter();
        let mut paths = mounts.filter_map(|mount| mount["host_path"].as_str());
        // A service account's token need not be known, since the scrubber finds it by its pattern.
        if paths.any(|path| !path.contains("/kube-api-access-") && !root.has(path)) {
            pods.remove(&container.pod_uid);
        }
    }
    Ok(pods)
}

/// Learns the cluster's Secrets, and returns the client, whose server has then answered.
pub fn of_cluster(api: Client, gathered: &mut Gathered) -> Result<Client> {
    for secret in api.secrets()? {
        gathered.known.learn_secret(&secret);
    }
    gathered.knows_cluster_secrets = true;
    Ok(api)
}
