//! Anonymous access and OIDC, through the API server's authentication file.

use serde_json::json;

use super::Feature;
use crate::compile::plan::{Content, MachinePlan};
use crate::model::Component::ApiServer;
use crate::spec::{Data, Value};

pub const FEATURE: Feature = Feature::new("authentication", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    let (settings, minor) = (
        &plan.settings().api_server,
        plan.context.cluster.version.minor,
    );
    let health_only = settings.health_only.unwrap_or(plan.feature.of(minor >= 32));
    if plan.get(ApiServer).is_none() || (!*health_only && settings.jwt.is_empty()) {
        return;
    }
    let version = match minor {
        ..=29 => "v1alpha1",
        30..=33 => "v1beta1",
        _ => "v1",
    };
    let header = json!({ "apiVersion": format!("apiserver.config.k8s.io/{version}"), "kind": "AuthenticationConfiguration" });
    let mut config = Value::from_json(&header, plan.feature);
    if *health_only {
        let paths = ["/healthz", "/livez", "/readyz"].map(|path| json!({ "path": path }));
        config.set(
            "anonymous",
            Value::from_json(
                &json!({ "enabled": true, "conditions": paths }),
                health_only.origin,
            ),
        );
        if minor == 31 {
            plan.edit(ApiServer)
                .gate("AnonymousAuthConfigurableEndpoints", true);
        }
    }
    if let Some(first) = settings.jwt.first() {
        config.set(
            "jwt",
            Value::new(Data::List(settings.jwt.clone()), first.origin),
        );
        if minor == 29 {
            plan.edit(ApiServer)
                .gate("StructuredAuthenticationConfiguration", true);
        }
    }
    plan.configure_api_server(
        "authentication-config",
        plan.feature,
        "authentication.yaml",
        Content::Document(config),
    );
}
