//! A system extension, as a plain folder.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::unpacked::{Unpacked, with_folders};
use crate::model::{Arch, layout};
use crate::pack::tar::MTIME;

/// systemd takes an extension's name from its folder, and looks for a release file of that name.
pub(super) fn name_of(out: &Path) -> Result<&str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let name = out.file_name().and_then(|name| name.to_str());
    let name = name.filter(|name| name.chars().all(is_plain) && !name.starts_with('.'));
    let name = name.with_context(|| {
        format!(
            "the last part of {} is no name for an extension: end --out in a plain one, such as `kubebale`",
            out.display()
        )
    })?;
    ensure!(
        !name.ends_with(".raw"),
        "kubebale writes an extension as a folder, and systemd takes {name} for a disk image: leave out `.raw`"
    );
    Ok(name)
}

pub(super) fn write(base: Unpacked, name: &str, folder: &Path) -> Result<()> {
    let architecture = match base.arch {
        Arch::Amd64 => "x86-64",
        Arch::Arm64 => "arm64",
    };
    let release = base.add(
        format!(
            "{}/extension-release.{name}",
            &layout::usr::EXTENSION_RELEASES[1..]
        ),
        &format!("ID=_any\nARCHITECTURE={architecture}\nEXTENSION_RELOAD_MANAGER=1\n"),
    )?;
    let files = base.groups.iter().flat_map(|group| &group.files);
    let all = with_folders(files.chain([&release]));
    for (path, file) in &all {
        match file {
            Some(file) => drop(fs::copy(base.content(file), folder.join(path))?),
            None => fs::create_dir(folder.join(path))?,
        }
    }
    // A folder's time changes with each entry that it gets, so the times come last.
    for (path, file) in &all {
        let written = File::open(folder.join(path))?;
        written.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(MTIME))?;
        written.set_permissions(Permissions::from_mode(file.map_or(0o755, |it| it.mode())))?;
    }
    Ok(())
}
