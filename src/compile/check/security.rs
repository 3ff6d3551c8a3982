//! The rule on settings that weaken the cluster.

use super::Checker;
use super::kubelet::setting;
use crate::compile::plan::go_syntax::parse_bool;
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component::{ApiServer, ControllerManager, Etcd, Kubelet};
use crate::report::Origin;

pub fn weakened(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let warn = |origin: Origin, what: &str| {
        checker.report(
            &[origin],
            what,
            "undo it, or waive `weakened` if it is meant",
        )
    };
    let is = |process: &Process, flag: &str, wanted: bool| {
        process
            .value(flag)
            .is_some_and(|value| parse_bool(&value) == Some(wanted))
    };
    for (&component, process) in &plan.processes {
        let has_item =
            |flag: &str, item: &str| process.items(flag).any(|listed| listed.value == item);
        let mut cases = vec![(
            "authorization-mode",
            has_item("authorization-mode", "AlwaysAllow"),
            "AlwaysAllow lets anyone do anything",
        )];
        match component {
            ApiServer => cases.extend([
                (
                    "enable-admission-plugins",
                    !has_item("enable-admission-plugins", "NodeRestriction"),
                    "without NodeRestriction, a kubelet can change any node",
                ),
                (
                    "authorization-mode",
                    process.has("authorization-mode") && !has_item("authorization-mode", "Node"),
                    "without the Node authorizer, kubelets have only the rights that you give them",
                ),
                (
                    "disable-admission-plugins",
                    has_item("disable-admission-plugins", "ServiceAccount"),
                    "without the plugin ServiceAccount, no pod gets a token",
                ),
                (
                    "encryption-provider-config",
                    !process.has("encryption-provider-config")
                        && process.blame("encryption-provider-config").span().is_some(),
                    "nothing is then encrypted at rest, and what was can no longer be read",
                ),
                (
                    "token-auth-file",
                    process.has("token-auth-file"),
                    "static tokens never expire",
                ),
                (
                    "requestheader-allowed-names",
                    !process.has("requestheader-allowed-names"),
                    "any front-proxy certificate can then act as any user",
                ),
            ]),
            ControllerManager => cases.push((
                "use-service-account-credentials",
                !is(process, "use-service-account-credentials", true),
                "the controllers then share one identity, which lacks most of their rights",
            )),
            Etcd => {
                for (origin, what) in super::etcd::unsafe_settings(process) {
                    warn(origin, what);
                }
            }
            Kubelet => cases.push((
                "anonymous-auth",
                is(process, "anonymous-auth", true),
                "the kubelet then takes anonymous requests",
            )),
            _ => {}
        }
        cases
            .into_iter()
            .filter(|case| case.1)
            .for_each(|(flag, _, what)| warn(process.blame(flag), what));
    }
    for (path, bad, what) in [
        (
            "authentication.anonymous.enabled",
            "true",
            "the kubelet then takes anonymous requests",
        ),
        (
            "authorization.mode",
            "AlwaysAllow",
            "AlwaysAllow lets anyone do anything",
        ),
    ] {
        plan.kubelet_config
            .find(path)
            .filter(|value| value.text().as_deref() == Some(bad))
            .inspect(|value| warn(value.origin, what));
    }
    if let Some(port) = setting(plan, "read-only-port", "readOnlyPort").filter(|port| **port != "0")
    {
        warn(port.origin, "the kubelet then shows its pods to anyone");
    }
    for group in checker
        .cluster
        .users
        .iter()
        .flat_map(|user| &user.groups)
        .filter(|group| group.value == "system:masters")
    {
        warn(
            group.origin,
            "nothing can take away the rights of a certificate in system:masters",
        );
    }
}
