//! `[etcd.backup]`: a timer, and a script that writes what `kubebale backup` would. It needs no kubebale.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Feature, etcd_setting, kubelet_table};
use crate::compile::plan::{BasePlan, Content, Context, MachinePlan, Process, Public};
use crate::format::Template;
use crate::model::Component::{Etcd, Kubelet};
use crate::model::layout::{BACKUPS, ETCD_BACKUP_VARIABLES, KUBEBALE, KUBELET_ROOT, UNITS};
use crate::model::{Endpoint, Role, below};
use crate::report::{Invalid, Sourced};
use crate::spec::Cluster;
use crate::spec::labels::quantity;

/// It reads the kubelet's and etcd's settings, so it comes after the user's edits.
pub const FEATURE: Feature = Feature::new("etcd-backup", edit).with_base(edit_base);

const SCRIPT: &str = include_str!("files/kubebale-etcd-backup.sh");

/// The seconds from the timer's start to the first backup. A new cluster has its objects by then.
const FIRST: i64 = 15 * 60;

/// A node's archive brings the script, so that it needs no new base. But OpenStack's user data has no room for it.
pub fn backup_program_in_base(cluster: &Cluster) -> Option<String> {
    let has_provider = cluster.cloud.iter().any(|cloud| cloud.provider.is_some());
    (has_provider && cluster.has_stacked_etcd())
        .then(|| format!("{}/kubebale-etcd-backup", cluster.host.bin_dir))
}

fn edit_base(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    let program = backup_program_in_base(context.cluster);
    if let Some(program) = program.filter(|_| plan.platform.role == Role::ControlPlane) {
        plan.put(&program, 0o755, Public::text(SCRIPT));
    }
}

fn edit(plan: &mut MachinePlan<'_>) {
    let (Some(backup), Some(etcd), Some(node)) = (
        &plan.settings().etcd_backup,
        plan.get(Etcd),
        plan.machine.control_plane(),
    ) else {
        return;
    };
    refuse_moved_kubelet_root(plan, backup.dir.origin.of(backup.dir.to_string()));
    let cluster = plan.context.cluster;
    let by_resource = plan.encryption_keys().0.into_values();
    let keys: BTreeSet<String> = by_resource.flat_map(|keys| keys.accepted).collect();
    let data = etcd_setting(etcd, "data-dir").and_then(|folder| etcd.host_path(&folder));
    let variables = json!({
        "BIN": cluster.host.bin_dir.to_string(),
        "CLUSTER": cluster.name.to_string(),
        "NODE": plan.machine.name.to_string(),
        "API": Endpoint::at(node.address(), *cluster.api_port).url(),
        "DIR": backup.dir.to_string(),
        "KEEP": backup.keep,
        "KEYS": json!(keys).to_string(),
        "DATA": data.map(|(_, on_host)| on_host).unwrap_or_default(),
        "NODEFS": threshold(plan, "nodefs.available", "10%", &kubelet_root(plan)),
        "IMAGEFS": threshold(plan, "imagefs.available", "15%", &containerd_root(plan)),
    });
    let seconds = backup.every.seconds();
    let timer = Content::Template(
        Template(include_str!("files/kubebale-etcd-backup.timer")),
        json!({ "first": seconds.min(FIRST), "seconds": seconds }),
    );
    let in_base = backup_program_in_base(cluster);
    let script = (in_base.clone()).unwrap_or(format!("{KUBEBALE}/etcd-backup.sh"));
    let service = Content::Template(
        Template(include_str!("files/kubebale-etcd-backup.service")),
        json!({ "script": script }),
    );
    let mut files = vec![
        (
            ETCD_BACKUP_VARIABLES.to_owned(),
            0o600,
            Content::shell_variables(variables),
        ),
        (
            format!("{UNITS}/kubebale-etcd-backup.service"),
            0o644,
            service,
        ),
        (format!("{UNITS}/kubebale-etcd-backup.timer"), 0o644, timer),
        (
            format!("{UNITS}/kubebale.target.d/etcd-backup.conf"),
            0o644,
            Content::text("[Unit]\nWants=kubebale-etcd-backup.timer\n"),
        ),
    ];
    if in_base.is_none() {
        files.push((script, 0o644, Content::text(SCRIPT)));
    }
    // A timer that nobody has asked for neither fails for good, nor takes the place of the user's own.
    let has_own = files.iter().any(|(path, ..)| plan.files.contains_key(path));
    if backup.is_default && (has_own || backup_obstacle(etcd).is_some()) {
        return;
    }
    for (path, mode, content) in files {
        plan.put(&path, mode, content);
    }
}

