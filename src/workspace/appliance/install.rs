//! Switches an appliance to another base. `update`, `rollback` and `apply` all come here, with archives that they trust.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::change::{Appliance, Change};
use super::home::{self, Home};
use super::ledger::{self, Purpose};
use super::stage::{self, Staged};
use crate::bundle::Bundle;
use crate::change::HazardName;
use crate::compile::Observer;
use crate::model::{Kind, Manifest, ManifestEntry, below, layout};
use crate::node::{self, ApplyOptions, HeldArchive, HeldGeneration, Watched};
use crate::pki::seal::Identities;
use crate::sys::{disk, sha256, sha256_of_file};

/// etcd's logs for a restore, the watch's copy of kubebale, and whatever grows meanwhile.
const MARGIN_BYTES: u64 = 300_000_000;

/// A public archive, with its manifest and hash as they were when it was trusted.
pub type Trusted = (PathBuf, Bundle);

/// Gives the change that installs these archives, and a node's archive that is built for them. The installed base and
/// image sets stand in for those that are not given.
pub fn prepare(
    appliance: &Appliance<'_>,
    mut archives: Vec<Trusted>,
    purpose: Purpose,
    timeout: Option<Duration>,
) -> Result<Change> {
    let home = &appliance.home;
    let current = appliance.holdings()?.current();
    let manifests = archives.iter().map(|(_, bundle)| &bundle.manifest);
    let needed = needed_bytes(&current, manifests).saturating_add(etcd_bytes(home, &current));
    // The node holds the release before already, and one that fills the disk is the one to get away from.
    if !matches!(purpose, Purpose::Rollback) {
        node::require_room(&home.root, &home.path, needed).context("nothing was changed")?;
    }

    let staged = match archives
        .iter()
        .find(|(_, it)| it.manifest.kind == Kind::Base)
    {
        Some(base) => stage_from(appliance, base)?,
        None => {
            let spec = home.root.path(layout::APPLIANCE_SPEC)?;
            stage::stage_release(home, &spec, appliance.now, appliance.observer)?
        }
    };
    let node = Bundle::open(&staged.archive)?;
    let sets = &node.manifest.image_sets;
    let is_wanted =
        |manifest: &Manifest| manifest.kind == Kind::Base || sets.contains(&manifest.output);
    archives.retain(|(_, bundle)| is_wanted(&bundle.manifest));
    let is_replaced = |old: &Manifest| {
        archives
            .iter()
            .any(|(_, new)| new.manifest.path() == old.path())
    };
    let staying =
        (current.public()).filter(|old| is_wanted(old.manifest()) && !is_replaced(old.manifest()));
    let mut identities = Vec::from_iter(staying.map(HeldArchive::identity));
    identities.extend(archives.iter().map(|(_, new)| sha256(&new.manifest_bytes)));
    ensure!(
        identities.len() > sets.len(),
        "nothing was changed: the release needs the image sets {}, and one of them is missing",
        sets.join(", ")
    );
    archives.push((staged.archive, node));
    Ok(Change {
        purpose,
        archives,
        release: ledger::digest(identities),
        timeout: timeout.unwrap_or(staged.timeout),
        // A release may return to earlier manifests, and its maker has meant each change that loses no data.
        harmless: vec![HazardName::EarlierBuild, HazardName::ReplacesObject],
        start_from: None,
    })
}

/// A new file is in the node's store and in its place. An image is in the store, and in containerd both packed and
/// unpacked. What goes is copied into the store, if `tar` has installed it.
fn needed_bytes<'a>(current: &HeldGeneration, new: impl Iterator<Item = &'a Manifest>) -> u64 {
    let (mut needed, mut seen) = (MARGIN_BYTES, BTreeSet::new());
    for manifest in new {
        let old = current.public().map(HeldArchive::manifest);
        let old = old.filter(|old| old.path() == manifest.path());
        let old = Vec::from_iter(old.flat_map(|old| &old.files));
        for file in &manifest.files {
            if !old.iter().any(|it| it.sha256 == file.sha256) && seen.insert(&file.sha256) {
                let copies = if file.path.ends_with(".tar") { 4 } else { 2 };
                needed = needed.saturating_add(file.size.saturating_mul(copies));
            }
        }
        let going = old.iter().filter(|it| !manifest.files.contains(it));
        needed = going.map(|it| it.size).fold(needed, u64::saturating_add);
    }
    needed
}

