//! Asks a program on this host as the kubelet's probes do.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value as Json;

use crate::api::probe::{self, Redirect};

const LIMIT: Duration = Duration::from_secs(3);

/// How to learn whether a container is ready.
pub enum Probe {
    /// The container has no probe, so it is ready once it runs.
    None,
    Http {
        scheme: String,
        host: String,
        port: u16,
        path: String,
    },
    /// Only the kubelet can run the probe, so its result is read from the mirror pod.
    Reported,
}

impl Probe {
    pub fn of(pod: &Json, container: &Json) -> Self {
        let ready = container.get("readinessProbe");
        let Some(probe) = ready.or(container.get("startupProbe")) else {
            return Self::None;
        };
        let request = &probe["httpGet"];
        let text = |field: &str, default: &str| request[field].as_str().unwrap_or(default).into();
        let is_plain = pod["spec"]["hostNetwork"] == true && request.get("httpHeaders").is_none();
        let port = request["port"]
            .as_u64()
            .and_then(|port| port.try_into().ok());
        match (request["host"].as_str(), port) {
            (Some(host), Some(port)) if is_plain => Self::Http {
                scheme: text("scheme", "HTTP"),
                host: host.to_owned(),
                port,
                path: text("path", "/"),
            },
            _ => Self::Reported,
        }
    }

    /// Whether the probe's port refuses connections.
    pub fn is_closed(&self) -> bool {
        let Self::Http { host, port, .. } = self else {
            return false;
        };
        let Ok(address) = host.parse::<std::net::IpAddr>() else {
            return false;
        };
        std::net::TcpStream::connect_timeout(&(address, *port).into(), LIMIT)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
    }
}

pub fn origin(scheme: &str, host: &str, port: u16) -> String {
    let scheme = scheme.to_lowercase();
    if host.contains(':') {
        format!("{scheme}://[{host}]:{port}")
    } else {
        format!("{scheme}://{host}:{port}")
    }
}

pub fn get(scheme: &str, host: &str, port: u16, path: &str) -> Result<()> {
    let url = format!(
        "{}/{}",
        origin(scheme, host, port),
        path.trim_start_matches('/')
    );
    probe::get(&url, LIMIT, Redirect::Passes)
}
