//! What `reset` must not delete, wherever it lies: backups, saved edits, and on request etcd's data.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::model::layout;
use crate::node::folder::locate_folder;
use crate::node::root::Root;
use crate::node::state::State;
use crate::node::timer_backups::backup_folder;
use crate::sys::disk;

#[derive(Default)]
pub struct Kept {
    /// These folders stay whole. Their links are resolved.
    folders: BTreeSet<PathBuf>,
    /// The other folders in which a backup was found.
    found: BTreeSet<PathBuf>,
    /// The generations' own files, which the switch removes after it has saved their edits.
    pub left_to_switch: BTreeSet<PathBuf>,
}

impl Kept {
    /// Keeps the folders that the backup timer has written to, in any generation that the node remembers.
    pub fn backups(root: &Root, state: &State) -> Result<Self> {
        let path = layout::ETCD_BACKUP_VARIABLES;
        let generations = [state.history(), &state.leftovers()].concat();
        let recorded = generations.iter().filter_map(|generation| {
            let files = generation.files();
            String::from_utf8(state.content(root, files.get(&path[1..])?)?).ok()
        });
        let mut kept = Self::default();
        kept.add(root, layout::BACKUPS)?;
        for variables in recorded.chain(root.text(path)) {
            if let Some(folder) = backup_folder(&variables) {
                kept.add(root, &folder)?;
            }
        }
        Ok(kept)
    }

    pub fn add(&mut self, root: &Root, folder: &str) -> Result<()> {
        // The folder may be a link, which stays with its target.
        self.folders
            .extend([root.path(folder)?, locate_folder(root, folder)?]);
        Ok(())
    }

    /// Removes a file or a tree, except for what is kept and the folders above that.
    pub fn remove_rest(&mut self, path: &Path) -> io::Result<()> {
        let found = path.symlink_metadata()?;
        if self.folders.contains(path) || self.left_to_switch.contains(path) {
            return Ok(());
        }
        if !found.is_dir() {
            if is_backup(path) {
                self.found.insert(disk::folder_of(path).to_owned());
                return Ok(());
            }
            return fs::remove_file(path);
        }
        // A pod's files are never kubebale's backups, whatever their names.
        if path.ends_with("pods") && !self.folders.iter().any(|kept| kept.starts_with(path)) {
            return fs::remove_dir_all(path);
        }
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let entries: Vec<PathBuf> = entries.collect::<io::Result<_>>()?;
        // The record of a backups' folder may be gone, so it is also known by what it holds.
        if entries.iter().any(|entry| is_backup(entry)) {
            self.found.insert(path.to_owned());
            return Ok(());
        }
        for entry in entries {
            disk::optional(self.remove_rest(&entry))?;
        }
        match fs::remove_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            outcome => outcome,
        }
    }

    /// The folders that are still there, as the node names them.
    pub fn listed(&self, root: &Root) -> BTreeSet<String> {
        let top = root.join("");
        let all = self.folders.iter().chain(&self.found);
        all.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir()))
            .filter_map(|path| Some(format!("/{}", path.strip_prefix(&top).ok()?.display())))
            .collect()
    }
}

/// The timer names a backup `CLUSTER-20260101T000000Z.tar`. It may have been compressed or sealed since.
fn is_backup(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let time = name
        .split_once("Z.tar")
        .and_then(|(start, _)| start.rsplit_once('-'));
    time.is_some_and(|(_, time)| {
        time.replace(|letter: char| letter.is_ascii_digit(), "0") == "00000000T000000"
    })
}
