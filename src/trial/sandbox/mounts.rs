//! The mounts of a sandbox. None of them is seen outside it, and none lets a program write there.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::node::{Root, locate_folder};

const NONE: Option<&str> = None;
/// Every Linux has this folder, and nobody keeps programs there.
const SCRATCH: &str = "/dev/shm";
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// A program that comes as a plain file finds its loader and libraries in these folders.
const LIBRARIES: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"];

/// Mounts a folder in memory, and returns its path.
pub fn scratch() -> Result<PathBuf> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    let scratch = PathBuf::from(SCRATCH);
    mount_new("tmpfs", &scratch, MsFlags::empty())?;
    // Container runtimes hide parts of /proc, and the kernel then refuses a new one.
    mount_new("proc", Path::new("/proc"), MsFlags::empty())?;
    Ok(scratch)
}

fn mount_new(kind: &str, target: &Path, flags: MsFlags) -> Result<()> {
    fs::create_dir_all(target)?;
    let flags = flags | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some(kind), target, Some(kind), flags, NONE)
        .with_context(|| format!("cannot mount {kind}"))
}

/// Bind-mounts `source` at `target`, which is created if need be.
pub fn bind(source: &Path, target: &Path, is_read_only: bool) -> Result<()> {
    let bind = || -> Result<()> {
        if source.is_dir() {
            fs::create_dir_all(target)?;
        } else if !target.exists() {
            fs::create_dir_all(crate::sys::disk::folder_of(target))?;
            File::create(target)?;
        }
        mount(
            Some(source),
            target,
            NONE,
            MsFlags::MS_BIND | MsFlags::MS_REC,
            NONE,
        )?;
        if is_read_only {
            make_read_only(target)
        } else {
            Ok(())
        }
    };
    bind().with_context(|| format!("cannot mount {}", source.display()))
}

pub fn make_read_only(target: &Path) -> Result<()> {
    // In a user namespace, a remount must repeat the restrictions that it has inherited.
    const INHERITED: [(FsFlags, MsFlags); 3] = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    let present = statvfs(target)?.flags();
    let mut flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    flags.extend(
        INHERITED
            .iter()
            .filter(|(inherited, _)| present.contains(*inherited))
            .map(|(_, flag)| *flag),
    );
    Ok(mount(NONE, target, NONE, flags, NONE)?)
}

pub fn add_libraries(root: &Root) -> Result<()> {
    for folder in LIBRARIES
        .into_iter()
        .filter(|folder| Path::new(folder).is_dir())
    {
        bind(Path::new(folder), &locate_folder(root, folder)?, true)?;
    }
    Ok(())
}

/// Mounts the devices and `/proc`, as a runtime does for every container. The kernel's settings are read-only, since
/// root may run `test` too.
pub fn add_kernel(root: &Root) -> Result<()> {
    for device in DEVICES {
        bind(Path::new(device), &root.path(device)?, false)?;
    }
    fs::create_dir_all(locate_folder(root, "/tmp")?)?;
    let proc = locate_folder(root, "/proc")?;
    mount_new("proc", &proc, MsFlags::MS_NOEXEC)?;
    bind(&proc.join("sys"), &proc.join("sys"), true)
}

/// Mounts what else the kubelet looks at. It must not judge this machine's swap, or read its kernel log.
pub fn add_hardware(root: &Root, scratch: &Path) -> Result<()> {
    let read_only = MsFlags::MS_RDONLY | MsFlags::MS_NOEXEC;
    mount_new("sysfs", &root.path("/sys")?, read_only)?;
    mount_new("cgroup2", &root.path("/sys/fs/cgroup")?, MsFlags::MS_NOEXEC)?;
    make_read_only(&root.path("/sys/fs/cgroup")?)?;
    bind(Path::new("/dev/null"), &root.path("/dev/kmsg")?, false)?;
    let swaps = root.path("/proc/swaps")?;
    if swaps.exists() {
        let none = scratch.join("swaps");
        fs::write(&none, "Filename Type Size Used Priority\n")?;
        bind(&none, &swaps, true)?;
    }
    Ok(())
}
