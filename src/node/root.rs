//! A node's file system, seen from its root. No path leads out of it, whatever links it holds.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::{ManifestEntry, layout, limits};
use crate::sys::{disk, sha256_of_file};

#[derive(Clone)]
pub struct Root(PathBuf);

/// Where a path really lies: from the root, with no link among its parents and no leading `/`.
/// Two paths can share one, as `bin/x` and `usr/bin/x` do on most hosts.
pub type Location = String;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    File(FoundFile),
    Link(PathBuf),
    Folder,
    /// A device, a socket or a pipe.
    Special,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundFile {
    pub sha256: String,
    pub mode: u32,
    pub has_other_owner: bool,
    /// Whether it still has the date that every entry of kubebale's archives has.
    pub is_unpacked: bool,
}

impl Found {
    pub fn at(path: &Path) -> io::Result<Self> {
        let metadata = match path.symlink_metadata() {
            Ok(metadata) => metadata,
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                return Ok(Self::Nothing);
            }
            Err(error) => return Err(error),
        };
        Ok(if metadata.is_symlink() {
            Self::Link(fs::read_link(path)?)
        } else if metadata.is_dir() {
            Self::Folder
        } else if metadata.is_file() {
            // Under --root anyone may install, and then owns the files.
            let user = rustix::process::geteuid();
            Self::File(FoundFile {
                sha256: sha256_of_file(path)?,
                mode: metadata.mode() & 0o7777,
                has_other_owner: metadata.uid() != user.as_raw()
                    || (user.is_root() && metadata.gid() != 0),
                is_unpacked: u64::try_from(metadata.mtime()) == Ok(crate::pack::tar::MTIME),
            })
        } else {
            Self::Special
        })
    }

    pub fn sha256(&self) -> Option<&String> {
        match self {
            Self::File(file) => Some(&file.sha256),
            _ => None,
        }
    }

    /// Says how it differs from a manifest's entry, if it does.
    pub fn drift_from(&self, listed: &ManifestEntry) -> Option<&'static str> {
        match self {
            Self::Nothing => Some("missing"),
            Self::File(file) if file.sha256 != listed.sha256 => Some("changed"),
            Self::File(file) if file.mode != listed.mode() => Some("mode changed"),
            Self::File(file) if file.has_other_owner => Some("owner changed"),
            Self::File(_) => None,
            Self::Link(_) | Self::Folder | Self::Special => Some("changed"),
        }
    }
}

impl Root {
    pub fn at(path: &Path) -> Result<Self> {
        let real = path.canonicalize();
        real.map(Self)
            .with_context(|| format!("cannot use {} as the root", path.display()))
    }

    /// Whether it is the running system, whose services can be restarted.
    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Follows the links among a path's parents as they would be followed after a chroot. A link that
    /// `is_opaque` holds for counts as a file.
    pub fn locate_past(&self, path: &str, is_opaque: &dyn Fn(&Path) -> bool) -> Result<Location> {
        const MOST_LINKS: usize = 40;
        let parts =
            |path: &Path| -> Vec<OsString> { path.iter().rev().map(ToOwned::to_owned).collect() };
        let mut pending = parts(Path::new(path));
        let mut resolved = PathBuf::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match part.to_str() {
                Some("/") => resolved.clear(),
                Some(".") => {}
                Some("..") => drop(resolved.pop()),
                _ => {
                    resolved.push(part);
                    let is_followed = !pending.is_empty() && !is_opaque(&resolved);
                    let target = is_followed.then(|| fs::read_link(self.0.join(&resolved)).ok());
                    if let Some(target) = target.flatten() {
                        links += 1;
                        anyhow::ensure!(
                            links <= MOST_LINKS,
                            "the links above /{path} form a loop: remove one"
                        );
                        resolved.pop();
                        pending.extend(parts(&target));
                    }
                }
            }
        }
        let location = resolved.into_os_string().into_string().ok();
        location.with_context(|| format!("a link above /{path} leads to a name that is not UTF-8"))
    }

    pub fn locate(&self, path: &str) -> Result<Location> {
        self.locate_past(path, &|_| false)
    }

    pub fn join(&self, location: &str) -> PathBuf {
        self.0.join(location)
    }

    pub fn path(&self, path: &str) -> Result<PathBuf> {
        Ok(self.join(&self.locate(path)?))
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path)
            .is_ok_and(|path| path.symlink_metadata().is_ok())
    }

    /// Finds a program where systemd would. The PATH of `sudo` or cron may lack some of these folders.
    pub fn program(&self, name: &str) -> Option<String> {
        if name.starts_with('/') {
            return self.has(name).then(|| name.to_owned());
        }
        let paths = layout::PROGRAM_FOLDERS.map(|folder| format!("{folder}/{name}"));
        paths.into_iter().find(|path| self.has(path))
    }

    pub fn find(&self, path: &str) -> Result<Found> {
        let path = self.path(path)?;
        Found::at(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Returns `None` if the file cannot be read as text.
    pub fn text(&self, path: &str) -> Option<String> {
        let path = self.path(path).ok().filter(|path| path.is_file())?;
        String::from_utf8(disk::read(&path, limits::FILE_BYTES).ok()?).ok()
    }

    /// Lists the names in a folder. One that does not exist has none.
    pub fn list(&self, folder: &str) -> BTreeSet<String> {
        let inside = self.path(&format!("{folder}/x"));
        let entries = inside
            .iter()
            .filter_map(|inside| fs::read_dir(inside.parent()?).ok());
        entries
            .flatten()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect()
    }
}
