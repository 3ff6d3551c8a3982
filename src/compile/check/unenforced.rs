//! The rule that a NetworkPolicy has something to enforce it.

use super::{Checker, workloads};
use crate::compile::plan::{Plan, network_policy};

/// Words in the name of a chart that may turn out to hold an enforcer.
const TOPICS: [&str; 6] = [
    "cni",
    "netpol",
    "network",
    "networking",
    "policies",
    "policy",
];

pub fn policies(plan: &Plan<'_>, checker: &Checker<'_>) {
    let set = workloads::bootstrap_set(plan);
    let mut policies = workloads::objects(&set);
    policies.retain(|object| object.name.is("networking.k8s.io", "NetworkPolicy"));
    if policies.is_empty()
        || workloads::may_lack(plan, &TOPICS)
        || !workloads::first_control_plane(plan).is_some_and(network_policy::is_unenforced)
    {
        return;
    }
    let fix = format!(
        "run `kubebale init --addon network-policy`, or take the policy out; if an enforcer is installed \
         in another way, add \"{}\" to `allow`",
        network_policy::RULE
    );
    for policy in policies {
        let message = format!(
            "nothing will enforce {}, so its pods stay open",
            policy.name
        );
        checker.report(&[policy.origin], message, &fix);
    }
}
