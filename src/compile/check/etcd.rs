//! Rules on etcd's own settings, which it takes from flags and from its environment alike.

use std::collections::BTreeSet;

use super::Checker;
use super::node_values::addresses;
pub(super) use crate::compile::plan::etcd_setting as setting;
use crate::compile::plan::go_syntax::parse_bool;
use crate::compile::plan::{MachinePlan, Plan, Process, backup_obstacle};
use crate::model::Component::Etcd;
use crate::model::layout;
use crate::report::{Origin, Sourced};
use crate::spec::Image;

/// Returns the origin of a boolean setting, if that setting is on.
fn switched_on(etcd: &Process, flag: &str) -> Option<Origin> {
    let value = setting(etcd, flag)?;
    (parse_bool(&value) == Some(true)).then_some(value.origin)
}

/// The settings that let others than the control plane read and write etcd.
pub(super) fn unsafe_settings(etcd: &Process) -> Vec<(Origin, &'static str)> {
    let mut all = Vec::new();
    for flag in ["client-cert-auth", "peer-client-cert-auth"] {
        if switched_on(etcd, flag).is_none() {
            all.push((
                etcd.blame(flag),
                "etcd then takes clients without a certificate",
            ));
        }
    }
    for flag in [
        "listen-client-urls",
        "listen-client-http-urls",
        "listen-peer-urls",
    ] {
        let is_plain = |urls: &Sourced<String>| urls.to_lowercase().contains("http://");
        if let Some(urls) = setting(etcd, flag).filter(is_plain) {
            let what = "on an http:// listener etcd asks for no certificate, so whoever reaches it can change anything";
            all.push((urls.origin, what));
        }
    }
    for flag in ["trusted-ca-file", "peer-trusted-ca-file"] {
        let Some(file) = setting(etcd, flag) else {
            let what =
                "without a CA of its own, etcd takes certificates that any public CA has signed";
            all.push((etcd.blame(flag), what));
            continue;
        };
        if etcd
            .host_path(&file)
            .is_some_and(|(_, on_host)| on_host == layout::CA)
        {
            let what = "with the Kubernetes CA, etcd takes the certificate of any kubelet or user";
            all.push((file.origin, what));
        }
    }
    all
}

pub fn one_cluster(plan: &Plan<'_>, checker: &Checker<'_>) {
    let members = plan
        .machines
        .iter()
        .filter_map(|machine| Some((machine, machine.get(Etcd)?)));
    let members: Vec<_> = members.collect();
    let token = |etcd: &Process| setting(etcd, "initial-cluster-token").map(|token| token.value);
    for &(machine, etcd) in &members {
        if let Some(origin) = switched_on(etcd, "force-new-cluster") {
            let message =
                "with force-new-cluster, etcd drops every other member each time it starts";
            let fix =
                "remove it; `kubebale restore` brings back a cluster that has lost its quorum";
            checker.report(&[origin], message, fix);
        }
        if let Some(origin) = switched_on(etcd, "unsafe-no-fsync") {
            let message = "without fsync, a power cut can lose or damage etcd's data";
            checker.warn(&[origin], message, "remove it");
        }
        if let Some(file) = setting(etcd, "config-file") {
            let message = "with a configuration file, etcd ignores the flags that name its peers and certificates";
            checker.warn(
                &[file.origin],
                message,
                "put the file's settings into [etcd.args]",
            );
        }
        first_peers(machine, etcd, checker);
        if let Some((first, other)) = members
            .first()
            .filter(|(_, other)| token(other) != token(etcd))
        {
            let names = (&first.machine.name, &machine.machine.name);
            let message = format!(
                "{} and {} have different cluster tokens, and so refuse each other",
                names.0, names.1
            );
            let origins = [etcd, other].map(|member| member.blame("initial-cluster-token"));
            checker.report(
                &origins,
                message,
                "set it for all control-plane nodes alike",
            );
        }
    }
}

pub fn backups(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let obstacle = plan.get(Etcd).and_then(backup_obstacle);
    if let Some(flag) = obstacle.filter(|_| plan.settings().etcd_backup.is_some()) {
        let message = format!("with this {flag}, no backup can be taken of etcd");
        let fix = "remove it, or set `etcd.backup = false` and take backups in your own way";
        checker.report(&[flag.origin], message, fix);
    }
}

/// With an empty disk, a member founds a cluster of those that `initial-cluster` lists.
fn first_peers(plan: &MachinePlan<'_>, etcd: &Process, checker: &Checker<'_>) {
    let Some(members) = &plan.context.lock.etcd else {
        return;
    };
    let name = plan.machine.name.to_string();
    let fix = "remove this: kubebale works it out, and `etcd.founders` names the first members";
    let origin = etcd.blame("initial-cluster");
    if origin.span().is_some() {
        let list = setting(etcd, "initial-cluster").map(|list| list.value);
        let list = list.unwrap_or(format!("{name}="));
        let entries = || {
            list.split(',')
                .filter_map(|entry| entry.trim().split_once('='))
        };
        let listed: BTreeSet<&str> = entries().map(|(name, _)| name).collect();
        let mut needed = members.founders.iter().chain([&name]);
        let is_elsewhere = |(peer, url): &(&str, &str)| {
            let mut nodes = checker.cluster.control_plane();
            let node = nodes.find(|(machine, _)| *machine.name.value == **peer);
            let given = addresses(url);
            node.is_some_and(|(_, node)| {
                !given.is_empty()
                    && !node
                        .addresses
                        .iter()
                        .any(|address| given.contains(&address))
            })
        };
        if let Some(lacking) = needed.find(|name| !listed.contains(name.as_str())) {
            let message = format!(
                "etcd's initial cluster lacks {lacking}, so the members would not form one cluster"
            );
            checker.report(&[origin], message, fix);
        } else if let Some((peer, _)) = entries().find(is_elsewhere) {
            let message =
                format!("etcd's initial cluster gives {peer} an address that is not its own");
            checker.report(&[origin], message, fix);
        }
    }
    let state = setting(etcd, "initial-cluster-state");
    if members.joiners.contains(&name) && state.is_none_or(|state| *state != "existing") {
        let message =
            format!("{name} would found an etcd cluster of its own, and not join the running one");
        checker.report(&[etcd.blame("initial-cluster-state")], message, fix);
    }
}

/// Kubernetes' own builds of etcd, whose tags end in a revision, have `etcdutl` only from 3.6.5-0.
/// The `etcdctl` of 3.6 no longer restores.
pub fn restorable(_: &Plan<'_>, checker: &Checker<'_>) {
    let images = &checker.cluster.images;
    let image = images.names(Image::Etcd);
    let tag = image.upstream.tag.as_deref().unwrap_or_default();
    let has_revision = tag
        .split_once('-')
        .is_some_and(|(_, rest)| rest.parse::<u8>().is_ok());
    if checker.cluster.has_stacked_etcd() && has_revision && matches!(*images.etcd, (6, 0..=4)) {
        let message = format!("the image of etcd {tag} has no program that can restore a backup");
        checker.report(&[image.origin], message, "use 3.6.5-0 or later");
    }
}
