//! Keeps secrets out of git. Lines are only ever added, and before the secret is written.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::model::limits;
use crate::sys::disk;

const NAME: &str = ".gitignore";
/// What a killed command may leave beside a file that it was writing.
const PARTIAL: &str = ".*.partial.secret";
/// A build's secret files, wherever they are copied or unpacked.
const OUTPUTS: [&str; 6] = [
    "*-node-*-????????????.tar.gz",
    "*-pool-*-????????????.tar.gz",
    "*-admin-????????????.tar.gz",
    "admin.conf",
    "super-admin.conf",
    ".kubebale-staging/",
];

/// The lines that every spec's folder needs.
pub fn standard_lines() -> Vec<String> {
    let lines = ["*.secret", "result/", "result-*/"].iter().chain(&OUTPUTS);
    lines.map(|line| (*line).to_owned()).collect()
}

/// Adds what is missing to a folder's `.gitignore`. Returns its path if it wrote.
pub(super) fn add(folder: &Path, lines: &[String]) -> Result<Option<PathBuf>> {
    let path = folder.join(NAME);
    let mut bytes = disk::optional(disk::read(&path, limits::FILE_BYTES))?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let mut known: BTreeSet<&str> = text.trim_start_matches('\u{feff}').lines().collect();
    let mut missing = String::new();
    for line in lines {
        if known.insert(line) {
            missing += &format!("{line}\n");
        }
    }
    if missing.is_empty() {
        return Ok(None);
    }
    if !text.is_empty() && !text.ends_with('\n') {
        bytes.push(b'\n');
    }
    bytes.extend(missing.bytes());
    disk::write_atomic(&path, &bytes, 0o644)?;
    Ok(Some(path.strip_prefix(".").unwrap_or(&path).to_owned()))
}

/// Ignores one file by a line in its own folder, if git is in use there.
pub fn ignore_file(path: &Path) -> Result<()> {
    let folder = disk::folder_of(path);
    let is_in_use = is_in_work_tree(folder) || folder.join(NAME).exists();
    if let Some(line) = line_for(folder, path).filter(|_| is_in_use) {
        add(folder, &[PARTIAL.to_owned(), line])?;
    }
    Ok(())
}

/// Makes a folder in a work tree ignore its secrets by itself, so that its copies do too. One that holds
/// other files ignores only a build's.
pub(super) fn ignore_within(folder: &Path) -> Result<()> {
    if is_empty(folder) {
        add(folder, &["*".to_owned()])?;
    } else if !fs::read_to_string(folder.join(NAME)).is_ok_and(|text| text == "*\n") {
        add(folder, &OUTPUTS.map(str::to_owned))?;
    }
    Ok(())
}

pub(super) fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

pub(super) fn is_in_work_tree(folder: &Path) -> bool {
    let real = folder.canonicalize();
    real.is_ok_and(|real| real.ancestors().any(|above| above.join(".git").exists()))
}

/// The pattern that matches just `path` in `folder`'s `.gitignore`, if it lies below that.
pub(super) fn line_for(folder: &Path, path: &Path) -> Option<String> {
    let parent = disk::folder_of(path).canonicalize().ok()?;
    let real = parent.join(path.file_name()?);
    let relative = real.strip_prefix(folder.canonicalize().ok()?).ok()?;
    let mut line = String::from("/");
    for letter in relative.to_string_lossy().chars() {
        match letter {
            '\\' | '*' | '?' | '[' | ' ' => line.extend(['\\', letter]),
            '\n' | '\r' | char::REPLACEMENT_CHARACTER => line.push('*'),
            _ => line.push(letter),
        }
    }
    (line != "/").then_some(line)
}
