//! Whether a `.gitignore` or `.git/info/exclude` keeps a file out of a repository. The file need not exist.

use std::path::Path;

use glob::{MatchOptions, Pattern};

use super::disk;
use super::pattern::without_dots;

const MOST_BYTES: u64 = 1 << 20;
const AS_IN_GIT: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub fn is_ignored(path: &Path) -> bool {
    let Some(path) = without_dots(path) else {
        return false;
    };
    // The nearest file decides, and in it the last line that matches.
    for folder in path.ancestors().skip(1) {
        for list in [".gitignore", ".git/info/exclude"] {
            if let Ok(text) = disk::read_text(&folder.join(list), MOST_BYTES)
                && let Ok(relative) = path.strip_prefix(folder)
                && let Some(line) = text.lines().rfind(|line| matches(line, relative))
            {
                return !line.starts_with('!');
            }
        }
        if folder.join(".git").exists() {
            break;
        }
    }
    false
}

fn matches(line: &str, file: &Path) -> bool {
    let line = line.trim_end().trim_start_matches('!');
    if line.is_empty() || line.starts_with('#') {
        return false;
    }
    let name = line.trim_end_matches('/');
    let mut pattern = String::from(if name.contains('/') { "" } else { "**/" });
    let mut letters = name.trim_start_matches('/').chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => pattern += &Pattern::escape(&String::from_iter(letters.next())),
            _ => pattern.push(letter),
        }
    }
    let Ok(pattern) = Pattern::new(&pattern) else {
        return false;
    };
    let is_for_folders = line.ends_with('/');
    let mut candidates = file.ancestors().skip(usize::from(is_for_folders));
    candidates.any(|path| path != "" && pattern.matches_path_with(path, AS_IN_GIT))
}
