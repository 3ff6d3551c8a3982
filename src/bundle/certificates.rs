//! The certificates in an archive, wherever they are kept.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Bundle;
use crate::format::yaml;
use crate::pki::Certificate;

impl Bundle {
    /// Returns the certificates in PEM files and in kubeconfigs, each with its file's path, in path order.
    pub fn certificates(&self) -> Vec<(String, Certificate)> {
        let mut all = Vec::new();
        for (path, bytes) in &self.files {
            let found = certificates_in(&String::from_utf8_lossy(bytes)).into_iter();
            all.extend(found.map(|certificate| (path.clone(), certificate)));
        }
        all
    }
}

/// Finds a file's certificates, whether it is PEM or a kubeconfig.
pub fn certificates_in(text: &str) -> Vec<Certificate> {
    let mut found = in_pem(text);
    found.extend(in_kubeconfig(text));
    found
}

/// Parses block by block, so that one damaged block does not hide the others.
fn in_pem(text: &str) -> Vec<Certificate> {
    let parse = |rest: &str| {
        let body: String = rest.split_once("-----END")?.0.split_whitespace().collect();
        Certificate::from_der(&BASE64_STANDARD.decode(body).ok()?)
    };
    text.split("-----BEGIN CERTIFICATE-----")
        .skip(1)
        .filter_map(parse)
        .collect()
}

fn in_kubeconfig(text: &str) -> Vec<Certificate> {
    const PLACES: [[&str; 3]; 2] = [
        ["clusters", "cluster", "certificate-authority-data"],
        ["users", "user", "client-certificate-data"],
    ];
    let mut found = Vec::new();
    if !PLACES.iter().any(|[.., field]| text.contains(field)) {
        return found;
    }
    for config in yaml::read(text).unwrap_or_default() {
        for [list, item, field] in PLACES {
            let embedded = yaml::items(&config[list])
                .iter()
                .filter_map(|entry| entry[item][field].as_str());
            for pem in embedded.filter_map(|data| BASE64_STANDARD.decode(data.trim()).ok()) {
                found.extend(in_pem(&String::from_utf8_lossy(&pem)));
            }
        }
    }
    found
}
