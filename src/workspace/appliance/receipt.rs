//! What has become of a release, for whoever brought it.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

use crate::compile::Refusal;
use crate::model::Release;
use crate::report::redact;
use crate::sys::disk;

pub const ENDING: &str = ".receipt";

#[derive(Clone, Serialize)]
pub struct Receipt {
    #[serde(serialize_with = "crate::workspace::lossy")]
    pub file: PathBuf,
    pub outcome: Outcome,
    /// The release in the file, or `None` if the file could not be read or trusted.
    pub release: Option<Release>,
    /// The release that the appliance ran when the file came.
    pub previous: Option<Release>,
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Installed,
    /// The appliance had this release already.
    Current,
    /// Nothing was changed.
    Refused,
    /// The appliance was unhealthy with the release, has gone back, and is healthy again.
    Undone,
    /// The appliance was unhealthy with the release, and is not known to be healthy now.
    Failed,
}

/// Writes out an error with all its findings, since a receipt has no other output beside it.
pub fn reason(error: &anyhow::Error) -> String {
    match error.downcast_ref::<Refusal>() {
        Some(refusal) => format!("{}{error:#}", refusal.findings.to_text(false)),
        None => redact(&format!("{error:#}")),
    }
}

impl Receipt {
    /// Others may write to that folder, so a link in the receipt's place is replaced and not followed.
    pub fn write_beside_its_file(&self) -> Result<()> {
        let mut path = OsString::from(&self.file);
        path.push(ENDING);
        let path = Path::new(&path);
        let write = || -> Result<()> {
            let folder = disk::folder_of(path);
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
            // A stick's file system may have no modes.
            drop(
                file.as_file()
                    .set_permissions(Permissions::from_mode(0o644)),
            );
            file.as_file().sync_all()?;
            file.persist(path)?;
            Ok(disk::open(folder)?.sync_all()?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
