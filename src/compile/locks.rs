//! A spec's lock: as it was read, and as it is after it has been brought up to date with the spec.

use anyhow::Result;

use super::Loaded;
use crate::pki::{RootId, RootSecret};
use crate::store::{Lock, Secrets};

/// The lock as it was read, and as it is after it has been brought up to date with the spec.
pub struct Locks {
    pub recorded: Option<Lock>,
    pub current: Lock,
    pub changes: Vec<String>,
}

impl Locks {
    pub fn has_changed(&self) -> bool {
        self.recorded.as_ref() != Some(&self.current)
    }

    /// Makes a random secret for [`super::Checked::issue`] that fits this lock, and that is never stored.
    pub fn throwaway_secrets(&self) -> Result<Secrets> {
        Ok(self.secrets_from(&RootSecret::random()?))
    }

    /// Derives stand-in secrets from `seed`. Two locks get the same secret for each root that they share.
    pub fn secrets_from(&self, seed: &RootSecret) -> Secrets {
        let tokens = self.current.previous_tokens.iter().map(|token| &token.root);
        Secrets::stand_in(seed, self.current.reading_roots().chain(tokens))
    }
}

impl Loaded {
    /// The lock of a cluster that is founded now, with the pins of the recorded lock if there is one. Its
    /// certificates are valid whatever that lock's dates. To build without the secret, and write nothing:
    ///
    /// ```text
    /// let loaded = Loaded::read(options, Audience::Review)?;
    /// let locks = loaded.throwaway_locks()?;
    /// let checked = loaded.check(&locks, Demand::Available(Some(&cache)), |_| true)?;
    /// let secrets = locks.throwaway_secrets()?;
    /// let built = checked.issue(&secrets)?;
    /// ```
    pub fn throwaway_locks(&self) -> Result<Locks> {
        let mut lock = Lock::new(&self.cluster, RootId("throwaway".into()), self.now);
        let recorded = self.lock_or_blank()?;
        lock.pins = recorded.pins;
        lock.inputs = recorded.inputs;
        lock.encrypted = recorded.encrypted;
        lock.pod_ranges = recorded.pod_ranges;
        lock.user_cas = recorded.user_cas;
        Ok(self.advance(None, lock))
    }

    /// Reads the lock beside the spec. If there is none, a blank lock that no secret fits lets the spec be checked
    /// anyway.
    pub fn read_locks(&self) -> Result<Locks> {
        Ok(match self.project.read_lock()? {
            Some(lock) => self.follow(self.with_pins(lock)?),
            None => self.advance(None, self.with_pins(self.blank_lock(RootId::default()))?),
        })
    }

    /// Returns the recorded lock or a blank one, with its pins filled in from the shared file if they are there.
    pub(super) fn lock_or_blank(&self) -> Result<Lock> {
        let lock = self.project.read_lock()?;
        self.with_pins(lock.unwrap_or_else(|| self.blank_lock(RootId::default())))
    }

    /// A lock that records nothing of the spec but where its pins will be.
    pub fn blank_lock(&self, root: RootId) -> Lock {
        let mut lock = Lock::new(&self.cluster, root, self.now);
        self.note_pins_file(&mut lock);
        lock
    }

    /// Makes the lock of a new cluster under `root`. Nothing is written.
    pub fn first_lock(&self, root: RootId) -> Locks {
        let blank = self.blank_lock(root);
        let lock = self.with_pins(blank.clone()).unwrap_or_else(|error| {
            let origins = Vec::from_iter(self.cluster.payload.pins.iter().map(|it| it.origin));
            let fix = error.root_cause().to_string();
            self.report.error("lock", &origins, error.to_string(), fix);
            blank
        });
        self.advance(None, lock)
    }

    /// Brings a lock up to date with the spec. Nothing is written.
    pub fn follow(&self, recorded: Lock) -> Locks {
        self.check_owner(&recorded);
        self.advance(Some(recorded.clone()), recorded)
    }

    /// Adds an error to the findings if the lock is another cluster's.
    pub fn check_owner(&self, recorded: &Lock) {
        let name = &self.cluster.name;
        if !recorded.is_unused() && *recorded.cluster != *name.value {
            let message = format!("the lock belongs to the cluster {:?}", recorded.cluster);
            let fix = "every key depends on the name, so put it back; for another cluster, use a new folder or spec file";
            self.report.error("lock", &[name.origin], message, fix);
        }
    }

    fn advance(&self, recorded: Option<Lock>, mut current: Lock) -> Locks {
        let changes = current.follow(&self.cluster, self.now);
        if recorded.as_ref() != Some(&current) {
            current.revision = current.revision.saturating_add(1);
        }
        Locks {
            recorded,
            current,
            changes,
        }
    }
}
