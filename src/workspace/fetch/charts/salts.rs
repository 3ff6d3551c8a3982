//! The salts of the pins of charts that may hold a password. They derive from the secret, so that whoever has it can
//! reach the same pin again.

use std::sync::Arc;

use anyhow::Result;

use super::FetchOptions;
use crate::compile::{Loaded, Observer, Recipe};
use crate::pki::derive::{self, Label};
use crate::pki::{RootId, RootSecret};
use crate::store::{ChartPin, Lock, Secrets};
use crate::sys::sha256_digest;

pub struct Salts<'a> {
    lock: &'a Lock,
    secrets: Option<Arc<Secrets>>,
}

impl<'a> Salts<'a> {
    /// `fetch` can do without the secret, so only one that the user has named must open.
    pub fn open(
        loaded: &Loaded,
        lock: &'a Lock,
        is_needed: bool,
        options: &FetchOptions,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let secret = &options.secret;
        let read = || secret.read_for(&loaded.project, lock, observer);
        let is_named = secret.named().is_some() || !secret.identities.is_empty();
        let secrets = match (is_needed, is_named) {
            (true, true) => Some(read()?),
            (true, false) if !options.locked => read().ok(),
            _ => None,
        };
        Ok(Self { lock, secrets })
    }

    pub fn has_secret(&self) -> bool {
        self.secrets.is_some()
    }

    /// Derives a salt from the secret. Without the secret, the salt is random, and only the cache will know it.
    pub fn new_salt(&self, recipe: &Recipe<'_>) -> Result<String> {
        match self.under(&self.lock.root.id, recipe) {
            Some(salt) => Ok(salt),
            None => Ok(derived(&RootSecret::random()?, recipe)),
        }
    }

    /// Returns the pin's salt, if the secret is at hand and the recipe is the one that was pinned.
    pub fn of(&self, pin: &ChartPin, recipe: &Recipe<'_>) -> Option<String> {
        let pinned = pin.salted.as_ref()?;
        let roots = self.lock.reading_roots();
        let mut salts = roots.filter_map(|root| self.under(root, recipe));
        salts.find(|salt| sha256_digest(salt) == *pinned)
    }

    fn under(&self, root: &RootId, recipe: &Recipe<'_>) -> Option<String> {
        Some(derived(self.secrets.as_ref()?.get(root).ok()?, recipe))
    }
}

fn derived(root: &RootSecret, recipe: &Recipe<'_>) -> String {
    let label = Label {
        purpose: "chart-salt",
        name: &recipe.digest(),
        ..Label::default()
    };
    hex::encode(*derive::bytes(root, label, 0))
}
