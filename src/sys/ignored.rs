//! Tells whether a `.gitignore` or `.git/info/exclude` keeps a file out of a repository. The file need not exist.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::disk;
use super::memo::Memo;
use super::pattern::without_dots;

const MAX_BYTES: u64 = 1 << 20;

pub fn is_ignored(path: &Path) -> bool {
    let Some(path) = without_dots(path) else {
        return false;
    };
    // The nearest list comes first, as it overrides those above it.
    let mut lists = Vec::new();
    let mut entries = vec![path.as_path()];
    for folder in path.ancestors().skip(1) {
        for name in [".gitignore", ".git/info/exclude"] {
            lists.extend(read_list(&folder.join(name)).map(|list| (folder, list)));
        }
        if folder.join(".git").exists() {
            break;
        }
        entries.push(folder);
    }
    // Git never enters an ignored folder, so no line can bring back what is in one.
    entries.iter().any(|entry| {
        let is_folder = *entry != path || path.symlink_metadata().is_ok_and(|it| it.is_dir());
        let verdict = lists.iter().find_map(|(folder, list)| {
            let relative = entry.strip_prefix(folder).ok().filter(|it| *it != "")?;
            let matched = list.matched(relative, is_folder);
            (!matched.is_none()).then(|| matched.is_ignore())
        });
        verdict == Some(true)
    })
}

/// A list is read each time, because kubebale adds lines while it runs. Each text is compiled only once.
fn read_list(path: &Path) -> Option<Arc<Gitignore>> {
    static COMPILED: LazyLock<Memo<Vec<u8>, Arc<Gitignore>>> = LazyLock::new(Memo::default);
    let bytes = disk::read(path, MAX_BYTES).ok()?;
    let compile = || {
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        for line in disk::lossy_text(&bytes).lines() {
            // Git passes over a malformed line too.
            drop(builder.add_line(None, &with_literal_braces(line)));
        }
        builder.build().map(Arc::new)
    };
    COMPILED.get_or_try(bytes.clone(), compile).ok()
}

/// The crate reads `*.{key,pem}` as two patterns. Git does not, and would commit those files.
fn with_literal_braces(line: &str) -> String {
    let mut escaped = String::new();
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => escaped.extend([letter].into_iter().chain(letters.next())),
            '{' | '}' => escaped.extend(['\\', letter]),
            _ => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    const FILES: [&str; 14] = [
        "a.key",
        "a.{key,pem}",
        "#a",
        "!a",
        "a ",
        "[a",
        "b",
        "keys/a.key",
        "keys/b",
        "keys/deep/er/a.key",
        "site/a.key",
        "site/keys/b",
        "site/é.key",
        "site/A.KEY",
    ];

    /// Each row has the top `.gitignore`, that of `site`, and `.git/info/exclude`.
    const LISTS: [[&[u8]; 3]; 20] = [
        [b"*.key\n", b"", b""],
        [b"\xef\xbb\xbf*.key\r\nb\r\n", b"", b""],
        [b"# cl\xe9s\n*.key", b"", b""],
        [b"\xff\xfeb\0\n\0", b"", b""],
        [b"*.key  \nb\t\n a.key\n", b"", b""],
        [b"*.{key,pem}\n", b"", b""],
        [b"a.\\{key,pem}\n[a\nb\\\n", b"", b""],
        [b"#a\n\\!a\na\\ \n", b"", b""],
        [b"\\#a\n\\[a\n!\n/\n", b"", b""],
        [b"/keys\n/a.key\n", b"", b""],
        [b"keys/\nb/\n", b"", b""],
        [b"keys/\n!keys/b\n", b"!keys/b\n", b""],
        [b"keys/*\n!keys/b\n", b"", b""],
        [b"keys/**/a.key\n**/keys/b\n", b"", b""],
        [b"keys/**\n!*.key\n", b"", b""],
        [b"*\n!*/\n!*.key\n", b"", b""],
        [b"*.key\n", b"!a.key\n/keys\n", b""],
        [b"", b"*\n", b""],
        [b"[!a]\n[^b].key\n[A-Z].K?Y\n", b"", b""],
        [b"!a.key\n", b"", b"*.key\n/b\n"],
    ];

    #[test]
    #[ignore = "it needs git, so `just e2e` runs it"]
    fn git_ignores_the_same_files() {
        let top = tempfile::tempdir().unwrap();
        let git = |arguments: &[&str]| {
            let mut git = Command::new("git");
            // In a hook, these name the developer's own repository.
            for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
                git.env_remove(variable);
            }
            git.args(["-c", "core.excludesFile=/dev/null"]);
            let output = git.args(arguments).current_dir(&top).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        git(&["init", "-q"]);
        for file in FILES.iter().chain(&[".git/info/exclude"]) {
            let path = top.path().join(file);
            fs::create_dir_all(disk::folder_of(&path)).unwrap();
            fs::write(path, "").unwrap();
        }
        for lists in LISTS {
            let names = [".gitignore", "site/.gitignore", ".git/info/exclude"];
            for (name, list) in names.iter().zip(lists) {
                fs::write(top.path().join(name), list).unwrap();
            }
            let offered = git(&["ls-files", "-z", "--others", "--exclude-standard"]);
            for file in FILES {
                assert_eq!(
                    is_ignored(&top.path().join(file)),
                    !offered.split('\0').any(|name| name == file),
                    "{file:?} under {:?}",
                    lists.map(String::from_utf8_lossy)
                );
            }
        }
    }
}
