//! Where a spec's lock, secret and result are, and the guards on reading and writing them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Lock, SecretPlace, Secrets, gitignore};
use crate::model::limits;
use crate::pki::seal::{self, Identities};
use crate::sys::{disk, pattern};

pub struct Project {
    pub spec: PathBuf,
}

impl Project {
    /// `path` is a spec, or a folder with a `cluster.toml`. Neither needs to exist.
    pub fn at(path: &Path) -> Self {
        let is_spec = path.is_file()
            || (!path.is_dir()
                && path
                    .extension()
                    .is_some_and(|end| end.eq_ignore_ascii_case("toml")));
        let spec = if is_spec {
            path.to_owned()
        } else {
            path.join("cluster.toml")
        };
        Self {
            spec: spec.strip_prefix(".").map_or(spec.clone(), Path::to_owned),
        }
    }

    pub fn existing(path: &Path) -> Result<Self> {
        let project = Self::at(path);
        if !project.spec.exists() {
            bail!(
                "{} does not exist: name a spec, or write one with `kubebale init`",
                project.spec.display()
            );
        }
        if project
            .spec
            .extension()
            .is_some_and(|end| end == "secret" || end == "lock")
        {
            bail!(
                "{} is not a spec: name the .toml file beside it",
                project.spec.display()
            );
        }
        Ok(project)
    }

    pub fn folder(&self) -> &Path {
        disk::folder_of(&self.spec)
    }

    /// Returns the shortest path from `folder` that names this spec.
    pub fn name_from(&self, folder: &Path) -> String {
        let named = if self.spec.ends_with("cluster.toml") {
            self.folder()
        } else {
            &self.spec
        };
        pattern::relative(named, folder).display().to_string()
    }

    pub fn lock_path(&self) -> PathBuf {
        self.spec.with_extension("lock")
    }

    /// Returns the spec's canonical path. A link to a spec's file is not followed, since it has a lock of its own and
    /// so is another spec.
    pub fn real_spec(&self) -> PathBuf {
        match (self.folder().canonicalize(), self.spec.file_name()) {
            (Ok(folder), Some(name)) => folder.join(name),
            _ => self.spec.components().collect(),
        }
    }

    pub fn result_folder(&self) -> PathBuf {
        match self
            .spec
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .as_ref()
        {
            "cluster" => self.spec.with_file_name("result"),
            stem => self.spec.with_file_name(format!("result-{stem}")),
        }
    }

    pub fn secret_place(&self, named: Option<&Path>) -> SecretPlace {
        match named {
            Some(path) if path == "-" => SecretPlace::Stream,
            Some(path) => SecretPlace::File(path.to_owned()),
            None => {
                let plain = self.spec.with_extension("secret");
                let sealed = self.spec.with_extension(format!("secret{}", seal::ENDING));
                SecretPlace::File(if !plain.exists() && sealed.exists() {
                    sealed
                } else {
                    plain
                })
            }
        }
    }

    pub fn read_lock(&self) -> Result<Option<Lock>> {
        read_lock(&self.lock_path())
    }

    pub fn need_lock(&self) -> Result<Lock> {
        self.read_lock()?.with_context(|| {
            format!(
                "{} does not exist. For a new cluster, run `kubebale init` or `kubebale build --init`. \
                 For an existing one, restore the lock from git, or with `kubebale init --recover NODE_JSON`",
                self.lock_path().display()
            )
        })
    }

    pub fn write_lock(&self, lock: &Lock) -> Result<()> {
        disk::write_atomic(&self.lock_path(), lock.to_text()?.as_bytes(), 0o644)
    }

    /// Writes a new cluster's secret and lock. The lock is written aside first, so that a kill between
    /// the two leaves what [`Self::finish_founding`] needs.
    pub fn found(&self, lock: &Lock, secrets: &Secrets, place: &SecretPlace) -> Result<()> {
        let pending = self.pending_lock();
        disk::write_atomic(&pending, lock.to_text()?.as_bytes(), 0o644)?;
        if let Err(error) = place.create(secrets) {
            // A failed sync leaves the secret in place, and the next try then needs this lock.
            let is_written = *place != SecretPlace::Stream
                && place.read_for(lock, &Identities::default()).is_ok();
            if !is_written {
                drop(fs::remove_file(&pending));
            }
            return Err(error);
        }
        fs::rename(&pending, self.lock_path())
            .with_context(|| format!("cannot write {}", self.lock_path().display()))
    }

    pub fn finish_founding(&self, secrets: &Secrets) -> Result<Option<Lock>> {
        let lock =
            read_lock(&self.pending_lock())?.filter(|lock| secrets.get(&lock.root.id).is_ok());
        if lock.is_some() {
            fs::rename(self.pending_lock(), self.lock_path())?;
        }
        Ok(lock)
    }

    fn pending_lock(&self) -> PathBuf {
        self.spec.with_extension("lock.pending")
    }

    /// Makes git ignore the secret, what builds write, and `files`. Returns the path of the folder's
    /// `.gitignore` if that changed.
    pub fn ignore_in_git(
        &self,
        secret: &SecretPlace,
        files: &[PathBuf],
    ) -> Result<Option<PathBuf>> {
        let secret = match secret {
            SecretPlace::File(path) if !secret.is_sealed() => Some(path),
            _ => None,
        };
        let mut lines = gitignore::standard_lines();
        for path in files.iter().chain(secret) {
            // Git stores only the path of a link, so the file to ignore is its target.
            let path = path.canonicalize().unwrap_or_else(|_| path.clone());
            match gitignore::line_for(self.folder(), &path) {
                Some(line) if line.ends_with(".secret") => {}
                Some(line) => lines.push(line),
                None => gitignore::ignore_file(&path)?,
            }
        }
        gitignore::add(self.folder(), &lines)
    }

    /// Makes git ignore a folder that is about to get secrets, and that will then be found at `name`.
    pub fn ignore_output(&self, folder: &Path, name: &Path) -> Result<()> {
        if gitignore::is_in_work_tree(folder) {
            return gitignore::ignore_within(folder);
        }
        // The spec's folder may yet become a work tree.
        if gitignore::is_empty(folder)
            && name != self.result_folder()
            && let Some(line) = gitignore::line_for(self.folder(), name)
        {
            gitignore::add(self.folder(), &[format!("{line}/")])?;
        }
        Ok(())
    }
}

fn read_lock(path: &Path) -> Result<Option<Lock>> {
    let read = || {
        disk::optional(disk::read_text(path, limits::FILE_BYTES))?
            .map(|text| Lock::parse(&text))
            .transpose()
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
