//! Looks at the host, and changes nothing.

use std::fs;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;

use anyhow::Result;

use super::{incoming, reboot};
use crate::fleet::protocol::Look;
use crate::model::{Arch, Manifest, Needs, layout};
use crate::node::admission::{Facts, ForeignNode};
use crate::node::fitness::Capabilities;
use crate::node::{self, Root, etcd};
use crate::sys::{disk, environment, sha256_of_file};

/// This file marks a control-plane host during the first install. A disk that was lost has none.
/// Where it exists, `kubebale-etcd-join` lets a founder start without asking.
pub const FOUNDER: &str = "/var/cache/kubebale/founding";

pub fn look(
    address: Option<IpAddr>,
    etcd_data: Option<&str>,
    needs: Option<&Needs>,
) -> Result<Look> {
    let root = Root::at(Path::new("/"))?;
    let now = environment::now();
    // The health comes first. If it shows no switch under way, what is installed cannot change after it.
    let health = root
        .has(Manifest::NODE_PATH)
        .then(node::health)
        .transpose()?;
    let installed = node::installed(Path::new("/"), now)?;
    let is_node = installed.iter().any(|installed| installed.node.is_some());
    // An unfinished first switch has left a record, beside kubebale's own files.
    let is_foreign =
        !is_node && root.has(&layout::kubeconfig("kubelet")) && !root.has(layout::GENERATIONS);
    let ca = disk::optional(sha256_of_file(Path::new(layout::CA)))?;
    let machine_id = root.text("/etc/machine-id");
    Ok(Look {
        hostname: nix::unistd::gethostname()?.to_string_lossy().to_lowercase(),
        machine_id: machine_id
            .map(|id| id.trim().to_owned())
            .filter(|id| !id.is_empty()),
        facts: Facts {
            now,
            arch: Some(Arch::NATIVE),
            capabilities: Some(Capabilities::read(&root, needs)),
            missing_address: address.filter(|address| UdpSocket::bind((*address, 0)).is_err()),
            foreign_node: is_foreign.then_some(ForeignNode { ca }),
            is_state_damaged: installed.iter().any(|installed| installed.is_damaged),
            is_base_swapped: node::os_base::is_base_swapped(&root),
        },
        installed,
        health: health.filter(|_| is_node),
        has_etcd_data: etcd_data.is_some_and(etcd::has_data),
        is_fenced: etcd_data.is_some_and(etcd::is_fenced),
        is_asking: etcd_data.is_some_and(etcd::is_asking),
        is_founder: fs::exists(FOUNDER)?,
        received: root.list(incoming::FOLDER),
        boot: reboot::boot()?,
    })
}
