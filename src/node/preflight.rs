//! `preflight`: whether the host is fit for the archives that are unpacked on it, or else for any node.

use std::path::Path;

use jiff::Timestamp;

use super::fitness::{self, Capabilities, Checked, Demands, NodeSettings, Outcome};
use super::root::Root;
use crate::model::{Manifest, Role, date, layout};
use crate::pki::Certificate;

#[derive(serde::Serialize)]
pub struct Fitness {
    pub checks: Vec<Checked>,
}

/// `role` is what to check for while no archive is unpacked.
pub fn preflight(root: &Path, role: Role, now: Timestamp) -> anyhow::Result<Fitness> {
    let root = Root::at(root)?;
    let unpacked = |path: &str| Manifest::parse(root.text(path)?.as_bytes()).ok();
    let (base, node) = (
        super::os_base::base_manifest(&root),
        unpacked(Manifest::NODE_PATH),
    );
    let manifest = node.as_ref().or(base.as_ref());
    let role = manifest.and_then(|manifest| manifest.role).unwrap_or(role);
    let needs = base.as_ref().and_then(|base| base.needs.as_ref());
    let capabilities = Capabilities::read_all(&root, needs);
    let demands = Demands {
        role,
        minor: manifest.and_then(Manifest::minor),
        settings: &NodeSettings::read(&|path| root.text(path)),
        needs,
        program_folders: fitness::program_folders(base.as_ref()),
        runs_etcd: match node {
            Some(_) => root.has(&layout::static_pod("etcd")),
            None => role == Role::ControlPlane,
        },
        has_its_ports: node.is_some() && capabilities.runs_kubelet,
        needs_containerd: needs.is_none_or(|needs| needs.programs.contains(&"containerd".into())),
    };
    let mut checks = fitness::judge(&capabilities, &demands);
    let after_cgroups = checks.len().min(3);
    checks.insert(
        after_cgroups,
        Checked::new("clock", clock(&root, node.as_ref(), now)),
    );
    checks.extend(capabilities.surroundings.map(|it| it.resolver(&demands)));
    Ok(Fitness { checks })
}

fn clock(root: &Root, node: Option<&Manifest>, now: Timestamp) -> Outcome {
    let texts = [layout::CA, "var/lib/kubelet/pki/kubelet.crt"].map(|path| root.text(path));
    let certificates = (texts.iter().flatten())
        .filter_map(|text| Certificate::all_from_pem(text).ok()?.into_iter().next());
    // Without certificates, only a clock from before any supported release is surely wrong.
    let earliest = certificates
        .map(|certificate| certificate.not_before.as_second())
        .fold(1_700_000_000, i64::max);
    if now.as_second() < earliest {
        return Err(format!(
            "it says {}, before the certificates are valid: set the time",
            date(now)
        ));
    }
    match node.and_then(|node| node.identity.as_ref()?.expires) {
        Some(expires) if expires <= now => Err(format!(
            "it says {}, and the node's credentials ended on {}: set the time, or renew",
            date(now),
            date(expires)
        )),
        _ => Ok(now.to_string()),
    }
}
