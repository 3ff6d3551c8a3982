//! Works out where the kubelet probes each static pod. This follows the finished flags, whoever set them.

use std::net::IpAddr;

use super::{MachinePlan, Process};
use crate::model::Component;

pub struct Probes {
    pub scheme: &'static str,
    pub host: String,
    pub port: u16,
    pub live: &'static str,
    pub ready: Option<&'static str>,
}

impl Probes {
    pub fn url(&self, path: &str) -> String {
        let Self { host, port, .. } = self;
        let scheme = self.scheme.to_lowercase();
        if host.contains(':') {
            format!("{scheme}://[{host}]:{port}{path}")
        } else {
            format!("{scheme}://{host}:{port}{path}")
        }
    }
}

impl MachinePlan<'_> {
    /// Returns a component's probes, or `None` if it serves nothing to probe.
    pub fn probes(&self, component: Component) -> Option<Probes> {
        let (process, cluster) = (self.get(component)?, self.context.cluster);
        let https = |default_port, wildcard: Option<String>, live, ready| {
            let port = process
                .value("secure-port")
                .map_or(Some(default_port), |port| port.parse().ok())?;
            let host = specific(
                process
                    .value("bind-address")
                    .as_ref()
                    .map_or("", |address| address),
            )
            .or(wildcard);
            (port != 0).then(|| Probes {
                scheme: "HTTPS",
                host: host.unwrap_or(LOOPBACK.into()),
                port,
                live,
                ready,
            })
        };
        match component {
            Component::ApiServer => https(
                6443,
                process.value("advertise-address").and(self.own_address()),
                "/livez",
                Some("/readyz"),
            ),
            Component::ControllerManager => https(10257, None, "/healthz", None),
            Component::Scheduler if cluster.version.minor < 31 => {
                https(10259, None, "/healthz", None)
            }
            Component::Scheduler => https(10259, None, "/livez", Some("/readyz")),
            Component::Etcd => etcd(process, *cluster.images.etcd),
            Component::LocalProxy | Component::Vip | Component::Kubelet => None,
        }
    }

    fn own_address(&self) -> Option<String> {
        Some(self.machine.node()?.address().to_string())
    }
}

const LOOPBACK: &str = "127.0.0.1";

fn specific(address: &str) -> Option<String> {
    let address = address.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    address
        .filter(|address| !address.is_unspecified())
        .map(|address| address.to_string())
}

/// etcd can be probed only on a plain-HTTP metrics listener, since the others ask for a client certificate.
fn etcd(process: &Process, version: (u16, u16)) -> Option<Probes> {
    let url = process
        .items("listen-metrics-urls")
        .find_map(|url| url.value.strip_prefix("http://"))?;
    let (host, port) = url.rsplit_once(':')?;
    let (live, ready) = match version {
        (5, ..11) => (
            "/health?exclude=NOSPACE&serializable=true",
            "/health?serializable=false",
        ),
        _ => ("/livez", "/readyz"),
    };
    let host = specific(host).unwrap_or(LOOPBACK.into());
    Some(Probes {
        scheme: "HTTP",
        host,
        port: port.parse().ok()?,
        live,
        ready: Some(ready),
    })
}
