//! `apply` and `rollback`: which generation each goes to, and in which order it touches the node.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::generation::{Generation, Shipped};
use super::guard::Guard;
use super::intake::{Intake, StagedObjects};
use super::objects::{ObjectsBy, ObjectsChange};
use super::root::Root;
use super::state::{self, State};
use super::switch::{Switch, Switched};
use super::{place, seeding, staging, watch};
use crate::bundle::Bundle;
use crate::bundle::signature::Signers;
use crate::change::Waiver;
use crate::model::{Deferred, Kind};
use crate::pki::seal::Identities;
use crate::sys::disk::{self, FolderLock};
use crate::sys::sha256_of_file;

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

pub struct RollbackOptions {
    pub root: PathBuf,
    pub objects: ObjectsBy,
    pub waiver: Waiver,
    pub now: Timestamp,
}

/// Keeps other commands from changing the node. The lock is on a folder that only root can open, so that no other
/// user can hold it.
pub struct NodeLock {
    _lock: FolderLock,
    /// An empty file, which fits on a full disk. It tells `rollback` that an `apply` ended before it could
    /// record anything, so that the node is still on the generation to go back to.
    mark: PathBuf,
}

const MARK: &str = "begun";

/// The folder holds every key of the node, so it is closed before anything goes into it.
fn private_folder(root: &Root) -> Result<PathBuf> {
    let folder = state::folder(root)?;
    place::make_folder(&folder, 0o700).with_context(|| {
        format!(
            "cannot create {}, which needs root and a disk with room",
            folder.display()
        )
    })?;
    Ok(folder)
}

impl NodeLock {
    pub fn wait_for(root: &Root) -> Result<Self> {
        let folder = private_folder(root)?;
        Ok(Self {
            _lock: FolderLock::wait_for(&folder)?,
            mark: folder.join(MARK),
        })
    }

    /// Gives `None` while another command has the lock.
    pub fn if_free(root: &Root) -> Result<Option<Self>> {
        let folder = private_folder(root)?;
        Ok(FolderLock::if_free(&folder)?.map(|lock| Self {
            _lock: lock,
            mark: folder.join(MARK),
        }))
    }

    /// Gives `None` on a host without a record of generations, as one that only `tar` has installed on.
    pub fn if_recorded(root: &Root) -> Result<Option<Self>> {
        state::folder(root)?
            .exists()
            .then(|| Self::wait_for(root))
            .transpose()
    }

    fn is_marked(&self) -> bool {
        self.mark.exists()
    }

    fn mark(&self) -> Result<()> {
        let created = File::create(&self.mark).map(drop);
        created.with_context(|| {
            format!(
                "cannot write {}. There is nothing to roll back",
                self.mark.display()
            )
        })
    }

    pub fn unmark(&self) -> Result<()> {
        let removed = disk::optional(fs::remove_file(&self.mark)).map(drop);
        removed.with_context(|| format!("cannot remove {}", self.mark.display()))
    }

    pub fn carry_out(&self, switch: Switch<'_>) -> Result<Switched> {
        self.carry_out_bare(switch).context(UNFINISHED)
    }

    /// Gives no advice with a failure, since the caller undoes it.
    pub fn carry_out_bare(&self, switch: Switch<'_>) -> Result<Switched> {
        seeding::through_switch(switch.root, || {
            let begun = switch.begin()?;
            self.unmark()?;
            begun.finish()
        })
    }
}

const UNFINISHED: &str =
    "the switch is unfinished: run `apply` again to complete it, or `rollback` to undo it";

pub fn apply(options: &ApplyOptions) -> Result<Switched> {
    let root = Root::at(&options.root)?;
    with_switch(&root, options, watch::switch_with_objects)?.finish()
}

/// Verifies the archives, keeps their files, and hands over the switch while this command has the lock.
pub fn with_switch<T>(
    root: &Root,
    options: &ApplyOptions,
    carry_out: impl FnOnce(&NodeLock, Switch<'_>, ObjectsChange) -> Result<T>,
) -> Result<T> {
    let early_lock = NodeLock::if_recorded(root)?;
    watch::ensure_no_watch(root)?;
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
            watch::ensure_no_watch(root)?;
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

pub fn rollback(options: &RollbackOptions) -> Result<Switched> {
    let root = Root::at(&options.root)?;
    // Without a record there is at most the one generation that tar has left.
    let lock = NodeLock::if_recorded(&root)?.context(NOTHING_EARLIER)?;
    watch::ensure_no_watch(&root)?;
    let state = State::read(&root, &options.waiver)?;
    let target = way_back(&state, lock.is_marked())?;
    let switch = Switch::plan(&root, state, target, &[])?;
    // A file that the host has put in the place of an earlier generation's is saved like any other.
    let guard = Guard {
        waiver: &options.waiver,
        may_take_over: true,
        root: &root,
        objects: options.objects,
        now: options.now,
    };
    let objects = guard.check(&switch)?;
    objects.tell_unit(&root, &switch)?;
    let underway = watch::switch_with_objects(&lock, switch, objects)?;
    drop(lock);
    underway.finish()
}

const NOTHING_EARLIER: &str = "there is no earlier generation to go back to";

fn way_back(state: &State, has_apply_begun: bool) -> Result<Generation> {
    Ok(match (state.pending(), state.history()) {
        (Some(pending), _) if pending.is_rollback => pending.target.clone(),
        (Some(_), _) => state.current(),
        (None, _) if has_apply_begun => state.current(),
        (None, [.., previous, _]) => previous.clone(),
        // The first generation can give way to the host's own files.
        (None, [first]) if first.number == 1 && state.originals().next().is_some() => {
            Generation::default()
        }
        (None, _) => bail!(NOTHING_EARLIER),
    })
}
