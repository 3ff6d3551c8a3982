//! Rules on flags that need or exclude each other.

use super::Judge;
use super::values::{duration, truth};
use crate::compile::plan::{MachinePlan, Plan, Process};
use crate::model::Component::{self, ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};
use crate::report::Origin;
use crate::spec::labels::quantity;
use crate::spec::parse_ports;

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

/// With the first flag, the second must be there too.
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

/// A flag, the start of the names that it excludes, and the fix.
const CONFLICTS: &[(&str, &str, &str)] = &[
    (
        "authentication-config",
        "oidc-",
        "move the provider into `api-server.jwt`",
    ),
    (
        "authorization-config",
        "authorization-mode",
        "add `authorization-mode` to `remove-args`",
    ),
    (
        "authorization-config",
        "authorization-webhook-",
        "describe the webhook in that file",
    ),
    (
        "admission-control",
        "enable-admission-plugins",
        "use [api-server.admission.plugins]",
    ),
    (
        "service-account-signing-endpoint",
        "service-account-signing-key-file",
        "add the key's flag to `remove-args`",
    ),
    (
        "service-account-signing-endpoint",
        "service-account-key-file",
        "add the key's flag to `remove-args`",
    ),
    (
        "node-cidr-mask-size",
        "node-cidr-mask-size-",
        "use `node-mask-ipv4` and `node-mask-ipv6` in [network]",
    ),
];

fn is_set(process: &Process, flag: &str) -> bool {
    process
        .value(flag)
        .is_some_and(|value| !value.is_empty() && truth(&value) != Some(false))
}

pub fn companions(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    for (&component, process) in &plan.processes {
        let (program, lacks) = (component.program(), |flag: &str| !process.has(flag));
        let missing = |origins: &[Origin], reason: &str, flag: &str| {
            judge.found(
                origins,
                format!("{program} needs --{flag}{reason}"),
                format!("give it --{flag}"),
            );
        };
        let mut required: Vec<&str> = REQUIRED
            .iter()
            .filter(|(owner, _)| *owner == component)
            .flat_map(|(_, flags)| *flags)
            .copied()
            .collect();
        if component == ApiServer && lacks("service-account-signing-endpoint") {
            required.extend([
                "service-account-key-file",
                "service-account-signing-key-file",
            ]);
        }
        required.extend((component == Scheduler && lacks("config")).then_some("kubeconfig"));
        required
            .into_iter()
            .filter(|flag| lacks(flag))
            .for_each(|flag| missing(&[process.blame(flag)], "", flag));
        // The kubelet's file may hold the other half of a pair.
        let pairs = COMPANIONS
            .iter()
            .filter(|(flag, _)| component != Kubelet || !flag.starts_with("tls-"));
        for (flag, needed) in pairs.filter(|(flag, needed)| is_set(process, flag) && lacks(needed))
        {
            missing(
                &[process.blame(flag), process.blame(needed)],
                &format!(" with --{flag}"),
                needed,
            );
        }
        for (mode, flag) in [
            ("Webhook", "authorization-webhook-config-file"),
            ("ABAC", "authorization-policy-file"),
        ] {
            let has_mode = process
                .items("authorization-mode")
                .any(|item| item.value == mode);
            if component == ApiServer && has_mode && lacks(flag) {
                missing(
                    &[process.blame("authorization-mode")],
                    &format!(" for the mode {mode}"),
                    flag,
                );
            } else if !has_mode && !lacks(flag) && lacks("authorization-config") {
                judge.found(
                    &[process.blame(flag)],
                    format!("--{flag} needs the mode {mode}"),
                    "add it to --authorization-mode",
                );
            }
        }
    }
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    for (flag, is_needed, by) in [
        (
            "enable-bootstrap-token-auth",
            judge.cluster.pools().next().is_some(),
            "pools",
        ),
        (
            "allow-privileged",
            judge.cluster.network.kube_proxy.is_some(),
            "kube-proxy",
        ),
    ] {
        if is_needed && !is_set(server, flag) {
            judge.found(
                &[server.blame(flag)],
                format!("kube-apiserver needs --{flag} for {by}"),
                "leave it on",
            );
        }
    }
}

