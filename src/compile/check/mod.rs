//! The fourth stage runs a table of named rules over the finished plan. Built-in defaults are checked like the user's
//! input, and a value is checked whichever key has set it.

mod admission;
mod agreement;
mod appliance;
mod audit;
mod audit_reach;
mod baked_secrets;
mod balancer_pools;
mod checker;
mod cluster;
mod companions;
mod conflicts;
mod containerd;
mod containerd_keys;
mod contradictions;
mod controllers;
mod copied_spec;
mod dns;
mod duplicates;
mod durability;
mod encryption;
mod etcd;
pub mod expiry;
mod fields;
mod files;
mod gates;
mod host_paths;
mod image_sets;
mod imported;
mod kubelet;
mod markdown;
mod names;
mod needed_apis;
mod network_plugins;
mod node_masks;
mod node_network;
mod node_values;
mod os_image;
mod plugin_ranges;
mod ports;
mod probes;
mod pruning;
mod pulls;
mod ranges;
mod resources;
mod runtime;
mod secret_lines;
mod secret_search;
mod secret_words;
mod secrets;
mod security;
mod serving;
mod sizes;
mod static_pods;
mod system_pods;
mod table;
mod unenforced;
mod unserved_claims;
mod unserved_traffic;
mod values;
mod vip;

use jiff::Timestamp;
use rayon::prelude::*;

use super::Loaded;
use super::payload::Payloads;
use super::plan::{Plan, workloads};
use crate::model::PublicOutput;
use crate::report::{Invalid, suggestion};
use crate::spec::Audience;
use checker::Checker;
pub use markdown::markdown;
use table::{Check, RULES};

/// Makes a checker for each rule that is not waived.
fn checkers<'a>(
    plan: &'a Plan<'a>,
    now: Timestamp,
    audience: Audience,
) -> Vec<(&'static Check, Checker<'a>)> {
    let cluster = plan.context.cluster;
    RULES
        .iter()
        .filter(|rule| !cluster.waives(rule.name))
        .map(|rule| {
            let checker = Checker {
                rule: rule.name,
                severity: rule.severity,
                plan,
                cluster,
                now,
                audience,
            };
            (&rule.check, checker)
        })
        .collect()
}

pub fn run_on_payload(loaded: &Loaded, plan: &Plan<'_>, payload: &Payloads) {
    let has_base = (payload.all()).any(|(output, _)| matches!(output, PublicOutput::Base(_)));
    for (check, checker) in checkers(plan, loaded.now, loaded.audience) {
        match check {
            Check::OnPayload(check) => check(payload, &checker),
            Check::OnBakedSpec(check) if has_base => check(loaded, &checker),
            _ => {}
        }
    }
}

pub fn run(plan: &Plan<'_>, now: Timestamp, audience: Audience) {
    let (cluster, report) = (plan.context.cluster, plan.context.report);
    let checkers = checkers(plan, now, audience);
    for (check, checker) in &checkers {
        if let Check::Once(check) = check {
            check(plan, checker);
        }
    }
    plan.machines.par_iter().for_each(|machine| {
        for (check, checker) in &checkers {
            if let Check::EachMachine(check) = check {
                check(machine, checker);
            }
        }
    });
    for name in cluster.allow.iter().filter(|name| {
        !RULES
            .iter()
            .any(|rule| name.trim().eq_ignore_ascii_case(rule.name))
    }) {
        let fix = suggestion(name, RULES.iter().map(|rule| rule.name));
        let fix = fix.unwrap_or(
            "`kubebale schema --rules` lists them; a fault in the spec's form cannot be waived"
                .into(),
        );
        report.invalid(
            name.origin,
            Invalid::new(format!("there is no rule {:?}", name.value), fix),
        );
    }
}
