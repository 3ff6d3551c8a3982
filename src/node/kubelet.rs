//! Where the kubelet listens and keeps things, by its flags or else its configuration.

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
        let config = root.text(layout::KUBELET_CONFIG);
        let drop_in = root.text(layout::KUBELET_DROP_IN);
        let words = drop_in.iter().flat_map(|text| text.split_whitespace());
        Self {
            config: config.and_then(|text| yaml::read(&text).ok()?.pop()),
            words: words.map(|word| word.trim_matches('"').into()).collect(),
        }
    }

    fn flag(&self, name: &str) -> Option<String> {
        let prefix = format!("--{name}=");
        let mut words = self.words.iter().rev();
        words.find_map(|word| word.strip_prefix(&prefix).map(str::to_owned))
    }

    fn value(&self, flag: &str, field: &str, default: &str) -> String {
        let configured = || match self.config.as_ref()?.get(field)? {
            Json::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let given = self.flag(flag).or_else(configured);
        given.unwrap_or_else(|| default.to_owned())
    }

    pub fn runtime_socket(&self) -> String {
        let endpoint = self.value(
            "container-runtime-endpoint",
            "containerRuntimeEndpoint",
            "/run/containerd/containerd.sock",
        );
        endpoint.trim_start_matches("unix://").to_owned()
    }

    pub fn manifests(&self) -> String {
        self.value("pod-manifest-path", "staticPodPath", layout::MANIFESTS)
    }

    pub fn kubeconfig(&self) -> String {
        let given = self.flag("kubeconfig");
        given.unwrap_or_else(|| layout::kubeconfig("kubelet"))
    }

    pub fn root_dir(&self) -> Option<String> {
        self.flag("root-dir")
    }

    /// The host and port of the kubelet's health endpoint, unless it is turned off.
    pub fn health_address(&self) -> Option<(String, u16)> {
        let host = self.value("healthz-bind-address", "healthzBindAddress", "127.0.0.1");
        let port = self.value("healthz-port", "healthzPort", "10248");
        Some((host, port.parse().ok().filter(|port| *port != 0)?))
    }
}
