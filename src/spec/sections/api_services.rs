//! `[api-services]`.

use super::reader::At;
use crate::model::{is_dns_label, is_dns_name};
use crate::report::{Invalid, Sourced};
use crate::spec::tree::shape::Shape::{Named, Table, Text};
use crate::spec::tree::shape::{Key, Scope, optional, required};

pub const SECTION: Key = optional(
    "api-services",
    Named(&Table(&[API_SERVICE])),
    "Extension API servers, each named by its API as `version.group`.",
)
.scope(Scope::Cluster);

const API_SERVICE: &[Key] = &[required(
    "service",
    Text,
    "`namespace/name[:port]` of its Service. The Secret `<name>-serving-cert` there gets its certificate.",
)];

pub struct ApiService {
    pub name: Sourced<String>,
    pub version: String,
    pub group: String,
    pub namespace: String,
    pub service: String,
    pub port: u16,
}

pub(super) fn api_services(at: At<'_>) -> Vec<ApiService> {
    let api_service = |(name, at): (Sourced<&str>, At<'_>)| {
        let parts = name.split_once('.').filter(|_| is_dns_name(&name));
        let why = Invalid::new(
            format!("{:?} is not `version.group`", *name),
            "write it as in \"v1beta1.metrics.k8s.io\"",
        );
        let parts = at.accept(name.origin, parts.ok_or(why));
        let text = at.get("service").text()?;
        let (service, port) = text.trim().split_once(':').unwrap_or((text.trim(), "443"));
        let service = service
            .split_once('/')
            .filter(|(namespace, name)| is_dns_label(namespace) && is_dns_label(name));
        let Some(((namespace, service), port)) =
            service.zip(port.parse().ok().filter(|port| *port != 0))
        else {
            let fix = "write it as in \"kube-system/metrics-server:443\"";
            at.get("service")
                .refuse(format!("{:?} is not `namespace/name[:port]`", *text), fix);
            return None;
        };
        let (version, group) = *parts?;
        let [version, group, namespace, service] =
            [version, group, namespace, service].map(str::to_owned);
        Some(ApiService {
            name: name.map(str::to_owned),
            version,
            group,
            namespace,
            service,
            port,
        })
    };
    at.entries().filter_map(api_service).collect()
}
