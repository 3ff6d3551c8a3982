//! A file's SHA-256 for the manifest, and its CRC for gzip.

use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::model::{Entry, Part};
use crate::sys::stat_cache;

/// The SHA-256 and the CRC of an entry. A file on this machine is read once, however many archives hold it.
pub fn digests(entry: &Entry) -> io::Result<(String, u32)> {
    let files: Vec<&Path> = entry.files().collect();
    if files.is_empty() {
        return read(entry);
    }
    let answer = stat_cache::fact(
        &files,
        &format!("digests of {}", layout_digest(entry)),
        || read(entry).map(|(sha256, crc)| format!("{sha256} {crc}")),
    )?;
    let parsed = answer.split_once(' ');
    let parsed = parsed.and_then(|(sha256, crc)| Some((sha256.to_owned(), crc.parse().ok()?)));
    parsed.map_or_else(|| read(entry), Ok)
}

fn read(entry: &Entry) -> io::Result<(String, u32)> {
    let (mut hash, mut crc) = (Sha256::new(), crc32fast::Hasher::new());
    entry.stream(|piece| {
        hash.update(piece);
        crc.update(piece);
        Ok(())
    })?;
    Ok((hex::encode(hash.finalize()), crc.finalize()))
}

/// A digest of all that the content depends on, besides which files it is read from.
fn layout_digest(entry: &Entry) -> String {
    let mut hash = Sha256::new();
    for part in &entry.parts {
        match part {
            Part::Bytes(bytes) => {
                hash.update(format!("bytes {};", bytes.len()));
                hash.update(bytes);
            }
            Part::File { offset, size, .. } => hash.update(format!("file {offset} {size};")),
        }
    }
    hex::encode(hash.finalize())
}
