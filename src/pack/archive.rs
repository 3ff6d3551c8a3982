//! A file tree as a .tar.gz whose bytes depend on nothing but the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::digests::digests;
use super::previous::PreviousArchive;
use super::tar;
use super::tar_gzip::TarGzip;
use crate::model::{Entry, FileTree, Manifest, ManifestEntry, Part, below, layout, limits};
use crate::sys::{Hashing, stat_cache};

pub struct Archive {
    pub manifest: Manifest,
    /// The cluster's name goes into the file's name, and not into a public archive's bytes.
    cluster: String,
    manifest_bytes: Vec<u8>,
    tree: FileTree,
    /// The CRC of each file when it was hashed, which catches a file that changes before it is packed.
    crcs: Vec<u32>,
}

impl Archive {
    /// Hashes every file into the manifest.
    pub fn new(cluster: &str, mut manifest: Manifest, tree: FileTree) -> Result<Self> {
        let size: u64 = tree.0.values().map(Entry::size).sum();
        ensure!(
            size <= limits::ARCHIVE_BYTES && tree.0.len() <= limits::ARCHIVE_ENTRIES / 2,
            "{} passes the limit of {} GiB or {} files: put less into [payload]",
            manifest.output,
            limits::ARCHIVE_BYTES >> 30,
            limits::ARCHIVE_ENTRIES / 2,
        );
        let describe = |(path, entry): (&String, &Entry)| {
            let (sha256, crc) = digests(entry)?;
            let (path, mode) = (
                path.trim_start_matches('/').to_owned(),
                format!("{:04o}", entry.mode),
            );
            Ok((
                ManifestEntry {
                    path,
                    mode,
                    size: entry.size(),
                    sha256,
                },
                crc,
            ))
        };
        let described: io::Result<Vec<_>> = if size > 1 << 20 {
            tree.0.par_iter().map(describe).collect()
        } else {
            tree.0.iter().map(describe).collect()
        };
        let crcs;
        (manifest.files, crcs) = described?.into_iter().unzip();
        let manifest_bytes = [serde_json::to_vec_pretty(&manifest)?, b"\n".to_vec()].concat();
        Ok(Self {
            manifest,
            cluster: cluster.to_owned(),
            manifest_bytes,
            tree,
            crcs,
        })
    }

    pub fn is_secret(&self) -> bool {
        !self.manifest.kind.is_public()
    }

    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The manifest's hash, which survives a change of compressor.
    pub fn identity(&self) -> String {
        hex::encode(Sha256::digest(&self.manifest_bytes))
    }

    /// The manifest, its bytes, and the files that are in memory, by their paths in the archive.
    pub fn into_memory(self) -> (Manifest, Vec<u8>, BTreeMap<String, Vec<u8>>) {
        let mut files = BTreeMap::new();
        for (path, entry) in &self.tree.0 {
            if let [Part::Bytes(bytes)] = &entry.parts[..] {
                files.insert(path[1..].to_owned(), bytes.to_vec());
            }
        }
        (self.manifest, self.manifest_bytes, files)
    }

    /// The content of the file at an absolute path.
    pub fn file(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        self.tree.0.get(path).map(Entry::to_bytes).transpose()
    }

    pub fn size(&self) -> u64 {
        self.manifest.files.iter().map(|file| file.size).sum()
    }

    /// Returns the SHA-256 and the size of what was written.
    pub fn write(&self, out: impl Write, progress: &ProgressBar) -> Result<(String, u64)> {
        self.write_from(None, out, progress)
    }

    /// Writes the same bytes as [`Self::write`], but copies the large files that `previous` holds. They are copied
    /// without being inflated, so `previous` must be an archive that a build is known to have made.
    pub(super) fn write_from(
        &self,
        previous: Option<&PreviousArchive>,
        out: impl Write,
        progress: &ProgressBar,
    ) -> Result<(String, u64)> {
        let mut out = TarGzip::new(Hashing::new(out));
        out.write_all(&tar::file_header(
            &self.manifest.path(),
            self.manifest.mode(),
            self.manifest_bytes.len() as u64,
        ))?;
        out.write_all(&self.manifest_bytes)?;
        out.write_all(tar::padding(self.manifest_bytes.len() as u64))?;

        let mut folders = folder_entries(self.tree.0.keys()).into_iter().peekable();
        let listed = self.manifest.files.iter().zip(&self.crcs);
        for ((path, entry), (listed, crc)) in self.tree.0.iter().zip(listed) {
            while let Some(folder) = folders.next_if(|folder| folder < path) {
                out.write_all(&tar::folder_header(&folder[1..]))?;
            }
            out.write_all(&tar::file_header(&path[1..], entry.mode, entry.size()))?;
            if let Some(previous) = previous
                && let Some(deflated) = previous.deflated(listed)?
            {
                out.splice(deflated, *crc)?;
                progress.inc(entry.size());
            } else {
                let mut packed_crc = crc32fast::Hasher::new();
                entry.stream(|piece| {
                    packed_crc.update(piece);
                    progress.inc(piece.len() as u64);
                    out.write_all(piece)
                })?;
                if packed_crc.finalize() != *crc {
                    entry.files().for_each(stat_cache::forget);
                    bail!("the source of {path} changed during the build: run it again");
                }
            }
            out.write_all(tar::padding(entry.size()))?;
        }
        out.write_all(&tar::END)?;
        Ok(out.finish()?.finish())
    }
}

/// The folders that get an entry in the tar, which are only kubebale's. An entry for one of the system's folders would
/// change its mode, or replace a link.
pub(super) fn folder_entries<'a>(paths: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
    let is_kubebales = |folder: &&str| {
        [layout::KUBERNETES, layout::KUBEBALE]
            .iter()
            .any(|top| below(folder, top).is_some())
    };
    let parents = paths.flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    parents
        .filter(is_kubebales)
        .map(|folder| format!("{folder}/"))
        .collect()
}

/// Writes an archive's files, its manifest among them, below a new folder.
pub fn unpack_into(archive: &Archive, folder: &Path) -> Result<()> {
    let mut tree = archive.tree.clone();
    tree.put(
        format!("/{}", archive.manifest.path()),
        archive.manifest.mode(),
        &archive.manifest_bytes[..],
    );
    for (path, entry) in &tree.0 {
        let target = folder.join(&path[1..]);
        let write = || -> io::Result<()> {
            for parent in Path::new(&path[1..])
                .ancestors()
                .skip(1)
                .collect::<Vec<_>>()
                .iter()
                .rev()
                .skip(1)
            {
                if !folder.join(parent).exists() {
                    fs::create_dir(folder.join(parent))?;
                    fs::set_permissions(folder.join(parent), Permissions::from_mode(0o755))?;
                }
            }
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&target)?;
            entry.stream(|piece| file.write_all(piece))?;
            file.set_permissions(Permissions::from_mode(entry.mode))
        };
        write().with_context(|| format!("cannot write {}", target.display()))?;
    }
    Ok(())
}
