//! The programs in one of `[runtime]`'s release files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use tempfile::TempDir;

use super::binary;
use crate::model::{Arch, Entry, limits};
use crate::report::Invalid;
use crate::spec::Upstream;
use crate::sys::{disk, stat_cache};

/// The programs that containerd cannot do without. `ctr` imports the images.
pub(super) const OF_CONTAINERD: [&str; 3] = ["containerd", "containerd-shim-runc-v2", "ctr"];
/// The files of a release that no node needs: a load generator, and documents.
const LEFT_OUT: [&str; 3] = ["containerd-stress", "LICENSE", "README.md"];

pub struct Programs {
    pub by_name: BTreeMap<String, Entry>,
    /// The temporary folder with the files that the entries refer to.
    _unpacked: Option<TempDir>,
}

impl Programs {
    /// Opens a release file, whose programs must all be for `arch`. Messages call it `shown`. It is unpacked only
    /// once for all roles and specs.
    pub fn open(
        upstream: Upstream,
        path: &Path,
        shown: &str,
        arch: Arch,
    ) -> Result<Arc<Self>, Invalid> {
        let cache_key = format!("the programs of {} for {arch}", upstream.key());
        stat_cache::value(path, &cache_key, || Self::read(upstream, path, shown, arch))
    }

    fn read(upstream: Upstream, path: &Path, shown: &str, arch: Arch) -> Result<Self, Invalid> {
        let (folder, layout) = match upstream {
            Upstream::Containerd => ("bin", "a .tar.gz with bin/containerd"),
            Upstream::CniPlugins => ("", "a .tgz with the plugins at its top"),
            Upstream::Runc => {
                return Ok(Self {
                    by_name: [("runc".to_owned(), binary::open(path, shown, arch)?)].into(),
                    _unpacked: None,
                });
            }
        };
        let refusal = |problem: String| {
            Invalid::new(
                problem,
                format!("name the file as upstream releases it: {layout}"),
            )
        };
        let (unpacked, files) = unpack(path, folder)
            .map_err(|error| refusal(format!("cannot unpack {shown}: {error:#}")))?;
        let mut by_name = BTreeMap::new();
        for (name, file) in files {
            let entry = binary::open(&file, &format!("{name} in {shown}"), arch)?;
            by_name.insert(name, entry);
        }
        let needed: &[&str] = match upstream {
            Upstream::Containerd => &OF_CONTAINERD,
            _ => &["loopback"],
        };
        if let Some(name) = needed.iter().find(|name| !by_name.contains_key(**name)) {
            return Err(refusal(format!("{shown} lacks {name}")));
        }
        Ok(Self {
            by_name,
            _unpacked: Some(unpacked),
        })
    }
}

/// Unpacks the plain files that lie directly in one folder of an archive, and returns their paths by name.
fn unpack(archive: &Path, folder: &str) -> Result<(TempDir, BTreeMap<String, PathBuf>)> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(BufReader::new(disk::open(archive)?)));
    let unpacked = TempDir::with_prefix("kubebale-runtime-")?;
    let mut files = BTreeMap::new();
    let mut total: u64 = 0;
    for (index, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        total = total.saturating_add(entry.size());
        ensure!(
            index < limits::RELEASE_ENTRIES && total <= limits::RELEASE_BYTES,
            "it is past the limit of {} files and {} MiB",
            limits::RELEASE_ENTRIES,
            limits::RELEASE_BYTES >> 20
        );
        let path = entry.path()?.to_string_lossy().into_owned();
        let path = path.trim_start_matches("./");
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let is_wanted = parent == folder && !name.starts_with('.') && !LEFT_OUT.contains(&name);
        if !is_wanted || !entry.header().entry_type().is_file() {
            continue;
        }
        ensure!(
            !name.is_empty() && name.chars().all(is_plain),
            "{name:?} cannot name a program"
        );
        let file = unpacked.path().join(name);
        let written = io::copy(&mut entry, &mut File::create(&file)?)?;
        ensure!(written == entry.size(), "it ends within {name}");
        // `kubebale test` runs containerd from here.
        std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        files.insert(name.to_owned(), file);
    }
    // gzip's checksum comes after the last entry.
    let mut rest = io::Read::take(archive.into_inner(), limits::FILE_BYTES);
    io::copy(&mut rest, &mut io::sink()).context("it is damaged")?;
    Ok((unpacked, files))
}