/// Each API server must read what the others store, and accept the tokens that they sign.
pub fn agreement(plan: &Plan<'_>, judge: &Judge<'_>) {
    let mut servers = plan
        .machines
        .iter()
        .filter_map(|machine| Some((&machine.machine.name, machine.get(ApiServer)?)));
    let Some((first_name, first)) = servers.next() else {
        return;
    };
    for (name, other) in servers {
        for flag in [
            "encryption-provider-config",
            "etcd-prefix",
            "service-account-issuer",
            "api-audiences",
            "service-cluster-ip-range",
        ] {
            if !first
                .items(flag)
                .map(|item| item.value)
                .eq(other.items(flag).map(|item| item.value))
            {
                let message =
                    format!("the API servers of {first_name} and {name} differ in --{flag}");
                judge.found(
                    &[other.blame(flag), first.blame(flag)],
                    message,
                    "set it for all control-plane nodes alike",
                );
            }
        }
    }
}

pub fn conflicts(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    for (&component, process) in &plan.processes {
        let clash = |one: &str, other: &str, fix: &str| {
            let message = format!(
                "{} refuses --{other} together with --{one}",
                component.program()
            );
            judge.found(&[process.blame(other), process.blame(one)], message, fix);
        };
        for (flag, prefix, fix) in CONFLICTS.iter().filter(|(flag, ..)| process.has(flag)) {
            process
                .flags
                .keys()
                .filter(|other| other.starts_with(prefix))
                .for_each(|other| clash(flag, other, fix));
        }
        let has_anonymous = || {
            plan.document(ApiServer, "authentication-config")
                .is_some_and(|config| config.get("anonymous").is_some())
        };
        if component == ApiServer && process.has("anonymous-auth") && has_anonymous() {
            clash(
                "authentication-config",
                "anonymous-auth",
                "remove it, and use `api-server.anonymous`",
            );
        }
        if component == Etcd
            && process.has("cipher-suites")
            && process
                .value("tls-min-version")
                .is_some_and(|version| *version == "TLS1.3")
        {
            clash(
                "tls-min-version",
                "cipher-suites",
                "use `profile = \"modern\"` in [tls]",
            );
        }
        for plugin in process.items("enable-admission-plugins") {
            if let Some(other) = process
                .items("disable-admission-plugins")
                .find(|other| other.value == plugin.value)
            {
                let fix = "use [api-server.admission.plugins], which keeps both lists";
                judge.found(
                    &[other.origin, plugin.origin],
                    format!("the plugin {plugin} is both enabled and disabled"),
                    fix,
                );
            }
        }
        let modes: Vec<_> = process.items("authorization-mode").collect();
        if let Some((_, twice)) = modes.iter().enumerate().find(|(index, mode)| {
            modes[..*index]
                .iter()
                .any(|other| other.value == mode.value)
        }) {
            judge.found(
                &[twice.origin],
                format!("the authorization mode {twice} is listed twice"),
                "list it once",
            );
        }
        if component == Etcd {
            etcd_conflicts(process, judge);
        }
        const NODE_PORT: &str = "kubernetes-service-node-port";
        let node_ports = process
            .value("service-node-port-range")
            .and_then(|range| parse_ports(&range).ok());
        if u16::try_from(number(process, NODE_PORT, 0))
            .is_ok_and(|port| port > 0 && !node_ports.unwrap_or(30000..=32767).contains(&port))
        {
            judge.found(
                &[process.blame(NODE_PORT)],
                "this port is not among the node ports",
                "choose one in `network.node-ports`",
            );
        }
        let seconds = |flag: &str, default| {
            process
                .value(flag)
                .and_then(|value| duration(&value))
                .unwrap_or(default)
        };
        let (lease, renew) = ("leader-elect-lease-duration", "leader-elect-renew-deadline");
        if seconds(lease, 15.0) <= seconds(renew, 10.0)
            || seconds(renew, 10.0) <= 1.2 * seconds("leader-elect-retry-period", 2.0)
        {
            let origins =
                [lease, renew, "leader-elect-retry-period"].map(|flag| process.blame(flag));
            judge.found(
                &origins,
                "a lease must outlast its renew deadline, and that 1.2 retry periods",
                "set all three; the defaults are 15s, 10s and 2s",
            );
        }
        for (resource, limit) in &process.limits {
            if let Some(request) = process
                .requests
                .get(resource)
                .filter(|request| quantity(request).ok() > quantity(limit).ok())
            {
                let message = format!(
                    "{} requests {request} of {resource}, above its limit of {limit}",
                    component.program()
                );
                judge.found(
                    &[limit.origin, request.origin],
                    message,
                    "raise the limit, or lower `resources.requests`",
                );
            }
        }
    }
}

