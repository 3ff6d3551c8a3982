//! The user's own content: `[files]`, `[static-pods]`, `[bootstrap.manifests]` and `[api-services]`.

use std::sync::Arc;

use serde_json::Value as Json;

use super::pki::groups;
use super::reader::At;
use crate::format::yaml;
use crate::model::{Name, NodePath, is_dns_label, is_dns_name};
use crate::report::{Invalid, Sourced};
use crate::spec::load::{Attachment, Audience};

pub enum Body {
    Bytes(Arc<[u8]>),
    Template(Sourced<String>),
}

pub struct UserFile {
    pub path: Sourced<NodePath>,
    pub body: Body,
    pub mode: u32,
    pub base: bool,
}

pub(super) fn user_files(at: At<'_>) -> Vec<UserFile> {
    let file = |(path, at): (Sourced<&str>, At<'_>)| {
        let base = at.get("base").truth();
        let (path, body, mode) = (
            at.accept(path.origin, path.parse()),
            body(at, base),
            mode(at.get("mode")),
        );
        Some(UserFile {
            path: path?,
            body: body?,
            mode: mode?,
            base,
        })
    };
    at.entries().filter_map(file).collect()
}

fn body(at: At<'_>, base: bool) -> Option<Body> {
    let (content, source) = (at.get("content"), at.get("source"));
    let file = match (content.text(), source.value()) {
        _ if content.is_rejected() || source.is_rejected() => return None,
        (Some(_), Some(_)) | (None, None) => {
            at.report.invalid(
                at.key(),
                Invalid::new(
                    "a file needs either `content` or `source`",
                    "give one of the two",
                ),
            );
            return None;
        }
        _ if !base && at.files.audience() == Audience::Public => {
            return Some(Body::Bytes(Arc::default()));
        }
        (Some(text), None) => Attachment {
            name: "content".into(),
            bytes: text.as_bytes().into(),
            origin: text.origin,
        },
        (None, Some(source)) => at.files.public(source)?,
    };
    if at.get("template").truth() {
        at.accept(file.origin, file.text()).map(Body::Template)
    } else {
        Some(Body::Bytes(file.bytes))
    }
}

fn mode(at: At<'_>) -> Option<u32> {
    let text = at.text()?;
    let mode = u32::from_str_radix(text.trim().trim_start_matches("0o"), 8)
        .ok()
        .filter(|mode| *mode <= 0o777);
    if mode.is_none() {
        at.refuse(
            format!("{:?} is not a file mode", *text),
            "write octal from \"0000\" to \"0777\", as in \"0644\"",
        );
    }
    mode
}

pub struct StaticPod {
    pub name: Sourced<Name>,
    pub template: Sourced<String>,
    /// With groups, it gets a kubeconfig.
    pub groups: Option<Vec<Sourced<String>>>,
}

pub(super) fn static_pods(at: At<'_>) -> Vec<StaticPod> {
    let pod = |(name, at): (Sourced<&str>, At<'_>)| {
        let (name, groups) = (
            at.accept(name.origin, name.parse()),
            at.get("kubeconfig-groups").present().map(groups),
        );
        Some(StaticPod {
            template: at.get("source").parse_file(|text| Ok(text.to_owned()))?,
            name: name?,
            groups,
        })
    };
    at.entries().filter_map(pod).collect()
}

/// One of the user's files of objects. It is shipped as written.
pub struct Manifest {
    /// Sorts by the entry's name, then by the file's place in the entry.
    pub name: String,
    pub text: Sourced<Arc<[u8]>>,
    pub objects: Vec<Json>,
}

pub(super) fn manifests(at: At<'_>) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for (name, patterns) in at.entries() {
        let plain = name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
        if !plain || !(1..=63).contains(&name.len()) {
            let why = Invalid::new(
                format!("{:?} cannot name a file", *name),
                "use letters, digits, `-`, `_` and `.`",
            );
            at.report.invalid(name.origin, why);
        }
        let files = patterns
            .items()
            .filter_map(At::value)
            .flat_map(|pattern| at.files.private_matches(pattern));
        for (number, file) in (1..).zip(files) {
            let read = file
                .text()
                .and_then(|text| Ok((objects(&file.name, &text)?, text)));
            if let Some(Sourced {
                value: (objects, text),
                origin,
            }) = at.accept(file.origin, read)
            {
                // `+` sorts before all that a name can hold.
                let name = format!("{name}+{number:04}");
                manifests.push(Manifest {
                    name,
                    text: origin.of(text.as_bytes().into()),
                    objects,
                });
            }
        }
    }
    // kubectl fails on a file of comments alone.
    manifests.retain(|manifest| !manifest.objects.is_empty());
    manifests
}

fn objects(file: &str, text: &str) -> Result<Vec<Json>, Invalid> {
    let objects = yaml::read(text)
        .map_err(|why| Invalid::new(format!("{file}: {why}"), "correct the file"))?;
    let named =
        |object: &Json| object["metadata"]["name"].is_string() || object["items"].is_array();
    match objects.iter().position(|object| {
        !(object["apiVersion"].is_string() && object["kind"].is_string() && named(object))
    }) {
        None => Ok(objects),
        Some(index) => Err(Invalid::new(
            format!("{file}: document {} is not a Kubernetes object", index + 1),
            "each needs `apiVersion`, `kind` and `metadata.name`; render charts and kustomizations first",
        )),
    }
}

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
