//! `boot`: before the kubelet starts, the node takes the archive that fits the base in its OS image. It is an
//! ordinary switch, so the next boot completes or undoes what a power cut has left.

pub mod choice;
mod hold;
pub mod stale;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::admission::misfit;
use super::etcd::{Section, bolt};
use super::generation::{Generation, Shipped};
use super::node_lock::NodeLock;
use super::os_base;
use super::root::Root;
use super::seeding;
use super::state::{Held, State};
use super::switch::{Switch, Switched};
use super::watch::{self, revocations};
use crate::change::{Contract, HazardName, Waiver};
use crate::model::layout;
use crate::sys::{disk, sha256};
use choice::{Candidate, Choice, Past, choose, may_run_misfit};
pub use hold::{Holding, hold};

const POLL: Duration = Duration::from_millis(200);

#[derive(Serialize)]
pub struct Booted {
    /// The base that the OS image has.
    pub base: String,
    /// The switch, if the node has made one.
    #[serde(flatten)]
    pub switched: Option<Switched>,
    /// Why the node has no archive that fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misfit: Option<String>,
    pub kubelet_may_start: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Booted {
    fn note_misfit(&mut self, why: String, base: &Shipped, running: &Generation) {
        let node = running.node.as_ref().map(contract);
        self.kubelet_may_start = node.is_some_and(|node| may_run_misfit(&contract(base), &node));
        self.misfit = Some(why);
    }
}

pub fn boot(root: &Path) -> Result<Booted> {
    let root = Root::at(root)?;
    let base = os_base::find(&root).with_context(|| {
        format!(
            "this host's OS image has no base, or {} is damaged. `boot` is for `host.layout = \"usr\"`",
            layout::usr::MANIFEST
        )
    })?;
    os_base::note_boot(&root, &base)?;
    let mut booted = Booted {
        base: base.manifest.title(),
        switched: None,
        misfit: None,
        kubelet_may_start: true,
        warnings: Vec::new(),
    };
    // A control plane serves without a pod network, so a failure here does not stop the boot.
    if let Err(error) = os_base::copy_plugins(&root, &base.manifest) {
        booted.warnings.push(format!(
            "pods get no network until `host.cni-bin-dir` is writable: {error:#}"
        ));
    }
    if read_state(&root)?.current().node.is_none() {
        return Ok(booted);
    }
    let lock = lock_unless_switching(&root)?;
    let state = read_state(&root)?;
    let Some(lock) = lock else {
        let target = state
            .pending()
            .map_or_else(|| state.current(), |it| it.target.clone());
        let node = target.node.as_ref().map(contract);
        if let Some(what) = node.and_then(|node| misfit(&contract(&base), &node)) {
            let why = format!(
                "another command is switching the node to an archive that {what}. Reboot once it has ended"
            );
            booted.note_misfit(why, &base, &target);
        }
        return Ok(booted);
    };
    let current = state.current();
    let is_interrupted = state.pending().is_some_and(|pending| pending.is_at_boot);
    let taken = match decide(&root, &state, &base) {
        Ok(taken) => taken,
        Err(why) => {
            booted.note_misfit(why, &base, &current);
            None
        }
    };
    let (target, seeds) = match taken {
        Some(held) => (next_generation(&root, &state, &held)?, held.seeds()),
        None if is_interrupted => (current, false),
        None => return Ok(booted),
    };
    booted.switched = Some(switch(&root, &lock, state, target, seeds)?);
    Ok(booted)
}

/// A node whose record is damaged must still boot.
fn read_state(root: &Root) -> Result<State> {
    State::read(root, &Waiver::of([HazardName::DamagedState]))
}

/// Takes the node's lock, or returns `None` while another command is switching the node. That one may be waiting for
/// the kubelet, which waits for this command.
fn lock_unless_switching(root: &Root) -> Result<Option<NodeLock>> {
    loop {
        if let Some(lock) = NodeLock::if_free(root)? {
            return Ok(Some(lock));
        }
        if read_state(root)?.pending().is_some_and(|it| !it.is_at_boot) {
            return Ok(None);
        }
        std::thread::sleep(POLL);
    }
}

fn contract(shipped: &Shipped) -> Contract {
    Contract::new(&shipped.manifest, &|_| None)
}

/// Returns the archive that the node takes in place of its current generation, or the reason why nothing fits.
pub(super) fn decide(root: &Root, state: &State, base: &Shipped) -> Result<Option<Held>, String> {
    let current = state.current();
    // A node of the other layout runs on its own base, whose units take the place of the image's.
    let Some(node) = current.node.filter(|it| it.manifest.layout.is_usr()) else {
        return Ok(None);
    };
    let earlier = state
        .history()
        .iter()
        .rev()
        .skip(1)
        .cloned()
        .map(Held::left);
    let all = state.held().iter().rev().cloned().chain(earlier);
    let with_node = |held: Held| Some((contract(held.generation.node.as_ref()?), held));
    let mut all = Vec::from_iter(all.filter_map(with_node));
    let (identity, none) = (base.entry().sha256, Waiver::default());
    let candidates = Vec::from_iter(all.iter().map(|(node, held)| Candidate {
        node,
        is_due: held.ahead.as_ref().is_some_and(|it| it.on_base != identity),
        waiver: held.ahead.as_ref().map_or(&none, |ahead| &ahead.waiver),
    }));
    let unfinished = state.pending().filter(|pending| !pending.is_at_boot);
    let unfinished = unfinished.and_then(|it| it.target.node.as_ref().map(contract));
    let past = Past {
        current: &contract(&node),
        unfinished: unfinished.as_ref(),
        etcd_data: etcd_data_minor(root, &node),
    };
    match choose(&contract(base), &past, &candidates) {
        Choice::Stay => Ok(None),
        Choice::Take(position) => Ok(Some(all.swap_remove(position).1)),
        Choice::NoneFits(why) => Err(why),
    }
}

/// Reads the cluster's minor version from etcd's database, if the node has one that can be read.
fn etcd_data_minor(root: &Root, node: &Shipped) -> Option<u16> {
    let folder = node.manifest.identity.as_ref()?.etcd_data.as_ref()?;
    let path = root.path(&format!("{folder}/member/snap/db")).ok()?;
    let bytes = Section::whole(disk::open(&path).ok()?).ok()?;
    bolt::Database::open(&bytes).ok()?.cluster_minor().ok()?
}

/// Even a way back is a new generation, so that the one which the node leaves stays for the other image.
fn next_generation(root: &Root, state: &State, held: &Held) -> Result<Generation> {
    let current = state.current();
    let mut target = held.generation.clone();
    target.number = current.number.saturating_add(1);
    if let Some(kept) = revocations::kept(&target, &current, &|file| state.content(root, file))? {
        state.keep(&sha256(&kept.client_cas), &mut kept.client_cas.as_bytes())?;
        target.put(kept.manifest);
    }
    Ok(target)
}

fn switch(
    root: &Root,
    lock: &NodeLock,
    mut state: State,
    target: Generation,
    seeds: bool,
) -> Result<Switched> {
    // A watch's way back leads to a generation for the other base.
    watch::abandon(root)?;
    match seeds {
        true => seeding::allow(root)?,
        false => seeding::forbid(root)?,
    }
    state.is_at_boot = true;
    let mut switch = Switch::plan(root, state, target, &[])?;
    switch.restarts.is_queued = true;
    let switched = lock.carry_out_bare(switch);
    switched
        .context("the switch is unfinished, so the kubelet does not start: fix that, and reboot")
}
