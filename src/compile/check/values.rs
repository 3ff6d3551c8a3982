//! Rules on the values of flags: their types, enumerations and limits.

use std::ops::RangeInclusive;

use super::Checker;
use crate::catalog;
use crate::compile::plan::go_syntax::{duration, mismatch, parse_bool};
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component;
use crate::model::Component::{ApiServer, Etcd, Kubelet};
use crate::report::{Sourced, suggestion};
use crate::spec::CIPHERS;

const TLS_VERSIONS: &[&str] = &[
    "VersionTLS10",
    "VersionTLS11",
    "VersionTLS12",
    "VersionTLS13",
];

const AUDIT_MODES: &[&str] = &["batch", "blocking", "blocking-strict"];

/// The values that a flag or a field of the kubelet accepts. In a list, each item must be one of them.
pub(super) fn choices(component: Component, name: &str) -> Option<&'static [&'static str]> {
    Some(match (component, name) {
        (Etcd, "tls-min-version" | "tls-max-version") => &["TLS1.2", "TLS1.3"],
        (Etcd, "log-level") => &["debug", "info", "warn", "error", "dpanic", "panic", "fatal"],
        (Etcd, "auto-compaction-mode") => &["periodic", "revision"],
        (Etcd, "initial-cluster-state") => &["new", "existing"],
        (Etcd, "metrics") => &["basic", "extensive"],
        (Kubelet, "authorization-mode" | "authorization.mode") => &["AlwaysAllow", "Webhook"],
        (_, "authorization-mode") => &[
            "AlwaysAllow",
            "AlwaysDeny",
            "ABAC",
            "Webhook",
            "RBAC",
            "Node",
        ],
        (_, "tls-min-version" | "tlsMinVersion") => TLS_VERSIONS,
        (_, "logging-format" | "logging.format") => &["text", "json"],
        (_, "audit-log-format") => &["json", "legacy"],
        (_, "audit-log-mode" | "audit-webhook-mode") => AUDIT_MODES,
        (_, "audit-log-version" | "audit-webhook-version") => &["audit.k8s.io/v1"],
        (_, "authentication-token-webhook-version" | "authorization-webhook-version") => {
            &["v1", "v1beta1"]
        }
        (_, "endpoint-reconciler-type") => &["lease", "master-count", "none"],
        (_, "storage-backend") => &["etcd3"],
        (_, "storage-media-type") => &[
            "application/json",
            "application/yaml",
            "application/vnd.kubernetes.protobuf",
        ],
        (_, "kubelet-preferred-address-types") => &[
            "Hostname",
            "InternalDNS",
            "InternalIP",
            "ExternalDNS",
            "ExternalIP",
        ],
        (_, "leader-elect-resource-lock") => &["leases"],
        (_, "cidr-allocator-type") => &["RangeAllocator", "CloudAllocator"],
        (_, "cgroup-driver" | "cgroupDriver") => &["systemd", "cgroupfs"],
        (_, "hairpin-mode" | "hairpinMode") => &["promiscuous-bridge", "hairpin-veth", "none"],
        (_, "cpu-manager-policy" | "cpuManagerPolicy") => &["none", "static"],
        (_, "memory-manager-policy" | "memoryManagerPolicy") => &["None", "Static"],
        (_, "topology-manager-policy" | "topologyManagerPolicy") => {
            &["none", "best-effort", "restricted", "single-numa-node"]
        }
        (_, "topology-manager-scope" | "topologyManagerScope") => &["container", "pod"],
        (Kubelet, "kind") => &["KubeletConfiguration"],
        (Kubelet, "apiVersion") => &["kubelet.config.k8s.io/v1beta1"],
        (_, "memorySwap.swapBehavior") => &["NoSwap", "LimitedSwap", "UnlimitedSwap"],
        _ => return None,
    })
}

