//! The API server's warning to whoever writes a NetworkPolicy that nothing will enforce.

use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::{MachinePlan, Process, network_policy};
use crate::model::Component::ApiServer;
use crate::model::layout::POLICY_WARNING;

pub const FEATURE: Feature = Feature::new("policy-warning", edit);

const VERSION: &str = "admissionregistration.k8s.io/v1";
const MESSAGE: &str = "nothing in this cluster enforces a NetworkPolicy, so its pods stay open; \
                       add an enforcer with `kubebale init --addon network-policy`";

fn edit(plan: &mut MachinePlan<'_>) {
    // 1.29 needs a gate and a beta API, and a warning is not worth restarting its API servers.
    let is_served = plan.context.cluster.version.minor >= 30
        && (plan.get(ApiServer)).is_some_and(|server| !may_hide_policies(server));
    if !is_served || !network_policy::is_unenforced(plan) {
        return;
    }
    let policy = json!({
        "failurePolicy": "Ignore",
        "matchConstraints": {
            "resourceRules": [{ "apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["networkpolicies"] }],
        },
        "validations": [{ "expression": "false", "message": MESSAGE }],
    });
    let binding = json!({ "policyName": POLICY_WARNING, "validationActions": ["Warn"] });
    let object = |kind: &str, spec: Json| json!({ "apiVersion": VERSION, "kind": kind, "metadata": { "name": POLICY_WARNING }, "spec": spec });
    let objects = vec![
        object("ValidatingAdmissionPolicy", policy),
        object("ValidatingAdmissionPolicyBinding", binding),
    ];
    plan.bootstrap("16-policy-warning", objects, Vec::new());
}

/// An object that the server does not serve would fail the whole set.
fn may_hide_policies(server: &Process) -> bool {
    server.items("runtime-config").any(|item| {
        let (key, value) = item.value.split_once('=').unwrap_or((item.value, ""));
        let key = key.trim();
        let covers = ["api/all", "api/ga", VERSION].contains(&key)
            || key.starts_with(&format!("{VERSION}/validatingadmissionpolic"));
        covers && value.trim().starts_with(['f', 'F', '0'])
    })
}
