//! Handles the arguments that name a file in a `certificatesDir` other than kubebale's.

use super::arguments::Arguments;
use super::draft::Draft;
use crate::model::{below, layout};

/// Lists the files that kubebale writes under kubeadm's names for the component of this table.
fn carried(table: &str) -> &'static [&'static str] {
    match table {
        "etcd" => &["etcd/ca.crt"],
        "scheduler" => &[],
        _ => &["ca.crt", "ca.key", "front-proxy-ca.crt", "sa.key", "sa.pub"],
    }
}

/// Points arguments at the new copies, and mounts the old folder, as kubeadm did, for any other file.
/// `mounts` holds each volume's path in the container and on the host.
pub fn follow(
    draft: &mut Draft,
    table: &str,
    args: &mut Arguments,
    mounts: &[(String, String)],
    folder: &str,
) {
    let folder = folder.trim_end_matches('/');
    if folder == layout::PKI {
        return;
    }
    for (flag, values) in args {
        for value in values {
            let Some(name) = value.strip_prefix(&format!("{folder}/")) else {
                continue;
            };
            if carried(table).contains(&name) {
                *value = layout::pki(name);
                draft
                    .changes
                    .push(format!("{table}'s {flag} now names {value}"));
            } else if !mounts
                .iter()
                .any(|(mount, _)| below(value, mount).is_some())
            {
                draft.set(&[table, "volumes", "kubeadm-pki", "host-path"], folder);
                draft.changes.push(format!("{table}'s {flag} names a file in {folder}, which must stay on each control-plane node"));
            }
        }
    }
}
