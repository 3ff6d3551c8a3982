//! The audit policy, its log and its webhook.

use std::cmp::Reverse;

use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::process::Mount;
use crate::compile::plan::{Content, MachinePlan};
use crate::model::Component::ApiServer;
use crate::report::{Origin, Sourced};
use crate::spec::{AuditPolicy, AuditProfile, Data, Value};

pub const FEATURE: Feature = Feature::new("audit", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    if plan.get(ApiServer).is_none() {
        return;
    }
    let (audit, feature) = (&plan.settings().audit, plan.feature);
    let policy = match &audit.policy {
        AuditPolicy::Whole(policy) => Value::from_json(policy, policy.origin),
        AuditPolicy::Composed {
            profile,
            groups,
            rules,
        } => compose(*profile, groups, rules, feature),
    };
    plan.configure_api_server(
        "audit-policy-file",
        feature,
        "audit-policy.yaml",
        Content::Document(policy),
    );
    if let Some(webhook) = &audit.webhook {
        let content = Content::Document(Value::from_json(webhook, webhook.origin));
        plan.configure_api_server(
            "audit-webhook-config-file",
            webhook.origin,
            "audit-webhook.conf",
            content,
        );
    }

    let mut server = plan.edit(ApiServer);
    server
        .set_from(
            "audit-log-path",
            audit.path.origin,
            audit.path.as_deref().unwrap_or("-"),
        )
        .set_from(
            "audit-log-maxage",
            audit.max_age_days.origin,
            audit.max_age_days,
        )
        .set_from(
            "audit-log-maxbackup",
            audit.max_files.origin,
            audit.max_files,
        )
        .set_from(
            "audit-log-maxsize",
            audit.max_size_mb.origin,
            audit.max_size_mb,
        );
    // The folder, because rotation renames the file.
    if let Some((folder, _)) = audit
        .path
        .as_deref()
        .and_then(|path| path.rsplit_once('/'))
        .filter(|(folder, _)| !folder.is_empty())
    {
        plan.edit_for(ApiServer, audit.path.origin).mount(
            "audit-log",
            folder,
            Mount::WritableFolder,
        );
    }
}

/// The first rule that matches a request decides.
fn compose(
    profile: Sourced<AuditProfile>,
    groups: &[(String, Sourced<AuditProfile>)],
    own: &[Value],
    feature: Origin,
) -> Value {
    let noise = [
        json!({ "level": "None", "resources": [{ "group": "", "resources": ["events"] }] }),
        json!({
            "level": "None",
            "userGroups": ["system:authenticated", "system:unauthenticated"],
            "nonResourceURLs": ["/api*", "/version", "/healthz", "/livez", "/readyz"],
        }),
    ];
    let mut rules = own.to_vec();
    rules.extend(noise.iter().map(|rule| Value::from_json(rule, feature)));
    let mut groups = groups.to_vec();
    groups.sort_by_key(|(_, profile)| Reverse(profile.value));
    for (group, profile) in groups {
        for mut rule in profile_rules(*profile) {
            rule["userGroups"] = json!([group]);
            rules.push(Value::from_json(&rule, profile.origin));
        }
    }
    rules.extend(
        profile_rules(*profile)
            .iter()
            .map(|rule| Value::from_json(rule, profile.origin)),
    );

    let header = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "metadata": { "name": "policy" },
        "omitManagedFields": true,
        "omitStages": ["RequestReceived"],
    });
    let mut policy = Value::from_json(&header, feature);
    policy.set("rules", Value::new(Data::List(rules), feature));
    policy
}

fn profile_rules(profile: AuditProfile) -> Vec<Json> {
    let sensitive = json!({
        "level": "Metadata",
        "resources": [
            { "group": "", "resources": ["secrets", "serviceaccounts/token"] },
            { "group": "authentication.k8s.io", "resources": ["tokenreviews"] },
        ],
    });
    let writes = json!({ "level": "RequestResponse", "verbs": ["update", "patch", "create", "delete", "deletecollection"] });
    let rest = |level: &str| json!({ "level": level });
    match profile {
        AuditProfile::None => vec![rest("None")],
        AuditProfile::Default => vec![rest("Metadata")],
        AuditProfile::WriteRequestBodies => vec![sensitive, writes, rest("Metadata")],
        AuditProfile::AllRequestBodies => vec![sensitive, rest("RequestResponse")],
    }
}
