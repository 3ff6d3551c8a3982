//! SSH signatures over `SHA256SUMS`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};
use zeroize::Zeroizing;

use super::Sums;
use super::signers::{self, NAMESPACE};
use crate::model::{SUMS, limits};
use crate::report::shell_argument;
use crate::sys::disk;

pub const SIGNATURE: &str = "SHA256SUMS.sig";

/// An allowed signers file. It is read once, since it may be a pipe.
pub struct Signers {
    path: PathBuf,
    text: String,
}

impl Signers {
    pub fn read(path: &Path) -> Result<Self> {
        let text = disk::read_piped_text(path, limits::FILE_BYTES)
            .with_context(|| format!("cannot read the allowed signers in {}", path.display()))?;
        Ok(Self {
            path: path.to_owned(),
            text,
        })
    }

    /// Checks that one of them has signed the `SHA256SUMS` in `folder`, and that it lists `sha256`.
    /// Returns the signer's principal.
    pub fn signer_of(&self, folder: &Path, sha256: &str, now: Timestamp) -> Result<String> {
        let sums = Sums::read(folder)?;
        let signer = self.signer_of_sums(folder, &sums, now)?;
        sums.require(sha256)?;
        Ok(signer)
    }

    pub fn signer_of_sums(&self, folder: &Path, sums: &Sums, now: Timestamp) -> Result<String> {
        let key = signing_key(folder, sums)?;
        signers::principal(&self.text, &key, now).with_context(|| {
            format!(
                "{SUMS} is signed by {}, which {} does not allow",
                key.fingerprint(HashAlg::Sha256),
                self.path.display()
            )
        })
    }
}

/// Verifies the signature over `sums`, and returns the key that made it. It does not check whose key that is.
fn signing_key(folder: &Path, sums: &Sums) -> Result<PublicKey> {
    let path = folder.join(SIGNATURE);
    let text = disk::optional(disk::read_text(&path, limits::FILE_BYTES))
        .with_context(|| format!("cannot read {}", path.display()))?
        .with_context(|| {
            format!(
                "{} is missing: copy it here, or make it with `kubebale sign {} --key KEY`",
                path.display(),
                shell_argument(folder)
            )
        })?;
    let signature = SshSig::from_pem(text.trim()).map_err(|error| {
        anyhow!("{SIGNATURE} is not an SSH signature ({error}): copy it again, or sign again")
    })?;
    ensure!(
        signature.namespace() == NAMESPACE,
        "{SIGNATURE} is for the namespace {:?}: sign again with `-n {NAMESPACE}`",
        signature.namespace()
    );
    let key = PublicKey::from(signature.public_key().clone());
    ensure!(
        !key.algorithm().as_str().contains("nistp521"),
        "kubebale cannot check a P-521 signature: use `ssh-keygen -Y verify`, or sign with another key"
    );
    ensure!(
        key.verify(NAMESPACE, &sums.bytes, &signature).is_ok(),
        "{SIGNATURE} does not match {SUMS}, which has changed since it was signed: get both from the signer again"
    );
    Ok(key)
}

/// Returns a warning if `folder` holds a signature that does not fit its sums.
pub fn stale_warning(folder: &Path) -> Option<String> {
    let path = folder.join(SIGNATURE);
    (path.exists()
        && Sums::read(folder)
            .and_then(|sums| signing_key(folder, &sums))
            .is_err())
    .then(|| {
        format!(
            "{} no longer fits {SUMS}: run `kubebale sign {} --key KEY` again, or remove it",
            path.display(),
            shell_argument(folder)
        )
    })
}

/// Writes the signature, and returns the key's fingerprint.
pub fn sign(folder: &Path, sums: &Sums, key_file: &Path) -> Result<String> {
    let name = key_file.display();
    let instead = format!(
        "sign with `ssh-keygen -Y sign -n {NAMESPACE} -f {} {}` instead",
        shell_argument(key_file),
        shell_argument(folder.join(SUMS))
    );
    let text = disk::read_piped_text(key_file, limits::FILE_BYTES)
        .with_context(|| format!("cannot read {name}"))?;
    let text = Zeroizing::new(text);
    let key = PrivateKey::from_openssh(text.trim()).map_err(|_| {
        anyhow!("{name} is not a private key in OpenSSH's format. For a key in an agent or in PEM, {instead}")
    })?;
    ensure!(
        !key.is_encrypted(),
        "{name} is encrypted, and kubebale asks for no passphrase: {instead}"
    );
    let signature = key
        .sign(NAMESPACE, HashAlg::Sha512, &sums.bytes)
        .map_err(|_| {
            anyhow!(
                "kubebale cannot sign with this {} key: {instead}",
                key.algorithm()
            )
        })?;
    disk::write_atomic(
        &folder.join(SIGNATURE),
        signature.to_pem(LineEnding::LF)?.as_bytes(),
        0o644,
    )?;
    Ok(key.fingerprint(HashAlg::Sha256).to_string())
}
