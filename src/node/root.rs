//! A node's file system, seen from its root. No path leads out of it, whatever links it holds.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink,
};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::{ManifestEntry, limits};
use crate::sys::{Hashing, disk, sha256_of_file};

pub struct Root(PathBuf);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Same,
    OtherMode,
    OtherContent,
    Nothing,
}

impl Root {
    pub fn at(path: &Path) -> Result<Self> {
        path.canonicalize()
            .map(Self)
            .with_context(|| format!("cannot use {} as the root", path.display()))
    }

    /// Whether it is the running system, whose services can be restarted.
    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Follows the links among a path's parents as they would be followed after a chroot.
    pub fn path(&self, path: &str) -> PathBuf {
        let parts =
            |path: &Path| -> Vec<OsString> { path.iter().rev().map(ToOwned::to_owned).collect() };
        let (mut resolved, mut pending, mut links) = (self.0.clone(), parts(Path::new(path)), 0);
        while let Some(part) = pending.pop() {
            match (part.to_str(), fs::read_link(resolved.join(&part))) {
                (Some("/"), _) => resolved = self.0.clone(),
                (Some("."), _) => {}
                (Some(".."), _) if resolved == self.0 => {}
                (Some(".."), _) => resolved = disk::folder_of(&resolved).to_owned(),
                // A loop: this names nothing that can be opened.
                (_, Ok(_)) if links == 40 => return self.0.join("\0"),
                (_, Ok(target)) if !pending.is_empty() => {
                    links += 1;
                    pending.extend(parts(&target));
                }
                _ => resolved.push(part),
            }
        }
        resolved
    }

    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        disk::read(&self.path(path), limits::FILE_BYTES).ok()
    }

    pub fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.read(path).unwrap_or_default()).into_owned()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(&format!("{folder}/x")).with_file_name(""))
            .into_iter()
            .flatten()
            .flatten();
        let names: std::collections::BTreeSet<String> = entries
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        names.into_iter().collect()
    }

    pub fn compare(&self, file: &ManifestEntry) -> Result<Found> {
        let path = self.path(&file.path);
        let compare = || -> io::Result<Found> {
            Ok(match disk::optional(path.symlink_metadata())? {
                None => Found::Nothing,
                Some(found)
                    if !found.is_file()
                        || found.len() != file.size
                        || sha256_of_file(&path)? != file.sha256 =>
                {
                    Found::OtherContent
                }
                Some(found) if found.permissions().mode() & 0o7777 != file.mode() => {
                    Found::OtherMode
                }
                Some(_) => Found::Same,
            })
        };
        compare().with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Puts `content` at `path` whole or not at all, and only if it has the hash that is expected.
pub fn place(path: &Path, content: &mut dyn Read, mode: u32, sha256: &str) -> Result<()> {
    let folder = disk::folder_of(path);
    // One fixed name, so that the next run replaces what a kill left. The kubelet passes over hidden files.
    let partial = folder.join(".kubebale-partial");
    let mut write = || -> Result<()> {
        for missing in folder
            .ancestors()
            .take_while(|parent| !parent.exists())
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            DirBuilder::new().mode(0o755).create(missing)?;
            fs::set_permissions(missing, Permissions::from_mode(0o755))?;
        }
        disk::optional(fs::remove_file(&partial))?;
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&partial)?;
        let mut hashing = Hashing::new(&file);
        io::copy(
            &mut io::BufReader::with_capacity(128 << 10, &mut *content),
            &mut hashing,
        )?;
        ensure!(hashing.finish().0 == sha256, "its source has changed");
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&partial, path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a link, or a plain file with its owner and mode.
pub fn duplicate(from: &Path, to: &Path) -> Result<()> {
    let found = from.symlink_metadata()?;
    if found.is_symlink() {
        fs::create_dir_all(disk::folder_of(to))?;
        disk::optional(fs::remove_file(to))?;
        return Ok(symlink(fs::read_link(from)?, to)?);
    }
    ensure!(
        found.is_file(),
        "{} is not a plain file: move it away",
        from.display()
    );
    place(
        to,
        &mut File::open(from)?,
        found.mode() & 0o777,
        &sha256_of_file(from)?,
    )?;
    // Only root may give a file away, and under --root anyone may run this.
    drop(chown(to, Some(found.uid()), Some(found.gid())));
    Ok(())
}
