//! Every rule. docs/rules.md is generated from here.

use super::Check::{EachMachine, Once};
use super::{Check, Rule, cluster};
use crate::report::Severity;

const fn error(name: &'static str, check: Check, summary: &'static str) -> Rule {
    Rule { name, severity: Severity::Error, summary, check }
}

const fn warning(name: &'static str, check: Check, summary: &'static str) -> Rule {
    Rule { name, severity: Severity::Warning, summary, check }
}

pub const RULES: &[Rule] = &[
    error("duplicate-address", Once(cluster::duplicate_address), "Two nodes with one address."),
    error("bridge-on-several-nodes", Once(cluster::bridge), "The bridge network with more than one node, or a pool."),
    error(
        "endpoint-unreachable",
        Once(cluster::endpoint),
        "An endpoint that is a worker, a loopback address that others must use, or a control-plane node on another port.",
    ),
    warning("nothing-schedulable", Once(cluster::nothing_schedulable), "A cluster in which no node takes workloads."),
    warning(
        "etcd-even-members",
        Once(cluster::even_members),
        "An even number of etcd members, which survives no more failures than one fewer.",
    ),
    error(
        "etcd-no-founder",
        Once(cluster::no_founder),
        "Control-plane nodes that all wait to join an etcd that nobody founds.",
    ),
    error(
        "duplicate-taint",
        EachMachine(cluster::duplicate_taint),
        "Two taints with one key and effect, with which a node cannot register.",
    ),
    error(
        "pool-reserved-label",
        EachMachine(cluster::pool_label),
        "A pool with a label that a kubelet may not give itself.",
    ),
    //RULES
];
