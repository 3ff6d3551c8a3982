//! The kubelet's containers, as containerd's own client shows them. That needs no API server and no credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::Value as Json;

use super::kubelet::Settings;
use super::root::Root;
use crate::sys::process::{self, QUICK};

/// The UID of a static pod is a hash of its file, and any other has dashes.
const STATIC: &str = r#"labels."io.kubernetes.pod.uid"~="^[0-9a-f]{32}$""#;

pub struct Runtime {
    program: String,
    socket: String,
}

/// A pod's sandbox, or a container in one.
#[derive(Clone)]
pub struct Container {
    pub id: String,
    pub pod_uid: String,
    pub pod_name: String,
    pub namespace: String,
    /// The container's name. A sandbox has none.
    pub name: Option<String>,
    pub image: String,
    pub created: Timestamp,
    /// What the kubelet asked for: CRI's `PodSandboxConfig` or `ContainerConfig`.
    pub config: Json,
    pub log: Option<String>,
    pub is_running: bool,
}

impl Runtime {
    pub fn of(root: &Root, kubelet: &Settings) -> Self {
        let base = super::os_base::base_manifest(root);
        let files = base.iter().flat_map(|base| &base.files);
        let mut paths = files.map(|file| format!("/{}", file.path));
        let shipped = paths.find(|path| path.ends_with("/ctr") && root.has(path));
        Self {
            program: (shipped.or_else(|| root.program("ctr"))).unwrap_or_else(|| "ctr".to_owned()),
            socket: kubelet.runtime_socket(),
        }
    }

    pub fn ctr(&self, limit: Duration, arguments: &[&str]) -> Result<String> {
        anyhow::ensure!(
            std::os::unix::net::UnixStream::connect(&self.socket).is_ok(),
            "nothing listens on {}",
            self.socket
        );
        let place = ["--address", &self.socket, "--namespace", "k8s.io"];
        process::run(limit, &self.program, &[&place, arguments].concat())
    }

    /// Prepares a `ctr` that runs for as long as its container does.
    pub fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.args(["--address", &self.socket, "--namespace", "k8s.io"]);
        command
    }

    /// Whether the CRI plugin has loaded. containerd starts even if it has not.
    pub fn has_cri(&self) -> Result<bool> {
        let plugins = self.ctr(QUICK, &["plugins", "list", "id==cri"])?;
        let mut lines = plugins.lines().map(str::trim_end);
        Ok(lines.any(|line| line.starts_with("io.containerd.grpc.v1 ") && line.ends_with(" ok")))
    }

    pub fn running(&self) -> Result<BTreeSet<String>> {
        Ok(tasks_in(&self.ctr(QUICK, &["tasks", "list"])?, "RUNNING"))
    }

    pub fn signal(&self, id: &str, signal: &str) -> Result<()> {
        self.ctr(QUICK, &["tasks", "kill", "--signal", signal, id])
            .map(drop)
    }

    /// Lists the containers of static pods, the oldest first. `known` caches what cannot change.
    pub fn static_containers(
        &self,
        known: &mut BTreeMap<String, Container>,
    ) -> Result<Vec<Container>> {
        let listed = self.ctr(QUICK, &["containers", "list", "--quiet", STATIC])?;
        let ids: BTreeSet<&str> = listed.lines().collect();
        known.retain(|id, _| ids.contains(id.as_str()));
        let answers: Vec<(&str, Result<Container>)> = std::thread::scope(|scope| {
            let new = ids.iter().filter(|id| !known.contains_key(**id));
            let asking: Vec<_> = new
                .map(|id| scope.spawn(|| (*id, self.describe(id))))
                .collect();
            asking
                .into_iter()
                .filter_map(|thread| thread.join().ok())
                .collect()
        });
        let mut fault = None;
        for (id, answer) in answers {
            match answer {
                Ok(container) => drop(known.insert(id.to_owned(), container)),
                // The kubelet has removed it since it was listed.
                Err(error) if error.to_string().ends_with("not found") => {}
                Err(error) => fault = Some(error),
            }
        }
        // With a container missing, a pod that is up to date could be taken for an outdated one.
        if let Some(error) = fault {
            return Err(error);
        }

        let tasks = self.ctr(QUICK, &["tasks", "list"])?;
        // containerd waits only briefly for each shim, and a container whose shim is late has not exited.
        anyhow::ensure!(
            !tasks_in(&tasks, "UNKNOWN")
                .iter()
                .any(|id| known.contains_key(id)),
            "its request for the state of a container has timed out"
        );
        let running = tasks_in(&tasks, "RUNNING");
        let mut containers: Vec<Container> = known.values().cloned().collect();
        for container in &mut containers {
            container.is_running = running.contains(&container.id);
        }
        containers.sort_by_key(|container| container.created);
        Ok(containers)
    }

    pub fn describe(&self, id: &str) -> Result<Container> {
        let info: Json = serde_json::from_str(&self.ctr(QUICK, &["containers", "info", id])?)?;
        let text = |value: &Json| value.as_str().map(str::to_owned);
        let label = |name: &str| text(&info["Labels"][name]).context("a label is missing");
        let kind = label("io.cri-containerd.kind")?;
        let extension = &info["Extensions"][format!("io.cri-containerd.{kind}.metadata")];
        let encoded = extension["value"].as_str().context("it has no metadata")?;
        let mut record: Json = serde_json::from_slice(&BASE64_STANDARD.decode(encoded)?)?;
        let metadata = record.get_mut("Metadata").context("it has no metadata")?;
        Ok(Container {
            id: id.to_owned(),
            pod_uid: label("io.kubernetes.pod.uid")?,
            pod_name: label("io.kubernetes.pod.name")?,
            namespace: label("io.kubernetes.pod.namespace")?,
            name: label("io.kubernetes.container.name").ok(),
            image: text(&info["Image"]).context("it names no image")?,
            created: serde_json::from_value(info["CreatedAt"].clone())?,
            log: text(&metadata["LogPath"]),
            config: metadata["Config"].clone(),
            is_running: false,
        })
    }
}

fn tasks_in(list: &str, status: &str) -> BTreeSet<String> {
    let lines = list
        .lines()
        .filter(|line| line.trim_end().ends_with(status));
    let ids = lines.filter_map(|line| line.split(' ').next());
    ids.map(str::to_owned).collect()
}
