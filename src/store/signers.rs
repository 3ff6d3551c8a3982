//! Which of the CAs and keys that a spec names sign, and which are only trusted. The lock decides by their
//! ids, so that no edit of the spec moves a rotation on.

use anyhow::{Result, ensure};

use super::Lock;
use crate::report::Sourced;
use crate::spec::{DERIVED, KeySource, Pki, SERVICE_ACCOUNT, Signer};

/// A CA or key that the nodes trust.
pub struct Trusted<'a> {
    pub source: &'a Sourced<KeySource>,
    pub id: &'a str,
    /// The root from which its key derives, unless the key is imported.
    pub root: &'a super::Root,
}

impl Lock {
    /// Returns the last step that was taken, if a rotation is under way.
    pub fn step(&self) -> Option<u8> {
        self.rotation.as_ref().map(|rotation| rotation.step)
    }

    /// Returns the id of the CA or key that signs under this name.
    pub fn active_id(&self, name: &str) -> &str {
        self.imported.get(name).map_or(DERIVED, String::as_str)
    }

    /// Returns the id of the CA or key that a rotation trusts beside the active one. An import without `next` has none.
    pub fn other_id(&self, name: &str) -> Option<&str> {
        match self.rotation.as_ref()?.imported.get(name) {
            Some(id) => Some(id),
            None => (self.active_id(name) == DERIVED).then_some(DERIVED),
        }
    }

    /// Lists the CAs or keys that are trusted under this name, the active one first. The lock must follow the spec.
    pub fn trusted<'a>(&'a self, pki: &'a Pki, name: &str) -> Vec<Trusted<'a>> {
        let ids = std::iter::once(self.active_id(name)).chain(self.other_id(name));
        let find = |(id, root)| {
            let source = pki.signers.get(name)?.find(id)?;
            Some(Trusted { source, id, root })
        };
        ids.zip(self.trusted_roots()).filter_map(find).collect()
    }

    /// Lists the CA or key that signs now, and the one that will after a rotation's next step.
    pub fn signing<'a>(&'a self, pki: &'a Pki, name: &str) -> Vec<&'a Sourced<KeySource>> {
        let count = if self.step() == Some(1) { 2 } else { 1 };
        let trusted = self.trusted(pki, name).into_iter().take(count);
        trusted.map(|trusted| trusted.source).collect()
    }

    /// Whether a finished rotation has made `next` the one that signs, and the spec does not say so yet.
    pub fn has_moved(&self, name: &str, signer: &Signer) -> bool {
        self.rotation.is_none() && !self.is_unused() && signer.is_next(self.active_id(name))
    }

    /// Whether a rotation waits for this CA's next key to be certified.
    pub fn awaits_next(&self, name: &str, signer: &Signer) -> bool {
        self.step() == Some(1) && signer.current.is_certified() && self.other_id(name).is_none()
    }

    /// Records the CAs and keys that the spec names. Returns whether the lock has changed.
    pub(super) fn follow_signers(&mut self, pki: &Pki) -> bool {
        let before = (self.imported.clone(), self.rotation.clone());
        for (name, signer) in pki.signers.iter().filter(|(_, signer)| !signer.is_unread()) {
            let recorded = self.active_id(name);
            let is_moving = self.step() == Some(2) && self.is_moved_by_next(name);
            let stays = is_moving && signer.find(recorded).is_some();
            let active = if stays || self.has_moved(name, signer) {
                recorded.to_owned()
            } else {
                signer.current.id(Some(recorded))
            };
            let other = self.other_id(name);
            let other = match self.step() {
                Some(1) => signer.next.as_ref().map(|next| next.id(other)),
                _ => other
                    .filter(|id| signer.find(id).is_some())
                    .map(str::to_owned),
            };
            self.record(name, active, other);
        }
        before != (self.imported.clone(), self.rotation.clone())
    }

    pub fn is_moved_by_next(&self, name: &str) -> bool {
        let rotation = self.rotation.as_ref();
        rotation.is_some_and(|rotation| rotation.imported.contains_key(name))
    }

    /// Records the active id and the other one. An active key that only derives from the root needs no entry.
    fn record(&mut self, name: &str, active: String, other: Option<String>) {
        if let Some(rotation) = &mut self.rotation {
            match other.filter(|other| *other != active) {
                Some(other) => rotation.imported.insert(name.to_owned(), other),
                None => rotation.imported.remove(name),
            };
        }
        if active == DERIVED {
            self.imported.remove(name);
        } else {
            self.imported.insert(name.to_owned(), active);
        }
    }

    pub(super) fn swap_signers(&mut self) {
        let moving = self
            .rotation
            .iter()
            .flat_map(|rotation| rotation.imported.clone());
        for (name, next) in moving.collect::<Vec<_>>() {
            let previous = self.active_id(&name).to_owned();
            self.record(&name, next, Some(previous));
        }
    }

    /// Fails if the next step of `rotate` would rest on something that no build has held.
    pub fn require_ready_to_rotate(&self, pki: &Pki) -> Result<()> {
        ensure!(
            !self.clone().follow_signers(pki),
            "the spec names other CAs or keys than the lock records: build, and roll that out before the next step"
        );
        for (name, signer) in &pki.signers {
            ensure!(
                !self.has_moved(name, signer),
                "the last rotation has moved {name} already: first {}",
                tidying(name, signer)
            );
            ensure!(
                !self.awaits_next(name, signer),
                "the {name} CA is certified for the old root's key alone: first {}. Then build, and roll that out",
                certifying(name)
            );
            let is_early = signer.next.as_ref().is_some_and(|next| next.is_certified());
            ensure!(
                self.rotation.is_some() || !is_early,
                "pki.ca.{name}.next has no `key`, and so must certify a key that only this step makes: take it out, \
                 run `kubebale rotate`, and then `kubebale csr --ca {name}`"
            );
        }
        Ok(())
    }
}

/// Advises the user how to give a certified CA its `next`.
pub fn certifying(name: &str) -> String {
    format!(
        "have the request of `kubebale csr --ca {name}` signed, and name the answer as pki.ca.{name}.next.cert, \
         or write `next = {{}}` for a derived CA"
    )
}

/// Advises the user how to bring the spec in line with a finished rotation.
pub fn tidying(name: &str, signer: &Signer) -> String {
    let is_derived = signer.next.as_ref().is_some_and(|next| next.is_derived());
    match (name == SERVICE_ACCOUNT, is_derived) {
        (true, true) => "take `service-account-key` and `service-account-next` out of [pki]".into(),
        (true, false) => {
            "name the new key as pki.service-account-key, and take `service-account-next` out"
                .into()
        }
        (false, true) => format!("take pki.ca.{name} out of the spec"),
        (false, false) => format!("put what `next` holds in the place of all of pki.ca.{name}"),
    }
}
