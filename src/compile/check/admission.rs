//! Rules on the configuration of admission plugins.

use super::Checker;
use crate::compile::plan::MachinePlan;
use crate::model::Component::ApiServer;
use crate::spec::Value;

/// The plugins that are off by default, each with whether it needs a configuration to start.
const OFF_BY_DEFAULT: [(&str, bool); 4] = [
    ("EventRateLimit", true),
    ("ImagePolicyWebhook", true),
    ("PodNodeSelector", false),
    ("PodTolerationRestriction", false),
];

pub fn config(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    let listed = |flag: &str, name: &str| server.items(flag).find(|plugin| plugin.value == name);
    let file = plan.document(ApiServer, "admission-control-config-file");
    let entries = file
        .as_ref()
        .and_then(|file| file.get("plugins"))
        .map_or(&[][..], Value::items);
    let entry = |name: &str| {
        entries.iter().find(|entry| {
            entry
                .get("name")
                .is_some_and(|plugin| plugin.to_json() == name)
        })
    };
    let is_opaque = file.is_none() && server.has("admission-control-config-file");
    for (name, needs_config) in OFF_BY_DEFAULT {
        match (listed("enable-admission-plugins", name), entry(name)) {
            (Some(plugin), None) if needs_config && !is_opaque => {
                let fix = format!("add [api-server.admission.config.{name}]");
                checker.report(
                    &[plugin.origin],
                    format!("the plugin {name} does not start without its configuration"),
                    fix,
                );
            }
            (None, Some(entry)) => {
                let fix = format!("add `{name} = true` to [api-server.admission.plugins]");
                checker.warn(
                    &[entry.origin],
                    format!("the plugin {name} is off, so this has no effect"),
                    fix,
                );
            }
            _ => {}
        }
    }
    if let Some(allowed) = checker.cluster.images.allowed.first()
        && let Some(off) = listed("disable-admission-plugins", "ValidatingAdmissionPolicy")
    {
        checker.report(
            &[off.origin, allowed.origin],
            "this plugin is what enforces `allowed-registries`",
            "leave it on",
        );
    }
    let configuration = |name: &str| entry(name)?.get("configuration");
    configuration("PodSecurity").inspect(|config| pod_security(config, checker));
    configuration("EventRateLimit").inspect(|config| event_limits(config, checker));
}

fn pod_security(config: &Value, checker: &Checker<'_>) {
    checker.only_fields(
        config,
        "PodSecurity",
        &["apiVersion", "kind", "defaults", "exemptions"],
    );
    if let Some(exemptions) = config.get("exemptions") {
        const LISTS: [&str; 3] = ["usernames", "namespaces", "runtimeClasses"];
        checker.only_fields(exemptions, "exemptions", &LISTS);
        checker.only_lists(exemptions, &LISTS);
    }
    let Some(defaults) = config.get("defaults") else {
        return;
    };
    checker.only_fields(
        defaults,
        "defaults",
        &[
            "enforce",
            "enforce-version",
            "audit",
            "audit-version",
            "warn",
            "warn-version",
        ],
    );
    for (name, value) in defaults.entries() {
        let text = value.text().unwrap_or_else(|| value.to_json().to_string());
        let (fits, wanted) = if name.ends_with("-version") {
            (
                text == "latest"
                    || text
                        .strip_prefix("v1.")
                        .is_some_and(|minor| minor.parse::<u16>().is_ok()),
                "latest, or one like v1.34",
            )
        } else {
            (
                ["privileged", "baseline", "restricted"].contains(&text.as_str()),
                "privileged, baseline or restricted",
            )
        };
        if !fits && !text.is_empty() {
            checker.report(
                &[value.origin],
                format!("PodSecurity's {name} cannot be {text:?}"),
                format!("use {wanted}"),
            );
        }
    }
}

fn event_limits(config: &Value, checker: &Checker<'_>) {
    let is_valid = |limit: &Value| {
        let limit = limit.to_json();
        ["Server", "Namespace", "User", "SourceAndObject"]
            .iter()
            .any(|kind| limit["type"] == *kind)
            && ["qps", "burst"]
                .iter()
                .all(|field| limit[field].as_i64() > Some(0))
    };
    let limits = config.get("limits").map_or(&[][..], Value::items);
    if let Some(wrong) = limits
        .iter()
        .find(|limit| !is_valid(limit))
        .or(limits.is_empty().then_some(config))
    {
        let fix = "give each a `type` (Server, Namespace, User or SourceAndObject), and `qps` and `burst` above 0";
        checker.report(
            &[wrong.origin],
            "EventRateLimit needs a list of valid `limits`",
            fix,
        );
    }
}
