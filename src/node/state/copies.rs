//! Numbered folders that hold copies of the files that a switch replaced, and that kubebale had not written.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::node::place;
use crate::node::root::{Location, Root};

pub struct Copies {
    folder: PathBuf,
}

impl Copies {
    /// The copies of the host's own files, which are put back once no generation needs their place.
    pub fn taken_over(state_folder: &Path) -> Self {
        Self {
            folder: state_folder.join("taken-over"),
        }
    }

    /// The copies of kubebale's files that somebody had edited.
    pub fn edited(state_folder: &Path) -> Self {
        Self {
            folder: state_folder.join("edited"),
        }
    }

    /// Copies the files into a new folder, so that no earlier copy is replaced. Returns its number and the copies.
    pub fn save(&self, root: &Root, locations: &BTreeSet<Location>) -> Result<(u32, Vec<PathBuf>)> {
        let number = self
            .numbers()
            .last()
            .map_or(1, |last| last.saturating_add(1));
        let mut copies = Vec::new();
        for location in locations {
            let copy = self.path(number, location);
            place::duplicate(&root.join(location), &copy)?;
            copies.push(copy);
        }
        Ok((number, copies))
    }

    pub fn numbers(&self) -> BTreeSet<u32> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }

    pub fn path(&self, number: u32, location: &str) -> PathBuf {
        self.folder.join(format!("{number}/{location}"))
    }

    pub fn has(&self, number: u32, location: &str) -> bool {
        self.path(number, location).symlink_metadata().is_ok()
    }
}
