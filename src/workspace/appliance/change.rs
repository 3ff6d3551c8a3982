//! Carries out a staged change, and settles it, then or after a power cut.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::clock;
use super::home::{self, Home};
use super::ledger::{self, Handled, Ledger, Pending, Purpose, Source};
use super::receipt::{Outcome, Receipt};
use crate::bundle::Bundle;
use crate::change::{HazardName, Waiver};
use crate::compile::Observer;
use crate::fleet::Backup;
use crate::model::layout;
use crate::node::etcd::restore;
use crate::node::objects::ObjectsBy;
use crate::node::update::Safeguards;
use crate::node::{self, ApplyOptions, Holdings, RollbackOptions, Trust, Verdict, Watched};
use crate::report::redact;
use crate::sys::disk::{self, FolderLock};
use crate::sys::{process, sha256};

/// An appliance that no other command is changing, and whose last change is settled.
pub struct Appliance<'a> {
    pub home: Home,
    pub ledger: Ledger,
    pub waiver: &'a Waiver,
    pub now: Timestamp,
    pub observer: &'a dyn Observer,
    _lock: FolderLock,
}

pub struct Change {
    pub purpose: Purpose,
    /// The node's archive, and each public one that changes.
    pub archives: Vec<(PathBuf, Bundle)>,
    /// The digest of the release that the appliance has afterwards.
    pub release: String,
    pub timeout: Duration,
    /// The hazards that the caller has dealt with, and that are therefore waived.
    pub harmless: Vec<HazardName>,
    /// A snapshot that takes the place of etcd's data.
    pub start_from: Option<PathBuf>,
}

/// The outcome of a change.
pub struct Settled {
    /// This is an error if the change was refused, or if this command could not follow its watch to the end.
    pub watched: Result<Watched>,
    pub receipt: Option<Receipt>,
}

/// These hazards are always waived. etcd's only member has no peer to lose by moving. The ledger keeps changes in
/// order, whatever a dropped one did to the lock. Nobody is there to mend an unfit host, so it gets its chance to work.
const HARMLESS: [HazardName; 3] = [
    HazardName::EtcdAddress,
    HazardName::OlderRevision,
    HazardName::Unfit,
];

impl<'a> Appliance<'a> {
    pub fn open(
        root: &Path,
        waiver: &'a Waiver,
        now: Timestamp,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let (home, start) = (Home::at(root)?, Instant::now());
        let mut appliance = Self {
            _lock: home.hold()?,
            ledger: Ledger::read(&home)?,
            home,
            waiver,
            now,
            observer,
        };
        appliance.settle()?;
        appliance.tidy()?;
        // This may have waited for a whole update. Only the installed release's kubebale may build its node.
        if appliance.home.is_running() {
            process::yield_to_replacement()?;
        }
        appliance.now = now.checked_add(Duration::from_secs(start.elapsed().as_secs()))?;
        Ok(appliance)
    }

    pub fn holdings(&self) -> Result<Holdings> {
        Holdings::read(&self.home.root, self.waiver)
    }

    /// Fails unless certificates may be issued under this clock.
    pub fn check_clock(&mut self, spec: &Path) -> Result<()> {
        let earliest = clock::earliest(&self.home, self.ledger.baked, spec, self.waiver, self.now)?;
        if self.ledger.baked.replace(earliest) != Some(earliest) {
            self.ledger.save(&self.home)?;
        }
        Ok(())
    }

    pub fn carry_out(&mut self, change: Change) -> Result<Settled> {
        let is_watched = self.home.is_running() && !matches!(change.purpose, Purpose::Upkeep);
        let safeguards = is_watched.then(|| self.safeguards(&change)).transpose()?;
        let node = change
            .archives
            .iter()
            .find(|(_, it)| !it.manifest.kind.is_public());
        self.ledger.pending = Some(Pending {
            watch: safeguards.as_ref().map(|it| it.id),
            from: ledger::digest_of(&self.holdings()?.current()),
            to: change.release.clone(),
            node: sha256(&node.context("the node was not built")?.1.manifest_bytes),
            purpose: change.purpose.clone(),
        });
        self.ledger.save(&self.home)?;

        let options = self.apply_options(&change);
        let watched = match safeguards {
            Some(safeguards) => node::update::apply(&options, safeguards),
            None => node::apply(&options).map(|switched| Watched {
                switched: Some(switched),
                verdict: Verdict::default(),
            }),
        };
        let receipt = self.settle()?;
        Ok(Settled { watched, receipt })
    }

