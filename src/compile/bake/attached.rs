//! Collects the files that are baked beside a spec. Their names reveal nothing of the folders that they came from.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::model::{FileTree, below, layout};

/// The contents of the baked files, keyed by their paths on a node.
#[derive(Default)]
pub struct BakedFiles(BTreeMap<String, Arc<[u8]>>);

impl BakedFiles {
    /// Adds a file, and returns the path by which the baked spec names it. A file that was not read gets a name and
    /// no content.
    pub fn add(&mut self, section: &str, source: &Path, bytes: Option<&[u8]>) -> String {
        let name = plain_name(source);
        let mut path = format!("{}/{section}/{name}", layout::APPLIANCE_FILES);
        for number in 2_usize.. {
            if self.0.get(&path).is_none_or(|it| Some(&it[..]) == bytes) {
                break;
            }
            path = format!("{}/{section}/{number}-{name}", layout::APPLIANCE_FILES);
        }
        self.put(&path, bytes)
    }

    pub fn put(&mut self, path: &str, bytes: Option<&[u8]>) -> String {
        self.0.extend(bytes.map(|it| (path.to_owned(), it.into())));
        let within = below(path, layout::KUBEBALE).unwrap_or(path);
        within.trim_start_matches('/').to_owned()
    }

    pub fn into_tree(self) -> FileTree {
        let mut tree = FileTree::default();
        for (path, bytes) in self.0 {
            tree.put(path, 0o644, bytes);
        }
        tree
    }
}

/// Shortens a file's name, and replaces each character that a glob pattern could take for a special one.
fn plain_name(source: &Path) -> String {
    const LONGEST: usize = 100;
    let name = source.file_name().unwrap_or("file".as_ref());
    let plain = |letter: char| match letter.is_ascii_alphanumeric() || "-_.".contains(letter) {
        true => letter,
        false => '_',
    };
    let name = name.to_string_lossy();
    name.chars().map(plain).take(LONGEST).collect()
}
