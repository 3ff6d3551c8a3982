//! `sign`: only a result that matches its sums gets a signature.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::integrity::examine;
use super::signature::{self, SIGNATURE};
use crate::sys::disk::FolderLock;

#[derive(Serialize)]
pub struct Signed {
    /// The path of the signature's file.
    pub signature: String,
    /// The key's fingerprint.
    pub key: String,
}

pub fn sign(folder: &Path, key_file: &Path) -> Result<Signed> {
    ensure!(
        folder.is_dir(),
        "{} is not a folder: name one that `kubebale build` wrote",
        folder.display()
    );
    let _lock = FolderLock::wait_for(folder)?;
    let examined = examine(folder, &Default::default(), &mut |_| {});
    let (Some(sums), []) = (&examined.sums, &examined.faults[..]) else {
        bail!(
            "{} does not match its sums, so it was not signed:\n  {}",
            folder.display(),
            examined.messages().join("\n  ")
        );
    };
    Ok(Signed {
        key: signature::sign(folder, sums, key_file)?,
        signature: folder.join(SIGNATURE).display().to_string(),
    })
}
