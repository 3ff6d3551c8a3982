//! A review uses these stand-ins for secret files that are absent, so that the plan keeps its flags, files and mounts.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::reader::At;
use crate::model::Host;
use crate::pki::{self, Certificate, KeyPair};
use crate::report::{Invalid, Sourced};

const NAME: &str = "stand-in";

pub(super) fn text() -> String {
    format!("# {NAME}\n")
}

pub(super) fn login() -> String {
    BASE64_STANDARD.encode(format!("{NAME}:{NAME}"))
}

pub(super) fn kubeconfig() -> Json {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": NAME, "cluster": { "server": "https://stand-in.invalid" } }],
        "users": [{ "name": NAME, "user": {} }],
        "contexts": [{ "name": NAME, "context": { "cluster": NAME, "user": NAME } }],
        "current-context": NAME,
    })
}

pub(super) fn encryption() -> Json {
    let key = json!({ "name": NAME, "secret": BASE64_STANDARD.encode([0; 32]) });
    let providers = json!([{ "secretbox": { "keys": [key] } }, { "identity": {} }]);
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{ "resources": ["secrets"], "providers": providers }],
    })
}

/// Reads the certificates of an absent key. They are often stored with the key, and then they are absent too.
pub(super) fn certificates_beside(at: At<'_>) -> Option<Vec<Certificate>> {
    if at.is_passed_over() {
        return None;
    }
    Some(at.parse_file(Certificate::all_from_pem)?.value)
}

/// Makes a stand-in for a table with `cert` and `key` whose key is absent.
pub(super) fn key_pair(at: At<'_>, names: &[Sourced<Host>]) -> Option<Sourced<KeyPair>> {
    let certificates = certificates_beside(at.get("cert"));
    let model = certificates.iter().flatten().next();
    let names: Vec<Host> = names.iter().map(|name| name.value.clone()).collect();
    let pair = pki::stand_in::pair(model, &names).map_err(|error| {
        let problem = format!("nothing can stand in for this certificate's key: {error:#}");
        Invalid::new(problem, "restore the key")
    });
    at.accept(at.get("cert").origin(), pair)
}