/// The numbers that a flag or a kubelet's field can take, where its type allows more.
pub(super) fn bounds(component: Component, name: &str) -> Option<RangeInclusive<f64>> {
    Some(match (component, name) {
        (ApiServer, "secure-port") | (Kubelet, "port") => 1.0..=65535.0,
        (_, "secure-port" | "healthz-port" | "healthzPort" | "read-only-port" | "readOnlyPort") => {
            0.0..=65535.0
        }
        (Kubelet, "container-log-max-files" | "containerLogMaxFiles") => 2.0..=f64::from(i32::MAX),
        (Kubelet, "max-pods" | "maxPods") => 0.0..=f64::from(i32::MAX),
        (_, "goaway-chance") => 0.0..=0.02,
        (_, "oom-score-adj" | "oomScoreAdj") => -1000.0..=1000.0,
        (
            _,
            "image-gc-high-threshold"
            | "image-gc-low-threshold"
            | "imageGCHighThresholdPercent"
            | "imageGCLowThresholdPercent",
        ) => 0.0..=100.0,
        (
            _,
            "max-requests-inflight"
            | "max-mutating-requests-inflight"
            | "min-request-timeout"
            | "audit-log-maxage"
            | "audit-log-maxbackup"
            | "audit-log-maxsize"
            | "pods-per-core"
            | "podsPerCore"
            | "registry-qps"
            | "registryPullQPS"
            | "event-qps"
            | "eventRecordQPS"
            | "max-open-files"
            | "maxOpenFiles"
            | "kubeAPIQPS"
            | "kubeAPIBurst",
        ) => 0.0..=f64::INFINITY,
        _ => return None,
    })
}

/// Describes the form that a flag needs beyond its type, if `text` has another. For a list, `text` is one item.
fn malformed(name: &str, text: &str, minor: u16) -> Option<&'static str> {
    let (fits, wanted) = match name {
        "emulated-version" => {
            let of_kubernetes = text.split(',').find_map(|item| {
                item.strip_prefix("kube=")
                    .or((!item.contains('=')).then_some(item))
            });
            let emulated = of_kubernetes?
                .trim()
                .trim_start_matches('v')
                .strip_prefix("1.")
                .and_then(|rest| rest.parse::<u16>().ok());
            let range = minor.saturating_sub(3).max(31)..=minor;
            (
                emulated.is_some_and(|emulated| range.contains(&emulated)),
                "this minor or one of the three before it, from 1.31",
            )
        }
        "runtime-config" => {
            let (key, on) = text.split_once('=').unwrap_or((text, "true"));
            (
                (key.contains('/') || key.trim() == "v1")
                    && (on.is_empty() || parse_bool(on.trim()).is_some()),
                "group/version=true or false",
            )
        }
        "service-account-max-token-expiration" => (
            duration(text).is_some_and(|seconds| seconds == 0.0 || seconds >= 3600.0),
            "an hour or more",
        ),
        "oidc-issuer-url" => (text.starts_with("https://"), "an https URL"),
        "watch-cache-sizes" => (
            text.split_once('#')
                .is_some_and(|(_, size)| size.parse::<u32>().is_ok()),
            "resource#size",
        ),
        "auto-compaction-retention" => (
            text.parse::<u64>().is_ok() || duration(text).is_some(),
            "a number, or a duration in units up to h",
        ),
        _ => return None,
    };
    (!fits).then_some(wanted)
}

impl Checker<'_> {
    pub(super) fn within_limits(
        &self,
        component: Component,
        name: &str,
        shown: &str,
        value: Sourced<&str>,
    ) {
        if let Some(wanted) = malformed(name, &value, self.cluster.version.minor) {
            self.report(
                &[value.origin],
                format!("{shown} cannot be {:?}", value.value),
                format!("give it {wanted}"),
            );
        }
        if let Some(choices) =
            choices(component, name).filter(|choices| !choices.contains(&value.value))
        {
            let fix = suggestion(&value, choices.iter().copied())
                .unwrap_or(format!("use one of {}", choices.join(", ")));
            self.report(
                &[value.origin],
                format!("{shown} cannot be {:?}", value.value),
                fix,
            );
        }
        if let Some((range, _)) = bounds(component, name)
            .zip(value.parse::<f64>().ok())
            .filter(|(range, number)| !range.contains(number))
        {
            let end = if range.end().is_finite() {
                format!(" to {}", range.end())
            } else {
                " up".into()
            };
            let (message, fix) = (
                format!("{shown} cannot be {value}"),
                format!("use a number from {}{end}", range.start()),
            );
            // Before 1.31 the API server starts without checking these.
            let is_unchecked = self.cluster.version.minor < 31
                && (name.contains("request") || name == "goaway-chance");
            if is_unchecked {
                self.warn(&[value.origin], message, fix)
            } else {
                self.report(&[value.origin], message, fix)
            }
        }
    }
}

