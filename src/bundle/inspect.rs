//! `inspect`: lists names, sizes and dates, and never shows a file's content.

use std::path::Path;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::integrity::examine;
use super::{Bundle, graph};
use crate::model::{Kind, ManifestEntry};
use crate::pki::seal::Identities;

#[derive(Serialize)]
pub struct Inspection {
    #[serde(serialize_with = "by_name")]
    pub outputs: Vec<InspectedOutput>,
    pub faults: Vec<String>,
    /// The archives that no identity opens, and that `outputs` therefore lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sealed: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<String>,
}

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
    pub certificates: Vec<HeldCertificate>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct HeldCertificate {
    pub path: String,
    pub subject: String,
    pub issuer: String,
    pub names: Vec<String>,
    pub ca: bool,
    pub not_before: Timestamp,
    pub expires: Timestamp,
}

/// `path` is an output folder, or one archive.
pub fn inspect(path: &Path, identities: &Identities, with_graph: bool) -> Inspection {
    let mut outputs = Vec::new();
    let examined = examine(path, identities, &mut |bundle| {
        outputs.push(describe(bundle))
    });
    Inspection {
        graph: with_graph.then(|| graph::draw(&outputs)),
        outputs,
        faults: examined.messages(),
        sealed: examined.sealed,
    }
}

fn describe(bundle: &Bundle) -> InspectedOutput {
    let mut certificates = Vec::new();
    for (path, certificate) in bundle.certificates() {
        certificates.push(HeldCertificate {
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

fn by_name<S: Serializer>(outputs: &[InspectedOutput], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(outputs.iter().map(|output| (&output.name, output)))
}
