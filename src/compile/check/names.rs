//! Rules that check flags, admission plugins and images against the release's catalog.

use std::collections::BTreeMap;

use super::Checker;
use crate::catalog;
use crate::catalog::{Catalog, MINORS};
use crate::compile::plan::{MachinePlan, Plan};
use crate::model::Component;
use crate::model::Component::{ApiServer, Etcd};
use crate::report::{Origin, Sourced, suggestion};
use crate::spec::Image;

impl Checker<'_> {
    /// Reports a name that the catalog lacks, with the best explanation at hand.
    pub(super) fn unknown<'a>(
        &self,
        name: Sourced<&str>,
        what: &str,
        has: impl Fn(&Catalog) -> bool,
        known: impl Iterator<Item = &'a String>,
    ) {
        let (catalog, minor) = (&self.cluster.catalog, self.cluster.version.minor);
        let origins = [name.origin, self.cluster.version.origin];
        let last = MINORS
            .rev()
            .find(|older| *older < minor && has(Catalog::built_in(*older)));
        let first = MINORS
            .into_iter()
            .find(|newer| *newer > minor && has(Catalog::built_in(*newer)));
        let scope =
            |fix: &str| format!("{fix}, or move it into an overlay whose `when.kubernetes` fits");
        match (last, first) {
            (Some(last), _) => self.report(
                &origins,
                format!("{what} was removed in 1.{}", last + 1),
                scope("remove it"),
            ),
            (_, Some(first)) => self.report(
                &origins,
                format!("{what} exists only from 1.{first}"),
                scope("upgrade, remove it"),
            ),
            _ => {
                let fix =
                    suggestion(&name, known.map(String::as_str)).unwrap_or("remove it".into());
                // The version's origin matters only if it was refused.
                let origins = if origins[1] == Origin::Rejected {
                    &origins[..]
                } else {
                    &origins[..1]
                };
                if catalog.verified {
                    self.report(origins, format!("{what} does not exist in 1.{minor}"), fix);
                } else {
                    self.warn(
                        origins,
                        format!("{what} is not in the catalog of 1.{minor}, which is unverified"),
                        fix,
                    );
                }
            }
        }
    }
}

pub fn release(_: &Plan<'_>, checker: &Checker<'_>) {
    let (version, catalog) = (&checker.cluster.version, &checker.cluster.catalog);
    if version.minor > catalog.minor {
        let message = format!(
            "{version} is newer than this kubebale, so it gets the checks and default images of 1.{}",
            catalog.minor
        );
        checker.report(
            &[version.origin],
            message,
            "run `kubebale catalog BIN_DIR > catalog.json`, and set `cluster.catalog`",
        );
    }
}

pub fn flags(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (&component, process) in plan
        .processes
        .iter()
        .filter(|(component, _)| Component::CONFIGURABLE.contains(component))
    {
        let program = component.program();
        let has = |catalog: &Catalog, name: &str| {
            catalog
                .flags
                .get(program)
                .is_some_and(|flags| flags.contains_key(name))
        };
        let ever_existed = |name: &str| match component {
            Etcd => catalog::etcd_flag(name).is_some(),
            _ => {
                has(&checker.cluster.catalog, name)
                    || MINORS
                        .into_iter()
                        .any(|minor| has(Catalog::built_in(minor), name))
            }
        };
        for name in plan.settings().tweaks[&component]
            .remove_args
            .iter()
            .filter(|name| !ever_existed(name))
        {
            let fix = suggestion(name, process.flags.keys().map(String::as_str))
                .unwrap_or("take it out of the list".into());
            checker.warn(
                &[name.origin],
                format!("{program} has no flag --{name} to remove"),
                fix,
            );
        }
        for (name, flag) in &process.flags {
            if component == Etcd {
                etcd_flag(flag.origin.of(name), checker);
            } else if !has(&checker.cluster.catalog, name) {
                let known = checker
                    .cluster
                    .catalog
                    .flags
                    .get(program)
                    .into_iter()
                    .flat_map(BTreeMap::keys);
                checker.unknown(
                    flag.origin.of(name),
                    &format!("{program}'s flag --{name}"),
                    |catalog| has(catalog, name),
                    known,
                );
            } else if ["help", "version", "write-config-to"].contains(&name.as_str())
                && process.value(name).is_some_and(|value| *value != "false")
            {
                checker.report(
                    &[flag.origin],
                    format!("--{name} makes {program} exit at once"),
                    "remove it",
                );
            }
        }
    }
}

