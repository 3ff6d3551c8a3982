//! `[api-server]` and `[audit]`.

use serde_json::Value as Json;

use super::reader::At;
use super::tweaks::{self, Gates};
use crate::format::yaml;
use crate::model::{Host, Name, NodePath, Period};
use crate::pki::KeyPair;
use crate::report::{Invalid, Sourced};
use crate::spec::load::Value;

pub struct ApiServer {
    pub sans: Vec<Sourced<Host>>,
    pub split_certs: bool,
    pub cors_origins: Vec<Sourced<String>>,
    pub shutdown_delay: Sourced<Period>,
    /// Whether anonymous requests reach the health paths only. `None` follows the version.
    pub health_only: Option<Sourced<bool>>,
    pub jwt: Vec<Value>,
    pub plugins: Gates,
    pub plugin_configs: Vec<(Sourced<String>, Value)>,
    pub named_certs: Vec<NamedCert>,
}

pub struct NamedCert {
    pub name: Sourced<Name>,
    pub pair: Sourced<KeyPair>,
    pub names: Vec<Sourced<Host>>,
}

impl NamedCert {
    /// What it is served for: the names given, or else its own.
    pub fn hosts(&self) -> Vec<Sourced<Host>> {
        let own = self
            .pair
            .certificate
            .names
            .iter()
            .filter_map(|name| Some(self.pair.origin.of(name.parse().ok()?)));
        if self.names.is_empty() {
            own.collect()
        } else {
            self.names.clone()
        }
    }
}

impl ApiServer {
    pub(super) fn read(at: At<'_>) -> Self {
        let named_cert = |(name, at): (Sourced<&str>, At<'_>)| {
            let (name, names) = (
                at.accept(name.origin, name.parse()),
                at.get("names").parse_all(),
            );
            Some(NamedCert {
                pair: super::pki::key_pair(at)?,
                name: name?,
                names,
            })
        };
        let config =
            |(name, config): (Sourced<&str>, At<'_>)| (name.map(str::to_owned), config.document());
        Self {
            sans: at.get("sans").parse_all(),
            split_certs: at.get("serving-certs").is("split"),
            cors_origins: at.get("cors-origins").texts(),
            shutdown_delay: at.get("shutdown-delay").need(),
            health_only: at
                .get("anonymous")
                .present()
                .map(|at| at.choice([("all", false), ("health", true)])),
            jwt: at
                .get("jwt")
                .items()
                .filter_map(At::value)
                .cloned()
                .collect(),
            plugins: tweaks::switches(at.get("admission.plugins")),
            plugin_configs: at.get("admission.config").entries().map(config).collect(),
            named_certs: at
                .get("named-certs")
                .entries()
                .filter_map(named_cert)
                .collect(),
        }
    }
}

/// Ordered by how much is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AuditProfile {
    None,
    Default,
    WriteRequestBodies,
    AllRequestBodies,
}

pub enum AuditPolicy {
    Whole(Sourced<Json>),
    Composed {
        profile: Sourced<AuditProfile>,
        groups: Vec<(String, Sourced<AuditProfile>)>,
        rules: Vec<Value>,
    },
}

pub struct Audit {
    pub policy: AuditPolicy,
    /// `None` is standard output.
    pub path: Sourced<Option<NodePath>>,
    pub max_age_days: Sourced<i32>,
    pub max_files: Sourced<i32>,
    pub max_size_mb: Sourced<i32>,
    pub webhook: Option<Sourced<Json>>,
}

impl Audit {
    pub(super) fn read(at: At<'_>) -> Self {
        let profile = |at: At<'_>| {
            at.choice([
                ("default", AuditProfile::Default),
                ("write-request-bodies", AuditProfile::WriteRequestBodies),
                ("all-request-bodies", AuditProfile::AllRequestBodies),
                ("none", AuditProfile::None),
            ])
        };
        for part in ["profile", "groups", "rules"]
            .map(|key| at.get(key))
            .into_iter()
            .filter(|part| part.is_set_by_user())
        {
            let (message, fix) = (
                "`audit.policy` replaces this setting",
                "keep either the policy file or this",
            );
            at.report.error(
                "conflict",
                &[part.key(), at.get("policy").key()],
                message,
                fix,
            );
        }
        let composed = || AuditPolicy::Composed {
            profile: profile(at.get("profile")),
            groups: at
                .get("groups")
                .entries()
                .map(|(group, at)| (group.to_string(), profile(at)))
                .collect(),
            rules: at
                .get("rules")
                .items()
                .filter_map(At::value)
                .cloned()
                .collect(),
        };
        let path = at.get("path");
        Self {
            policy: at
                .get("policy")
                .parse_file(|text| object(text, "Policy"))
                .map_or_else(composed, AuditPolicy::Whole),
            path: if path.is("-") {
                path.origin().of(None)
            } else {
                path.need::<NodePath>().map(Some)
            },
            max_age_days: at.get("max-age-days").number(0..=i32::MAX),
            max_files: at.get("max-files").number(0..=i32::MAX),
            max_size_mb: at.get("max-size-mb").number(1..=i32::MAX),
            webhook: at.get("webhook").parse_file(kubeconfig),
        }
    }
}

fn document(text: &str) -> Result<Json, Invalid> {
    let mut documents = yaml::read(text)
        .map_err(|why| Invalid::new(format!("cannot be read: {why}"), "correct it"))?;
    let only = documents
        .pop()
        .filter(|last| last.is_object() && documents.is_empty());
    only.ok_or_else(|| Invalid::new("must hold one YAML object", "name the right file"))
}

/// One YAML object of the given kind.
pub(super) fn object(text: &str, kind: &str) -> Result<Json, Invalid> {
    let object = document(text)?;
    if object["kind"] != kind || !object["apiVersion"].is_string() {
        return Err(Invalid::new(
            format!("holds no {kind}"),
            format!("give it an `apiVersion` and `kind: {kind}`"),
        ));
    }
    Ok(object)
}

fn kubeconfig(text: &str) -> Result<Json, Invalid> {
    let config = document(text)?;
    // The API server takes the context named "" when there is no current one.
    let current = config["current-context"].as_str().unwrap_or_default();
    let named = |list: &str, name: &str| {
        yaml::items(&config[list])
            .iter()
            .find(|each| each["name"].as_str().unwrap_or_default() == name)
            .cloned()
    };
    let context = named("contexts", current).unwrap_or_default();
    match named(
        "clusters",
        context["context"]["cluster"].as_str().unwrap_or_default(),
    ) {
        Some(cluster) if cluster["cluster"]["server"].is_string() => Ok(config),
        _ => Err(Invalid::new(
            "leads to no server",
            "give it a `current-context` whose cluster has a `server`",
        )),
    }
}
