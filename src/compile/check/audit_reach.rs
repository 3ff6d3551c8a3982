//! The rule on audit rules that the API server accepts, but that no request ever matches.

use serde_json::Value as Json;

use super::Checker;
use super::resources::{self, Unknown};
use crate::compile::plan::MachinePlan;
use crate::format::yaml::{items, texts};
use crate::model::Component::ApiServer;
use crate::report::Invalid;
use crate::spec::Value;

const RESOURCE_VERBS: [&str; 9] = [
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
    "proxy",
];

/// Requests for other URLs have their HTTP method as their verb.
const URL_VERBS: [&str; 4] = ["post", "put", "head", "options"];

/// The lists whose items are compared exactly, without wildcards.
const LITERAL_LISTS: [&str; 4] = ["users", "userGroups", "namespaces", "verbs"];

pub fn unmatched(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(policy) = plan.document(ApiServer, "audit-policy-file") else {
        return;
    };
    let rules = policy.get("rules").map_or(&[][..], Value::items);
    if rules.iter().all(|rule| rule.origin.span().is_none()) {
        return;
    }
    let all: Vec<Json> = rules.iter().map(Value::to_json).collect();
    for (index, (rule, json)) in rules.iter().zip(&all).enumerate() {
        if rule.origin.span().is_none() {
            continue;
        }
        let mut faults = wildcards(json);
        faults.extend(verbs(json));
        faults.extend(items(&json["resources"]).iter().flat_map(resource_names));
        faults.extend(shadowed(json, &all[..index]));
        for fault in faults {
            let message = format!("in audit rule {}, {}", index + 1, fault.problem);
            checker.report(&[rule.origin], message, fault.fix);
        }
    }
}

fn wildcards(rule: &Json) -> Vec<Invalid> {
    let mut faults = Vec::new();
    for list in LITERAL_LISTS {
        for item in texts(&rule[list]).filter(|item| item.contains('*')) {
            faults.push(Invalid::new(
                format!("{item:?} matches nothing: `{list}` has no wildcards"),
                "write each name, or leave the list out to match all",
            ));
        }
    }
    faults
}

fn verbs(rule: &Json) -> Vec<Invalid> {
    let matches_urls = items(&rule["resources"]).is_empty();
    let exists =
        |verb: &str| RESOURCE_VERBS.contains(&verb) || (matches_urls && URL_VERBS.contains(&verb));
    let fault = |verb: &str| {
        Invalid::new(
            format!("no such request has the verb {verb:?}"),
            format!("use {}", RESOURCE_VERBS.join(", ")),
        )
    };
    texts(&rule["verbs"])
        .filter(|verb| !exists(verb) && !verb.contains('*'))
        .map(fault)
        .collect()
}

fn resource_names(entry: &Json) -> Vec<Invalid> {
    let group = entry["group"].as_str().unwrap_or_default();
    // Widely copied policies still list the removed group `extensions`. The rule `audit-policy` reports the other two
    // cases.
    if group == "extensions" || group == "*" || group.contains('/') {
        return Vec::new();
    }
    if resources::unknown(group, "*").is_some() {
        return vec![Invalid::new(
            format!("there is no API group {group:?}"),
            "write its full name without a version; the core group is \"\"",
        )];
    }
    let fault = |name: &str| {
        let resource = name.split_once('/').map_or(name, |(resource, _)| resource);
        let fix = match resources::unknown(group, resource)? {
            Unknown::Mistyped(group, resource) => {
                format!("did you mean `{resource}` in the group {group:?}?")
            }
            Unknown::Missing => "write a plural in lower case".into(),
        };
        let problem = format!("the group {group:?} has no resource {resource:?}");
        Some(Invalid::new(problem, fix))
    };
    texts(&entry["resources"]).filter_map(fault).collect()
}

/// The first rule that matches a request decides.
fn shadowed(rule: &Json, earlier: &[Json]) -> Option<Invalid> {
    let takes_all = |first: &Json| {
        let mut lists = LITERAL_LISTS
            .iter()
            .chain(&["resources", "nonResourceURLs"]);
        lists.all(|list| includes(items(&first[list]), items(&rule[list])))
    };
    let index = earlier.iter().position(takes_all)?;
    let fault = Invalid::new(
        format!(
            "the level never applies: rule {} takes all of its requests",
            index + 1
        ),
        "put the narrower rule first",
    );
    (earlier[index]["level"] != rule["level"]).then_some(fault)
}

/// An empty list matches everything.
fn includes(wide: &[Json], narrow: &[Json]) -> bool {
    wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(|item| wide.contains(item)))
}
