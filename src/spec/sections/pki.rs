//! `[pki]`, `[users]` and encryption at rest.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::api_server::object;
use super::reader::At;
use crate::model::Period;
use crate::model::is_dns_name;
use crate::pki::{Ca, KeyPair};
use crate::pki::{Certificate, PrivateKey};
use crate::report::{Invalid, Origin, Sourced};

/// Reads the files that the keys `cert` and `key` name.
pub(super) fn key_pair(at: At<'_>) -> Option<Sourced<KeyPair>> {
    let certificates = at.get("cert").parse_file(Certificate::all_from_pem);
    let key = at.get("key").parse_file(PrivateKey::from_pem)?;
    let Sourced {
        value: mut parents,
        origin,
    } = certificates?;
    let Some(own) = parents
        .iter()
        .position(|certificate| certificate.belongs_to(&key))
    else {
        let message = format!(
            "the key {} does not match the certificate {}",
            at.get("key").text()?,
            at.get("cert").text()?
        );
        at.report.error(
            "key-mismatch",
            &[key.origin, origin],
            message,
            "name the key that it was issued for",
        );
        return None;
    };
    Some(origin.of(KeyPair {
        certificate: parents.remove(own),
        key: key.value,
        parents,
    }))
}

pub struct Pki {
    pub ca_validity: Sourced<Period>,
    pub cert_validity: Sourced<Period>,
    pub imported: BTreeMap<Ca, Sourced<KeyPair>>,
    pub service_account_key: Option<Sourced<PrivateKey>>,
}

impl Pki {
    pub(super) fn read(at: At<'_>) -> Self {
        let import = |ca: Ca| {
            let at = at.get("ca").get(ca.name());
            let pair = key_pair(at)?;
            if !pair.certificate.signs_certificates {
                let problem = format!("{} is not a CA certificate", pair.certificate.subject);
                at.get("cert").refuse(
                    problem,
                    "use one with `CA:TRUE` and the key usage `keyCertSign`",
                );
            }
            Some((ca, pair))
        };
        Self {
            ca_validity: validity(at.get("ca-validity")),
            cert_validity: validity(at.get("cert-validity")),
            imported: Ca::ALL.into_iter().filter_map(import).collect(),
            service_account_key: at
                .get("service-account-key")
                .parse_file(PrivateKey::from_pem),
        }
    }
}

pub(super) fn validity(at: At<'_>) -> Sourced<Period> {
    let period = at.need::<Period>();
    if *period >= Period::HOUR {
        return period;
    }
    let why = Invalid::new(
        "this is shorter than an hour",
        "write one like `12h`, `30d` or `1y`: `m` means minutes",
    );
    at.report.invalid(period.origin, why);
    Origin::Rejected.of(Period::days(365))
}

pub struct User {
    pub name: Sourced<String>,
    pub groups: Vec<Sourced<String>>,
    pub validity: Sourced<Period>,
}

pub(super) fn users(at: At<'_>, pki: &Pki) -> Vec<User> {
    let user = |(name, at): (Sourced<&str>, At<'_>)| {
        if !is_subject(&name) || name.contains('/') || name.starts_with('.') {
            let fix = "it names a file too: use 1 to 128 printable characters, without `/` or a leading `.`";
            at.report.invalid(
                name.origin,
                Invalid::new(format!("{:?} is not a user's name", *name), fix),
            );
        }
        let validity = at
            .get("validity")
            .present()
            .map_or(pki.cert_validity, validity);
        User {
            name: name.map(str::to_owned),
            groups: groups(at.get("groups")),
            validity,
        }
    };
    at.entries().map(user).collect()
}

fn is_subject(name: &str) -> bool {
    (1..=128).contains(&name.len()) && !name.contains(char::is_control) && name.trim() == name
}

pub(super) fn groups(at: At<'_>) -> Vec<Sourced<String>> {
    let groups: Vec<_> = at
        .texts()
        .into_iter()
        .map(|group| group.map(|name| name.trim().to_owned()))
        .collect();
    for group in groups.iter().filter(|group| !is_subject(group)) {
        let why = Invalid::new(
            format!("{:?} is not a group's name", group.value),
            "use 1 to 128 printable characters",
        );
        at.report.invalid(group.origin, why);
    }
    groups
}

pub enum Encryption {
    /// The resources to encrypt under derived keys.
    Derived(Vec<String>),
    Given(Sourced<Json>),
}

impl Encryption {
    pub(super) fn read(at: At<'_>) -> Self {
        let (resources, given) = (at.get("encrypt"), at.get("encryption-config"));
        if resources.is_set_by_user() {
            let (message, fix) = (
                "`encryption-config` replaces this setting",
                "list the resources in that file",
            );
            at.report
                .error("conflict", &[resources.key(), given.key()], message, fix);
        }
        let resource = |text: &Sourced<String>| {
            at.accept(text.origin, parse_resource(text))
                .map(|name| name.value)
        };
        let derived = Self::Derived(resources.texts().iter().filter_map(resource).collect());
        given
            .parse_file(|text| object(text, "EncryptionConfiguration"))
            .map_or(derived, Self::Given)
    }
}

fn parse_resource(text: &str) -> Result<String, Invalid> {
    const UNSTORED: [&str; 3] = [
        "apiserveripinfo",
        "serviceipallocations",
        "servicenodeportallocations",
    ];
    let name = text.trim().to_lowercase();
    let (resource, group) = name.split_once('.').unwrap_or((&name, ""));
    let valid = match (resource, group) {
        (_, "extensions" | "events.k8s.io") => false,
        ("*", "" | "*") => name != "*",
        // The API server takes any name, so a singular would leave the resource in plain text.
        ("secret" | "configmap", "") => false,
        _ => is_dns_name(name.strip_prefix("*.").unwrap_or(&name)) && !UNSTORED.contains(&resource),
    };
    let fix =
        "write a plural with its group, as in `secrets`, `deployments.apps`, `*.apps` or `*.*`";
    if valid {
        Ok(name)
    } else {
        Err(Invalid::new(
            format!("{text:?} is not a resource that can be encrypted"),
            fix,
        ))
    }
}
