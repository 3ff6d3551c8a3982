//! Where the kubelet listens and keeps things, by its flags or else its configuration.

use std::net::IpAddr;

use serde_json::Value as Json;

use super::root::Root;
use crate::format::yaml;
use crate::model::layout;

pub struct Settings {
    /// A file that is absent or damaged leaves the kubelet's defaults.
    config: Option<Json>,
    /// The words of the kubelet unit's drop-in, which hold its flags.
    words: Vec<String>,
}

impl Settings {
    pub fn read(root: &Root) -> Self {
        Self::of(&|path| root.text(path))
    }

    /// `text` gives the node's file at a path.
    pub fn of(text: &dyn Fn(&str) -> Option<String>) -> Self {
        let config = text(layout::KUBELET_CONFIG);
        let drop_in = text(layout::KUBELET_DROP_IN);
        let words = drop_in.iter().flat_map(|text| text.split_whitespace());
        Self {
            config: config.and_then(|text| yaml::read(&text).ok()?.pop()),
            words: words.map(|word| word.trim_matches('"').into()).collect(),
        }
    }

    pub fn flag(&self, name: &str) -> Option<String> {
        let prefix = format!("--{name}=");
        let mut words = self.words.iter().rev();
        words.find_map(|word| word.strip_prefix(&prefix).map(str::to_owned))
    }

    pub fn value(&self, flag: &str, field: &str, default: &str) -> String {
        let configured = || match self.config.as_ref()?.get(field)? {
            Json::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let given = self.flag(flag).or_else(configured);
        given.unwrap_or_else(|| default.to_owned())
    }

    pub fn runtime_socket(&self) -> String {
        // The kubelet takes an empty endpoint, which kubeadm writes, for containerd's.
        match self
            .value("container-runtime-endpoint", "containerRuntimeEndpoint", "")
            .as_str()
        {
            "" => "/run/containerd/containerd.sock".to_owned(),
            endpoint => endpoint.trim_start_matches("unix://").to_owned(),
        }
    }

    pub fn manifests(&self) -> String {
        self.value("pod-manifest-path", "staticPodPath", layout::MANIFESTS)
    }

    pub fn kubeconfig(&self) -> String {
        let given = self.flag("kubeconfig");
        given.unwrap_or_else(|| layout::kubeconfig("kubelet"))
    }

    /// The node's first address, as `--node-ip` gives it. An unspecified address only chooses a family.
    pub fn node_address(&self) -> Option<IpAddr> {
        let first: IpAddr = self.flag("node-ip")?.split(',').next()?.parse().ok()?;
        Some(first).filter(|address| !address.is_unspecified())
    }

    pub fn root_dir(&self) -> Option<String> {
        self.flag("root-dir")
    }

    /// The name servers that the kubelet gives to pods.
    pub fn cluster_dns(&self) -> Vec<IpAddr> {
        let flag = self.flag("cluster-dns");
        let given: Vec<&str> = match (&flag, &self.config) {
            (Some(list), _) => list.split(',').collect(),
            (None, Some(config)) => yaml::texts(&config["clusterDNS"]).collect(),
            (None, None) => Vec::new(),
        };
        given.iter().filter_map(|text| text.parse().ok()).collect()
    }

    /// The hard eviction thresholds for the disks' free space, or `None` if the kubelet has its defaults.
    pub fn disk_thresholds(&self) -> Option<Vec<String>> {
        let all = self.config.as_ref()?["evictionHard"].as_object()?;
        let signals = ["nodefs.available", "imagefs.available"].into_iter();
        let set = signals.filter_map(|signal| all.get(signal)?.as_str());
        Some(set.map(str::to_owned).collect())
    }

    pub fn cluster_domain(&self) -> Option<String> {
        let domain = self.value("cluster-domain", "clusterDomain", "");
        Some(domain.trim_end_matches('.').to_owned()).filter(|domain| !domain.is_empty())
    }

    /// The files of the certificates that the kubelet asks the cluster for, and renews by itself.
    pub fn rotated_certificates(&self) -> Vec<String> {
        let folder = self.flag("cert-dir");
        let folder = folder.as_deref().unwrap_or("/var/lib/kubelet/pki");
        let kinds = [
            ("client", "rotate-certificates", "rotateCertificates"),
            ("server", "rotate-server-certificates", "serverTLSBootstrap"),
        ];
        kinds
            .iter()
            .filter(|(_, flag, field)| self.value(flag, field, "false") == "true")
            .map(|(kind, ..)| format!("{folder}/kubelet-{kind}-current.pem"))
            .collect()
    }

    /// The host and port of the kubelet's health endpoint, unless it is turned off.
    pub fn health_address(&self) -> Option<(String, u16)> {
        let host = self.value("healthz-bind-address", "healthzBindAddress", "127.0.0.1");
        let port = self.value("healthz-port", "healthzPort", "10248");
        Some((host, port.parse().ok().filter(|port| *port != 0)?))
    }
}
