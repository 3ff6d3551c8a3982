//! `verify`: checks integrity, signature and expiry. It collects all faults, and does not stop at the first.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::fault::{Code, Fault};
use super::integrity::examine;
use super::signature::Signers;
use super::validity::{Credential, Validity};
use crate::model::{Period, SUMS};
use crate::pki::seal::Identities;
use crate::sys::disk;

pub struct VerifyOptions {
    /// An output folder, or one archive.
    pub path: PathBuf,
    pub signers: Option<PathBuf>,
    pub identities: Identities,
    /// Nothing may expire within this time from `now`.
    pub valid_for: Option<Period>,
    pub now: Timestamp,
}

#[derive(Serialize)]
pub struct Verified {
    #[serde(skip)]
    pub path: PathBuf,
    pub archives: usize,
    pub signer: Option<String>,
    pub expires: Option<Timestamp>,
    pub faults: Vec<Fault>,
    pub unlisted: Vec<String>,
    /// The sealed archives that were not opened, and so were not checked against the sums.
    pub sealed: Vec<String>,
}

pub fn verify(options: &VerifyOptions) -> Verified {
    let VerifyOptions { path, now, .. } = options;
    let until = options.valid_for.map_or(*now, |period| period.after(*now));
    let mut hashes = Vec::new();
    let mut lapses = Vec::new();
    let mut expiries = Vec::new();
    let mut check = |credentials: &[Credential]| {
        lapses.extend(
            credentials
                .iter()
                .flat_map(|credential| credential.faults(*now, until)),
        );
        expiries.extend(Validity::of(credentials).expires);
    };
    let mut has_opened_a_secret = false;
    let mut examined = examine(path, &options.identities, &mut |bundle| {
        has_opened_a_secret |= bundle.manifest.identity.is_some();
        hashes.push(bundle.sha256.clone());
        check(&Credential::all_in(bundle));
    });
    check(&examined.sealed_credentials);

    for name in &examined.unlisted {
        let message =
            format!("{SUMS} does not list {name:?}, so nothing vouches for it: remove it");
        examined.faults.push(Code::UnlistedFile.because(message));
    }
    if !options.identities.is_empty() && !examined.sealed.is_empty() && !has_opened_a_secret {
        let fault =
            "--identity opens none of the sealed archives: name the private key of a recipient";
        examined.faults.push(Code::NotOpened.because(fault));
    } else if options.signers.is_some() {
        // Anyone can seal other content to the same recipient, and put its hash into `sealed.json`.
        for name in &examined.sealed {
            examined.faults.push(Code::NotOpened.because(format!(
                "{name} is sealed, so it cannot be checked against the signature: give an --identity that opens it"
            )));
        }
    }
    let signed = match (&options.signers, &examined.sums, hashes.first()) {
        (Some(signers), Some(sums), _) => Some(
            Signers::read(signers).and_then(|signers| signers.signer_of_sums(path, sums, *now)),
        ),
        (Some(signers), None, Some(sha256)) if !path.is_dir() => {
            let folder = disk::folder_of(path);
            Some(Signers::read(signers).and_then(|signers| signers.signer_of(folder, sha256, *now)))
        }
        // No signer is required, or there is a fault already: no sums, or no readable archive.
        _ => None,
    };
    let signer = signed.and_then(|signed| examined.note(Code::Signature, signed));
    examined.faults.extend(lapses);
    Verified {
        path: path.clone(),
        archives: hashes.len(),
        signer,
        expires: expiries.into_iter().min(),
        faults: examined.faults,
        unlisted: examined.unlisted,
        sealed: examined.sealed,
    }
}
