//! What a build demands of its host.

use std::collections::BTreeSet;

use super::settings::NodeSettings;
use crate::model::{Manifest, Needs, Role};

const MODULES: [&str; 2] = ["overlay", "br_netfilter"];

/// What a build demands of its host.
pub struct Demands<'a> {
    pub role: Role,
    /// The Kubernetes minor version, if an archive tells it.
    pub minor: Option<u16>,
    pub settings: &'a NodeSettings,
    pub needs: Option<&'a Needs>,
    pub program_folders: BTreeSet<String>,
    pub runs_etcd: bool,
    /// The host is a node already, so what listens on the node's ports is the node itself.
    pub has_its_ports: bool,
    /// The node runs on the host's own containerd.
    pub needs_containerd: bool,
}

/// The folders of the programs that a base brings, or needs in a given place.
pub fn program_folders(base: Option<&Manifest>) -> BTreeSet<String> {
    let Some(base) = base else {
        return ["/usr/local/bin", "/opt/cni/bin"].map(str::to_owned).into();
    };
    let shipped = base.files.iter().filter(|file| file.mode() & 0o111 != 0);
    let needed = programs(base.needs.as_ref()).into_iter().map(str::to_owned);
    let paths = shipped.map(|file| format!("/{}", file.path)).chain(needed);
    (paths.filter_map(|path| Some(path.rsplit_once('/')?.0.to_owned()))).collect()
}

pub fn modules(needs: Option<&Needs>) -> Vec<&str> {
    let more = needs.into_iter().flat_map(|needs| &needs.modules);
    MODULES
        .into_iter()
        .chain(more.map(String::as_str))
        .collect()
}

pub fn programs(needs: Option<&Needs>) -> Vec<&str> {
    let programs = needs.into_iter().flat_map(|needs| &needs.programs);
    programs.map(String::as_str).collect()
}
