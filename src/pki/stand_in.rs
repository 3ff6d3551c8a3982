//! Keys that take the place of absent ones in a review. They protect nothing.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::derive::{self, Label};
use super::signing::{self, Request};
use super::{Ca, Certificate, KeyPair, PrivateKey, RootSecret, Usage};
use crate::model::{Host, Period};

const NAME: &str = "stand-in";

/// The same `id` gives the same key.
pub fn key(id: &str) -> PrivateKey {
    let label = Label {
        purpose: NAME,
        name: id,
        ..Label::default()
    };
    derive::key(&RootSecret::from_bytes([0; 32].into()), label)
}

/// Makes a CA that stands in for the imported one with this id.
pub fn authority(ca: Ca, id: &str) -> Result<KeyPair> {
    let common_name = format!("{NAME}-{}-ca-{id}", ca.name());
    self_signed(&timeless(&common_name, &key(&common_name)))
}

/// Makes a key pair with the names and dates of `model`, which changes whenever `model` does. Without a model, the
/// certificate is for `names`.
pub fn pair(model: Option<&Certificate>, names: &[Host]) -> Result<KeyPair> {
    let usage = Some(Usage::Both);
    let Some(model) = model else {
        let fallback = [Host::Name(format!("{NAME}.invalid"))];
        return self_signed(&Request {
            hosts: if names.is_empty() { &fallback } else { names },
            usage,
            ..timeless(NAME, &key(NAME))
        });
    };
    let names = model.names.iter();
    let hosts: Vec<Host> = names.filter_map(|name| name.parse().ok()).collect();
    self_signed(&Request {
        common_name: model.common_name.as_deref().unwrap_or(NAME),
        groups: &[],
        hosts: &hosts,
        usage,
        not_before: model.not_before,
        not_after: model.not_after,
        key: &key(&model.to_pem()),
    })
}

fn timeless<'a>(common_name: &'a str, key: &'a PrivateKey) -> Request<'a> {
    Request {
        common_name,
        groups: &[],
        hosts: &[],
        usage: None,
        not_before: Timestamp::UNIX_EPOCH,
        not_after: Period::days(200 * 365).after(Timestamp::UNIX_EPOCH),
        key,
    }
}

fn self_signed(request: &Request<'_>) -> Result<KeyPair> {
    let der = signing::sign(request, None)?;
    Ok(KeyPair {
        certificate: Certificate::from_der(&der).context("an unreadable certificate")?,
        key: request.key.clone(),
        parents: Vec::new(),
    })
}
