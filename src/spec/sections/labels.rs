//! Labels, annotations, taints and quantities, by Kubernetes' own grammar.

use std::str::FromStr;

use super::reader::At;
use crate::model::{is_dns_name, parse_quantity};
use crate::report::{Invalid, Sourced, fold};

pub type Pairs = Vec<(String, Sourced<String>)>;

fn is_value(text: &str) -> bool {
    let edge = |letter: char| letter.is_ascii_alphanumeric();
    let inner = text
        .chars()
        .all(|letter| edge(letter) || "-_.".contains(letter));
    text.len() <= 63 && inner && text.starts_with(edge) && text.ends_with(edge)
}

pub fn check_key(key: &str) -> Result<(), Invalid> {
    if key.split_once('/').map_or(is_value(key), |(prefix, name)| {
        is_dns_name(prefix) && is_value(name)
    }) {
        return Ok(());
    }
    let fix = "write `name` or `example.com/name`, where the name has at most 63 letters, digits, `-`, `_` and `.`";
    Err(Invalid::new(format!("{key:?} is not a valid key"), fix))
}

pub fn check_value(value: &str) -> Result<(), Invalid> {
    if value.is_empty() || is_value(value) {
        return Ok(());
    }
    let fix =
        "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
    Err(Invalid::new(
        format!("{value:?} is not a valid label value"),
        fix,
    ))
}

/// Whether a kubelet may give its own Node this label.
pub fn kubelet_may_set(key: &str) -> bool {
    const ALLOWED: [&str; 10] = [
        "kubernetes.io/hostname",
        "kubernetes.io/arch",
        "kubernetes.io/os",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/instance-type",
        "failure-domain.beta.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "topology.kubernetes.io/zone",
    ];
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    let under = |domain: &str| {
        prefix
            .strip_suffix(domain)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let reserved = under("kubernetes.io") || under("k8s.io");
    !reserved
        || under("kubelet.kubernetes.io")
        || under("node.kubernetes.io")
        || ALLOWED.contains(&key)
}

type Check = fn(&str) -> Result<(), Invalid>;

pub(super) fn pairs(at: At<'_>, key_check: Check, value_check: Check) -> Pairs {
    let pair = |(key, value): (Sourced<&str>, At<'_>)| {
        let value = value.text()?;
        at.accept(key.origin, key_check(&key))
            .and(at.accept(value.origin, value_check(&value)))?;
        Some((key.to_string(), value))
    };
    at.entries().filter_map(pair).collect()
}

pub(super) fn labels(at: At<'_>) -> Pairs {
    pairs(at, check_key, check_value)
}

pub fn quantity(text: &str) -> Result<f64, Invalid> {
    parse_quantity(text).ok_or_else(|| {
        Invalid::new(
            format!("{text:?} is not a quantity"),
            "write one like `500m`, `2`, `256Mi` or `1G`",
        )
    })
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: &'static str,
}

impl FromStr for Taint {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
        let known = ["NoSchedule", "PreferNoSchedule", "NoExecute"]
            .into_iter()
            .find(|known| fold(known) == fold(effect));
        let effect = known.ok_or_else(|| {
            let fix = "write `key[=value]:Effect`, with NoSchedule, PreferNoSchedule or NoExecute";
            Invalid::new(format!("the taint {text:?} has no valid effect"), fix)
        })?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (key, value) = (key.trim(), value.trim());
        check_key(key).and(check_value(value))?;
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect,
        })
    }
}
