//! The OpenStack provider, whose controller is cloud-provider-openstack.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::Provider;
use crate::model::Version;
use crate::report::{Invalid, suggestion};

pub const PROVIDER: Provider = Provider {
    name: "openstack",
    program: "/bin/openstack-cloud-controller-manager",
    check_config,
    named_files,
    permissions,
    short_hostname: true,
};

/// The controller's minor version follows that of Kubernetes, but it has patch releases of its own.
pub fn controller_image(version: Version) -> String {
    let patch = match version.minor {
        29 | 32..=34 => 1,
        30 => 3,
        31 => 4,
        _ => 0,
    };
    format!(
        "registry.k8s.io/provider-os/openstack-cloud-controller-manager:v1.{}.{patch}",
        version.minor
    )
}

fn permissions() -> Json {
    let allow = |resources: &[&str], verbs: &[&str]| json!({ "apiGroups": [""], "resources": resources, "verbs": verbs });
    json!([
        allow(&["nodes", "persistentvolumes"], &["*"]),
        allow(&["nodes/status", "services/status"], &["patch"]),
        allow(&["services"], &["list", "watch", "patch", "update"]),
        allow(&["events"], &["create", "patch", "update"]),
        allow(&["endpoints"], &["create", "get", "list", "watch", "update"]),
        allow(&["configmaps", "secrets"], &["get", "list", "watch"]),
        allow(&["serviceaccounts"], &["create", "get"]),
        allow(&["serviceaccounts/token"], &["create"]),
        { "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"] },
    ])
}

/// The controller ignores keys that it does not know, so a typo would show only as a failed login.
fn check_config(text: &str) -> Result<(), Invalid> {
    let keys = global_keys(text)?;
    let has = |choices: &[&str]| choices.iter().any(|key| keys.contains_key(*key));
    let needed: &[&[&str]] = if has(&["use-clouds"]) {
        &[]
    } else if has(&[
        "application-credential-id",
        "application-credential-name",
        "application-credential-secret",
    ]) {
        &[
            &["auth-url"],
            &["region"],
            &["application-credential-id", "application-credential-name"],
            &["application-credential-secret"],
        ]
    } else if has(&["trust-id"]) {
        &[
            &["auth-url"],
            &["region"],
            &["password", "trustee-password"],
        ]
    } else {
        &[
            &["auth-url"],
            &["region"],
            &["username", "user-id"],
            &["password"],
            &["tenant-id", "tenant-name"],
        ]
    };
    let domain: &[&str] = &[
        "domain-id",
        "domain-name",
        "user-domain-id",
        "user-domain-name",
    ];
    let by_name =
        has(&["username"]) && !has(&["user-id", "application-credential-id", "use-clouds"]);
    match needed
        .iter()
        .copied()
        .chain(by_name.then_some(domain))
        .find(|choices| !has(choices))
    {
        None => Ok(()),
        Some(missing) => {
            let near = keys
                .keys()
                .any(|key| suggestion(key, missing.iter().copied()).is_some());
            let fix = if near {
                "a key there is spelt almost like it: correct that"
            } else {
                "add it"
            };
            Err(Invalid::new(
                format!("has no `{}` in [Global]", missing.join("` or `")),
                fix,
            ))
        }
    }
}

fn named_files(text: &str) -> Vec<(&'static str, String)> {
    // `check_config` has refused a text that cannot be read.
    let Ok(mut keys) = global_keys(text) else {
        return Vec::new();
    };
    if keys.contains_key("use-clouds") {
        let usual = "/etc/openstack/clouds.yaml".to_owned();
        keys.entry("clouds-file".into()).or_insert(usual);
    } else {
        keys.remove("clouds-file");
    }
    ["ca-file", "cert-file", "key-file", "clouds-file"]
        .into_iter()
        .filter_map(|key| Some((key, keys.remove(key).filter(|path| !path.is_empty())?)))
        .collect()
}

fn is_off(value: &str) -> bool {
    ["false", "no", "off", "0"].contains(&unquoted_value(value).to_lowercase().as_str())
}

/// Returns a path or a boolean without its quotes, and without the comment after it.
fn unquoted_value(value: &str) -> String {
    let mut parts = match value.strip_prefix('"') {
        Some(quoted) => quoted.split(&['"'][..]),
        None => value.split(&['#', ';'][..]),
    };
    parts.next().unwrap_or(value).trim().to_owned()
}

/// Returns the keys that have a value in `[Global]`. The file has git's syntax, which INI libraries do not follow.
fn global_keys(text: &str) -> Result<BTreeMap<String, String>, Invalid> {
    let (mut section, mut keys) = (None, BTreeMap::new());
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let refuse = |problem: &str, fix: &str| {
            Err(Invalid::new(format!("{problem} in line {number}"), fix))
        };
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = Some(name.trim().to_lowercase());
            continue;
        }
        let (key, value) = line
            .split_once('=')
            .map_or((line, "true"), |(key, value)| (key.trim(), value.trim()));
        if section.is_none()
            || key.is_empty()
            || !key
                .chars()
                .all(|letter| letter.is_alphanumeric() || letter == '-')
        {
            return refuse(
                "has a fault",
                "write `key = value` below a `[Section]`, with `-` and not `_` in the key",
            );
        }
        let bare = value.replace("\\\\", "").replace("\\\"", "");
        let unquoted = bare.split('"').step_by(2).collect::<Vec<_>>().join("q");
        let code = unquoted
            .split(" #")
            .next()
            .and_then(|rest| rest.split(" ;").next())
            .unwrap_or_default();
        if code.contains(['#', ';', '\\'])
            || (code == unquoted && bare.matches('"').count() % 2 == 1)
        {
            return refuse(
                "has a value that would be cut short",
                "put it in double quotes, with `\\` before `\"` and `\\`",
            );
        }
        let empty = ["", "\"\""].contains(&value)
            || (key.eq_ignore_ascii_case("use-clouds") && is_off(value));
        if section.as_deref() == Some("global") && !empty {
            keys.insert(key.to_lowercase(), unquoted_value(value));
        }
    }
    Ok(keys)
}
