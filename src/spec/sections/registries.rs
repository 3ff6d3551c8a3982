//! `[registries]`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::reader::At;
use super::stand_in;
use crate::model::{Mirrors, Prefix};
use crate::pki::Certificate;
use crate::report::{Invalid, Sourced};
use crate::spec::tree::shape::Shape::{File, Named, Table, Text};
use crate::spec::tree::shape::{Key, Scope, optional};

pub const SECTION: Key = optional(
    "registries",
    Named(&Table(&[REGISTRY])),
    "containerd's settings for each registry host. They go only into secret archives, but the index lists the mirrors.",
)
.scope(Scope::Cluster);

const REGISTRY: &[Key] = &[
    optional(
        "ca",
        File,
        "A CA that containerd also trusts for this registry.",
    ),
    optional(
        "auth-file",
        File,
        "Credentials, in the form of docker's `config.json`.",
    )
    .sensitive(),
    optional(
        "mirrors",
        Named(&Text),
        "The upstream registries that this one mirrors. For each upstream host, give the path of its images on this registry, or `\"\"` for none.",
    ),
];

pub struct Registry {
    pub host: Sourced<String>,
    pub ca: Option<String>,
    /// The login, as `user:password` in base64.
    pub auth: Option<String>,
    /// Each upstream host with its path on this registry. The path is empty, or starts with `/`.
    pub mirrors: Vec<(String, String)>,
}

pub fn mirrors(registries: &[Registry]) -> Mirrors {
    let mut mirrors = Mirrors::new();
    for registry in registries {
        for (upstream, path) in &registry.mirrors {
            let places = mirrors.entry(upstream.clone()).or_default();
            places.insert(format!("{}{path}", registry.host));
        }
    }
    mirrors
}

pub(super) fn registries(at: At<'_>) -> Vec<Registry> {
    let host = |name: Sourced<&str>| {
        let host = name
            .parse()
            .and_then(|Prefix(host)| match host.contains('/') {
                true => Err(Invalid::new(
                    format!("{host} is not a host"),
                    "give the path in `mirrors`",
                )),
                false => Ok(host),
            });
        at.accept(name.origin, host)
    };
    let registry = |(name, at): (Sourced<&str>, At<'_>)| {
        let registry_host = host(name)?;
        let mirror = |(upstream, path): (Sourced<&str>, At<'_>)| {
            let prefix = format!("{registry_host}/{}", path.text()?.trim().trim_matches('/'))
                .parse::<Prefix>();
            let path = at
                .accept(path.origin(), prefix)?
                .0
                .strip_prefix(registry_host.as_str())?
                .to_owned();
            Some((host(upstream)?.value, path))
        };
        let ca = at.get("ca").parse_file(Certificate::all_from_pem);
        Some(Registry {
            ca: ca.map(|all| all.iter().map(Certificate::to_pem).collect()),
            auth: at
                .get("auth-file")
                .parse_secret_file(|text| credentials(text, &registry_host), stand_in::login)
                .map(|auth| auth.value),
            mirrors: at.get("mirrors").entries().filter_map(mirror).collect(),
            host: registry_host,
        })
    };
    at.entries().filter_map(registry).collect()
}

/// Returns a host's `user:password` in base64, from docker's `config.json` or from one entry of it.
pub fn credentials(text: &str, host: &str) -> Result<String, Invalid> {
    let fix = format!(
        r#"write {{"auths": {{"{host}": {{"username": "…", "password": "…"}}}}}}, or use `docker login`'s file"#
    );
    let config: Json = serde_json::from_str(text).map_err(|_| Invalid::new("is not JSON", &fix))?;
    let is_for_host = |key: &str| {
        let address = key.split_once("://").map_or(key, |(_, rest)| rest);
        let name = address.split_once('/').map_or(address, |(name, _)| name);
        name.strip_prefix("index.")
            .filter(|rest| *rest == "docker.io")
            .unwrap_or(name)
            .eq_ignore_ascii_case(host)
    };
    let listed = config["auths"]
        .as_object()
        .and_then(|all| all.iter().find(|(key, _)| is_for_host(key)));
    let entry = listed.map_or(&config, |(_, entry)| entry);
    let typed = entry["username"].as_str().zip(entry["password"].as_str());
    let typed = typed.map(|(user, password)| BASE64_STANDARD.encode(format!("{user}:{password}")));
    let encoded = entry["auth"].as_str().filter(|auth| {
        BASE64_STANDARD
            .decode(auth)
            .is_ok_and(|pair| pair.contains(&b':'))
    });
    typed
        .or(encoded.map(str::to_owned))
        .ok_or_else(|| Invalid::new(format!("holds no credentials for {host}"), fix))
}
