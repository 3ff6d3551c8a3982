//! The fourth stage: a table of named rules, run over the finished plan. Built-in defaults meet the same
//! rules as the user's input, and a value meets them by whatever key it was set.

mod admission;
mod agreement;
mod appliance;
mod audit;
mod audit_reach;
mod baked_secrets;
mod balancer_pools;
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
mod names;
mod needed_apis;
mod network_plugins;
mod node_masks;
mod node_network;
mod os_image;
mod own_pods;
mod own_values;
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
use super::plan::{MachinePlan, Plan, workloads};
use crate::model::PublicOutput;
use crate::report::{Finding, Invalid, Origin, Severity, suggestion};
use crate::spec::{Audience, Cluster};
pub use table::RULES;

pub struct Rule {
    pub name: &'static str,
    pub severity: Severity,
    pub summary: &'static str,
    check: Check,
}

enum Check {
    Once(fn(&Plan<'_>, &Judge<'_>)),
    EachMachine(fn(&MachinePlan<'_>, &Judge<'_>)),
    /// It needs to know what the bases and the image sets hold.
    OnPayload(fn(&Payloads, &Judge<'_>)),
    /// It judges what a base would hold of the spec. A clone builds no base, so its site may give secrets.
    OnBakedSpec(fn(&Loaded, &Judge<'_>)),
}

/// What a rule reports through.
pub struct Judge<'a> {
    rule: &'a Rule,
    plan: &'a Plan<'a>,
    cluster: &'a Cluster,
    /// The clock decides findings, and never bytes.
    now: Timestamp,
    audience: Audience,
}

impl Judge<'_> {
    fn found(&self, origins: &[Origin], message: impl Into<String>, fix: impl Into<String>) {
        self.report(self.rule.severity, origins, message.into(), fix.into());
    }

    /// For a fault that is only likely.
    fn suspect(&self, origins: &[Origin], message: impl Into<String>, fix: impl Into<String>) {
        self.report(Severity::Warning, origins, message.into(), fix.into());
    }

    fn report(&self, severity: Severity, origins: &[Origin], message: String, fix: String) {
        let mut origins = origins.to_vec();
        if origins.iter().all(|origin| origin.span().is_none()) {
            // A finding about defaults still needs a place in the spec.
            let name = self.cluster.name.origin;
            origins.push(if name == Origin::Rejected {
                self.cluster.tree.key
            } else {
                name
            });
        }
        self.plan.context.report.add(Finding {
            origins,
            severity,
            rule: self.rule.name,
            message,
            fix,
        });
    }
}

/// One for each rule that is not waived.
fn judges<'a>(plan: &'a Plan<'a>, now: Timestamp, audience: Audience) -> Vec<Judge<'a>> {
    let cluster = plan.context.cluster;
    RULES
        .iter()
        .filter(|rule| !cluster.waives(rule.name))
        .map(|rule| Judge {
            rule,
            plan,
            cluster,
            now,
            audience,
        })
        .collect()
}

pub fn run_on_payload(loaded: &Loaded, plan: &Plan<'_>, payload: &Payloads) {
    let has_base = (payload.all()).any(|(output, _)| matches!(output, PublicOutput::Base(_)));
    for judge in judges(plan, loaded.now, loaded.audience) {
        match judge.rule.check {
            Check::OnPayload(check) => check(payload, &judge),
            Check::OnBakedSpec(check) if has_base => check(loaded, &judge),
            _ => {}
        }
    }
}

pub fn run(plan: &Plan<'_>, now: Timestamp, audience: Audience) {
    let (cluster, report) = (plan.context.cluster, plan.context.report);
    let judges = judges(plan, now, audience);
    for judge in &judges {
        if let Check::Once(check) = judge.rule.check {
            check(plan, judge);
        }
    }
    plan.machines.par_iter().for_each(|machine| {
        for judge in &judges {
            if let Check::EachMachine(check) = judge.rule.check {
                check(machine, judge);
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

pub fn markdown() -> String {
    let mut page = String::from(
        "# Rules\n\nGenerated by `kubebale schema --rules`.\n\n\
         Rules run on the finished plan, so a value meets them whether it comes from a default, a key of its own or \
         raw `args`. An error stops `check` and `build`; a warning stops only `check --strict`. Where a rule cannot \
         be sure, as with a name that an [unverified catalog](catalogs.md) lacks, its error is a warning. \
         `allow = [\"NAME\"]` at the top of the spec waives a rule.\n\n\
         Faults in the spec's form cannot be waived. They are reported as `syntax`, `import`, `unknown-key`, \
         `missing-key`, `wrong-type`, `invalid-value`, `conflict`, `unreadable-file`, `key-mismatch`, `template`, \
         `payload`, `chart`, `site` and `lock`.\n\n\
         | Rule | Severity | Finds |\n| --- | --- | --- |\n",
    );
    for rule in RULES {
        let severity = if rule.severity == Severity::Error {
            "error"
        } else {
            "warning"
        };
        page += &format!("| `{}` | {severity} | {} |\n", rule.name, rule.summary);
    }
    page
}
