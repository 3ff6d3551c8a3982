//! The only reader of archives. It accepts nothing that the archive's manifest does not list.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use crate::model::{Manifest, ManifestEntry, limits};
use crate::pack::Archive;
use crate::pki::seal::Identities;
use crate::sys::{Hashing, disk, read_ahead};

/// A public archive's files above this size are not held in memory.
pub const LARGEST_IN_MEMORY: u64 = 1 << 20;

/// An archive whose every byte has been checked against its manifest.
pub struct Bundle {
    pub manifest: Manifest,
    pub manifest_bytes: Vec<u8>,
    /// The hash of the archive's file.
    pub sha256: String,
    /// Each file's content by its path, without a leading `/`. A public archive's large files are left out.
    pub files: BTreeMap<String, Vec<u8>>,
}

/// A sink receives each file of an archive, before the file's hash has been checked.
pub type Sink<'a> = dyn FnMut(&ManifestEntry, &mut dyn Read) -> io::Result<()> + 'a;

impl Bundle {
    /// Wraps an archive that was never packed. The hash of its manifest stands in for that of its file.
    pub fn of(archive: Archive) -> Self {
        let sha256 = archive.identity();
        let (manifest, manifest_bytes, files) = archive.into_memory();
        Self {
            manifest,
            manifest_bytes,
            sha256,
            files,
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, &Identities::default())
    }

    /// Opens an archive that may be sealed. `sha256` is then the hash of the archive before sealing.
    pub fn open_with(path: &Path, identities: &Identities) -> Result<Self> {
        Self::open_into(path, identities, &mut |_, _| Ok(()))
    }

    pub fn open_into(path: &Path, identities: &Identities, sink: &mut Sink<'_>) -> Result<Self> {
        let mut read = || Self::read(identities.open(disk::open_once(path)?)?, sink);
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// Reads only the manifest and the hash, for an archive that another machine will unpack and check.
    pub fn skim(path: &Path) -> Result<Self> {
        let read = || {
            let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(disk::open(path)?));
            let first = archive.entries()?.raw(true).next().and_then(Result::ok);
            let manifest_bytes = disk::read_limited(
                first.context("it is damaged or no .tar.gz")?,
                limits::FILE_BYTES,
            )?;
            anyhow::Ok(Self {
                manifest: Manifest::parse(&manifest_bytes)?,
                manifest_bytes,
                sha256: crate::sys::sha256_of_file(path)?,
                files: BTreeMap::new(),
            })
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn read(input: impl Read + Send, sink: &mut Sink<'_>) -> Result<Self> {
        let mut raw = BufReader::with_capacity(64 << 10, Hashing::new(input));
        let mut inflated = flate2::bufread::GzDecoder::new(&mut raw);
        let contents = read_ahead(&mut inflated, |tar| Contents::read(tar, sink))??;
        ensure!(raw.fill_buf()?.is_empty(), "something follows its end");
        Ok(Self {
            manifest: contents.manifest,
            manifest_bytes: contents.manifest_bytes,
            sha256: raw.into_inner().finish().0,
            files: contents.files,
        })
    }
}

/// What an archive's tar holds.
struct Contents {
    manifest: Manifest,
    manifest_bytes: Vec<u8>,
    files: BTreeMap<String, Vec<u8>>,
}

impl Contents {
    fn read(tar: impl Read, sink: &mut Sink<'_>) -> Result<Self> {
        let mut archive = tar::Archive::new(tar);
        let (mut first, mut long_name, mut unseen) =
            (None::<(Manifest, Vec<u8>)>, None, BTreeMap::new());
        let (mut files, mut room) = (BTreeMap::new(), limits::ATTACHED_BYTES * 2);
        // Entries are read raw, because the library would read a long name of any size into memory.
        for (count, entry) in archive.entries()?.raw(true).enumerate() {
            // The library's message could quote the archive's bytes.
            let mut entry = entry
                .ok()
                .context("it is damaged, cut short or no .tar.gz")?;
            ensure!(
                count < limits::ARCHIVE_ENTRIES * 2,
                "it has too many entries"
            );
            let (kind, size) = (entry.header().entry_type(), entry.size());
            if kind == EntryType::GNULongName {
                long_name = Some(disk::read_limited(entry, 4096).context("it has a damaged name")?);
                continue;
            }
            let name = long_name
                .take()
                .unwrap_or_else(|| entry.path_bytes().into_owned());
            let path = String::from_utf8_lossy(&name)
                .trim_end_matches('\0')
                .to_owned();
            let Some((manifest, _)) = &first else {
                ensure!(
                    kind == EntryType::Regular && path.ends_with(".json"),
                    "it does not start with a kubebale manifest"
                );
                let bytes = disk::read_limited(entry, limits::FILE_BYTES)
                    .context("its manifest is damaged")?;
                let manifest = Manifest::parse(&bytes)?;
                ensure!(
                    path == manifest.path(),
                    "its manifest is in the wrong place"
                );
                unseen = manifest
                    .files
                    .iter()
                    .map(|file| (file.path.clone(), file.clone()))
                    .collect();
                first = Some((manifest, bytes));
                continue;
            };
            let holds_files = || {
                unseen
                    .range(path.clone()..)
                    .next()
                    .is_some_and(|(file, _)| file.starts_with(&path))
            };
            match kind {
                EntryType::Directory if path.ends_with('/') && size == 0 && holds_files() => {
                    continue;
                }
                EntryType::Regular | EntryType::Directory => {}
                _ => bail!("{path:?} is a link or a special file"),
            }
            let Some(listed) = unseen.remove(&path).filter(|_| kind == EntryType::Regular) else {
                let is_known = manifest.files.iter().any(|file| file.path == path);
                bail!(
                    "{path:?} is {}",
                    if is_known {
                        "there twice"
                    } else {
                        "not listed in its manifest"
                    }
                );
            };
            ensure!(
                size == listed.size,
                "{path} has another size than its manifest lists"
            );
            ensure!(
                entry.header().mode().ok() == Some(listed.mode()),
                "{path} has another mode than its manifest lists"
            );
            let mut content = Hashing::new(&mut entry);
            if !manifest.kind.is_public() || size <= LARGEST_IN_MEMORY.min(room) {
                room = room
                    .checked_sub(size)
                    .context("its files are larger than a node's can be")?;
                let bytes =
                    disk::read_limited(&mut content, size).context("it is damaged or cut short")?;
                sink(&listed, &mut &bytes[..])?;
                files.insert(path.clone(), bytes);
            } else {
                sink(&listed, &mut content)?;
                let mut rest = BufReader::with_capacity(256 << 10, &mut content);
                io::copy(&mut rest, &mut io::sink()).context("it is damaged or cut short")?;
            }
            ensure!(
                content.finish().0 == listed.sha256,
                "{path} is damaged: its hash is not the one listed"
            );
        }
        let (manifest, manifest_bytes) = first.context("it is empty")?;
        if let Some(path) = unseen.keys().next() {
            bail!("it is cut short: {path} is missing");
        }
        // Reading to the end checks gzip's own checksum.
        let rest = disk::read_limited(archive.into_inner(), 1 << 20)
            .context("it is damaged or cut short")?;
        ensure!(
            rest.iter().all(|byte| *byte == 0),
            "something follows its end"
        );
        Ok(Self {
            manifest,
            manifest_bytes,
            files,
        })
    }
}
