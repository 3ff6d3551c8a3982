//! How a cluster without a lock gets one: under a new secret, or under one that serves other clusters already.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};

use super::secret::{self, NewSecret, SecretSource};
use crate::compile::Observer;
use crate::pki::{RootId, RootSecret};
use crate::store::{Lock, Project, SecretPlace, Secrets};
use crate::sys::memo::locked;

pub enum Founding {
    /// The cluster is new, and nothing is written yet.
    New(Founder),
    /// A killed `init` had written the secret, and its lock is now in place.
    Resumed(Arc<Secrets>, Box<Lock>),
}

pub struct Founder {
    pub secrets: Arc<Secrets>,
    pub root: RootId,
    /// The secret was there before this run.
    joins: bool,
}

impl Founding {
    /// No secret is ever replaced. Unless it `may_join`, one that exists shows that the lock was lost.
    pub fn prepare(project: &Project, source: &SecretSource, may_join: bool) -> Result<Self> {
        let beside = project.secret_place(None);
        if let Some(secrets) = beside.read(&source.identities)? {
            let lock = project.finish_founding(&secrets)?;
            let lock = lock.ok_or_else(|| lost_lock(project, &beside))?;
            return Ok(Self::Resumed(secrets.into(), lock.into()));
        }
        let place = source.place(project);
        if source.named().is_none() {
            return Self::under(random_secret()?, &place, false);
        }
        let mut new = locked(&source.new);
        if let Some(new) = &*new {
            return Self::under(new.secrets.clone(), &place, false);
        }
        if let Some(secrets) = source.read(project)? {
            return match (
                project.finish_founding(&secrets)?,
                source.is_output || !may_join,
            ) {
                (Some(lock), _) => Ok(Self::Resumed(secrets, lock.into())),
                (None, false) => Self::under(secrets, &place, true),
                (None, true) => Err(anyhow!(
                    "{}. To let it serve this cluster too, run `kubebale init` and name it with --secret-file",
                    lost_lock(project, &place)
                )),
            };
        }
        let secrets = random_secret()?;
        *new = Some(NewSecret {
            secrets: secrets.clone(),
            is_written: false,
        });
        Self::under(secrets, &place, false)
    }

    /// A new cluster takes the newest root, since an earlier one may have been rotated away because it leaked.
    fn under(secrets: Arc<Secrets>, place: &SecretPlace, joins: bool) -> Result<Self> {
        let root = secrets.newest().cloned().with_context(|| {
            format!("there is no secret in {place}: name one, or a file that does not exist yet")
        })?;
        Ok(Self::New(Founder {
            secrets,
            root,
            joins,
        }))
    }
}

impl Founder {
    /// Writes the lock, and the secret if this cluster is its first. Returns the secret's path if it wrote that.
    pub fn found(
        &self,
        project: &Project,
        lock: &Lock,
        source: &SecretSource,
        observer: &dyn Observer,
    ) -> Result<Option<PathBuf>> {
        let place = source.place(project);
        let mut new = source.named().map(|_| locked(&source.new));
        let shared = new.as_mut().and_then(|new| new.as_mut());
        if self.joins || shared.as_ref().is_some_and(|new| new.is_written) {
            drop(new);
            project.write_lock(lock)?;
            if self.joins {
                secret::warn_if_readable(&place, observer);
                observer.warning(&format!(
                    "{} is the lock of a new cluster under the secret in {place}. If this cluster has run before, \
                     put its own lock back from git, or with `kubebale init --recover NODE_JSON`.",
                    project.lock_path().display()
                ));
            }
            return Ok(None);
        }
        project.found(lock, &self.secrets, &place)?;
        if let Some(new) = shared {
            new.is_written = true;
        }
        let SecretPlace::File(path) = place else {
            return Ok(None);
        };
        observer.note(&format!(
            "Back up {}, and keep it out of git: every key of the cluster derives from it.",
            path.display()
        ));
        Ok(Some(path))
    }
}

fn random_secret() -> Result<Arc<Secrets>> {
    let mut secrets = Secrets::default();
    secrets.add(RootSecret::random()?);
    Ok(secrets.into())
}

fn lost_lock(project: &Project, place: &SecretPlace) -> Error {
    anyhow!(
        "there is a secret in {place}, but {} is missing. Restore the lock from git, or with \
         `kubebale init --recover NODE_JSON`. To start another cluster, move the secret away",
        project.lock_path().display()
    )
}
