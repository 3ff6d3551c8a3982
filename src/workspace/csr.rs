//! `csr`: a request for a certificate of one of the cluster's own CA keys. Nothing is written.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::compile::{Loaded, Observer, SpecOptions};
use crate::pki::seal::Identities;
use crate::pki::{Ca, RootId, signing, to_pem};
use crate::spec::Audience;

pub struct CsrOptions {
    pub spec: SpecOptions,
    pub ca: Ca,
    /// Make the request for the key that signs now, even while a rotation waits for the next key's certificate.
    pub current: bool,
    pub secret_file: Option<PathBuf>,
    pub identities: Identities,
}

#[derive(Serialize)]
pub struct SigningRequest {
    pub ca: &'static str,
    /// The root from which the key derives.
    pub root: RootId,
    /// The PKCS#10 request, in PEM.
    pub request: String,
}

pub fn csr(options: &CsrOptions, observer: &dyn Observer) -> Result<SigningRequest> {
    // The spec may already name the certificate that is still to come, so none of its private files is read.
    let loaded = Loaded::read(&options.spec, Audience::Public)?;
    let lock = loaded.project.need_lock()?;
    loaded.check_owner(&lock);
    observer.findings(&loaded.warnings()?);
    let place = loaded.project.secret_place(options.secret_file.as_deref());
    let secrets = super::read_secret(&place, &options.identities, &lock, observer)?;

    let (root, key) = match &lock.rotation {
        Some(rotation) if rotation.step == 1 && !options.current => {
            (&rotation.other.id, "next.cert")
        }
        _ if lock.step() == Some(2) && lock.is_moved_by_next(options.ca.name()) => {
            (&lock.root.id, "next.cert")
        }
        _ => (&lock.root.id, "cert"),
    };
    let ca = options.ca;
    let ca_key = ca.derive_key(secrets.get(root)?, &loaded.cluster.name);
    let der = signing::request_for_ca(&ca.common_name(root), &ca_key)?;
    observer.note(&format!(
        "Have this signed as a CA, and name the answer, with its parents, as pki.ca.{}.{key}.",
        ca.name()
    ));
    Ok(SigningRequest {
        ca: ca.name(),
        root: root.clone(),
        request: to_pem("CERTIFICATE REQUEST", &der),
    })
}
