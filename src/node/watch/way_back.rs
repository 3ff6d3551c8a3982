//! Whether a node may go back by itself. Only what would harm its data stands in the way.

pub mod revocations;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::change::Waiver;
use crate::format::yaml;
use crate::model::{EtcdPlace, Identity, layout};
use crate::node::generation::Generation;
use crate::node::root::Root;
use crate::node::state::State;
use crate::node::switch::Switch;
use crate::sys::sha256;

pub const LACKS_KEY: &str =
    "the generation before could not read what the new encryption key has written";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WayBack {
    Open {
        generation: u32,
        /// The new generation encrypts with a key that this one lacks.
        lacks_key: bool,
        /// The new generation has another minor version of etcd, so only a backup leads back.
        #[serde(default)]
        has_other_etcd: bool,
    },
    /// The node stays on the new generation, for this reason.
    Closed(String),
}

impl WayBack {
    pub fn of(root: &Root, switch: &Switch<'_>, may_revert: bool, has_backup: bool) -> Self {
        let current = switch.state.current();
        let old = identity(switch, &current);
        let new = identity(switch, &switch.target);
        // A node of kubeadm's that is being taken over has no generation, and still has a way back.
        let has_run = match current.node {
            Some(_) => current.base.is_some(),
            None => root.has(layout::KUBELET_CONFIG) && switch.state.pending().is_none(),
        };
        let etcd_step = etcd_step(root, old.as_ref(), new.as_ref());
        let has_other_etcd = etcd_step.is_some();
        let reason = if !may_revert {
            "--no-revert was given".to_owned()
        } else if !has_run {
            "there is no earlier generation that ran".to_owned()
        } else if switch.target.number == current.number {
            "it had this generation already".to_owned()
        } else if let Some(reason) = etcd_step.filter(|_| !has_backup) {
            reason
        } else if let Err(error) =
            revocations::kept(&current, &switch.target, &|file| switch.content(file))
        {
            format!("{error:#}")
        } else {
            return Self::Open {
                generation: current.number,
                lacks_key: old.zip(new).is_some_and(|(old, new)| lacks_key(&old, &new)),
                has_other_etcd,
            };
        };
        Self::Closed(reason)
    }
}

/// Plans the switch to a generation that ran a moment ago, so the hazards of an older build do not apply. Users
/// who were revoked since then stay so. The caller must hold the node's lock.
pub fn switch_to(root: &Root, number: u32) -> Result<Switch<'_>> {
    let state = State::read(root, &Waiver::default())?;
    let kept = state.history().iter().find(|kept| kept.number == number);
    let mut target = match number {
        0 => Generation::default(),
        _ => kept
            .context("the generation before is no longer kept")?
            .clone(),
    };
    // A switch that has failed halfway may have revoked them already.
    let latest = state
        .pending()
        .map_or_else(|| state.current(), |pending| pending.target.clone());
    if let Some(kept) = revocations::kept(&target, &latest, &|file| state.content(root, file))? {
        state.keep(&sha256(&kept.client_cas), &mut kept.client_cas.as_bytes())?;
        target.put(kept.manifest);
    }
    Switch::plan(root, state, target, &[])
}

/// Fails if a switch back would lose data, now that the current generation has served.
pub fn ensure_safe(root: &Root, back: &Switch<'_>) -> Result<()> {
    let current = back.state.current();
    let (old, new) = (identity(back, &back.target), identity(back, &current));
    if let Some(reason) = etcd_step(root, old.as_ref(), new.as_ref()) {
        bail!(reason);
    }
    ensure!(
        !old.zip(new).is_some_and(|(old, new)| lacks_key(&old, &new)),
        LACKS_KEY
    );
    Ok(())
}

fn identity(switch: &Switch<'_>, generation: &Generation) -> Option<Identity> {
    let mut contracts = switch.contracts(generation).into_iter();
    contracts.find_map(|contract| contract.identity.clone())
}

/// Says why there is no way back, if etcd's minor version changes. A node of kubeadm's has no `old` identity.
fn etcd_step(root: &Root, old: Option<&Identity>, new: Option<&Identity>) -> Option<String> {
    let old = old.map_or_else(|| hosts_etcd_minor(root), etcd_minor)?;
    let new = etcd_minor(new?)?;
    (old != new).then(|| format!("etcd 3.{old} may not be able to read the data of 3.{new}"))
}

fn etcd_minor(identity: &Identity) -> Option<u16> {
    match &identity.invariants.as_ref()?.etcd {
        EtcdPlace::Stacked(members) => Some(members.version.minor),
        EtcdPlace::External { .. } => None,
    }
}

fn hosts_etcd_minor(root: &Root) -> Option<u16> {
    let pod = yaml::read(&root.text(&layout::static_pod("etcd"))?).ok()?;
    let image = pod.first()?["spec"]["containers"][0]["image"].as_str()?;
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.split('.').nth(1)?.parse().ok()
}

fn lacks_key(old: &Identity, new: &Identity) -> bool {
    let mut resources = new.encryption.iter().flat_map(|keys| &keys.0);
    resources.any(|(resource, keys)| {
        let is_read = |key| {
            old.encryption
                .as_ref()
                .is_some_and(|old| old.reads(resource, key))
        };
        keys.active.as_ref().is_some_and(|key| !is_read(key))
    })
}
