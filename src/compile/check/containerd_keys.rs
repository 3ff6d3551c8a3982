//! Finds the tables and keys in the user's part of containerd's configuration that containerd would ignore.

use super::Checker;
use crate::catalog::containerd::keys::{self, Table};
use crate::compile::plan::is_containerd_2_only;
use crate::report::{closest, suggestion};
use crate::spec::Value;

pub(super) fn known(user_config: &Value, checker: &Checker<'_>) {
    walk(user_config, &keys::ROOT, checker);
    for (name, plugin) in user_config
        .get("plugins")
        .into_iter()
        .flat_map(Value::entries)
    {
        match keys::of_plugin(name, is_containerd_2_only(user_config)) {
            Some(table) => walk(plugin, table, checker),
            None => plugin_name(name, plugin, checker),
        }
        let runtimes = plugin.find("containerd.runtimes");
        for (name, runtime) in runtimes.into_iter().flat_map(Value::entries) {
            let kind = runtime.get("runtime_type").and_then(Value::text);
            let is_runc = kind.map_or(name == "runc", |kind| kind == "io.containerd.runc.v2");
            if let Some(options) = runtime.get("options").filter(|_| is_runc) {
                walk(options, &keys::RUNC_OPTIONS, checker);
            }
        }
    }
}

fn walk(given: &Value, table: &Table, checker: &Checker<'_>) {
    for (name, value) in given.entries() {
        if let Some(inner) = table.inner(name) {
            walk(value, inner, checker);
        } else if !table.names().any(|known| known.eq_ignore_ascii_case(name)) {
            let message = format!("containerd has no setting {name:?} here, and would ignore it");
            match suggestion(name, table.names()) {
                Some(fix) => checker.report(&[value.key], message, fix),
                // A later release of containerd may have this setting, so this is only a warning.
                None => {
                    let fix = "move it to its table, which `containerd config default` shows for each `version`";
                    checker.warn(&[value.key], message, fix);
                }
            }
        }
    }
}

/// A build of containerd may have further plugins, but only of the known types.
fn plugin_name(name: &str, plugin: &Value, checker: &Checker<'_>) {
    // `containerd::config` already reports a name that is too short.
    let Some((kind, id)) = name
        .rsplit_once('.')
        .filter(|_| name.split('.').count() >= 4)
    else {
        return;
    };
    let message = format!("containerd has no plugin {name:?}");
    if let Some((_, ids)) = keys::PLUGINS.iter().find(|(known, _)| *known == kind) {
        let ids: Vec<&str> = ids.split_whitespace().collect();
        if let Some(meant) = closest(id, ids.iter().copied()).filter(|_| !ids.contains(&id)) {
            checker.report(
                &[plugin.key],
                message,
                format!("did you mean `{kind}.{meant}`?"),
            );
        }
    } else if let Some(inner) = name.strip_prefix("io.containerd.grpc.v1.cri.") {
        let fix = format!(
            "end the quotes after the plugin's name: \"io.containerd.grpc.v1.cri\".{inner}"
        );
        checker.report(&[plugin.key], message, fix);
    } else if let Some(meant) = closest(kind, keys::PLUGINS.map(|(kind, _)| kind)) {
        checker.report(
            &[plugin.key],
            message,
            format!("did you mean `{meant}.{id}`?"),
        );
    } else {
        checker.warn(&[plugin.key], message, "`ctr plugins ls` lists the plugins");
    }
}
