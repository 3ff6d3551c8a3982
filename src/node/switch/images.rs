//! Image archives are large, and nobody edits one, so a node stores each once if the disks allow.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::survey::Survey;
use crate::model::{ManifestEntry, below, layout};
use crate::node::generation::Generation;
use crate::node::place::{self, Attributes};
use crate::node::root::Root;
use crate::node::state::State;
use crate::pack::tar::MTIME;

pub fn is_archive(file: &ManifestEntry) -> bool {
    below(&file.path, &layout::IMAGES[1..]).is_some() && file.path.ends_with(".tar")
}

/// Clears up after `tar`, which unpacks second copies and removes nothing. A failure here only costs room.
pub fn tidy(root: &Root, state: &State, target: &Generation, survey: &Survey) {
    let listed = target.files();
    for folder in [layout::IMAGES, layout::IMAGE_SETS] {
        for name in root.list(folder).iter().filter(|it| it.ends_with(".tar")) {
            let in_archive = format!("{}/{name}", &folder[1..]);
            let Ok(path) = root.path(&in_archive) else {
                continue;
            };
            let is_unpacked = path.symlink_metadata().is_ok_and(|found| {
                found.is_file() && found.nlink() == 1 && u64::try_from(found.mtime()) == Ok(MTIME)
            });
            let is_intact = |file: &ManifestEntry| {
                survey.at_path(&file.path).sha256() == Some(&file.sha256)
                    && state.holds(&file.sha256)
            };
            match listed.get(&in_archive) {
                None if is_unpacked => drop(fs::remove_file(&path)),
                Some(file) if is_unpacked && is_intact(file) => {
                    let object = state.object(&file.sha256);
                    drop(place::link(&object, &path, Attributes::roots(file.mode())));
                }
                _ => {}
            }
        }
    }
}
