//! Removes what a node has made by itself. Nothing is deleted through a mount: it may be a pod's volume.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::kept::Kept;
use crate::model::layout;
use crate::node::folder::locate_folder;
use crate::node::kubelet::Settings;
use crate::node::root::{Found, Root};
use crate::node::{etcd, place};
use crate::report::holds_private_key;
use crate::sys::disk;
use crate::sys::process::{self, SLOW};

const STATE: &str = "/var/lib/kubebale";
/// The name that etcd's `member` folder has while it is being deleted.
const DELETED_MEMBER: &str = "kubebale-deleted";
/// The entries of [`STATE`] that are kubebale's own. So are those that start with `bootstrap-`.
const OWN_STATE: [&str; 4] = ["generations", "images", "firstboot", place::PARTIAL];
const KUBELET_FOLDERS: [&str; 6] = [
    "/var/lib/kubelet",
    "/var/lib/cni",
    "/var/lib/calico",
    "/run/flannel",
    "/var/log/pods",
    "/var/log/containers",
];
const NETWORKS: &str = "/etc/cni/net.d";
/// These plugins write a file into [`NETWORKS`], which the next cluster would take for its own network.
const PLUGINS: [&str; 4] = ["kubebale-nodes", "flannel", "calico", "cilium"];

/// Lists the mount points below a folder, the deepest first.
fn mounts_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo").context("cannot list the mounts")?;
    let table = String::from_utf8_lossy(&table);
    let points = table.lines().filter_map(|line| line.split(' ').nth(4));
    let unescaped = points.map(|point| {
        let spaced = point.replace("\\040", " ").replace("\\011", "\t");
        PathBuf::from(spaced.replace("\\012", "\n").replace("\\134", "\\"))
    });
    let mut below: Vec<PathBuf> = unescaped
        .filter(|point| point.starts_with(folder) && point != folder)
        .collect();
    below.sort_by(|one, other| other.cmp(one));
    Ok(below)
}

fn unmount_below(folder: &Path) -> Result<()> {
    for point in mounts_below(folder)? {
        // The unmount is lazy, since a volume's server may be gone. `clear` refuses whatever stays mounted.
        drop(process::run(
            SLOW,
            "umount",
            &["-l", &point.to_string_lossy()],
        ));
    }
    Ok(())
}

/// Removes the chosen entries of a folder, and then the folder if it is empty and neither a mount nor a link's end.
fn clear(
    root: &Root,
    kept: &mut Kept,
    folder: &str,
    is_chosen: impl Fn(&str) -> bool,
) -> Result<()> {
    let place = locate_folder(root, folder)?;
    let mounts = mounts_below(&place)?;
    for name in root.list(folder) {
        if !is_chosen(&name) || name == "lost+found" {
            continue;
        }
        let path = place.join(name);
        ensure!(
            !mounts.iter().any(|point| point.starts_with(&path)),
            "something is mounted in {}: unmount it, and run `reset` again",
            path.display()
        );
        disk::optional(kept.remove_rest(&path))
            .with_context(|| format!("cannot remove {}", path.display()))?;
    }
    drop(fs::remove_dir(root.path(folder)?));
    Ok(())
}

pub fn remove_kubelet_state(root: &Root, kept: &mut Kept, kubelet: &Settings) -> Result<()> {
    // A folder that the user chose may hold more than the kubelet's own.
    if let Some(moved) = kubelet.root_dir() {
        if root.is_live() {
            unmount_below(&locate_folder(root, &format!("{moved}/pods"))?)?;
            unmount_below(&locate_folder(root, &format!("{moved}/plugins"))?)?;
        }
        let prefixes = ["pod", "plugins", "pki", "device-plugins", "checkpoints"];
        clear(root, kept, &moved, |name| {
            name.ends_with("_manager_state")
                || prefixes.iter().any(|prefix| name.starts_with(prefix))
        })?;
    }
    if root.is_live() {
        unmount_below(Path::new(
            "/run/containerd/io.containerd.grpc.v1.cri/sandboxes",
        ))?;
    }
    for folder in KUBELET_FOLDERS {
        if root.is_live() {
            unmount_below(&locate_folder(root, folder)?)?;
        }
        clear(root, kept, folder, |_| true)?;
    }
    // A pool's kubelet writes this itself.
    clear(root, kept, layout::KUBERNETES, |name| {
        name == "kubelet.conf"
    })?;
    let is_a_plugins = |name: &str| PLUGINS.iter().any(|plugin| name.contains(plugin));
    if root.list(NETWORKS).iter().any(|name| is_a_plugins(name)) {
        clear(root, kept, NETWORKS, is_a_plugins)?;
    }
    Ok(())
}

/// Whether the folder has etcd's data, either in `member` or set aside by a restore.
pub fn has_etcd_data(root: &Root, folder: &str) -> Result<bool> {
    let place = locate_folder(root, folder)?;
    let Some(entries) = disk::optional(fs::read_dir(&place))? else {
        return Ok(false);
    };
    let entries = entries.collect::<io::Result<Vec<_>>>()?;
    let is_set_aside = |entry: &fs::DirEntry| {
        entry.file_name() != DELETED_MEMBER && entry.path().join("wal").is_dir()
    };
    Ok(etcd::has_data(&place.to_string_lossy()) || entries.iter().any(is_set_aside))
}

