//! Finds the compressed bytes of each large file in the archive that the previous build made.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memchr::memmem::Finder;

use super::gzip::SEAM;
use super::tar_gzip::LARGE;
use crate::model::{Manifest, ManifestEntry, limits};
use crate::sys::disk;

const BUFFER: usize = 256 << 10;

pub struct PreviousArchive {
    file: File,
    /// Where each large file's compressed bytes lie, by the hash of its content.
    ranges: BTreeMap<String, Range<u64>>,
}

impl PreviousArchive {
    /// Fails unless the archive holds a large file that `wanted` has too. The caller must check the archive's hash.
    pub fn open(path: &Path, wanted: &Manifest) -> Result<Self> {
        let mut file = disk::open(path)?;
        let manifest = manifest_of(&file)?;
        ensure!(
            manifest.kubebale == wanted.kubebale,
            "another version may compress in another way"
        );
        let large = manifest.files.into_iter().filter(|file| file.size >= LARGE);
        let hashes: Vec<String> = large.map(|file| file.sha256).collect();
        ensure!(
            wanted
                .files
                .iter()
                .any(|file| hashes.contains(&file.sha256)),
            "they share no large file"
        );
        file.rewind()?;
        let seams = seams_in(&file, hashes.len() * 2)?;
        let ranges = seams
            .chunks_exact(2)
            .map(|pair| pair[0] + SEAM.len() as u64..pair[1]);
        Ok(Self {
            ranges: hashes.into_iter().zip(ranges).collect(),
            file,
        })
    }

    /// The compressed bytes of a file, if the archive holds one with the same content.
    pub fn deflated(&self, wanted: &ManifestEntry) -> io::Result<Option<impl Read>> {
        let Some(range) = self.ranges.get(&wanted.sha256) else {
            return Ok(None);
        };
        (&self.file).seek(SeekFrom::Start(range.start))?;
        let bytes = (&self.file).take(range.end - range.start);
        Ok(Some(BufReader::with_capacity(BUFFER, bytes)))
    }
}

fn manifest_of(file: &File) -> Result<Manifest> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    let first = archive.entries()?.raw(true).next().context("it is empty")?;
    Manifest::parse(&disk::read_limited(first?, limits::FILE_BYTES)?)
}

/// The offset of each seam. A file that is stored uncompressed may contain a seam's bytes. Then the search finds too
/// many, and none can be trusted.
fn seams_in(file: &File, expected: usize) -> Result<Vec<u64>> {
    let finder = Finder::new(&SEAM);
    let mut seams = Vec::new();
    let mut window = Vec::with_capacity(BUFFER + SEAM.len());
    let mut start = 0;
    while seams.len() <= expected && file.take(BUFFER as u64).read_to_end(&mut window)? > 0 {
        seams.extend(finder.find_iter(&window).map(|at| start + at as u64));
        let searched = window.len().saturating_sub(SEAM.len() - 1);
        window.drain(..searched);
        start += searched as u64;
    }
    ensure!(seams.len() == expected, "its seams are ambiguous");
    Ok(seams)
}
