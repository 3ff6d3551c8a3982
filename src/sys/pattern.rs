//! Finds the files that a glob pattern matches. The glob crate's own walk panics at a name that is not UTF-8.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

/// As in a shell, `*` does not match the hidden files that editors leave.
const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// Returns the matches in name order. A pattern that matches nothing may be a file's name, such as `a[1].yaml`.
pub fn matches(folder: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let found = walk(folder, pattern);
    let literal = folder.join(pattern);
    if !found.as_ref().is_ok_and(|paths| !paths.is_empty()) && literal.is_file() {
        return Ok(vec![literal]);
    }
    found
}

/// Whether [`matches`] would find `path` if it were there.
pub fn would_match(folder: &Path, pattern: &str, path: &Path) -> bool {
    let compare = || {
        let folder = Pattern::escape(without_dots(folder)?.to_str()?);
        let whole = without_dots(&Path::new(&folder).join(pattern))?;
        let whole = Pattern::new(whole.to_str()?).ok()?;
        Some(whole.matches_path_with(&without_dots(path)?, AS_IN_A_SHELL))
    };
    compare().unwrap_or(false)
}

/// Makes a path absolute, and resolves each `..` without following any link.
pub fn without_dots(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in std::path::absolute(path).ok()?.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    Some(plain)
}

/// Returns the relative path from `folder` to `path`. No link is followed.
pub fn relative(path: &Path, folder: &Path) -> PathBuf {
    let [path, folder] = [path, folder].map(|it| without_dots(it).unwrap_or_else(|| it.to_owned()));
    let way = folder.ancestors().enumerate().find_map(|(steps, above)| {
        let up = std::iter::repeat_n(Component::ParentDir, steps);
        let rest = path.strip_prefix(above).ok()?;
        Some(PathBuf::from_iter(up.chain(rest.components())))
    });
    match way {
        Some(way) if way.as_os_str().is_empty() => ".".into(),
        way => way.unwrap_or(path),
    }
}

fn walk(folder: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = BTreeSet::from([folder.to_owned()]);
    for part in Path::new(pattern) {
        let part = part.to_string_lossy();
        let mut next = BTreeSet::new();
        for path in &paths {
            if part == "**" {
                next.extend(folders_from(path)?);
            } else if part.contains(['*', '?', '[']) {
                next.extend(children(path, &part)?);
            } else {
                next.insert(path.join(&*part));
            }
        }
        paths = next;
    }
    paths.retain(|path| path.symlink_metadata().is_ok());
    paths.retain(|path| path.is_dir() || !pattern.ends_with('/'));
    Ok(paths.into_iter().collect())
}

fn children(folder: &Path, name: &str) -> io::Result<BTreeSet<PathBuf>> {
    let pattern = Pattern::new(name)
        .map_err(|error| io::Error::other(format!("it is not a glob pattern: {}", error.msg)))?;
    let mut found = BTreeSet::new();
    if folder.is_dir() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if pattern.matches_with(&entry.file_name().to_string_lossy(), AS_IN_A_SHELL) {
                found.insert(entry.path());
            }
        }
    }
    Ok(found)
}

/// Lists `top` and the folders below it. Each counts once, however many links lead to it.
fn folders_from(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    let mut pending = BTreeSet::from([top.to_owned()]);
    while let Some(path) = pending.pop_first() {
        if path.is_dir() && seen.insert(path.canonicalize()?) {
            pending.extend(children(&path, "*")?);
            found.push(path);
        }
    }
    Ok(found)
}
