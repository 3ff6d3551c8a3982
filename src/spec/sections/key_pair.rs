//! Reads a table whose keys `cert` and `key` name a certificate and its private key.

use super::reader::At;
use super::stand_in;
use crate::model::Host;
use crate::pki::{Certificate, Chain, KeyPair, PrivateKey};
use crate::report::{Invalid, Sourced};

/// Reads a key pair like [`key_pair`]. In a review, a pair for `names` stands in for one whose key is absent.
pub(super) fn leaf_pair(at: At<'_>, names: &[Sourced<Host>]) -> Option<Sourced<KeyPair>> {
    if at.get("key").is_passed_over() {
        return stand_in::key_pair(at, names);
    }
    key_pair(at)
}

/// Reads the files that the keys `cert` and `key` name.
pub(super) fn key_pair(at: At<'_>) -> Option<Sourced<KeyPair>> {
    let certificates = at.get("cert").parse_file(Certificate::all_from_pem);
    let key = at.get("key").parse_file(PrivateKey::from_pem)?;
    let Sourced {
        value: mut parents,
        origin,
    } = certificates?;
    let Some(position) = parents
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
    let certificate = parents.remove(position);
    let file = at.get("cert").text()?;
    let named = |why: Invalid| Invalid::new(format!("{file} {}", why.problem), why.fix);
    let verified = Chain::verify(&certificate, &parents);
    at.accept(origin, verified.map_err(named))?;
    Some(origin.of(KeyPair {
        certificate,
        key: key.value,
        parents,
    }))
}