pub fn remove_etcd_data(root: &Root, kept: &mut Kept, folder: &str) -> Result<()> {
    clear(root, kept, folder, |name| name == DELETED_MEMBER)?;
    // Half-deleted data no longer names its cluster, and a second run would refuse it. A rename is atomic.
    let place = locate_folder(root, folder)?;
    let member = place.join("member");
    if !mounts_below(&place)?
        .iter()
        .any(|point| point.starts_with(&member))
    {
        disk::optional(fs::rename(&member, place.join(DELETED_MEMBER)))
            .with_context(|| format!("cannot remove {}", member.display()))?;
    }
    clear(root, kept, folder, |name| {
        name.starts_with("member") || name.starts_with("kubebale-")
    })
}

/// Removes the files that `tar` left and that no manifest lists any more, and the folders that are empty now.
pub fn remove_leftovers(root: &Root, kept: &mut Kept, paths: &BTreeSet<String>) -> Result<()> {
    remove_unpacked(&locate_folder(root, layout::KUBERNETES)?)
        .with_context(|| format!("cannot clear {}", layout::KUBERNETES))?;
    let is_ours = |folder: &Path| {
        let is_drop_in = folder.starts_with(&layout::UNITS[1..]) && folder.extension().is_some();
        is_drop_in
            || folder.starts_with("var/lib/kubelet")
            || folder
                .parent()
                .is_some_and(|above| above.starts_with("etc/containerd"))
    };
    for path in paths.iter().rev() {
        for folder in Path::new(path)
            .ancestors()
            .skip(1)
            .filter(|folder| is_ours(folder))
        {
            drop(fs::remove_dir(root.path(&folder.to_string_lossy())?));
        }
    }
    clear(root, kept, layout::KUBEBALE, |_| true)
}

fn remove_unpacked(path: &Path) -> io::Result<()> {
    let Some(found) = disk::optional(path.symlink_metadata())? else {
        return Ok(());
    };
    if found.is_dir() {
        for entry in fs::read_dir(path)? {
            remove_unpacked(&entry?.path())?;
        }
        drop(fs::remove_dir(path));
    } else if u64::try_from(found.mtime()) == Ok(crate::pack::tar::MTIME) {
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Removes kubebale's own state, and returns the folders of edited files. Whatever else is in the state's folder is the
/// user's, and stays.
pub fn remove_kubebale_state(root: &Root, kept: &mut Kept) -> Result<Vec<String>> {
    clear(root, kept, "/run/kubebale", |_| true)?;
    clear(root, kept, "/var/cache/kubebale", |_| true)?;
    // The other folders from which kubebale runs may hold the user's files too.
    let is_copy = |name: &str| {
        name == "watch"
            || name == "next"
            || name.starts_with(layout::AGENT_PREFIX)
            || name.starts_with("partial-")
    };
    for folder in layout::run_folders(root.has(layout::usr::MANIFEST)) {
        clear(root, kept, folder, is_copy)?;
    }
    let edits = keep_edits(root, kept)?;
    let is_own = |name: &str| OWN_STATE.contains(&name) || name.starts_with("bootstrap-");
    clear(root, kept, STATE, is_own)?;
    for name in root
        .list(STATE)
        .iter()
        .filter(|name| !is_own(name) && *name != "lost+found")
    {
        kept.add(root, &format!("{STATE}/{name}"))?;
    }
    Ok(edits)
}

/// Moves the copies of edited files out of the generations' folder, which would mark the host as kubebale's.
/// It returns each folder of edits, with those of earlier resets.
fn keep_edits(root: &Root, kept: &mut Kept) -> Result<Vec<String>> {
    const PREFIX: &str = "edited-";
    let earlier = root
        .list(STATE)
        .into_iter()
        .filter(|name| name.starts_with(PREFIX));
    let mut folders = Vec::from_iter(earlier.map(|name| format!("{STATE}/{name}")));
    let edits = format!("{}/edited", layout::GENERATIONS);
    if root.list(&edits).is_empty() {
        return Ok(folders);
    }
    let mut names = (1_u32..).map(|number| format!("{STATE}/{PREFIX}{number}"));
    let free = names.find(|name| !root.has(name)).unwrap_or_default();
    let from = root.path(&edits)?;
    // An edited file may hold a key.
    fs::set_permissions(&from, fs::Permissions::from_mode(0o700))
        .with_context(|| format!("cannot keep {edits}"))?;
    // The generations may have a file system of their own.
    if fs::rename(&from, root.path(&free)?).is_ok() {
        folders.push(free);
    } else {
        kept.add(root, &edits)?;
        folders.push(edits);
    }
    Ok(folders)
}

/// The files at or below a path that hold a private key.
pub fn with_keys(root: &Root, path: &str) -> Vec<String> {
    match root.find(path) {
        Ok(Found::Folder) => (root.list(path).iter())
            .flat_map(|name| with_keys(root, &format!("{path}/{name}")))
            .collect(),
        _ => Vec::from_iter(
            root.text(path)
                .filter(|text| holds_private_key(text.as_bytes()))
                .map(|_| path.to_owned()),
        ),
    }
}
