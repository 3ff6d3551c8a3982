//! The tar of an archive that has been unpacked, made again from its manifest and its files.

use std::fs::File;
use std::io::{self, BufReader, Write};

use anyhow::{Result, ensure};

use super::archive::folder_entries;
use super::tar;
use crate::model::{Manifest, ManifestEntry};

/// Writes the bytes that the archive's .tar.gz inflates to. `text` is the manifest as it was shipped.
pub fn write_tar(
    manifest: &Manifest,
    text: &str,
    open: &dyn Fn(&ManifestEntry) -> Result<File>,
    out: &mut dyn Write,
) -> Result<()> {
    let size = text.len() as u64;
    out.write_all(&tar::file_header(&manifest.path(), manifest.mode(), size))?;
    out.write_all(text.as_bytes())?;
    out.write_all(tar::padding(size))?;

    let paths = Vec::from_iter(manifest.files.iter().map(|file| format!("/{}", file.path)));
    let mut folders = folder_entries(paths.iter()).into_iter().peekable();
    for (path, file) in paths.iter().zip(&manifest.files) {
        while let Some(folder) = folders.next_if(|folder| folder < path) {
            out.write_all(&tar::folder_header(&folder[1..]))?;
        }
        out.write_all(&tar::file_header(&file.path, file.mode(), file.size))?;
        let copied = io::copy(&mut BufReader::with_capacity(128 << 10, open(file)?), out)?;
        ensure!(
            copied == file.size,
            "{path} changed while it was being read"
        );
        out.write_all(tar::padding(file.size))?;
    }
    Ok(out.write_all(&tar::END)?)
}