    fn apply_options(&self, change: &Change) -> ApplyOptions {
        let mut waiver = self.waiver.clone();
        waiver.names.extend(HARMLESS.iter().chain(&change.harmless));
        let (archives, hashes) = (change.archives.iter())
            .map(|(path, bundle)| (path.clone(), bundle.sha256.clone()))
            .unzip();
        ApplyOptions {
            root: self.home.root.join(""),
            archives,
            trust: Trust::Hashes(hashes),
            identities: Default::default(),
            // Whatever is replaced is saved, and comes back with the release before.
            take_over: matches!(change.purpose, Purpose::Update { .. } | Purpose::Rollback),
            deferred: Default::default(),
            objects: match change.purpose {
                _ if change.start_from.is_some() => ObjectsBy::Unit,
                // No refusal of an object may stand in the way of a renewal.
                Purpose::Upkeep => ObjectsBy::Unit,
                Purpose::Rollback => ObjectsBy::GoingBack(change.timeout),
                Purpose::Site(_) | Purpose::Update { .. } => ObjectsBy::ThisCommand(change.timeout),
            },
            waiver,
            now: self.now,
        }
    }

    fn safeguards(&self, change: &Change) -> Result<Safeguards> {
        let is_update = matches!(change.purpose, Purpose::Update { .. });
        if !matches!(change.purpose, Purpose::Rollback) {
            node::update::await_startup(change.timeout)?;
        }
        let has_etcd = self.home.root.has(&layout::static_pod("etcd"));
        let backup = match has_etcd.then(|| self.back_up()).transpose() {
            Ok(backup) => backup,
            Err(error) if is_update && !self.waiver.covers(HazardName::Unfit) => {
                return Err(error.context(format!(
                    "nothing was changed, since etcd could not be backed up. To go on without one, add --allow {}",
                    HazardName::Unfit
                )));
            }
            Err(error) => {
                self.observer
                    .warning(&format!("etcd gives no backup: {error:#}"));
                None
            }
        };
        Ok(Safeguards {
            id: getrandom::u64()?,
            timeout: change.timeout,
            backup,
            start_from: change.start_from.clone(),
        })
    }

    fn back_up(&self) -> Result<PathBuf> {
        let path = self.home.staged().join(home::SNAPSHOT);
        let write = || {
            let file = File::create_new(&path)?;
            let mut out = BufWriter::new(&file);
            restore::snapshot(&mut out)?;
            out.flush()?;
            file.sync_all()?;
            Backup::read(File::open(&path)?)?;
            anyhow::Ok(disk::open(&self.home.staged())?.sync_all()?)
        };
        write().inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(path)
    }

    /// Waits for the pending change's watch, and then brings the appliance's own files in line with the node. Each step
    /// can be repeated, and the ledger is saved last.
    fn settle(&mut self) -> Result<Option<Receipt>> {
        let Some(pending) = self.ledger.pending.clone() else {
            return Ok(None);
        };
        let watch = pending.watch.filter(|_| self.home.is_running());
        let verdict = watch.map(node::update::verdict).transpose()?.flatten();
        if self.holdings()?.is_unfinished() && pending.from != pending.to {
            self.undo_unfinished();
        }
        let current = self.holdings()?.current();
        let has_stayed = ledger::digest_of(&current) == pending.to
            && current
                .node
                .is_some_and(|node| node.identity() == pending.node)
            && !verdict.as_ref().is_some_and(|verdict| verdict.reverted);
        let is_lost = verdict
            .as_ref()
            .is_some_and(|it| it.error.is_some() && !it.reverted);
        if has_stayed {
            self.adopt_staged()?;
        }
        if (has_stayed && pending.from != pending.to) || is_lost {
            self.keep_snapshot(&pending.from)?;
        }
        let outcome = match verdict.unwrap_or_default() {
            Verdict {
                error: Some(error),
                reverted: true,
            } => Some((Outcome::Undone, Some(redact(&error)))),
            Verdict {
                error: Some(error), ..
            } => Some((Outcome::Failed, Some(redact(&error)))),
            Verdict { error: None, .. } => has_stayed.then_some((Outcome::Installed, None)),
        };
        let receipt = outcome.and_then(|(outcome, reason)| self.record(pending, outcome, reason));
        self.ledger.pending = None;
        self.ledger.save(&self.home)?;
        Ok(receipt)
    }

