//! Every reader of bytes that come from outside, with valid inputs to start from. Any outcome but a
//! panic passes. `just fuzz` drives these by coverage, and `cargo test` by a few seeded mutations.

#[cfg(test)]
mod mutation;
mod outputs;
mod specs;

use std::path::PathBuf;
use std::sync::LazyLock;

pub struct Reader {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether it accepted its input.
    pub read: fn(&[u8]) -> bool,
}

pub const READERS: &[Reader] = &[
    specs::SPEC,
    specs::LOCK,
    specs::SECRET,
    specs::ATTACHMENT,
    specs::TEMPLATE,
    specs::IMAGE_ARCHIVE,
    specs::KUBEADM,
    outputs::ARCHIVE,
    outputs::MANIFEST,
    outputs::LISTS,
    outputs::STATE,
    outputs::HEADERS,
    outputs::ELF,
];

/// Writes a file into this process's own folder, for the readers that take a path.
fn scratch(name: &str, bytes: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = FOLDER.path().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn now() -> jiff::Timestamp {
    jiff::Timestamp::from_second(1_800_000_000).unwrap()
}

fn seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