fn number(process: &Process, flag: &str, default: u64) -> u64 {
    process
        .value(flag)
        .and_then(|value| value.parse().ok())
        .unwrap_or(default)
}

fn etcd_conflicts(etcd: &Process, judge: &Judge<'_>) {
    if number(etcd, "election-timeout", 1000) / 5 < number(etcd, "heartbeat-interval", 100) {
        let origins = ["heartbeat-interval", "election-timeout"].map(|flag| etcd.blame(flag));
        let fix = "set both; the defaults are 1000 and 100";
        judge.found(
            &origins,
            "etcd's election timeout must span five heartbeats",
            fix,
        );
    }
    for (name, value) in etcd.env.iter() {
        let flag = name
            .strip_prefix("ETCD_")
            .map(|rest| rest.to_lowercase().replace('_', "-"));
        if let Some(flag) = flag.filter(|flag| etcd.has(flag)) {
            let message = format!("etcd refuses {name} together with --{flag}");
            judge.found(&[value.origin], message, "set the flag in [etcd.args]");
        }
    }
}

/// The kubelet's probes and the local proxy's checks carry no credentials.
pub fn probes(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    let (fix, minor) = (
        "remove it; from 1.32, `anonymous = \"health\"` opens only the health paths",
        judge.cluster.version.minor,
    );
    let locked = |origin, cause: &str, fix: &str| {
        judge.found(
            &[origin],
            format!("{cause}, so the anonymous probes fail and the pod restarts for ever"),
            fix,
        )
    };
    if server
        .value("anonymous-auth")
        .is_some_and(|value| truth(&value) == Some(false))
    {
        locked(
            server.blame("anonymous-auth"),
            "--anonymous-auth is off",
            fix,
        );
    }
    if let Some(anonymous) = plan
        .document(ApiServer, "authentication-config")
        .as_ref()
        .and_then(|config| config.get("anonymous"))
    {
        let settings = anonymous.to_json();
        let paths = crate::format::yaml::items(&settings["conditions"]);
        let is_open = |path: &str| {
            paths.is_empty() || paths.iter().any(|condition| condition["path"] == path)
        };
        if minor < 31 {
            judge.found(
                &[anonymous.origin],
                format!("1.{minor} cannot limit anonymous access to some paths"),
                "use `anonymous = \"all\"`, or 1.32",
            );
        } else if settings["enabled"] != true || !is_open("/livez") || !is_open("/readyz") {
            locked(
                anonymous.origin,
                "the authentication file closes /livez or /readyz",
                "open both",
            );
        }
    }
    let modes: Vec<&str> = server
        .items("authorization-mode")
        .map(|mode| mode.value)
        .collect();
    if !server.has("authorization-config")
        && !modes.is_empty()
        && !modes
            .iter()
            .any(|mode| ["RBAC", "AlwaysAllow", "Webhook", "ABAC"].contains(mode))
    {
        locked(
            server.blame("authorization-mode"),
            "no authorizer admits them",
            "keep RBAC among the modes",
        );
    }
    const OPEN: &str = "authorization-always-allow-paths";
    for (process, probes) in [ControllerManager, Scheduler]
        .into_iter()
        .filter_map(|component| plan.get(component).zip(plan.probes(component)))
    {
        let is_open = |path: &str| {
            process.items(OPEN).any(|open| {
                open.strip_suffix('*')
                    .map_or(open.value == path, |start| path.starts_with(start))
            })
        };
        if process.flags.contains_key(OPEN) && !is_open(probes.live) {
            judge.suspect(
                &[process.blame(OPEN)],
                format!(
                    "the probe of {} then fails whenever the API is down",
                    probes.live
                ),
                "keep that path in the list",
            );
        }
    }
}
