//! The backup that a control-plane host keeps before an upgrade.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::fleet::backup::file::{self, Record};
use crate::fleet::backup::{Section, Snapshot};
use crate::model::layout;
use crate::node::etcd::restore;
use crate::node::{self, place};
use crate::sys::scratch::Scratch;
use crate::sys::{disk, environment};

const NAME: &str = "before-upgrade.tar";

/// Writes a backup and returns its path. It replaces the one from the upgrade before, once it is whole.
pub fn keep() -> Result<String> {
    let (folder, created) = (Path::new(layout::BACKUPS), environment::now());
    let installed = node::installed(Path::new("/"), created)?;
    let node = installed.and_then(|it| it.node).context("it is no node")?;
    let status = restore::healthy_status()?;
    let twice = status.database_bytes.saturating_mul(2);
    disk::require_room(folder, twice.saturating_add(restore::MARGIN_BYTES))?;
    disk::create_private_folder(folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;

    let mut download = BufWriter::new(tempfile::tempfile_in(folder)?);
    restore::snapshot(&mut download)?;
    download.flush()?;
    let snapshot = Snapshot::read(Section::whole(download.into_inner()?)?)?;
    let record = Record::of(&node.contract, created, status.version, &snapshot);
    let scratch = Scratch::within(folder)?;
    file::write(&scratch.create(NAME)?, &record, &snapshot)?;
    scratch.publish(NAME, &folder.join(NAME))?;
    place::sync_folder(folder)?;
    Ok(format!("{}/{NAME}", layout::BACKUPS))
}
