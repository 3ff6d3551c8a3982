//! Where a run finds its specs' secrets: beside each spec, or in one place that serves them all.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::compile::Observer;
use crate::pki::seal::Identities;
use crate::report::shell_argument;
use crate::store::{Lock, Project, SecretPlace, Secrets};
use crate::sys::memo::Outcomes;

#[derive(Default)]
pub struct SecretSource {
    named: Option<PathBuf>,
    /// The named place is where a new secret goes. A secret that is there already must not serve a new cluster.
    pub(super) is_output: bool,
    pub(super) identities: Identities,
    /// The secret that was read from a pipe, which gives its content only once.
    piped: Outcomes<(), Option<Arc<Secrets>>>,
    /// The secret that this run has made for the named place.
    pub(super) new: Mutex<Option<NewSecret>>,
}

pub(super) struct NewSecret {
    pub secrets: Arc<Secrets>,
    pub is_written: bool,
}

impl SecretSource {
    pub fn new(named: Option<PathBuf>, identities: Identities) -> Self {
        Self {
            named,
            identities,
            ..Self::default()
        }
    }

    pub(super) fn to_write(path: PathBuf, identities: Identities) -> Self {
        Self {
            is_output: true,
            ..Self::new(Some(path), identities)
        }
    }

    pub(super) fn named(&self) -> Option<&Path> {
        self.named.as_deref()
    }

    pub(super) fn place(&self, project: &Project) -> SecretPlace {
        project.secret_place(self.named())
    }

    /// A file is read anew for each spec, since another command may have added a root meanwhile.
    pub(super) fn read(&self, project: &Project) -> Result<Option<Arc<Secrets>>> {
        let place = self.place(project);
        let read = || Ok(place.read(&self.identities)?.map(Arc::new));
        match &place {
            SecretPlace::Stream if self.is_output => Ok(None),
            SecretPlace::File(path) if self.named.is_none() || path.is_file() || !path.exists() => {
                read()
            }
            _ => self.piped.once((), read),
        }
    }

    /// Reads the secret, and fails unless it has every root that `lock` uses.
    pub(super) fn read_for(
        &self,
        project: &Project,
        lock: &Lock,
        observer: &dyn Observer,
    ) -> Result<Arc<Secrets>> {
        let place = self.place(project);
        warn_if_readable(&place, observer);
        place.require(self.read(project)?, lock)
    }
}

pub(super) fn warn_if_readable(place: &SecretPlace, observer: &dyn Observer) {
    if place.others_can_read() {
        let path = shell_argument(place.to_string());
        observer.warning(&format!("others can read {place}: run `chmod 600 {path}`"));
    }
}
