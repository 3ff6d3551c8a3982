//! An etcd snapshot: whether it is whole, and what a cluster needs in order to run on it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::Section;
use crate::node::etcd::bolt::Database;
use crate::node::etcd::protobuf::Message;

const CHECKSUM: u64 = 32;
/// A database's size is a multiple of this.
const BLOCK: u64 = 512;
/// The length of a revision as a key: its number, `_` and a second number. One more byte marks a deletion.
const REVISION: usize = 17;

/// A snapshot whose checksum holds.
pub struct Snapshot {
    pub bytes: Section,
    pub revision: u64,
    /// The minor version of the etcd cluster that wrote the snapshot.
    pub minor: Option<u16>,
    /// Each etcd key that exists, with the `provider/name` of the key that encrypts its value.
    pub objects: BTreeMap<String, Option<String>>,
}

impl Snapshot {
    /// Reads a snapshot or a member's own `db`. That has no checksum, so it gets one in a nameless temporary copy.
    pub fn read_plain(bytes: Section) -> Result<Self> {
        if !bytes.size.is_multiple_of(BLOCK) || !Database::open(&bytes)?.has_every_page() {
            return Self::read(bytes);
        }
        let mut copy = tempfile::tempfile()?;
        bytes.copy_with_checksum(&mut copy)?;
        Self::read(Section::whole(copy)?)
    }

    pub fn read(bytes: Section) -> Result<Self> {
        verify(&bytes)?;
        let database = Database::open(&bytes)?;
        let mut revision = 0;
        let mut objects = BTreeMap::new();
        database.each("key", &mut |at, record| {
            revision = u64::from_be_bytes(*at.first_chunk().context("a revision is damaged")?);
            // An earlier restore's `--bump-revision` leaves a revision with no record.
            if record.is_empty() {
                return Ok(());
            }
            // The record is an `mvccpb.KeyValue`.
            let record = Message::parse(record).filter(|it| !it.bytes(1).is_empty());
            let record = record.context("a record is damaged")?;
            let (key, value) = (record.bytes(1), record.bytes(5));
            let key = String::from_utf8_lossy(key).into_owned();
            if at.len() > REVISION {
                objects.remove(&key);
            } else {
                objects.insert(key, encrypted_by(value));
            }
            Ok(())
        })?;
        let minor = database.cluster_minor()?;
        Ok(Self {
            bytes,
            revision,
            minor,
            objects,
        })
    }
}

fn verify(bytes: &Section) -> Result<()> {
    ensure!(
        bytes.size % BLOCK == CHECKSUM,
        "it ends in no checksum, so it is cut short"
    );
    let size = bytes.size - CHECKSUM;
    ensure!(
        bytes.sha256_of_first(size)? == hex::encode(bytes.read_at(size, CHECKSUM)?),
        "it is damaged: its checksum does not match"
    );
    Ok(())
}

/// An encrypted value starts with `k8s:enc:PROVIDER:VERSION:NAME:`.
fn encrypted_by(value: &[u8]) -> Option<String> {
    let parts = value.strip_prefix(b"k8s:enc:")?.split(|byte| *byte == b':');
    let mut parts = parts.map(String::from_utf8_lossy);
    let provider = parts.next()?;
    let name = parts.nth(1)?;
    Some(format!("{provider}/{name}"))
}
