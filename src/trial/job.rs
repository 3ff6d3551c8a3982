//! What `test` hands to its sandbox, and what comes back. Both travel as lines of JSON.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::model::Component;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
pub enum Program {
    #[serde(rename = "etcd")]
    #[strum(serialize = "etcd")]
    Etcd,
    #[serde(rename = "kube-apiserver")]
    #[strum(serialize = "kube-apiserver")]
    ApiServer,
    #[serde(rename = "kube-controller-manager")]
    #[strum(serialize = "kube-controller-manager")]
    ControllerManager,
    #[serde(rename = "kube-scheduler")]
    #[strum(serialize = "kube-scheduler")]
    Scheduler,
    #[serde(rename = "kube-proxy")]
    #[strum(serialize = "kube-proxy")]
    KubeProxy,
    #[serde(rename = "containerd")]
    #[strum(serialize = "containerd")]
    Containerd,
    #[serde(rename = "kubelet")]
    #[strum(serialize = "kubelet")]
    Kubelet,
}

impl Program {
    pub fn component(self) -> Option<Component> {
        match self {
            Self::Etcd => Some(Component::Etcd),
            Self::ApiServer => Some(Component::ApiServer),
            Self::ControllerManager => Some(Component::ControllerManager),
            Self::Scheduler => Some(Component::Scheduler),
            Self::Kubelet => Some(Component::Kubelet),
            Self::KubeProxy | Self::Containerd => None,
        }
    }
}

/// One machine's configuration, and which parts of it to try.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub hostname: String,
    pub addresses: Vec<IpAddr>,
    /// The node's files, by absolute path.
    pub files: BTreeMap<String, NodeFile>,
    pub programs: BTreeMap<Program, Supply>,
    pub control_plane: Option<ControlPlane>,
    pub kubelet: Option<CommandLine>,
    pub keeps_logs: bool,
}

impl Job {
    pub fn supply(&self, program: Program) -> Result<&Supply> {
        self.programs
            .get(&program)
            .with_context(|| format!("no {program} was supplied"))
    }
}

#[derive(Serialize, Deserialize)]
pub struct NodeFile {
    pub mode: u32,
    pub base64: String,
}

#[derive(Serialize, Deserialize)]
pub struct ControlPlane {
    /// The static pods, as the kubelet would run them except for the stand-ins that a lone machine needs.
    pub pods: BTreeMap<Program, Pod>,
    /// The API server's unchanged command line, if it needs a service that no sandbox has. It is run first, only to
    /// read its settings.
    pub as_written: Option<CommandLine>,
    pub kube_proxy_config: Option<String>,
    /// Each bootstrap file's objects, by its path.
    pub manifests: BTreeMap<String, Vec<Json>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CommandLine {
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pod {
    pub command: CommandLine,
    pub mounts: Vec<Mount>,
    /// URLs that must answer, as the kubelet asks them: with no credentials.
    pub probes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub host_path: String,
    pub mount_path: String,
    pub is_read_only: bool,
}

/// Where a program comes from, and the version that it must report.
#[derive(Clone, Serialize, Deserialize)]
pub struct Supply {
    pub source: Source,
    pub version: NeededVersion,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    File(PathBuf),
    /// An image's name and layers, the lowest first.
    Image(String, Vec<Layer>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layer {
    pub path: PathBuf,
    pub offset: u64,
    pub size: u64,
}

/// A major and a minor version.
#[derive(Clone, Copy, Serialize, Deserialize, strum::Display)]
pub enum NeededVersion {
    #[strum(to_string = "{0}.{1}")]
    Exactly(u16, u16),
    #[strum(to_string = "{0}.{1} or later")]
    AtLeast(u16, u16),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Event {
    Passed(Program),
    /// The program has failed, with this message.
    Failed(Program, String),
    /// The program still ran when its time was up.
    TimedOut {
        program: Program,
        /// The last reason why the program did not count as well.
        why: String,
        /// The reason again, with the time that has passed and the end of the log.
        words: String,
    },
    /// The API server has refused an object of a bootstrap file, or the kubelet a static pod.
    Refused {
        path: String,
        words: String,
    },
    ManifestsPassed(usize),
    Unjudged(String),
    Log(String, String),
    /// Nothing could be judged, through no fault of the spec's.
    Broken(String),
    Done,
}
