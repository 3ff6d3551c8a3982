//! What overlays can make differ between nodes.

use std::collections::BTreeMap;

use super::api_server::{ApiServer, Audit};
use super::files::{self, StaticPod, UserFile};
use super::reader::At;
use super::tls::Tls;
use super::tweaks::{self, Gates, Tweaks};
use crate::model::{Component, NodePath};
use crate::report::{Invalid, Sourced};
use crate::spec::load::Value;

pub struct Settings {
    pub gates: Gates,
    pub tweaks: BTreeMap<Component, Tweaks>,
    pub api_server: ApiServer,
    pub audit: Audit,
    pub tls: Tls,
    pub flex_volume_dir: Option<Sourced<NodePath>>,
    pub etcd_data_dir: Sourced<NodePath>,
    pub kubelet_config: Value,
    pub kubelet_unit: Vec<UnitSetting>,
    pub kube_proxy_config: Value,
    /// `None` leaves the host's configuration alone.
    pub containerd: Option<Value>,
    pub files: Vec<UserFile>,
    pub static_pods: Vec<StaticPod>,
    /// What all this was read from, for `explain`.
    pub tree: Value,
}

/// One line of a unit, which can start no other line.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct UnitSetting {
    pub section: &'static str,
    pub name: String,
    pub value: String,
}

impl Settings {
    pub(super) fn read(tree: Value, root: At<'_>) -> Self {
        let at = At::new(&tree, root.report, root.files);
        let containerd = at
            .get("containerd.manage")
            .truth()
            .then(|| at.get("containerd.config").document());
        if containerd.is_none() && at.get("containerd.manage").present().is_some() {
            at.get("containerd.config").refuse(
                "this has no effect with `manage = false`",
                "remove one of the two",
            );
        }
        Self {
            gates: tweaks::switches(at.get("feature-gates")),
            tweaks: Component::CONFIGURABLE
                .map(|component| (component, Tweaks::read(at.get(component.key()))))
                .into(),
            api_server: ApiServer::read(at.get("api-server")),
            audit: Audit::read(at.get("audit")),
            tls: Tls::read(at.get("tls")),
            flex_volume_dir: at.get("controller-manager.flex-volume-dir").parse(),
            etcd_data_dir: at.get("etcd.data-dir").need(),
            kubelet_config: at.get("kubelet.config").document(),
            kubelet_unit: unit_settings(at.get("kubelet.unit")),
            kube_proxy_config: at.get("kube-proxy.config").document(),
            containerd,
            files: files::user_files(at.get("files")),
            static_pods: files::static_pods(at.get("static-pods")),
            tree,
        }
    }
}

fn unit_settings(at: At<'_>) -> Vec<UnitSetting> {
    let mut settings = Vec::new();
    for (typed, lines) in at.entries() {
        let Some(section) = ["Unit", "Service"]
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(&typed))
        else {
            let why = Invalid::new(
                format!("a drop-in for a service has no section {:?}", *typed),
                "use Unit or Service",
            );
            at.report.invalid(typed.origin, why);
            continue;
        };
        for (name, values) in lines.entries() {
            let plain = name.chars().all(|letter| letter.is_ascii_alphanumeric());
            if !plain || !name.starts_with(|first: char| first.is_ascii_uppercase()) {
                let why = Invalid::new(
                    format!("{:?} is not a systemd setting", *name),
                    "spell it as in `ExecStartPre`",
                );
                at.report.invalid(name.origin, why);
            }
            if *name == "ExecStart"
                && values
                    .texts()
                    .first()
                    .is_some_and(|first| !first.trim().is_empty())
            {
                let fix =
                    "use [kubelet.args], or start a list with \"\" to replace the whole command";
                at.report.invalid(
                    name.origin,
                    Invalid::new("systemd refuses a second ExecStart", fix),
                );
            }
            for value in values.texts() {
                if value.contains(char::is_control) || value.trim_end().ends_with('\\') {
                    let why = Invalid::new(
                        "a unit's setting must be one line",
                        "give a list, with one item a line",
                    );
                    at.report.invalid(value.origin, why);
                }
                settings.push(UnitSetting {
                    section,
                    name: name.to_string(),
                    value: value.trim().to_owned(),
                });
            }
        }
    }
    settings
}
