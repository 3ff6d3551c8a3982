//! `[etcd.backup]`: a timer, and a script that writes what `kubebale backup` would. It needs no kubebale.

use std::collections::BTreeSet;

use serde_json::json;

use super::Feature;
use crate::compile::plan::{Content, MachinePlan};
use crate::format::Template;
use crate::model::Component::Etcd;
use crate::model::layout::{KUBEBALE, UNITS};

pub const FEATURE: Feature = Feature::new("etcd-backup", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    let Some(backup) = &plan.settings().etcd_backup else {
        return;
    };
    if plan.get(Etcd).is_none() {
        return;
    }
    let cluster = plan.context.cluster;
    let by_resource = plan.encryption_keys().0.into_values();
    let keys: BTreeSet<String> = by_resource.flat_map(|keys| keys.accepted).collect();
    let variables = json!({
        "BIN": cluster.host.bin_dir.to_string(),
        "CLUSTER": cluster.name.to_string(),
        "NODE": plan.machine.name.to_string(),
        "DIR": backup.dir.to_string(),
        "KEEP": backup.keep,
        "KEYS": json!(keys).to_string(),
    });
    plan.put(
        &format!("{KUBEBALE}/etcd-backup.env"),
        0o600,
        Content::shell_variables(variables),
    );
    plan.put(
        &format!("{KUBEBALE}/etcd-backup.sh"),
        0o644,
        Content::text(include_str!("files/kubebale-etcd-backup.sh")),
    );
    plan.put(
        &format!("{UNITS}/kubebale-etcd-backup.service"),
        0o644,
        Content::text(include_str!("files/kubebale-etcd-backup.service")),
    );
    let timer = Template(include_str!("files/kubebale-etcd-backup.timer"));
    plan.put(
        &format!("{UNITS}/kubebale-etcd-backup.timer"),
        0o644,
        Content::Template(timer, json!({ "seconds": backup.every.seconds() })),
    );
    plan.put(
        &format!("{UNITS}/kubebale.target.d/etcd-backup.conf"),
        0o644,
        Content::text("[Unit]\nWants=kubebale-etcd-backup.timer\n"),
    );
}
