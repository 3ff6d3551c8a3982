//! From the archives that a command is given to a switch that may be carried out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::generation::Shipped;
use super::guard::Guard;
use super::intake::{Intake, StagedObjects};
use super::node_lock::{NodeLock, UNFINISHED};
use super::objects::{ObjectsBy, ObjectsChange};
use super::root::Root;
use super::staging;
use super::state::{self, State};
use super::switch::Switch;
use crate::bundle::Bundle;
use crate::bundle::signature::Signers;
use crate::change::Waiver;
use crate::model::{Deferred, Kind};
use crate::pki::seal::Identities;
use crate::sys::{disk, sha256_of_file};

pub struct ApplyOptions {
    pub root: PathBuf,
    pub archives: Vec<PathBuf>,
    pub trust: Trust,
    /// These open sealed archives.
    pub identities: Identities,
    pub take_over: bool,
    /// The parts whose installed files stay as they are.
    pub deferred: BTreeSet<Deferred>,
    pub objects: ObjectsBy,
    pub waiver: Waiver,
    pub now: Timestamp,
}

pub enum Trust {
    Signers(Signers),
    Hashes(Vec<String>),
    Unsigned,
}

/// Verifies the archives, keeps their files, and hands over the switch while this command has the lock.
pub fn with_switch<T>(
    root: &Root,
    options: &ApplyOptions,
    ensure_no_watch: fn(&Root) -> Result<()>,
    carry_out: impl FnOnce(&NodeLock, Switch<'_>, ObjectsChange) -> Result<T>,
) -> Result<T> {
    let early_lock = NodeLock::if_recorded(root)?;
    ensure_no_watch(root)?;
    let was_marked = early_lock.as_ref().is_some_and(NodeLock::is_marked);
    early_lock.iter().try_for_each(NodeLock::mark)?;
    // A refusal leaves the node as it was.
    let refuse = |refusal: anyhow::Error| match early_lock.as_ref().filter(|_| !was_marked) {
        Some(lock) => lock.unmark().err().unwrap_or(refusal),
        None => refusal,
    };
    let (mut bundles, ahead) = verified_bundles(root, options).map_err(refuse)?;
    if options.deferred.contains(&Deferred::Routes) {
        staging::keep_routes(root, &mut bundles);
    }
    let admitted = admitted_switch(root, &bundles, options).map_err(refuse)?;

    let (lock, (switch, objects)) = match early_lock {
        Some(lock) => (lock, admitted),
        None => {
            let lock = NodeLock::wait_for(root)?;
            ensure_no_watch(root)?;
            lock.mark()?;
            // Another command may have come first. It would have left a record before it changed anything.
            match state::is_recorded(root)? {
                true => (lock, admitted_switch(root, &bundles, options)?),
                false => (lock, admitted),
            }
        }
    };
    for ((path, bundle), ahead) in options.archives.iter().zip(&bundles).zip(ahead) {
        if bundle.manifest.is_os_base() {
            continue;
        }
        ahead
            .keep_all(path, bundle, &options.identities, &switch.state)
            .context(UNFINISHED)?;
    }
    objects.tell_unit(root, &switch).context(UNFINISHED)?;
    carry_out(&lock, switch, objects)
}

pub(super) fn verified_bundles(
    root: &Root,
    options: &ApplyOptions,
) -> Result<(Vec<Bundle>, Vec<StagedObjects>)> {
    let mut bundles: Vec<Bundle> = Vec::new();
    let mut written_ahead = Vec::new();
    for path in &options.archives {
        let objects = state::objects(root)?;
        let objects = looks_trusted(path, options).then_some(objects);
        let Intake {
            bundle,
            staged: ahead,
        } = Intake::read(path, &options.identities, objects)?;
        options.trust.check(path, &bundle.sha256, options.now)?;
        written_ahead.push(ahead);
        ensure!(
            bundle.manifest.kind != Kind::Admin,
            "the admin archive is not for nodes: unpack it with tar"
        );
        ensure!(
            bundles
                .iter()
                .all(|other| other.manifest.path() != bundle.manifest.path()),
            "give at most one base archive, one node or pool archive, and one archive of each image set"
        );
        bundles.push(bundle);
    }
    ensure!(!bundles.is_empty(), "name an archive");
    Ok((bundles, written_ahead))
}

/// This early check only keeps a stranger's archive from filling the disk. The hash of what is then read decides.
fn looks_trusted(path: &Path, options: &ApplyOptions) -> bool {
    matches!(options.trust, Trust::Unsigned)
        || sha256_of_file(path)
            .is_ok_and(|sha256| options.trust.check(path, &sha256, options.now).is_ok())
}

impl Trust {
    /// Fails unless the archive at `path`, which has this hash, is trusted.
    pub fn check(&self, path: &Path, sha256: &str, now: Timestamp) -> Result<()> {
        match self {
            Self::Signers(signers) => {
                signers
                    .signer_of(disk::folder_of(path), sha256, now)
                    .with_context(|| format!("cannot trust {}", path.display()))?;
            }
            Self::Hashes(lines) => {
                let mut hashes = lines.iter().flat_map(|line| line.split_whitespace());
                ensure!(
                    hashes.any(|hash| hash.eq_ignore_ascii_case(sha256)),
                    "{} has the SHA-256 {sha256}, which is not among those given",
                    path.display(),
                );
            }
            Self::Unsigned => {}
        }
        Ok(())
    }
}

fn admitted_switch<'a>(
    root: &'a Root,
    bundles: &'a [Bundle],
    options: &ApplyOptions,
) -> Result<(Switch<'a>, ObjectsChange)> {
    let state = State::read(root, &options.waiver)?;
    let current = state.current();
    // One archive can complete an apply of two.
    let unfinished = state.pending().filter(|pending| !pending.is_rollback);
    let mut target = unfinished.map_or_else(|| current.clone(), |pending| pending.target.clone());
    // A node's archive says which image sets stay.
    for node in bundles.iter().filter(|it| !it.manifest.kind.is_public()) {
        let named = &node.manifest.image_sets;
        target.image_sets.retain(|set, _| named.contains(set));
        // A base that kubebale has installed gives way to the OS image's.
        target.base.take_if(|_| node.manifest.layout.is_usr());
    }
    for bundle in bundles {
        let is_there = |found: &Shipped| found.manifest.has_same_files(&bundle.manifest);
        ensure!(
            !bundle.manifest.is_os_base() || state.os_base.iter().any(is_there),
            "nothing was changed: this base lies below /usr, which only the OS image writes. Put it into the image with \
             `kubebale export --base`, and give a running node its own archive in advance with `apply --hold`"
        );
        target.put(staging::manifest(root, &state, bundle, &options.deferred)?);
    }
    target.put_on(state.os_base.as_ref());
    let is_new = !target.has_same_content(&current);
    target.number = current.number.saturating_add(is_new.into());

    let switch = Switch::plan(root, state, target, bundles)?;
    let guard = Guard {
        waiver: &options.waiver,
        may_take_over: options.take_over || options.waiver.is_forced,
        root,
        objects: options.objects,
        now: options.now,
    };
    let objects = guard.check(&switch)?;
    Ok((switch, objects))
}
