//! Unpacks an image's layers into a root file system.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Result, ensure};
use tar::EntryType;

use crate::trial::job::Layer;

pub fn layer(layer: &Layer, root: &Path) -> Result<()> {
    let mut file = File::open(&layer.path)?;
    file.seek(SeekFrom::Start(layer.offset))?;
    let mut input = BufReader::with_capacity(1 << 20, file.take(layer.size));
    let start = input.fill_buf()?;
    ensure!(
        !start.starts_with(&[0x28, 0xb5, 0x2f, 0xfd]),
        "a layer is compressed with zstd: use --programs"
    );
    if start.starts_with(&[0x1f, 0x8b]) {
        unpack(flate2::bufread::MultiGzDecoder::new(input), root)
    } else {
        unpack(input, root)
    }
}

/// Whiteouts are passed over: a file that an upper layer deletes does no harm here.
fn unpack(input: impl Read, root: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        let is_plain = [
            EntryType::Regular,
            EntryType::Directory,
            EntryType::Symlink,
            EntryType::Link,
        ]
        .contains(&kind);
        let is_whiteout = entry
            .path()?
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b".wh."));
        if is_plain && !is_whiteout {
            fs::create_dir_all(root)?;
            // This refuses every path that leads out of the root.
            entry.unpack_in(root)?;
        }
    }
    Ok(())
}
