//! An etcd snapshot: whether it is whole, and what a cluster needs in order to run on it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::Section;
use crate::node::etcd::bolt::Database;

const CHECKSUM: u64 = 32;
/// A revision as a key: its number, `_` and a second number. One more byte marks a deletion.
const REVISION: usize = 17;

/// A snapshot whose checksum holds.
pub struct Snapshot {
    pub bytes: Section,
    pub revision: u64,
    /// Of the cluster that wrote it: 3.`minor`.
    pub minor: Option<u16>,
    /// Each etcd key that exists, with the `provider/name` of the key that encrypts its value.
    pub objects: BTreeMap<String, Option<String>>,
}

impl Snapshot {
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
            let (key, value) = key_and_value(record).context("a record is damaged")?;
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
    if bytes.size % 512 != CHECKSUM {
        bail!(
            "it ends in no checksum: it is cut short, or is a copy of a member's `db` and not a snapshot"
        );
    }
    let size = bytes.size - CHECKSUM;
    ensure!(
        bytes.sha256_of_first(size)? == hex::encode(bytes.read_at(size, CHECKSUM)?),
        "it is damaged: its checksum does not match"
    );
    Ok(())
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

/// Fields 1 and 5 of the protocol buffer `mvccpb.KeyValue`. The others are numbers.
fn key_and_value(mut record: &[u8]) -> Option<(&[u8], &[u8])> {
    const WITH_LENGTH: u64 = 2;
    let mut key = None;
    let mut value: &[u8] = &[];
    while !record.is_empty() {
        let tag = varint(&mut record)?;
        let number = varint(&mut record)?;
        if tag & 7 == WITH_LENGTH {
            let bytes = record.split_off(..usize::try_from(number).ok()?)?;
            match tag >> 3 {
                1 => key = Some(bytes),
                5 => value = bytes,
                _ => {}
            }
        }
    }
    Some((key?, value))
}

/// An encrypted value starts with `k8s:enc:PROVIDER:VERSION:NAME:`.
fn encrypted_by(value: &[u8]) -> Option<String> {
    let parts = value.strip_prefix(b"k8s:enc:")?.split(|byte| *byte == b':');
    let mut parts = parts.map(String::from_utf8_lossy);
    let provider = parts.next()?;
    let name = parts.nth(1)?;
    Some(format!("{provider}/{name}"))
}