fn etcd_flag(name: Sourced<&str>, checker: &Checker<'_>) {
    let version = checker.cluster.images.etcd;
    let (minor, patch) = *version;
    let (origins, column) = (
        [name.origin, version.origin],
        usize::from(minor.clamp(5, 7) - 5),
    );
    let message = format!("etcd 3.{minor}.{patch} has no flag --{name}");
    match catalog::etcd_flag(&name) {
        Some(flag) if flag.since[column].is_some_and(|since| since <= patch || minor > 7) => {}
        Some(flag) => {
            let fix = match (0..3).find_map(|other| Some((other, flag.since[other]?))) {
                Some((other, since)) if other >= column => {
                    format!("it exists from 3.{}.{since}: set `images.etcd`", other + 5)
                }
                _ => format!(
                    "it was removed in 3.{minor} or earlier: many `experimental-` flags lost that prefix, or became gates"
                ),
            };
            checker.report(&origins, message, fix);
        }
        None => {
            let fix = suggestion(&name, catalog::etcd_flag_names()).unwrap_or("remove it".into());
            if minor > 7 {
                checker.warn(&origins, message, fix)
            } else {
                checker.report(&origins, message, fix)
            }
        }
    }
}

pub fn plugins(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    let known = &checker.cluster.catalog.admission_plugins;
    let listed = [
        "enable-admission-plugins",
        "disable-admission-plugins",
        "admission-control",
    ]
    .into_iter()
    .flat_map(|flag| server.items(flag));
    let configured = plan
        .settings()
        .api_server
        .plugin_configs
        .iter()
        .map(|(name, _)| name.origin.of(name.as_str()));
    for name in listed
        .chain(configured)
        .filter(|name| !known.contains(name.value))
    {
        checker.unknown(
            name,
            &format!("the admission plugin {name}"),
            |other| other.admission_plugins.contains(name.value),
            known.iter(),
        );
    }
}

pub fn in_tree_cloud(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let fix =
        "remove it, and use [cloud] with `provider = \"openstack\"` or `provider = \"external\"`";
    for process in plan.processes.values() {
        if let Some(provider) = process
            .value("cloud-provider")
            .filter(|name| !["", "external"].contains(&name.as_str()))
        {
            checker.report(
                &[provider.origin],
                format!(
                    "Kubernetes has no in-tree provider {:?}, only `external`",
                    provider.value
                ),
                fix,
            );
        }
        for flag in ["cloud-config", "external-cloud-volume-plugin"]
            .into_iter()
            .filter(|flag| process.has(flag))
        {
            checker.report(
                &[process.blame(flag)],
                format!("--{flag} belongs to the in-tree cloud providers, which are gone"),
                fix,
            );
        }
    }
}

/// Flags and gates are checked for `cluster.kubernetes`, so the images must be of that minor.
pub fn image_versions(_: &Plan<'_>, checker: &Checker<'_>) {
    let cluster_minor = checker.cluster.version.minor;
    for image in [Image::ApiServer, Image::ControllerManager, Image::Scheduler] {
        let names = checker.cluster.images.names(image);
        let minor = names.upstream.tag.as_ref().and_then(|tag| {
            tag.strip_prefix("v1.")?
                .split_once('.')?
                .0
                .parse::<u16>()
                .ok()
        });
        if let Some(minor) = minor.filter(|minor| *minor != cluster_minor) {
            let (origins, fix) = (
                [names.origin, checker.cluster.version.origin],
                "change `cluster.kubernetes` instead",
            );
            checker.report(
                &origins,
                format!("this image is of 1.{minor}, and gets the flags of 1.{cluster_minor}"),
                fix,
            );
        }
    }
}
