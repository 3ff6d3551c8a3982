//! Keeps a node's API server from holding up the host's shutdown.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::containers::Runtime;
use super::health::API_SERVER;
use super::kubelet::Settings;
use super::place;
use super::root::Root;
use crate::model::layout;
use crate::sys::process::{self, SLOW};

const DROP_IN: &str = "[Scope]\nTimeoutStopSec=10s\n";

/// systemd stops all containers at once. An API server that has lost its etcd serves nothing, and often does not exit
/// either, so systemd would wait 90 s for it. The shorter limit stops nothing by itself, and ends with this boot.
pub fn limit_wait_for_api_server() -> Result<()> {
    let root = Root::at(Path::new("/"))?;
    if !root.has(&layout::static_pod("etcd")) {
        return Ok(());
    }
    let runtime = Runtime::of(&root, &Settings::read(&root));
    for container in runtime.static_containers(&mut BTreeMap::new())? {
        if container.is_running && container.name.as_deref() == Some(API_SERVER) {
            let scope = format!("cri-containerd-{}.scope", container.id);
            let folder = Path::new("/run/systemd/system").join(format!("{scope}.d"));
            place::make_folder(&folder, 0o755)?;
            place::text(&folder.join("kubebale.conf"), DROP_IN, 0o644)?;
        }
    }
    process::run(SLOW, "systemctl", &["daemon-reload"]).map(drop)
}
