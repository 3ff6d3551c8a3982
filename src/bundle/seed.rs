//! A seed folder for cloud-init's NoCloud source.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::user_data;
use crate::format::yaml;
use crate::model::{Kind, Manifest};
use crate::store::gitignore;
use crate::sys::staging::{self, NewFolder};
use crate::sys::{disk, interrupt};

const USER_DATA: &str = "user-data";
const META_DATA: &str = "meta-data";
const ID_PREFIX: &str = "kubebale.";

/// cloud-init runs user data again whenever the instance id changes. This one is the same for every build, so a newer
/// seed does not install itself over a running node.
pub fn meta_data(manifest: &Manifest) -> Result<String> {
    let cluster = manifest.cluster.as_deref().unwrap_or_default();
    let mut fields = json!({ "instance-id": format!("{ID_PREFIX}{cluster}.{}", manifest.output) });
    // A pool's hosts share one seed, and each needs a name of its own.
    if let (Kind::Node, Some(node)) = (manifest.kind, &manifest.node) {
        fields["local-hostname"] = node.as_str().into();
    }
    yaml::write(&[fields])
}

/// Whether a file holds just what [`meta_data`] writes.
fn is_exported_meta_data(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start).replace('"', "");
    text.starts_with(&format!("instance-id: {ID_PREFIX}"))
        && (text.lines().skip(1)).all(|line| line.starts_with("local-hostname: "))
}

/// Writes the seed. Other files in the folder, such as a `network-config`, stay.
pub fn write(out: &Path, meta_data: &str, user_data: &str) -> Result<()> {
    if out.symlink_metadata().is_ok() {
        return write_into(out, meta_data, user_data);
    }
    let folder = NewFolder::for_path(out)?;
    interrupt::deferred(|| write_into(folder.path(), meta_data, user_data))?;
    folder.publish()
}

fn write_into(folder: &Path, meta_data: &str, user_data: &str) -> Result<()> {
    ensure!(
        folder.is_dir(),
        "{} is not a folder, and a seed is one: name another place",
        folder.display()
    );
    let (meta_path, user_path) = (folder.join(META_DATA), folder.join(USER_DATA));
    require_replaceable(&meta_path, is_exported_meta_data)?;
    require_replaceable(&user_path, user_data::is_exported)?;
    gitignore::ignore_by_name(folder, USER_DATA)?;
    // cloud-init takes no seed without this file, so a crash cannot leave one machine's name with another's keys.
    if fs::read(&meta_path).is_ok_and(|earlier| earlier != meta_data.as_bytes()) {
        fs::remove_file(&meta_path)
            .with_context(|| format!("cannot replace {}", meta_path.display()))?;
    }
    disk::write_atomic(&user_path, user_data.as_bytes(), 0o600)?;
    disk::write_atomic(&meta_path, meta_data.as_bytes(), 0o644)
}

fn require_replaceable(path: &Path, is_exported: fn(&[u8]) -> bool) -> Result<()> {
    let earlier = staging::start_of_earlier(path)
        .with_context(|| format!("cannot write {}", path.display()))?;
    ensure!(
        earlier.is_none_or(|start| is_exported(&start)),
        "{} is not as kubebale wrote it, and would be lost: name another folder",
        path.display()
    );
    Ok(())
}