/// The backup, and the database that would be restored from it.
fn etcd_bytes(home: &Home, current: &HeldGeneration) -> u64 {
    let database = || {
        let folder = current
            .node
            .as_ref()?
            .manifest()
            .identity
            .as_ref()?
            .etcd_data
            .as_ref()?;
        home.root
            .path(&format!("{folder}/member/snap/db"))
            .ok()?
            .metadata()
            .ok()
    };
    database().map_or(0, |file| file.len().saturating_mul(2))
}

/// The base's kubebale lies in `host.bin-dir`, beside the script that every base has.
fn kubebale_in(base: &Manifest) -> Option<&ManifestEntry> {
    let is_beside_script = |path: &str| {
        base.files
            .iter()
            .any(|it| it.path == format!("{path}-host"))
    };
    let mut files = base.files.iter();
    files.find(|file| file.path.ends_with("/kubebale") && is_beside_script(&file.path))
}

/// Unpacks the base's spec and its kubebale, and builds the node from them.
fn stage_from(appliance: &Appliance<'_>, (path, trusted): &Trusted) -> Result<Staged> {
    let home = &appliance.home;
    let folder = home.incoming().join("base");
    home::fresh_folder(&folder)?;
    let program = kubebale_in(&trusted.manifest);
    let mut unpack = |file: &ManifestEntry, content: &mut dyn Read| {
        if Some(file) == program || below(&file.path, &layout::KUBEBALE[1..]).is_some() {
            let path = folder.join(&file.path);
            fs::create_dir_all(disk::folder_of(&path))?;
            let mut options = File::options();
            io::copy(
                content,
                &mut options
                    .write(true)
                    .create_new(true)
                    .mode(file.mode())
                    .open(path)?,
            )?;
        }
        Ok(())
    };
    let base = Bundle::open_into(path, &Identities::default(), &mut unpack)?;
    ensure!(
        base.sha256 == trusted.sha256 && base.manifest_bytes == trusted.manifest_bytes,
        "{} changed while it was being read",
        path.display()
    );
    let spec = folder.join(&layout::APPLIANCE_SPEC[1..]);
    let running = sha256_of_file(Path::new("/proc/self/exe")).ok();
    // The kubebale in a base without a release has no such command.
    let can_stage = home.is_running() && base.manifest.release.is_some();
    match program.filter(|it| can_stage && running.as_ref() != Some(&it.sha256)) {
        Some(program) => stage::stage_by(&folder.join(&program.path), &spec, appliance.now),
        None => stage::stage_release(home, &spec, appliance.now, appliance.observer),
    }
}

/// Whether it is a base from which `firstboot` builds.
pub fn has_spec(manifest: &Manifest) -> bool {
    let mut files = manifest.files.iter();
    manifest.kind == Kind::Base && files.any(|file| file.path == layout::APPLIANCE_SPEC[1..])
}

/// Gives the archives that `apply` has been given, if they are a release for the appliance that it runs on. A base alone
/// would change nothing that its watch could judge, and the next `firstboot` would then install the rest unwatched.
pub fn takes_as_release(options: &ApplyOptions) -> Option<Vec<Trusted>> {
    Home::at(&options.root)
        .and_then(|home| home.is_founded())
        .ok()
        .filter(|is| *is)?;
    let skim = |path: &PathBuf| Some((path.clone(), Bundle::skim(path).ok()?));
    let archives: Vec<Trusted> = options.archives.iter().map(skim).collect::<Option<_>>()?;
    let manifests = || archives.iter().map(|(_, bundle)| &bundle.manifest);
    (manifests().all(|it| it.kind.is_public()) && manifests().any(has_spec)).then_some(archives)
}

pub fn apply_base(
    options: &ApplyOptions,
    archives: Vec<Trusted>,
    timeout: Duration,
    observer: &dyn Observer,
) -> Result<Watched> {
    for (path, bundle) in &archives {
        options.trust.check(path, &bundle.sha256, options.now)?;
    }
    let mut appliance = Appliance::open(&options.root, &options.waiver, options.now, observer)?;
    appliance.check_clock(&appliance.home.root.path(layout::APPLIANCE_SPEC)?)?;
    let purpose = Purpose::Update {
        source: None,
        release: None,
        previous: None,
    };
    let mut change = prepare(&appliance, archives, purpose, None)?;
    change.timeout = change.timeout.max(timeout);
    let flag = HazardName::FailedRelease;
    if let Some(reason) = appliance.ledger.failed.get(&change.release) {
        ensure!(
            options.waiver.covers(flag),
            "nothing was changed, since this appliance has had that release and left it: {reason}\nIf this is meant, add --allow {flag}"
        );
    }
    appliance.carry_out(change)?.watched
}
