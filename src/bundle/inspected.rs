//! What `inspect` reports of one output.

use jiff::Timestamp;
use serde::Serialize;

use super::Bundle;
use crate::model::{Kind, ManifestEntry};

#[derive(Serialize)]
pub struct InspectedOutput {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub title: String,
    pub cluster: Option<String>,
    pub kubernetes: String,
    pub kind: Kind,
    pub base: Option<String>,
    #[serde(rename = "image-sets", skip_serializing_if = "Vec::is_empty")]
    pub image_sets: Vec<String>,
    pub expires: Option<Timestamp>,
    pub files: Vec<ManifestEntry>,
    pub certificates: Vec<InspectedCertificate>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct InspectedCertificate {
    pub path: String,
    pub subject: String,
    pub issuer: String,
    pub names: Vec<String>,
    pub ca: bool,
    pub not_before: Timestamp,
    pub expires: Timestamp,
}

pub(super) fn describe(bundle: &Bundle) -> InspectedOutput {
    let mut certificates = Vec::new();
    for (path, certificate) in bundle.certificates() {
        certificates.push(InspectedCertificate {
            path,
            subject: certificate.subject,
            issuer: certificate.issuer,
            names: certificate.names,
            ca: certificate.signs_certificates,
            not_before: certificate.not_before,
            expires: certificate.not_after,
        });
    }
    let manifest = bundle.manifest.clone();
    InspectedOutput {
        title: manifest.title(),
        image_sets: manifest.image_sets,
        name: manifest.output,
        cluster: manifest.cluster,
        kubernetes: manifest.kubernetes,
        kind: manifest.kind,
        base: manifest.base,
        expires: manifest.identity.and_then(|identity| identity.expires),
        files: manifest.files,
        certificates,
    }
}