/// The kubelet deletes what it does not know among its pods' folders. Its usual root is refused as the spec is read.
fn refuse_moved_kubelet_root(plan: &MachinePlan<'_>, dir: Sourced<String>) {
    let root = kubelet_root(plan);
    let root = root.trim_end_matches('/');
    if root != KUBELET_ROOT && dir.value != BACKUPS && below(&dir.value, root).is_some() {
        let problem = format!("backups do not belong in {root}, the kubelet's `root-dir`");
        let why = Invalid::new(
            problem,
            "give them a folder of their own in `etcd.backup.dir`",
        );
        plan.context.report.invalid(dir.origin, why);
    }
}

/// The flag that takes etcd's JSON gateway away from the client port, where backups are asked for.
pub fn backup_obstacle(etcd: &Process) -> Option<Sourced<&'static str>> {
    let given = |flag: &'static str| Some((flag, etcd_setting(etcd, flag)?));
    let is_off = |(_, value): &(&str, Sourced<String>)| value.starts_with(['0', 'f', 'F']);
    let is_elsewhere = |(_, urls): &(&str, Sourced<String>)| {
        let is_local = |url: &str| {
            ["//127.0.0.1:2379", "//0.0.0.0:2379"]
                .iter()
                .any(|own| url.ends_with(own))
        };
        !urls.split(',').any(is_local)
    };
    let (flag, value) = (given("enable-grpc-gateway").filter(is_off))
        .or_else(|| given("listen-client-http-urls").filter(is_elsewhere))?;
    Some(value.origin.of(flag))
}

fn kubelet_root(plan: &MachinePlan<'_>) -> String {
    let given = plan.get(Kubelet).and_then(|own| own.value("root-dir"));
    given.map_or(KUBELET_ROOT.into(), |folder| folder.value)
}

fn containerd_root(plan: &MachinePlan<'_>) -> String {
    let config = plan.settings().containerd.as_ref();
    let given = config.and_then(|config| config.get("root")?.text());
    given.unwrap_or("/var/lib/containerd".into())
}

/// The free space below which the kubelet evicts pods, as the script reads it: thousandths of the disk, bytes,
/// and a folder on that disk.
fn threshold(plan: &MachinePlan<'_>, signal: &str, default: &str, folder: &str) -> String {
    let given = |flag, field| {
        let mut entries = kubelet_table(plan, flag, field).into_iter();
        entries.find_map(|(name, value)| (name == signal).then_some(value.value))
    };
    let hard = given("eviction-hard", "evictionHard").unwrap_or(default.into());
    let soft = given("eviction-soft", "evictionSoft").unwrap_or_default();
    let (mut share, mut bytes) = (0.0_f64, 0.0_f64);
    for text in [hard, soft] {
        match text.strip_suffix('%') {
            // The kubelet takes this for no threshold.
            Some("100") => {}
            Some(percent) => share = share.max(percent.parse().unwrap_or(0.0) * 10.0),
            None => bytes = bytes.max(quantity(&text).unwrap_or(0.0)),
        }
    }
    // The shell's numbers have 64 bits.
    let (share, bytes) = (share.min(1000.0).ceil(), bytes.min(1e18).ceil());
    format!("{share} {bytes} {folder}")
}
