//! `reset`: takes a node off its host. The record of what was installed goes last, so a second run
//! finishes what a first one left.

mod files;
mod kept;
mod network;
mod processes;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::containers::Runtime;
use super::generation::Generation;
use super::kubelet::Settings;
use super::node_lock::NodeLock;
use super::root::Root;
use super::state::State;
use super::switch::Switch;
use super::{etcd, os_base, services};
use crate::change::{Contract, HazardName, Waiver};
use crate::model::{EtcdPlace, Layout};
use kept::Kept;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResetOptions {
    pub root: PathBuf,
    pub data: EtcdData,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EtcdData {
    Keep,
    /// The member leaves etcd first, which the last one cannot do.
    DeleteCopy,
    DeleteLastCopy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reset {
    pub was_installed: bool,
    /// The host's own files that have been put back.
    pub restored: Vec<String>,
    /// The folders of etcd's data, of backups and of saved edits that are still there.
    pub kept: Vec<String>,
    /// The saved edits that hold a private key.
    pub kept_keys: Vec<String>,
    /// What could not be cleared, and is gone after a reboot.
    pub warnings: Vec<String>,
}

pub fn reset(options: &ResetOptions) -> Result<Reset> {
    let root = Root::at(&options.root)?;
    let is_running = services::has_systemd(&root);
    // Both checks come before anything is stopped, so that a refusal leaves the node running.
    check_reset(options)?;
    for_each_etcd_copy(options, "nothing was deleted", etcd::leave)?;
    if is_running {
        processes::stop_watch()?;
    }
    let _lock = NodeLock::if_recorded(&root)?;
    let state = State::read(&root, &Waiver::of([HazardName::DamagedState]))?;
    let generations = generations(&state);
    let mut report = Reset {
        was_installed: generations
            .iter()
            .any(|generation| generation.parts().any(|part| !part.is_os_base())),
        ..Reset::default()
    };
    let has_run = generations
        .iter()
        .any(|generation| generation.node.is_some());
    let paths: BTreeSet<String> = generations
        .iter()
        .flat_map(|generation| generation.files().into_keys())
        .collect();
    let os_base = state.current().base.filter(|base| base.is_os_base());
    let kubelet = Settings::read(&root);
    let mut kept = Kept::backups(&root, &state)?;
    if options.data == EtcdData::Keep {
        for folder in etcd_folders(&generations) {
            kept.add(&root, &folder)?;
        }
    }

    if is_running && report.was_installed {
        let in_image = os_base.iter().flat_map(|base| &base.manifest.files);
        let in_image = in_image.map(|file| Layout::Usr.default_place(&format!("/{}", file.path)));
        let in_image = in_image.map(|mut path| path.split_off(1));
        processes::stop_units(&paths.iter().cloned().chain(in_image).collect())?;
        // Where containerd is broken, this works only once the host's own configuration is back.
        drop(processes::clear_runtime(
            &Runtime::of(&root, &kubelet),
            has_run,
        ));
    }
    if is_running && has_run {
        processes::kill_pods();
        report.warnings = network::clear(&root);
    }
    if has_run {
        kept.left_to_switch = paths.iter().flat_map(|path| root.path(path)).collect();
        files::remove_kubelet_state(&root, &mut kept, &kubelet)?;
        kept.left_to_switch.clear();
    }
    for folder in etcd_folders(&generations) {
        match options.data {
            EtcdData::Keep => report.kept.push(folder),
            _ => files::remove_etcd_data(&root, &mut kept, &folder)?,
        }
    }
    if report.was_installed {
        let mut switch = Switch::plan(&root, state, Generation::default(), &[])?;
        switch.restarts.is_skipped = true;
        report.restored = switch.begin()?.finish()?.restored;
        files::remove_leftovers(&root, &mut kept, &paths)?;
        if let Some(base) = &os_base {
            os_base::remove_plugins(&root, &base.manifest)?;
        }
    }
    if is_running && report.was_installed {
        let runtime = Runtime::of(&root, &kubelet);
        if let Err(error) = processes::hand_back_runtime(&runtime, has_run) {
            report.warnings.push(format!("{error:#}"));
        }
    }
    let edits = files::remove_kubebale_state(&root, &mut kept)?;
    let mut others = kept.listed(&root);
    others.retain(|folder| !report.kept.contains(folder));
    report.kept.extend(others);
    report.kept_keys = edits
        .iter()
        .flat_map(|folder| files::with_keys(&root, folder))
        .collect();
    Ok(report)
}

/// Fails where [`reset`] would refuse. It changes nothing.
pub fn check_reset(options: &ResetOptions) -> Result<()> {
    for_each_etcd_copy(options, "nothing was changed", etcd::check_leave)
}

/// Runs `guard` on each folder whose data may be deleted only as a copy, with the peers' client URLs.
fn for_each_etcd_copy(
    options: &ResetOptions,
    outcome: &str,
    guard: fn(&str, &[String]) -> Result<()>,
) -> Result<()> {
    let root = Root::at(&options.root)?;
    let generations = generations(&State::read(
        &root,
        &Waiver::of([HazardName::DamagedState]),
    )?);
    if options.data != EtcdData::DeleteCopy {
        return Ok(());
    }
    for folder in etcd_folders(&generations) {
        let holds_data = files::has_etcd_data(&root, &folder)
            .with_context(|| format!("cannot read {folder}"))?;
        if !holds_data {
            continue;
        }
        let verdict = if root.is_live() {
            guard(&folder, &peer_client_urls(&root, &generations))
        } else {
            Err(anyhow!("no member can be asked under --root"))
        };
        if let Err(reason) = verdict {
            bail!(
                "{outcome}: {folder} may be the last copy of etcd's data, or one that the cluster needs: {reason:#}. \
                 Add --keep-data to leave it there, or --delete-last-copy to destroy the cluster's data"
            );
        }
    }
    Ok(())
}

/// Lists every generation whose files may be on the node.
fn generations(state: &State) -> Vec<Generation> {
    [vec![state.current()], state.leftovers()].concat()
}

fn etcd_folders(generations: &[Generation]) -> BTreeSet<String> {
    let identities = generations.iter().filter_map(Generation::identity);
    identities
        .filter_map(|identity| identity.etcd_data.clone())
        .collect()
}

/// Reads the peers from the manifests, since a member that has been removed has stopped and cannot list them.
fn peer_client_urls(root: &Root, generations: &[Generation]) -> Vec<String> {
    let mut peers = Vec::new();
    for node in generations
        .iter()
        .filter_map(|generation| generation.node.as_ref())
    {
        let content =
            |file: &crate::model::ManifestEntry| root.text(&file.path).map(String::into_bytes);
        let contract = Contract::new(&node.manifest, &content);
        let invariants = contract
            .identity
            .iter()
            .flat_map(|identity| &identity.invariants);
        for invariants in invariants {
            let EtcdPlace::Stacked(etcd) = &invariants.etcd else {
                continue;
            };
            let others = etcd.members.iter();
            let others = others.filter(|(name, _)| Some(*name) != contract.node.as_ref());
            peers.extend(others.map(|(_, url)| url.replace(":2380", ":2379")));
        }
    }
    peers
}
