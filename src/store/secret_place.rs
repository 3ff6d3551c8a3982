//! Reads and writes the secret, in a file or on a standard stream.

use std::borrow::Borrow;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result, bail};

use super::{Lock, Secrets};
use crate::pki::seal::{self, Identities};
use crate::report::possible_roots;
use crate::sys::disk;

const SECRET_BYTES: u64 = 1 << 20;

#[derive(Clone, PartialEq, Eq)]
pub enum SecretPlace {
    File(PathBuf),
    /// Standard input or output.
    Stream,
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
