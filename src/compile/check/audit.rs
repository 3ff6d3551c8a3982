//! Rules on the finished audit policy.

use serde_json::Value as Json;

use super::Checker;
use crate::compile::plan::MachinePlan;
use crate::format::yaml::{items, texts};
use crate::model::Component::ApiServer;
use crate::spec::{Data, Value};

const LEVELS: [&str; 4] = ["None", "Metadata", "Request", "RequestResponse"];
const STAGES: [&str; 4] = [
    "RequestReceived",
    "ResponseStarted",
    "ResponseComplete",
    "Panic",
];
const LISTS: [&str; 7] = [
    "users",
    "userGroups",
    "verbs",
    "namespaces",
    "nonResourceURLs",
    "omitStages",
    "resources",
];

/// The API server only warns of an unknown field, and a rule without that field matches more than was meant.
pub fn validity(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(policy) = plan.document(ApiServer, "audit-policy-file") else {
        return;
    };
    checker.only_fields(
        &policy,
        "an audit policy",
        &[
            "apiVersion",
            "kind",
            "metadata",
            "rules",
            "omitStages",
            "omitManagedFields",
        ],
    );
    let rules = policy.get("rules").map_or(&[][..], Value::items);
    if rules.is_empty() || policy.to_json()["apiVersion"] != "audit.k8s.io/v1" {
        checker.report(
            &[policy.origin],
            "an audit policy needs `apiVersion: audit.k8s.io/v1` and a rule",
            "to log nothing, use `profile = \"none\"`",
        );
    }
    for table in rules.iter().chain([&policy]) {
        for stage in texts(&table.to_json()["omitStages"]).filter(|stage| !STAGES.contains(stage)) {
            checker.report(
                &[table.origin],
                format!("{stage:?} is not an audit stage"),
                format!("use {}", STAGES.join(", ")),
            );
        }
    }
    for rule in rules {
        let json = rule.to_json();
        checker.only_fields(
            rule,
            "an audit rule",
            &[&LISTS[..], &["level", "omitManagedFields"]].concat(),
        );
        checker.only_lists(rule, &LISTS);
        if !LEVELS.iter().any(|level| json["level"] == *level) {
            checker.report(
                &[rule.get("level").unwrap_or(rule).origin],
                "an audit rule needs a valid `level`",
                format!("use {}", LEVELS.join(", ")),
            );
        }
        let urls: Vec<&str> = texts(&json["nonResourceURLs"]).collect();
        if !urls.is_empty()
            && ["resources", "namespaces"]
                .iter()
                .any(|field| !items(&json[field]).is_empty())
        {
            checker.report(
                &[rule.origin],
                "an audit rule cannot match both resources and other URLs",
                "make it two rules",
            );
        }
        for url in urls.iter().filter(|url| {
            **url != "*" && (!url.starts_with('/') || url.trim_end_matches('*').contains('*'))
        }) {
            checker.report(
                &[rule.origin],
                format!("{url:?} is not a path that an audit rule can match"),
                "start it with `/`, and use `*` only at its end",
            );
        }
        for group in rule.get("resources").map_or(&[][..], Value::items) {
            checker.only_fields(
                group,
                "an audit rule's resource",
                &["group", "resources", "resourceNames"],
            );
            checker.only_lists(group, &["resources", "resourceNames"]);
            if checker.cluster.catalog.verified && group.to_json()["group"] == "*" {
                let fix = "list each group, or leave `resources` out to match all";
                checker.report(
                    &[group.origin],
                    "an audit rule's group cannot be \"*\"",
                    fix,
                );
            }
            let named = group.get("resourceNames").is_some() && group.get("resources").is_none();
            if named
                || !matches!(group.data, Data::Table(_))
                || group.to_json()["group"]
                    .as_str()
                    .is_some_and(|name| name.contains('/'))
            {
                checker.report(
                    &[group.origin],
                    "this is not a group with its resources",
                    "write it as in { group = \"apps\", resources = [\"deployments\"] }",
                );
            }
        }
    }
}

struct Request {
    group: &'static str,
    resource: &'static str,
    verb: &'static str,
    /// The lowest level that logs the sensitive body.
    level: usize,
}

