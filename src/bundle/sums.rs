//! `SHA256SUMS`, read once, so that what is signed and what is compared are the same bytes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::model::{SUMS, is_sha256, limits};
use crate::sys::disk;

pub struct Sums {
    pub bytes: Vec<u8>,
    /// Each file's hash, by the file's name.
    pub files: BTreeMap<String, String>,
}

impl Sums {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(SUMS);
        let read = || Self::parse(disk::read(&path, limits::FILE_BYTES)?);
        read().with_context(|| {
            format!(
                "cannot use {} (copy it along with the archives)",
                path.display()
            )
        })
    }

    fn parse(bytes: Vec<u8>) -> Result<Self> {
        let mut files = BTreeMap::new();
        for (line, number) in disk::text(&bytes)?.lines().zip(1_usize..) {
            let entry = line.split_once("  ").or_else(|| line.split_once(" *"));
            // The files get opened, so none may lie outside the folder.
            let is_plain =
                |name: &str| !name.contains(|letter: char| letter == '/' || letter.is_control());
            let (sha256, name) = entry
                .filter(|(sha256, name)| is_sha256(sha256) && is_plain(name))
                .with_context(|| {
                    format!("line {number} is not a SHA-256 and the name of a file beside it")
                })?;
            ensure!(
                files.insert(name.to_owned(), sha256.to_owned()).is_none(),
                "it lists {name} twice"
            );
        }
        Ok(Self { bytes, files })
    }

    pub fn require(&self, sha256: &str) -> Result<()> {
        ensure!(
            self.files.values().any(|listed| listed == sha256),
            "{SUMS} does not list this archive: copy the archive, the sums and their signature from one build"
        );
        Ok(())
    }
}
