//! `appliance.secrets`: Secrets whose values each clone derives from its own root secret.

use serde_json::json;

use super::Feature;
use crate::compile::plan::{KeyRef, MachinePlan};
use crate::model::layout;

pub const FEATURE: Feature = Feature::new("appliance-secrets", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    let appliance = plan.context.cluster.appliance.iter();
    let (mut objects, mut fills) = (Vec::new(), Vec::new());
    for (index, secret) in appliance.flat_map(|it| &it.secrets).enumerate() {
        // A database keeps the password that it was started with, so no later build may change it.
        let labels = json!({ layout::CREATE_ONCE: "true" });
        let metadata =
            json!({ "name": secret.name, "namespace": secret.namespace, "labels": labels });
        objects.push(
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {} }),
        );
        for key in &secret.keys {
            let password = KeyRef::Password(format!("{}/{}/{key}", secret.namespace, secret.name));
            fills.push(password.base64_at(format!("/{index}/data/{key}")));
        }
    }
    // They follow the charts and manifests, which create their namespaces.
    if !objects.is_empty() {
        plan.bootstrap("60-secrets", objects, fills);
    }
}
