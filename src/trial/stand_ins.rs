//! The few flags that must change, since a sandbox is one machine with nothing around it.

use std::collections::BTreeMap;

use super::job::{CommandLine, Pod};
use crate::compile::{Process, Subject};
use crate::format::yaml::items;
use crate::model::Component::ApiServer;

const PLAIN_ETCD: &str = "http://127.0.0.1:2379";

/// Flags that a program takes only together, by the start of their names.
const COMPANIONS: [&str; 8] = [
    "audit-webhook-",
    "authentication-token-webhook-",
    "authorization-webhook-",
    "encryption-provider-",
    "etcd-ca",
    "etcd-certfile",
    "etcd-keyfile",
    "oidc-",
];

/// The API server calls these services only in the background, or for a request that no trial makes.
const NEVER_CALLED: [(&str, &str); 4] = [
    ("oidc-issuer-url", "the OIDC issuer"),
    (
        "authentication-token-webhook-config-file",
        "the token webhook",
    ),
    ("tracing-config-file", "the tracing collector"),
    ("audit-webhook-config-file", "the audit webhook"),
];

/// Each flag's values, one for each time that it is written.
#[derive(Clone, PartialEq)]
pub struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    pub fn of(process: &Process) -> Self {
        let all = process.flags.iter().map(|(name, flag)| {
            (
                name.clone(),
                flag.occurrences()
                    .into_iter()
                    .map(|value| value.value)
                    .collect(),
            )
        });
        Self(all.collect())
    }

    pub fn arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        for (name, values) in &self.0 {
            arguments.extend(values.iter().map(|value| format!("--{name}={value}")));
        }
        arguments
    }

    fn value(&self, name: &str) -> Option<&str> {
        Some(self.0.get(name)?.last()?)
    }

    fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), vec![value.to_owned()]);
    }

    /// Keeps only the chosen items of a comma-separated list, unless that would leave none.
    fn narrow(&mut self, name: &str, is_kept: impl Fn(&str) -> bool) {
        let kept: Vec<&str> = self
            .value(name)
            .into_iter()
            .flat_map(|list| list.split(','))
            .filter(|item| is_kept(item))
            .collect();
        if !kept.is_empty() {
            let list = kept.join(",");
            self.set(name, &list);
        }
    }

    pub fn drop_with_companions(&mut self, name: &str) {
        self.0.remove(name);
        if let Some(start) = COMPANIONS.iter().find(|start| name.starts_with(**start)) {
            self.0.retain(|other, _| !other.starts_with(start));
        }
        if name.starts_with("authorization-webhook-") {
            self.narrow("authorization-mode", |mode| mode != "Webhook");
        } else if name == "authorization-config" {
            self.set("authorization-mode", "Node,RBAC");
        }
    }
}

/// Whether a flag's name says that the program reads the file, and does not write it.
pub fn names_an_input(flag: &str) -> bool {
    ["file", "config", "key", "certificate", "authority"]
        .iter()
        .any(|ending| flag.ends_with(ending))
        && flag != "log-file"
}

/// Makes etcd a cluster of one, since no other member will come.
pub fn lone_member(flags: &mut Flags) {
    let prefix = format!("{}=", flags.value("name").unwrap_or("default"));
    flags.narrow("initial-cluster", |member| member.starts_with(&prefix));
    if flags.value("initial-cluster-state") == Some("existing") {
        flags.set("initial-cluster-state", "new");
    }
}

/// Points the API server at an etcd that stands in for the external one.
pub fn plain_etcd(server: &mut Flags) -> Pod {
    server.set("etcd-servers", PLAIN_ETCD);
    let arguments = vec![
        "--data-dir=/tmp/etcd".to_owned(),
        format!("--listen-client-urls={PLAIN_ETCD}"),
        format!("--advertise-client-urls={PLAIN_ETCD}"),
    ];
    Pod {
        command: CommandLine {
            arguments,
            ..CommandLine::default()
        },
        mounts: Vec::new(),
        probes: vec![format!("{PLAIN_ETCD}/health")],
    }
}

/// Removes the flags with which the API server cannot work while an outside service does not answer. Returns a line for
/// each service that goes unjudged.
pub fn without_outside_services(subject: Subject<'_>, flags: &mut Flags) -> Vec<String> {
    let mut silent: Vec<&str> = Vec::new();
    silent.extend(
        NEVER_CALLED
            .iter()
            .filter(|(flag, _)| flags.value(flag).is_some())
            .map(|(_, service)| *service),
    );

    let document = |flag: &str| subject.document(ApiServer, flag).unwrap_or_default();
    if !items(&document("authentication-config")["jwt"]).is_empty() {
        silent.push("each JWT issuer");
    }
    let encryption = document("encryption-provider-config");
    let mut providers = items(&encryption["resources"])
        .iter()
        .flat_map(|entry| items(&entry["providers"]));
    let has_kms = providers.any(|provider| provider["kms"].is_object());
    let authorization = document("authorization-config");
    let has_webhook = items(&authorization["authorizers"])
        .iter()
        .any(|authorizer| authorizer["type"] == "Webhook");
    let blocks_on_audit = flags
        .value("audit-webhook-mode")
        .is_some_and(|mode| mode.starts_with("blocking"));
    let needed = [
        (has_kms, "encryption-provider-config", "the KMS plugin"),
        (
            has_webhook,
            "authorization-config",
            "the authorization webhook",
        ),
        (
            true,
            "authorization-webhook-config-file",
            "the authorization webhook",
        ),
        (
            blocks_on_audit,
            "audit-webhook-config-file",
            "the audit webhook",
        ),
        (true, "egress-selector-config-file", "the egress proxy"),
        (true, "etcd-servers-overrides", "each further etcd"),
    ];
    for (is_needed, flag, service) in needed {
        if is_needed && flags.value(flag).is_some() {
            flags.drop_with_companions(flag);
            silent.push(service);
        }
    }
    silent
        .iter()
        .map(|service| format!("whether {service} answers"))
        .collect()
}
