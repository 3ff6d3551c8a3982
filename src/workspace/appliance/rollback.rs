//! `rollback` on an appliance: the release before comes back whole, with a node that is built anew for today's
//! addresses, settings and date.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::change::{Appliance, Change};
use super::home::{self, Home};
use super::install::{self, Trusted};
use super::ledger::{self, Purpose};
use crate::bundle::Bundle;
use crate::change::{Contract, HazardName, Waiver, hazards};
use crate::compile::Observer;
use crate::model::layout;
use crate::node::{HeldArchive, HeldGeneration, Holdings, RollbackOptions, Watched};
use crate::sys::disk;

/// Whether the host is a clone of an appliance's image, and has had its first boot.
pub fn is_appliance(root: &Path) -> bool {
    let read = || {
        let home = Home::at(root)?;
        let base = Holdings::read(&home.root, &Waiver::default())?
            .current()
            .base;
        anyhow::Ok(home.is_founded()? && base.is_some_and(|it| install::has_spec(it.manifest())))
    };
    read().unwrap_or(false)
}

pub fn rollback(
    options: &RollbackOptions,
    timeout: Duration,
    observer: &dyn Observer,
) -> Result<Watched> {
    let mut appliance = Appliance::open(&options.root, &options.waiver, options.now, observer)?;
    appliance.check_clock(&appliance.home.root.path(layout::APPLIANCE_SPEC)?)?;
    let holdings = appliance.holdings()?;
    let current = holdings.current();
    // After a rollback, the release before is the one that it has left.
    let previous = holdings
        .previous_release()
        .filter(|previous| {
            !appliance
                .ledger
                .failed
                .contains_key(&ledger::digest_of(previous))
        })
        .context("there is no earlier release to go back to")?;

    let is_installed =
        |old: &&HeldArchive| current.public().any(|it| it.identity() == old.identity());
    let changing = previous.public().filter(|old| !is_installed(old));
    let archives = changing.map(|old| repack(&appliance.home, &holdings, old));
    let archives = archives.collect::<Result<_>>()?;
    let mut change = install::prepare(&appliance, archives, Purpose::Rollback, Some(timeout))?;
    change.harmless.push(HazardName::LowerVersion);
    plan_etcd(&appliance, &current, &mut change)?;
    appliance.carry_out(change)?.watched
}

fn repack(home: &Home, holdings: &Holdings, archive: &HeldArchive) -> Result<Trusted> {
    let manifest = archive.manifest();
    let size = manifest.files.iter().map(|file| file.size).sum();
    disk::require_room(&home.path, size).context("nothing was changed")?;
    let path = home
        .incoming()
        .join(format!("{}.tar.gz", archive.identity()));
    let write = || {
        disk::create_private_folder(&home.incoming())?;
        let mut out = GzEncoder::new(BufWriter::new(File::create(&path)?), Compression::none());
        holdings.write_tar(archive, &mut out)?;
        anyhow::Ok(out.finish()?.flush()?)
    };
    write().with_context(|| format!("cannot put the earlier {} together", manifest.output))?;
    Ok((path.clone(), Bundle::skim(&path)?))
}

/// Where the earlier release cannot read etcd's data, it starts from the backup that the update took.
fn plan_etcd(
    appliance: &Appliance<'_>,
    current: &HeldGeneration,
    change: &mut Change,
) -> Result<()> {
    const UNREADABLE: [HazardName; 2] = [HazardName::EtcdVersion, HazardName::DroppedKey];
    let (Some(old), Some((_, new))) = (&current.node, change.archives.last()) else {
        return Ok(());
    };
    let [old, new] = [old.manifest(), &new.manifest].map(|it| Contract::new(it, &|_| None));
    let found = hazards(&old, &new);
    let Some(hazard) = found.iter().find(|it| UNREADABLE.contains(&it.name)) else {
        return Ok(());
    };
    let snapshot = appliance.home.path.join(home::SNAPSHOT);
    if !snapshot.exists() || appliance.ledger.snapshot_of.as_ref() != Some(&change.release) {
        return Ok(());
    }
    ensure!(
        appliance.waiver.covers(HazardName::DeletesData),
        "nothing was changed, because of {}. So etcd must go back to the backup that the update took, and lose all that \
         has been written to the cluster since. If this is meant, add --allow {}",
        hazard.message,
        HazardName::DeletesData
    );
    change.harmless.extend(UNREADABLE);
    change.start_from = Some(snapshot);
    Ok(())
}
