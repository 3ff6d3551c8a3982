//! Keeps secrets out of git. Lines are only ever added, and before the secret is written.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;

use crate::model::limits;
use crate::sys::memo::Memo;
use crate::sys::{disk, ignored};

const NAME: &str = ".gitignore";
/// These patterns match a build's secret files, wherever they are copied or unpacked.
const OUTPUTS: [&str; 5] = [
    "*-node-*-????????????.tar.gz",
    "*-pool-*-????????????.tar.gz",
    "*-admin-????????????.tar.gz",
    "admin.conf",
    "super-admin.conf",
];

/// The lines that every spec's folder needs.
pub fn standard_lines() -> Vec<String> {
    let lines = ["*.secret", "result/", "result-*/"].iter().chain(&OUTPUTS);
    lines.map(|line| (*line).to_owned()).collect()
}

/// Adds the standard lines to the folder above several specs. `git rm` removes a site's own `.gitignore`, but leaves
/// its secret behind.
pub fn ignore_in_sites(folder: &Path) -> Result<Option<PathBuf>> {
    add(folder, &standard_lines())
}

/// Adds what is missing to a folder's `.gitignore`. Returns its path if it wrote.
pub(super) fn add(folder: &Path, lines: &[String]) -> Result<Option<PathBuf>> {
    // Specs that are worked on at once may each add a line to the folder that they share.
    static FOLDERS: LazyLock<Memo<PathBuf, ()>> = LazyLock::new(Memo::default);
    let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    FOLDERS.with(real, |_| add_missing(folder, lines))
}

fn add_missing(folder: &Path, lines: &[String]) -> Result<Option<PathBuf>> {
    let path = folder.join(NAME);
    let mut bytes = disk::optional(disk::read(&path, limits::FILE_BYTES))?.unwrap_or_default();
    let text = disk::lossy_text(&bytes).into_owned();
    let mut known: BTreeSet<&str> = text.lines().collect();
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
    ignore_files(disk::folder_of(path), &[path.to_owned()])
}

/// Ignores several files by lines in their common folder, if git is in use there.
pub fn ignore_files(folder: &Path, paths: &[PathBuf]) -> Result<()> {
    if is_in_use(folder) {
        let lines: Vec<String> = paths
            .iter()
            .filter_map(|path| line_for(folder, path))
            .collect();
        add(folder, &lines)?;
    }
    Ok(())
}

/// Ignores one file of a folder that may be copied into a work tree, wherever it lies now.
pub fn ignore_by_name(folder: &Path, name: &str) -> Result<()> {
    add(folder, &[format!("/{name}")]).map(drop)
}

fn is_in_use(folder: &Path) -> bool {
    is_in_work_tree(folder) || folder.join(NAME).exists()
}

/// Ignores a file that was read, unless git does so already.
pub fn ignore_input(path: &Path) -> Result<()> {
    // Git stores only the path of a link, so the file to ignore is its target.
    match path.canonicalize() {
        Ok(real) if is_exposed(&real) => ignore_file(&real),
        _ => Ok(()),
    }
}

/// Ignores a folder by a line beside it, since it may become a machine's image and must gain no file.
pub fn ignore_folder(path: &Path) -> Result<()> {
    match path.canonicalize() {
        Ok(real) if real.parent().is_some() && !ignored::is_ignored(&real.join(NAME)) => {
            ignore_file(&real)
        }
        _ => Ok(()),
    }
}

/// Whether `git add` would take this file, now or once its folder has become a work tree.
pub fn is_exposed(path: &Path) -> bool {
    let is_exposed = |real: PathBuf| {
        real.is_file() && is_in_use(disk::folder_of(&real)) && !ignored::is_ignored(&real)
    };
    path.canonicalize().is_ok_and(is_exposed)
}

/// Whether a file has the name of one of a build's secret outputs.
pub fn is_secret_output(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let matches =
        |line: &&str| glob::Pattern::new(line).is_ok_and(|pattern| pattern.matches(&name));
    OUTPUTS.iter().any(matches)
}

/// Ignores all of a folder that is kubebale's alone, wherever it lies.
pub fn ignore_all(folder: &Path) -> Result<()> {
    add(folder, &["*".to_owned()]).map(drop)
}

/// Makes a folder in a work tree ignore its secrets by itself, so that its copies do too. One that holds
/// other files ignores only a build's.
pub fn ignore_within(folder: &Path) -> Result<()> {
    if is_empty(folder) {
        ignore_all(folder)?;
    } else if !fs::read_to_string(folder.join(NAME)).is_ok_and(|text| text == "*\n") {
        add(folder, &OUTPUTS.map(str::to_owned))?;
    }
    Ok(())
}

pub fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

pub fn is_in_work_tree(folder: &Path) -> bool {
    let real = folder.canonicalize();
    real.is_ok_and(|real| real.ancestors().any(|above| above.join(".git").exists()))
}

/// Returns the line for `folder`'s `.gitignore` that matches only `path`, if the path lies below that folder.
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