/// A flag's type, and whether it repeats.
fn declared<'a>(
    checker: &Checker<'a>,
    component: Component,
    name: &str,
) -> Option<(&'a str, bool)> {
    match component {
        Etcd => catalog::etcd_flag(name).map(|flag| (flag.kind, false)),
        _ => checker
            .cluster
            .catalog
            .flags
            .get(component.program())?
            .get(name)
            .map(|flag| (&*flag.kind, flag.repeats || flag.kind == "unknown")),
    }
}

pub fn flag_values(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (&component, process) in &plan.processes {
        for (name, flag) in &process.flags {
            let Some((kind, repeats)) = declared(checker, component, name) else {
                continue;
            };
            let kind = if name == "feature-gates" {
                "mapStringBool"
            } else {
                kind
            };
            let shown = format!("{}'s --{name}", component.program());
            let values = flag.occurrences();
            for value in &values {
                if let Some(wanted) = mismatch(kind, value) {
                    checker.report(
                        &[value.origin],
                        format!("{shown} cannot be {:?}", value.value),
                        format!("give it {wanted}"),
                    );
                } else if value.len() > 131_000 {
                    checker.report(
                        &[value.origin],
                        format!("{shown} is longer than Linux lets an argument be"),
                        "keep it below 128 KiB",
                    );
                }
            }
            if repeats || name == "runtime-config" {
                flag.items()
                    .for_each(|item| checker.within_limits(component, name, &shown, item));
            } else if let Some(value) = values.last().filter(|value| !value.is_empty()) {
                checker.within_limits(component, name, &shown, value.origin.of(value));
            }
        }
    }
}

pub fn repeated_flags(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (&component, process) in &plan.processes {
        for (name, flag) in process.flags.iter().filter(|(name, _)| {
            declared(checker, component, name).is_some_and(|(_, repeats)| !repeats)
        }) {
            if flag.occurrences().len() > 1 {
                let fix = "give one value; if the flag takes a comma list, write that as one text";
                checker.report(
                    &[flag.origin],
                    format!("{} keeps only the last --{name}", component.program()),
                    fix,
                );
            }
        }
    }
}

const OTHER_CIPHERS: [&str; 9] = [
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_RC4_128_SHA",
];

pub fn ciphers(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let listed = |process: &Process| -> Vec<_> {
        process
            .items("tls-cipher-suites")
            .chain(process.items("cipher-suites"))
            .map(|name| name.map(str::to_owned))
            .collect()
    };
    let kubelets = plan
        .kubelet_config
        .get("tlsCipherSuites")
        .map_or(&[][..], |list| list.items());
    let kubelets = kubelets
        .iter()
        .filter_map(|name| Some(name.origin.of(name.text()?)))
        .collect();
    for list in plan.processes.values().map(listed).chain([kubelets]) {
        let known = || CIPHERS.into_iter().chain(OTHER_CIPHERS);
        for name in list
            .iter()
            .filter(|name| !known().any(|known| known == name.value))
        {
            let fix = suggestion(name, known()).unwrap_or(
                "use IANA's names, as in TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256".into(),
            );
            checker.report(
                &[name.origin],
                format!("Go has no cipher suite {name}"),
                fix,
            );
        }
        if let Some(first) = list.first().filter(|_| {
            !list
                .iter()
                .any(|name| CIPHERS[..2].contains(&name.as_str()))
        }) {
            checker.report(
                &[first.origin],
                "HTTP/2 needs a cipher suite that this list lacks",
                format!("add {}", CIPHERS[0]),
            );
        } else if let Some(first) = list
            .first()
            .filter(|_| !list.iter().any(|name| name.contains("ECDSA")))
        {
            checker.warn(
                &[first.origin],
                "with these suites, no TLS 1.2 client can use the cluster's ECDSA certificates",
                format!("add {}", CIPHERS[0]),
            );
        }
    }
}