    /// Without a watch, nothing else undoes a switch that was interrupted. A failure here must not stop every command.
    fn undo_unfinished(&self) {
        let mut waiver = Waiver::of([HazardName::DroppedKey]);
        waiver.is_forced = true;
        let options = RollbackOptions {
            root: self.home.root.join(""),
            objects: ObjectsBy::Unit,
            waiver,
            now: self.now,
        };
        if let Err(error) = node::rollback(&options) {
            self.observer.warning(&format!(
                "an interrupted update could not be undone: {error:#}"
            ));
        }
    }

    fn adopt_staged(&self) -> Result<()> {
        let adopt = |name: &str| {
            let (staged, current) = (self.home.staged().join(name), self.home.path.join(name));
            if staged.is_dir() {
                home::remove_folder(&current)?;
            }
            anyhow::Ok(disk::optional(fs::rename(staged, current)).map(drop)?)
        };
        let adopted = ["cluster.lock", home::SITE, "result"]
            .into_iter()
            .try_for_each(adopt);
        adopted.with_context(|| format!("cannot write to {}", self.home.path.display()))
    }

    /// The latest snapshot stays, for `rollback` and for whoever must mend the appliance by hand.
    fn keep_snapshot(&mut self, release: &str) -> Result<()> {
        let [staged, kept] =
            [&self.home.staged(), &self.home.path].map(|it| it.join(home::SNAPSHOT));
        if !staged.exists() {
            return Ok(());
        }
        // The old snapshot goes first, so that after a power cut the ledger never names the wrong release for it.
        disk::optional(fs::remove_file(&kept))?;
        self.ledger.snapshot_of = Some(release.to_owned());
        self.ledger.save(&self.home)?;
        fs::rename(staged, &kept).with_context(|| format!("cannot write {}", kept.display()))
    }

    fn record(
        &mut self,
        pending: Pending,
        outcome: Outcome,
        reason: Option<String>,
    ) -> Option<Receipt> {
        let failed = &mut self.ledger.failed;
        let tried = match &pending.purpose {
            Purpose::Upkeep => return None,
            Purpose::Rollback => {
                if reason.is_none() {
                    failed.remove(&pending.to);
                    failed.insert(pending.from, "it was rolled back".into());
                    // Nor may a release between the two come out of the inbox now.
                    let handled = self.ledger.handled.values_mut();
                    handled.for_each(|file| file.refused = None);
                }
                return None;
            }
            Purpose::Site(digest) => digest,
            Purpose::Update { .. } => &pending.to,
        };
        match &reason {
            Some(reason) => failed.insert(tried.clone(), reason.clone()),
            None => failed.remove(tried),
        };
        let Purpose::Update {
            source: Some(source),
            release,
            previous,
        } = pending.purpose
        else {
            return None;
        };
        let receipt = Receipt {
            file: source.path.clone(),
            outcome,
            release,
            previous,
            time: self.now,
            reason,
        };
        self.write_receipt(&receipt, &source, &pending.from);
        Some(receipt)
    }

    /// Writes a receipt, and notes in the ledger that the file is dealt with. The caller saves the ledger.
    pub fn write_receipt(&mut self, receipt: &Receipt, source: &Source, installed: &str) {
        if let Err(error) = receipt.write_beside_its_file() {
            self.observer.warning(&format!("{error:#}"));
        }
        let handled = Handled {
            fingerprint: source.fingerprint.clone(),
            refused: (receipt.outcome == Outcome::Refused)
                .then(|| (self.now, installed.to_owned())),
        };
        let path = source.path.to_string_lossy().into_owned();
        self.ledger.handled.insert(path, handled);
    }

    /// Removes the files that only a pending change needs, since they hold keys and take room.
    fn tidy(&self) -> Result<()> {
        home::remove_folder(&self.home.staged())?;
        home::remove_folder(&self.home.incoming())
    }
}

impl Drop for Appliance<'_> {
    fn drop(&mut self) {
        // The ledger is read from the disk, since settling may have failed halfway.
        if Ledger::read(&self.home).is_ok_and(|ledger| ledger.pending.is_none()) {
            drop(self.tidy());
        }
    }
}
