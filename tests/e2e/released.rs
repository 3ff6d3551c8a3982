//! The releases of kubebale, whose keys and stored formats every later one must keep.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{ROOT, run};

pub const FIRST: &str = "963625e";
/// The first release that has `deploy`.
pub const SECOND: &str = "a75d07d";

/// Under another package name it can share the target folder's compiled dependencies, and replace nothing there.
/// The variables that cargo sets for a test would make some of those dependencies build again.
const BUILD: &str = r#"
git -C "$REPOSITORY" archive --output "$PWD/source.tar" "$COMMIT"
tar -xf source.tar
sed -i 's/^name = "kubebale"$/name = "kubebale-'"$COMMIT"'"/' Cargo.toml Cargo.lock
printf '[lib]\nname = "kubebale"\n' >> Cargo.toml
unset $(env | grep -oE '^CARGO_(PKG|MANIFEST)_[A-Z_]+')
"$CARGO" build --locked --bin "kubebale-$COMMIT" --target-dir "$TARGET_FOLDER"
cp "$TARGET_FOLDER/debug/kubebale-$COMMIT" partial
mv partial kubebale
"#;

/// The first release.
pub fn released_binary() -> PathBuf {
    binary_of(FIRST)
}

/// Built from git history on first use, and then kept in the target folder as `kubebale`.
pub fn binary_of(commit: &str) -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = scratch.join(format!("released-{commit}"));
    fs::create_dir_all(&folder).unwrap();
    let turn = File::open(&folder).unwrap();
    turn.lock().unwrap();
    let binary = folder.join("kubebale");
    if !binary.exists() {
        let done = run(Command::new("sh")
            .args(["-ec", BUILD])
            .current_dir(&folder)
            .env("REPOSITORY", ROOT)
            .env("COMMIT", commit)
            .env("CARGO", env!("CARGO"))
            .env("TARGET_FOLDER", scratch.parent().unwrap()));
        assert!(
            done.passed(),
            "cannot build commit {commit}, which a shallow clone lacks:\n{}",
            done.err
        );
    }
    binary
}
