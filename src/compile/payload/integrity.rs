//! Checks the files of an image archive against the digests that the archive itself gives for them.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Result, bail};
use rayon::prelude::*;
use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};

use crate::model::Part;
use crate::store::oci::{GZIP, ZSTD};
use crate::sys::stat_cache;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expected {
    /// The hash, in hex, of the bytes as they are.
    Stored(String),
    /// The hash of a layer once it is decompressed: its "diff id".
    Unpacked(String),
}

#[derive(Clone)]
pub struct DigestCheck {
    pub archive: PathBuf,
    /// The file's path in the archive.
    pub name: String,
    pub part: Part,
    pub expected: Expected,
}

pub fn verify(digest_checks: &[DigestCheck]) -> Result<()> {
    let failure = digest_checks
        .par_iter()
        .find_map_first(|check| check.verify().err());
    failure.map_or(Ok(()), Err)
}

impl DigestCheck {
    fn verify(&self) -> Result<()> {
        let problem = match self.passes() {
            Ok(true) => return Ok(()),
            Ok(false) => "does not match its digest".to_owned(),
            Err(error) => format!("cannot be read ({error})"),
        };
        bail!(
            "{} is damaged: its layer {} {problem}: copy or save the archive again",
            self.archive.display(),
            self.name
        )
    }

    /// A layer is read once, however many outputs and specs hold it.
    fn passes(&self) -> io::Result<bool> {
        let Part::File { path, offset, size } = &self.part else {
            return self.expected.is_met_by(&self.part);
        };
        let cache_key = format!("{size} bytes at {offset} are {:?}", self.expected);
        let answer = stat_cache::fact(&[path], &cache_key, || {
            let is_met = self.expected.is_met_by(&self.part);
            is_met.map(|is_met| is_met.to_string())
        })?;
        Ok(answer == true.to_string())
    }
}

impl Expected {
    pub fn is_met_by(&self, part: &Part) -> io::Result<bool> {
        let (Self::Stored(expected) | Self::Unpacked(expected)) = self;
        let mut hash: Box<dyn DynDigest> = match expected.len() {
            128 => Box::new(Sha512::default()),
            _ => Box::new(Sha256::default()),
        };
        let mut reader = BufReader::with_capacity(128 << 10, part.open()?);
        let unpack = matches!(self, Self::Unpacked(_));
        let head = reader.fill_buf()?;
        if unpack && head.starts_with(GZIP) {
            hash_stream(flate2::bufread::MultiGzDecoder::new(reader), &mut *hash)?;
        } else if unpack && head.starts_with(ZSTD) {
            hash_zstd(reader, &mut *hash)?;
        } else {
            hash_stream(reader, &mut *hash)?;
        }
        Ok(hex::encode(hash.finalize()) == *expected)
    }
}

fn hash_stream(mut reader: impl Read, hash: &mut dyn DynDigest) -> io::Result<()> {
    let mut buffer = vec![0; 128 << 10];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(()),
            length => hash.update(&buffer[..length]),
        }
    }
}

/// A layer may be many frames, some of which hold only metadata.
fn hash_zstd(mut reader: impl BufRead, hash: &mut dyn DynDigest) -> io::Result<()> {
    while !reader.fill_buf()?.is_empty() {
        let skipped = match StreamingDecoder::new(&mut reader) {
            Ok(frame) => {
                hash_stream(frame, hash)?;
                0
            }
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => length,
            Err(error) => return Err(io::Error::other(error)),
        };
        io::copy(&mut reader.by_ref().take(skipped.into()), &mut io::sink())?;
    }
    Ok(())
}

/// The hash in a file's name: `blobs/sha256/HEX` in OCI's layout, `HEX.json` from docker, and
/// `sha256:HEX` or `HEX.tar.gz` from crane. The folder in docker's `ID/layer.tar` is not one.
pub fn hash_in_name(name: &str) -> Option<&str> {
    let file = name.rsplit(['/', ':']).next()?;
    let stem = file
        .strip_suffix(".json")
        .or(file.strip_suffix(".tar.gz"))
        .unwrap_or(file);
    let is_hex = stem
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    (is_hex && [64, 128].contains(&stem.len())).then_some(stem)
}