fn sensitive_requests() -> impl Iterator<Item = Request> {
    let secrets = [
        ("create", 2),
        ("update", 2),
        ("patch", 2),
        ("get", 3),
        ("list", 3),
        ("deletecollection", 3),
    ];
    secrets
        .into_iter()
        .map(|(verb, level)| Request {
            group: "",
            resource: "secrets",
            verb,
            level,
        })
        .chain([
            Request {
                group: "",
                resource: "serviceaccounts/token",
                verb: "create",
                level: 3,
            },
            Request {
                group: "authentication.k8s.io",
                resource: "tokenreviews",
                verb: "create",
                level: 2,
            },
        ])
}

/// Returns `None` if a rule never matches such a request. Otherwise it returns the names that the rule is limited to,
/// if any.
fn matched_names<'a>(rule: &'a Json, request: &Request) -> Option<Vec<&'a str>> {
    let allows = |field: &str, value: &str| {
        items(&rule[field]).is_empty() || texts(&rule[field]).any(|item| item == value)
    };
    let is_namespaced = request.group.is_empty();
    if !allows("verbs", request.verb)
        || !items(&rule["nonResourceURLs"]).is_empty()
        || !(is_namespaced || allows("namespaces", ""))
    {
        return None;
    }
    let (resource, part) = request
        .resource
        .split_once('/')
        .unwrap_or((request.resource, ""));
    let patterns = [
        "*".to_owned(),
        request.resource.to_owned(),
        format!("{resource}/*"),
        format!("*/{part}"),
    ];
    let fits = |entry: &&Json| {
        let group = entry["group"].as_str().unwrap_or_default();
        let listed = items(&entry["resources"]).is_empty()
            || texts(&entry["resources"])
                .any(|listed| patterns.iter().any(|pattern| pattern == listed));
        (group == request.group || group == "*") && listed
    };
    let names: Vec<Vec<&str>> = items(&rule["resources"])
        .iter()
        .filter(fits)
        .map(|entry| texts(&entry["resourceNames"]).collect())
        .collect();
    let is_unlimited = items(&rule["resources"]).is_empty() || names.iter().any(Vec::is_empty);
    if is_unlimited {
        Some(Vec::new())
    } else {
        (!names.is_empty()).then(|| names.concat())
    }
}

/// The first rule that matches decides, so a rule that logs bodies is safe only behind one that takes
/// all of its sensitive requests.
pub fn secrets(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(policy) = plan.document(ApiServer, "audit-policy-file") else {
        return;
    };
    let rules: Vec<_> = policy
        .get("rules")
        .map_or(&[][..], Value::items)
        .iter()
        .map(|rule| rule.origin.of(rule.to_json()))
        .collect();
    let covers = |earlier: &[&str], later: &[&str]| {
        earlier.is_empty() || (!later.is_empty() && later.iter().all(|item| earlier.contains(item)))
    };
    for (index, rule) in rules.iter().enumerate() {
        let level = LEVELS
            .iter()
            .position(|level| rule["level"] == *level)
            .unwrap_or(0);
        let leaks = |request: &Request| {
            let Some(names) = matched_names(rule, request).filter(|_| level >= request.level)
            else {
                return false;
            };
            !rules[..index].iter().any(|earlier| {
                let wider = |field: &&str| {
                    let (first, later): (Vec<_>, Vec<_>) = (
                        texts(&earlier[*field]).collect(),
                        texts(&rule[*field]).collect(),
                    );
                    covers(&first, &later)
                        || (*field == "userGroups" && first.contains(&"system:authenticated"))
                };
                matched_names(earlier, request).is_some_and(|first| covers(&first, &names))
                    && ["users", "userGroups", "namespaces"].iter().all(wider)
            })
        };
        let mut leaked: Vec<&str> = sensitive_requests()
            .filter(leaks)
            .map(|request| request.resource)
            .collect();
        leaked.dedup();
        if !leaked.is_empty() {
            let message = format!(
                "audit rule {} writes the bodies of {} into the log",
                index + 1,
                leaked.join(", ")
            );
            checker.report(
                &[rule.origin],
                message,
                "put a rule with `level = \"Metadata\"` for those resources before it",
            );
        }
    }
}
