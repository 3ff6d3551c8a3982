//! The rule that each API server reads what the others store, and accepts the tokens that they sign.

use super::Checker;
use crate::compile::plan::{Plan, Process};
use crate::model::Component::ApiServer;

const SHARED_FLAGS: [&str; 5] = [
    "encryption-provider-config",
    "etcd-prefix",
    "service-account-issuer",
    "api-audiences",
    "service-cluster-ip-range",
];

pub fn api_servers(plan: &Plan<'_>, checker: &Checker<'_>) {
    let mut servers = plan
        .machines
        .iter()
        .filter_map(|machine| Some((&machine.machine.name, machine.get(ApiServer)?)));
    let Some((first_name, first)) = servers.next() else {
        return;
    };
    for (name, other) in servers {
        for flag in SHARED_FLAGS {
            if values(first, flag) != values(other, flag) {
                let message =
                    format!("the API servers of {first_name} and {name} differ in --{flag}");
                let fix = "set it for all control-plane nodes alike";
                checker.report(&[other.blame(flag), first.blame(flag)], message, fix);
            }
        }
    }
}

fn values<'a>(server: &'a Process, flag: &'a str) -> Vec<&'a str> {
    server.items(flag).map(|item| item.value).collect()
}
