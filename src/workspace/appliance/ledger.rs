//! What an appliance remembers from one run to the next. A release before or after this one reads it too, so its
//! fields may only be added to.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::home::Home;
use crate::model::{Period, Release, limits};
use crate::node::{HeldArchive, HeldGeneration};
use crate::sys::{disk, sha256};

const FILE: &str = "ledger.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Ledger {
    /// When the image was baked. A clock that is before this must be wrong.
    pub baked: Option<Timestamp>,
    /// The host's addresses that the API server's certificate names.
    pub addresses: Vec<IpAddr>,
    pub pending: Option<Pending>,
    /// Each release or site file that was tried and undone, by its digest, with the reason.
    pub failed: BTreeMap<String, String>,
    /// The release that ran when the kept snapshot of etcd was taken.
    pub snapshot_of: Option<String>,
    /// What has become of each file that `update` was given, by its path.
    pub handled: BTreeMap<String, Handled>,
}

/// A change whose switch may have begun.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    /// The id of its watch, if it has one.
    pub watch: Option<u64>,
    /// The digests of the release that ran before it, of the one that it brings, and of its node's manifest.
    pub from: String,
    pub to: String,
    pub node: String,
    pub purpose: Purpose,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    /// A first boot, a renewal or a new address. There is nothing better to go back to.
    Upkeep,
    /// The customer's settings, which have this digest.
    Site(String),
    Update {
        source: Option<Source>,
        release: Option<Release>,
        previous: Option<Release>,
    },
    Rollback,
}

/// A file or a folder that holds a release.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    pub path: PathBuf,
    /// A hash that changes whenever the content does.
    pub fingerprint: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Handled {
    pub fingerprint: String,
    /// The time of a refusal, and the release that was installed then. The file is tried again, since the cause may
    /// pass.
    pub refused: Option<(Timestamp, String)>,
}

/// Makes one digest from the manifests of a base and its image sets.
pub fn digest(identities: impl IntoIterator<Item = String>) -> String {
    let mut all = Vec::from_iter(identities);
    all.sort();
    sha256(all.join(" "))
}

pub fn digest_of(generation: &HeldGeneration) -> String {
    digest(generation.public().map(HeldArchive::identity))
}

impl Ledger {
    pub fn read(home: &Home) -> Result<Self> {
        let path = home.path.join(FILE);
        let read = || {
            let bytes = disk::optional(disk::read(&path, limits::FILE_BYTES))?;
            anyhow::Ok(bytes.map(|it| serde_json::from_slice(&it)).transpose()?)
        };
        let ledger = read().with_context(|| {
            let shown = path.display();
            format!("cannot read {shown}. If it is damaged, delete it: it holds no key")
        })?;
        Ok(ledger.unwrap_or_default())
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(self)?;
        disk::write_atomic(&home.path.join(FILE), &bytes, 0o600)
    }

    /// Whether the inbox has yet to try a file. One that was refused gets another try each hour, and after an update.
    pub fn is_due(&self, source: &Source, installed: &str, now: Timestamp) -> bool {
        let handled = self.handled.get(&*source.path.to_string_lossy());
        let Some(handled) = handled.filter(|it| it.fingerprint == source.fingerprint) else {
            return true;
        };
        handled.refused.as_ref().is_some_and(|(time, release)| {
            release != installed || !(*time..Period::HOUR.after(*time)).contains(&now)
        })
    }
}
