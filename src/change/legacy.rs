//! The first release's manifests name no restarts and no invariants. This works them out from the files,
//! whose layout was fixed in that release. Nothing here applies to a later manifest.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::pods;
use crate::format::yaml::texts;
use crate::model::{
    Component, EtcdMembers, EtcdVersion, Invariants, Manifest, ManifestEntry, Restart, Stage,
    Trigger, below, layout,
};
use crate::pki::Certificate;

/// Gives a listed file's content, if it is at hand.
pub type Content<'a> = dyn Fn(&ManifestEntry) -> Option<Vec<u8>> + 'a;

/// The files and folders that each service read in the first release.
const READERS: [(Stage, &str, &[&str]); 6] = [
    (
        Stage::Host,
        "kubebale-host",
        &[
            "/etc/sysctl.d",
            "/etc/modules-load.d",
            "/etc/tmpfiles.d",
            "/etc/sysusers.d",
        ],
    ),
    (Stage::Runtime, "containerd", &["/etc/containerd"]),
    (
        Stage::Images,
        "kubebale-images",
        &["/var/lib/kubebale/images"],
    ),
    (
        Stage::Membership,
        "kubebale-etcd-join",
        &["/etc/kubebale/etcd-join.env"],
    ),
    (
        Stage::Kubelet,
        "kubelet",
        &[
            "/var/lib/kubelet",
            layout::CA,
            "/etc/kubernetes/kubelet.conf",
            "/etc/kubernetes/bootstrap-kubelet.conf",
        ],
    ),
    (
        Stage::Bootstrap,
        "kubebale-bootstrap",
        &[
            layout::BOOTSTRAP,
            "/etc/kubebale/node-labels",
            "/etc/kubebale/bootstrap.env",
        ],
    ),
];

pub fn complete(manifest: &mut Manifest, content: &Content<'_>) {
    let triggers = manifest.files.iter().filter_map(|file| {
        let restart = restart_after(&format!("/{}", file.path), file.mode() & 0o100 != 0)?;
        Some(Trigger {
            restart,
            files: vec![file.path.clone()],
        })
    });
    manifest.restarts = Some(triggers.collect());

    let read = |path: &str| {
        let listed = manifest
            .files
            .iter()
            .find(|file| file.path == path.trim_start_matches('/'))?;
        content(listed)
    };
    let Some(identity) = &mut manifest.identity else {
        return;
    };
    identity.starts = read("/var/lib/kubelet/pki/kubelet.crt").and_then(|pem| {
        let certificates = Certificate::all_from_pem(str::from_utf8(&pem).ok()?).ok()?;
        Some(certificates.first()?.not_before)
    });
    identity.invariants = identity
        .lock
        .as_ref()
        .and_then(|lock| invariants(&read, lock));
}

fn restart_after(path: &str, is_program: bool) -> Option<Restart> {
    let name = path.rsplit('/').next()?;
    if below(path, layout::MANIFESTS).is_some() {
        return Some(Restart::new(Stage::Pod, name.trim_end_matches(".yaml")));
    }
    if below(path, "/etc/containerd/certs.d").is_some() {
        return None;
    }
    let unit = below(path, layout::UNITS).and_then(|rest| rest.split('/').nth(1));
    let unit = unit.map(|unit| unit.trim_end_matches(".d"));
    for (stage, service, reads) in READERS {
        let belongs_to_service =
            (is_program && name == service) || unit == Some(&format!("{service}.service"));
        if belongs_to_service || reads.iter().any(|place| below(path, place).is_some()) {
            return Some(Restart::new(stage, service));
        }
    }
    let unit = unit.filter(|unit| !unit.ends_with(".target") && !unit.starts_with("kubebale-"))?;
    Some(Restart::new(Stage::User, unit))
}

fn invariants(read: &dyn Fn(&str) -> Option<Vec<u8>>, lock: &Json) -> Option<Invariants> {
    let mut containers = BTreeMap::new();
    for component in [
        Component::ApiServer,
        Component::ControllerManager,
        Component::Etcd,
    ] {
        let pod =
            read(&layout::static_pod(component.program())).and_then(|bytes| pods::document(&bytes));
        containers.extend(pod.map(|pod| (component, pod["spec"]["containers"][0].clone())));
    }
    containers.get(&Component::ApiServer)?;
    let flags = |component: Component, flag: &str| -> Vec<String> {
        let all = containers.get(&component).into_iter().flat_map(pods::flags);
        all.filter(|(name, _)| *name == flag)
            .map(|(_, value)| value.to_owned())
            .collect()
    };

    let founders: Vec<String> = texts(&lock["etcd"]["founders"])
        .map(str::to_owned)
        .collect();
    let api_servers = founders.len() + texts(&lock["etcd"]["joiners"]).count();
    let stacked = containers.get(&Component::Etcd).and_then(|etcd| {
        let peers = flags(Component::Etcd, "initial-cluster").pop()?;
        let members = peers.split(',').filter_map(|peer| peer.split_once('='));
        Some(EtcdMembers {
            version: EtcdVersion::of_image(&etcd["image"].as_str()?.parse().ok()?)?,
            founders,
            members: members
                .map(|(name, url)| (name.to_owned(), url.to_owned()))
                .collect(),
        })
    });
    Some(Invariants::of(&flags, api_servers, stacked))
}
