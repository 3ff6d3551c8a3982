//! Where a spec's lock, secret and result are, and the guards on reading and writing them.

use std::borrow::Borrow;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};

use super::{Lock, Secrets, gitignore};
use crate::model::limits;
use crate::pki::seal::{self, Identities};
use crate::report::possible_roots;
use crate::sys::{disk, pattern};

const SECRET_BYTES: u64 = 1 << 20;

pub struct Project {
    pub spec: PathBuf,
}

#[derive(Clone, PartialEq, Eq)]
pub enum SecretPlace {
    File(PathBuf),
    /// Standard input or output.
    Stream,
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
            // Git holds a link as a link, so what counts is its target.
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

impl SecretPlace {
    /// Whether the secret is encrypted with age, in which case its file may be committed.
    pub fn is_sealed(&self) -> bool {
        matches!(self, Self::File(path) if seal::is_sealed_file(path))
    }

    pub fn read(&self, identities: &Identities) -> Result<Option<Secrets>> {
        if let Self::File(path) = self
            && !path.exists()
            && possible_roots(&path.to_string_lossy()).next().is_some()
        {
            bail!(
                "a secret was given in place of its path: name its file, or pipe it to `--secret-file -`"
            );
        }
        let bytes = match self {
            Self::File(path) => disk::optional(disk::read_piped(path, SECRET_BYTES)),
            Self::Stream => disk::read_limited(io::stdin(), SECRET_BYTES).map(Some),
        };
        let parse = || {
            bytes?
                .map(zeroize::Zeroizing::new)
                .map(|mut bytes| {
                    if let Ok(text) = disk::text(&bytes).map(zeroize::Zeroizing::new)
                        && text.trim_start().starts_with("-----BEGIN")
                    {
                        *bytes = seal::trim_lines(&text).as_bytes().to_vec();
                    }
                    let opened = disk::read_limited(identities.open(&bytes[..])?, SECRET_BYTES)?;
                    Secrets::parse(disk::text(&zeroize::Zeroizing::new(opened))?)
                })
                .transpose()
        };
        parse().with_context(|| format!("cannot read the secret in {self}"))
    }

    /// Reads the secret, and fails unless it has every root that `lock` uses.
    pub fn read_for(&self, lock: &Lock, identities: &Identities) -> Result<Secrets> {
        self.require(self.read(identities)?, lock)
    }

    /// Fails unless the secret that was read from here exists and has every root that `lock` uses.
    pub fn require<S: Borrow<Secrets>>(&self, secrets: Option<S>, lock: &Lock) -> Result<S> {
        let secrets = secrets.with_context(|| {
            format!(
                "the secret {self} is missing, and a new one would replace this cluster's CAs. Restore it, or name it \
                 with --secret-file; `build --public` needs none. To start another cluster, delete the lock"
            )
        })?;
        lock.reading_roots()
            .try_for_each(|id| secrets.borrow().get(id).map(drop))?;
        Ok(secrets)
    }

    /// Keeps other commands from changing the file, whichever folder they work in, until the result is
    /// dropped. Returns `None` if there is no file yet.
    pub fn hold(&self) -> Result<Option<fs::File>> {
        let Self::File(path) = self else {
            return Ok(None);
        };
        disk::hold(path).with_context(|| format!("cannot lock {self}"))
    }

    /// Writes like [`Self::write`], but fails if another command has made the file meanwhile.
    pub fn create(&self, secrets: &Secrets) -> Result<()> {
        let Self::File(path) = self else {
            return self.write(secrets);
        };
        disk::write_new(path, secrets.text().as_bytes(), 0o600)
            .with_context(|| format!("cannot write {self}"))
    }

    pub fn write(&self, secrets: &Secrets) -> Result<()> {
        match self {
            Self::File(path) => disk::write_atomic(path, secrets.text().as_bytes(), 0o600),
            Self::Stream => {
                let mut out = io::stdout();
                let written = out
                    .write_all(secrets.text().as_bytes())
                    .and_then(|()| out.flush());
                written.map_err(|error| {
                    anyhow::anyhow!(
                        "the secret could not be written out, so nothing changed: {error}"
                    )
                })
            }
        }
    }

    pub fn others_can_read(&self) -> bool {
        let Self::File(path) = self else { return false };
        fs::metadata(path)
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o044 != 0)
            && !self.is_sealed()
    }
}

impl std::fmt::Display for SecretPlace {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            Self::Stream => out.write_str("standard input"),
        }
    }
}
