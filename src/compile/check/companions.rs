//! The rule on flags that must be there, by themselves or beside another.

use super::Checker;
use crate::compile::plan::go_syntax::parse_bool;
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component;
use crate::model::Component::{ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};

/// Flags without which a component cannot do its job here.
const REQUIRED: &[(Component, &[&str])] = &[
    (
        ApiServer,
        &[
            "etcd-servers",
            "etcd-cafile",
            "etcd-certfile",
            "client-ca-file",
            "tls-cert-file",
            "service-account-issuer",
        ],
    ),
    (ControllerManager, &["kubeconfig"]),
    (Kubelet, &["config", "kubeconfig"]),
    (
        Etcd,
        &[
            "data-dir",
            "listen-client-urls",
            "advertise-client-urls",
            "cert-file",
        ],
    ),
];

/// Pairs of flags in which the first needs the second.
const COMPANIONS: &[(&str, &str)] = &[
    ("tls-cert-file", "tls-private-key-file"),
    ("tls-private-key-file", "tls-cert-file"),
    ("etcd-certfile", "etcd-keyfile"),
    ("kubelet-client-certificate", "kubelet-client-key"),
    ("kubelet-client-key", "kubelet-client-certificate"),
    ("proxy-client-cert-file", "proxy-client-key-file"),
    ("proxy-client-key-file", "proxy-client-cert-file"),
    ("cluster-signing-cert-file", "cluster-signing-key-file"),
    ("cert-file", "key-file"),
    ("peer-cert-file", "peer-key-file"),
    ("oidc-issuer-url", "oidc-client-id"),
    ("oidc-client-id", "oidc-issuer-url"),
    ("audit-log-path", "audit-policy-file"),
    ("audit-webhook-config-file", "audit-policy-file"),
    (
        "encryption-provider-config-automatic-reload",
        "encryption-provider-config",
    ),
    ("allocate-node-cidrs", "cluster-cidr"),
    (
        "image-credential-provider-config",
        "image-credential-provider-bin-dir",
    ),
    ("peer-advertise-ip", "peer-advertise-port"),
];

/// Each authorization mode that needs a file, with the flag that names the file.
const MODE_FILES: [(&str, &str); 2] = [
    ("Webhook", "authorization-webhook-config-file"),
    ("ABAC", "authorization-policy-file"),
];

pub fn missing(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (&component, process) in &plan.processes {
        required(component, process, checker);
        pairs(component, process, checker);
        authorization_modes(component, process, checker);
    }
    if let Some(server) = plan.get(ApiServer) {
        needed_by_the_cluster(server, checker);
    }
}

fn required(component: Component, process: &Process, checker: &Checker<'_>) {
    let mut flags: Vec<&str> = Vec::new();
    for (owner, needed) in REQUIRED {
        if *owner == component {
            flags.extend(*needed);
        }
    }
    if component == ApiServer && !process.has("service-account-signing-endpoint") {
        flags.extend([
            "service-account-key-file",
            "service-account-signing-key-file",
        ]);
    }
    if component == Scheduler && !process.has("config") {
        flags.push("kubeconfig");
    }
    for flag in flags {
        if !process.has(flag) {
            let message = format!("{} needs --{flag}", component.program());
            checker.report(&[process.blame(flag)], message, format!("give it --{flag}"));
        }
    }
}

fn pairs(component: Component, process: &Process, checker: &Checker<'_>) {
    for (flag, needed) in COMPANIONS {
        // The kubelet's file may hold the other half of a pair.
        let may_be_in_file = component == Kubelet && flag.starts_with("tls-");
        if is_set(process, flag) && !process.has(needed) && !may_be_in_file {
            let origins = [process.blame(flag), process.blame(needed)];
            let message = format!("{} needs --{needed} with --{flag}", component.program());
            checker.report(&origins, message, format!("give it --{needed}"));
        }
    }
}

fn authorization_modes(component: Component, process: &Process, checker: &Checker<'_>) {
    const MODES: &str = "authorization-mode";
    for (mode, flag) in MODE_FILES {
        let has_mode = process.items(MODES).any(|item| item.value == mode);
        if component == ApiServer && has_mode && !process.has(flag) {
            let message = format!("{} needs --{flag} for the mode {mode}", component.program());
            checker.report(
                &[process.blame(MODES)],
                message,
                format!("give it --{flag}"),
            );
        } else if !has_mode && process.has(flag) && !process.has("authorization-config") {
            let message = format!("--{flag} needs the mode {mode}");
            checker.report(
                &[process.blame(flag)],
                message,
                "add it to --authorization-mode",
            );
        }
    }
}

fn needed_by_the_cluster(server: &Process, checker: &Checker<'_>) {
    let need = |flag: &str, user: &str| {
        if !is_set(server, flag) {
            let message = format!("kube-apiserver needs --{flag} for {user}");
            checker.report(&[server.blame(flag)], message, "leave it on");
        }
    };
    if checker.cluster.pools().next().is_some() {
        need("enable-bootstrap-token-auth", "pools");
    }
    if checker.cluster.network.kube_proxy.is_some() {
        need("allow-privileged", "kube-proxy");
    }
}

fn is_set(process: &Process, flag: &str) -> bool {
    process
        .value(flag)
        .is_some_and(|value| !value.is_empty() && parse_bool(&value) != Some(false))
}
