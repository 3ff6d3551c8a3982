//! `[host]`, `[proxy]` and `[registries]`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::reader::At;
use crate::model::{NodePath, Prefix};
use crate::pki::Certificate;
use crate::report::{Invalid, Sourced};

pub struct HostLayout {
    pub bin_dir: NodePath,
    pub cni_bin_dir: NodePath,
    pub units: Vec<String>,
    pub ca_dirs: Vec<Sourced<NodePath>>,
}

impl HostLayout {
    pub(super) fn read(at: At<'_>) -> Self {
        let bin_dir = at.get("bin-dir").need::<NodePath>();
        // systemd refuses these in a program's path, however they are escaped.
        if bin_dir.contains(['"', '\'', '\\', '$']) {
            at.get("bin-dir").refuse(
                "systemd cannot run programs from this folder",
                "leave out quotes, `\\` and `$`",
            );
        }
        let unit = |(name, _): (Sourced<&str>, At<'_>)| {
            at.accept(name.origin, unit_name(&name))
                .map(|name| name.value)
        };
        Self {
            bin_dir: bin_dir.value,
            cni_bin_dir: at.get("cni-bin-dir").need().value,
            units: at.get("units").entries().filter_map(unit).collect(),
            ca_dirs: at.get("ca-dirs").parse_all(),
        }
    }
}

fn unit_name(name: &str) -> Result<String, Invalid> {
    const KINDS: [&str; 8] = [
        "service",
        "socket",
        "target",
        "timer",
        "path",
        "mount",
        "automount",
        "swap",
    ];
    let plain = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || ":-_.\\@".contains(letter));
    match name.rsplit_once('.') {
        Some((stem, kind))
            if plain && name.len() < 256 && !stem.is_empty() && KINDS.contains(&kind) =>
        {
            Ok(name.to_owned())
        }
        _ => Err(Invalid::new(
            format!("{name:?} is not a unit's name"),
            "write it in full, as in \"keepalived.service\"",
        )),
    }
}

pub struct Proxy {
    pub http: Option<Sourced<String>>,
    pub https: Option<Sourced<String>>,
    pub no_proxy: Vec<String>,
}

impl Proxy {
    pub(super) fn read(at: At<'_>) -> Self {
        let url = |key| {
            let text = at.get(key).text()?.map(|text| text.trim().to_owned());
            let known = |url: url::Url| {
                ["http", "https", "socks5", "socks5h"].contains(&url.scheme()) && url.has_host()
            };
            if text.contains(|letter: char| letter.is_whitespace() || letter.is_control())
                || !text.parse().is_ok_and(known)
            {
                at.get(key).refuse(
                    "this is not a proxy's URL",
                    "write it as in \"http://proxy.example.com:3128\"",
                );
            }
            Some(text)
        };
        let no_proxy = at.get("no-proxy").texts();
        let no_proxy = no_proxy
            .iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .filter(|name| !name.is_empty());
        Self {
            http: url("http"),
            https: url("https"),
            no_proxy: no_proxy.map(str::to_owned).collect(),
        }
    }
}

pub struct Registry {
    pub host: Sourced<String>,
    pub ca: Option<String>,
    /// `user:password` in base64.
    pub auth: Option<String>,
    /// Each upstream host, and its path on this registry: empty, or starting with `/`.
    pub mirrors: Vec<(String, String)>,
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
        let own = host(name)?;
        let mirror = |(upstream, path): (Sourced<&str>, At<'_>)| {
            let prefix =
                format!("{own}/{}", path.text()?.trim().trim_matches('/')).parse::<Prefix>();
            let path = at
                .accept(path.origin(), prefix)?
                .0
                .strip_prefix(own.as_str())?
                .to_owned();
            Some((host(upstream)?.value, path))
        };
        let ca = at.get("ca").parse_file(Certificate::all_from_pem);
        Some(Registry {
            ca: ca.map(|all| all.iter().map(Certificate::to_pem).collect()),
            auth: at
                .get("auth-file")
                .parse_file(|text| credentials(text, &own))
                .map(|auth| auth.value),
            mirrors: at.get("mirrors").entries().filter_map(mirror).collect(),
            host: own,
        })
    };
    at.entries().filter_map(registry).collect()
}

/// `user:password` in base64, from docker's `config.json` or from one entry of it.
pub fn credentials(text: &str, host: &str) -> Result<String, Invalid> {
    let fix = format!(
        r#"write {{"auths": {{"{host}": {{"username": "…", "password": "…"}}}}}}, or use `docker login`'s file"#
    );
    let config: Json = serde_json::from_str(text).map_err(|_| Invalid::new("is not JSON", &fix))?;
    let is_own = |key: &str| {
        let name = key
            .split("://")
            .last()
            .and_then(|rest| rest.split('/').next())
            .unwrap_or_default();
        name.strip_prefix("index.")
            .filter(|rest| *rest == "docker.io")
            .unwrap_or(name)
            .eq_ignore_ascii_case(host)
    };
    let listed = config["auths"]
        .as_object()
        .and_then(|all| all.iter().find(|(key, _)| is_own(key)));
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
