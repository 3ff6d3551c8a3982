//! The backup file: a tar of a record and a snapshot. docs/reference/formats.md describes it, and the timer's script
//! writes it too.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use super::{Section, key_id};
use crate::model::{Manifest, limits};
use crate::node::etcd::bolt;
use crate::pack::tar::{END, file_header, padding};
use crate::pki::seal::{self, Identities};
use crate::store::gitignore;
use crate::sys::disk;

const RECORD: &str = "backup.json";
const SNAPSHOT: &str = "snapshot.db";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    pub format: u32,
    pub cluster: String,
    pub node: String,
    pub created: Timestamp,
    pub etcd: String,
    /// The ids of the keys that the data needs, as manifests give them.
    pub encryption_keys: Vec<String>,
}

impl Record {
    pub const FORMAT: u32 = 1;

    /// Makes the record of a snapshot. `manifest` is the one that its node runs.
    pub fn of(manifest: &Manifest, created: Timestamp, etcd: String, snapshot: &Snapshot) -> Self {
        let in_use: BTreeSet<&String> = snapshot.objects.values().flatten().collect();
        let encryption = manifest.identity.iter().flat_map(|keys| &keys.encryption);
        let known: BTreeSet<&String> = encryption
            .flat_map(|by_resource| by_resource.0.values())
            .flat_map(|keys| &keys.accepted)
            .collect();
        let mut encryption_keys = Vec::new();
        for key in in_use {
            let ids = known.iter().filter(|id| key_id::is_id_of(id, key));
            let ids: Vec<String> = ids.map(ToString::to_string).collect();
            // A key that the node has lost is needed all the same.
            encryption_keys.extend(if ids.is_empty() {
                vec![key.clone()]
            } else {
                ids
            });
        }
        Self {
            format: Self::FORMAT,
            cluster: manifest.cluster.clone().unwrap_or_default(),
            node: manifest.node.clone().unwrap_or_default(),
            created,
            etcd,
            encryption_keys,
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = || format!("its {RECORD} is damaged");
        let json: serde_json::Value = serde_json::from_slice(bytes).with_context(damaged)?;
        let format = json["format"].as_u64().with_context(damaged)?;
        ensure!(
            format == u64::from(Self::FORMAT),
            "its format is {format}: use a newer kubebale"
        );
        serde_json::from_value(json).with_context(damaged)
    }
}

pub struct Backup {
    /// A plain snapshot has no record.
    pub record: Option<Record>,
    pub snapshot: Snapshot,
}

impl Backup {
    /// Opens a backup. A sealed one is decrypted into a nameless temporary file.
    pub fn open(path: &Path, identities: &Identities) -> Result<Self> {
        if !seal::is_sealed_file(path) {
            let backup = Self::read(disk::open(path)?)?;
            // A backup may lie on a read-only disk, and that must stop no restore.
            drop(gitignore::ignore_input(path));
            return Ok(backup);
        }
        let mut opened = tempfile::tempfile()?;
        io::copy(&mut identities.open(disk::open(path)?)?, &mut opened)
            .context("it is damaged or cut short")?;
        Self::read(opened)
    }

    pub fn read(mut file: File) -> Result<Self> {
        io::Seek::rewind(&mut file)?;
        let whole = Section::whole(file)?;
        let start = whole.read_at(0, whole.size.min(512))?;
        if bolt::is_database(&start) {
            return Ok(Self {
                record: None,
                snapshot: Snapshot::read_plain(whole)?,
            });
        }
        if start.starts_with(b"\x1f\x8b") {
            bail!("it is compressed: run gunzip on it");
        }
        ensure!(
            start.get(257..262) == Some(b"ustar"),
            "it is neither a backup nor an etcd snapshot"
        );
        Self::unpack(whole)
    }

    fn unpack(whole: Section) -> Result<Self> {
        let mut record = None;
        let mut place = None;
        let mut archive = tar::Archive::new(&whole.file);
        for entry in archive.entries_with_seek()? {
            let entry = entry.context("it is damaged")?;
            let path = entry.path()?.into_owned();
            if path.ends_with(SNAPSHOT) {
                place = Some((entry.raw_file_position(), entry.size()));
            } else if path.ends_with(RECORD) {
                let bytes = disk::read_limited(entry, limits::FILE_BYTES)?;
                record = Some(Record::parse(&bytes)?);
            }
        }
        let record = record.with_context(|| format!("it is no backup: it has no {RECORD}"))?;
        let (start, size) = place.with_context(|| format!("it has no {SNAPSHOT}"))?;
        ensure!(start.saturating_add(size) <= whole.size, "it is cut short");
        let file = whole.file;
        Ok(Self {
            record: Some(record),
            snapshot: Snapshot::read(Section { file, start, size })?,
        })
    }
}

/// Judges a file by its first block and its size.
pub fn may_be_backup(start: &[u8], size: u64) -> bool {
    /// A database has at least three pages. A sealed secret or key is far smaller.
    const SMALLEST: u64 = 3 << 12;
    let is_tar = [RECORD, SNAPSHOT]
        .iter()
        .any(|name| start.starts_with(name.as_bytes()));
    is_tar || bolt::is_database(start) || (seal::is_sealed(start) && size >= SMALLEST)
}

pub fn write(file: &File, record: &Record, snapshot: &Snapshot) -> Result<()> {
    let mut out = BufWriter::new(file);
    let record = serde_json::to_string_pretty(record)? + "\n";
    out.write_all(&file_header(RECORD, 0o600, record.len() as u64))?;
    out.write_all(record.as_bytes())?;
    out.write_all(padding(record.len() as u64))?;
    out.write_all(&file_header(SNAPSHOT, 0o600, snapshot.bytes.size))?;
    io::copy(&mut snapshot.bytes.reader(), &mut out)?;
    out.write_all(padding(snapshot.bytes.size))?;
    out.write_all(&END)?;
    out.flush()?;
    Ok(file.sync_all()?)
}
