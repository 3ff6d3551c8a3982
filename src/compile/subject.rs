//! Shows `test` how a checked machine's programs run, and where in the spec each of their settings comes from.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value as Json;

use super::plan::{Content, File, MachinePlan, Probes, Process, containerd_config};
use crate::model::{Component, below, layout};
use crate::report::{Origin, Sourced};
use crate::spec::{Machine, Value};

const CONTROL_PLANE: [Component; 4] = [
    Component::Etcd,
    Component::ApiServer,
    Component::ControllerManager,
    Component::Scheduler,
];
/// These flags differ between machines that are otherwise alike, and the rules already check them.
const PER_NODE_FLAGS: [&str; 3] = ["initial-cluster", "initial-cluster-state", "node-labels"];
const NODE_FOLDERS: [&str; 3] = ["/etc/containerd", "/var/lib/kubelet", layout::MANIFESTS];

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub(super) plan: &'a MachinePlan<'a>,
}

/// A setting of the user's, with the name and value by which a program's error may mention it.
pub struct Clue {
    pub name: String,
    pub value: Option<String>,
    pub origin: Origin,
}

impl<'a> Subject<'a> {
    pub fn machine(self) -> &'a Machine {
        self.plan.machine
    }

    pub fn process(self, component: Component) -> Option<&'a Process> {
        self.plan.get(component)
    }

    pub fn probes(self, component: Component) -> Option<Probes> {
        self.plan.probes(component)
    }

    /// The YAML document that a flag names.
    pub fn document(self, component: Component, flag: &str) -> Option<Json> {
        Some(self.plan.document(component, flag)?.to_json())
    }

    pub fn kube_proxy_config(self) -> Option<&'a Value> {
        self.plan.kube_proxy_config.as_ref()
    }

    /// Returns containerd's configuration, or `None` if the host manages its own runtime.
    pub fn containerd_config(self) -> Option<Value> {
        let cluster = self.plan.context.cluster;
        let user_config = cluster
            .settings_of(self.machine().platform.role)
            .containerd
            .as_ref()?;
        Some(containerd_config(cluster, user_config))
    }

    pub fn origin_of(self, path: &str) -> Option<Origin> {
        Some(self.plan.files.get(path)?.origin)
    }

    pub fn is_withheld(self, path: &str) -> bool {
        self.plan
            .files
            .get(path)
            .is_some_and(|file| matches!(file.content, Content::Withheld))
    }

    /// Returns a text that is equal for two machines whose control planes differ only in their names and addresses.
    pub fn control_plane_likeness(self) -> Option<String> {
        self.machine().control_plane()?;
        let processes = CONTROL_PLANE
            .iter()
            .filter_map(|component| self.process(*component));
        let mut text = String::new();
        let mut folders = vec![layout::BOOTSTRAP.to_owned()];
        for process in processes {
            text += &describe(process);
            folders.extend(
                process
                    .volumes
                    .values()
                    .map(|volume| volume.host_path.clone()),
            );
        }
        Some(self.without_identity(&(text + &self.describe_files(&folders))))
    }

    /// Returns a text that is equal for two machines whose containerd and kubelet differ only in their names and
    /// addresses.
    pub fn node_likeness(self) -> String {
        let mut text = self.plan.kubelet_config.to_json().to_string();
        text.extend(
            self.containerd_config()
                .map(|config| config.to_json().to_string()),
        );
        let mut folders: Vec<String> = NODE_FOLDERS.map(str::to_owned).into();
        folders.extend(
            self.plan
                .kubelet_config
                .entries()
                .filter_map(|(_, value)| value.text()),
        );
        if let Some(kubelet) = self.process(Component::Kubelet) {
            text += &describe(kubelet);
            folders.extend(
                kubelet
                    .flags
                    .values()
                    .flat_map(|flag| flag.items())
                    .map(|item| item.to_string()),
            );
        }
        folders.retain(|folder| folder.starts_with('/'));
        self.without_identity(&(text + &self.describe_files(&folders)))
    }

    fn describe_files(self, folders: &[String]) -> String {
        let mut text = String::new();
        for (path, file) in &self.plan.files {
            if !folders.iter().any(|folder| below(path, folder).is_some()) {
                continue;
            }
            let content = match &file.content {
                Content::Document(document) => document.to_json().to_string(),
                Content::Toml(table) => table.to_string(),
                Content::UserTemplate(..) => format!("{:?}", file.content.user_text()),
                // One place in the spec gives every machine the same content.
                _ => format!("{:?}", file.origin),
            };
            text += &format!("{path} {content}\n");
        }
        text
    }

    fn without_identity(self, text: &str) -> String {
        let addresses = self
            .machine()
            .node()
            .into_iter()
            .flat_map(|node| node.addresses.iter());
        let identifiers = addresses
            .map(|address| address.to_string())
            .chain([self.machine().name.to_string()]);
        let words: Vec<String> = identifiers.map(|word| regex::escape(&word)).collect();
        match Regex::new(&format!(r"(?-u:\b)({})(?-u:\b)", words.join("|"))) {
            Ok(pattern) => pattern.replace_all(text, "\0").into_owned(),
            Err(_) => text.to_owned(),
        }
    }

    /// The user's flags and variables, and the fields of the files that the flags name.
    pub fn clues(self, component: Component) -> Vec<Clue> {
        let mut clues = Vec::new();
        let Some(process) = self.process(component) else {
            return clues;
        };
        let touched: BTreeSet<&String> = process.history.iter().map(|step| &step.flag).collect();
        for name in touched {
            clues.push(Clue {
                name: name.clone(),
                value: None,
                origin: process.blame(name),
            });
            for item in process.items(name) {
                clues.push(Clue::of(name, item.map(str::to_owned)));
                if let Some((path, File { origin, .. })) = self.plan.file_seen_by(component, &item)
                {
                    clues.push(Clue::of(name, origin.of(path.clone())));
                }
            }
            if let Some(document) = self.plan.document(component, name) {
                Clue::gather(&document, &mut clues);
            }
        }
        clues.extend(
            process
                .env
                .iter()
                .map(|(name, value)| Clue::of(name, value.clone())),
        );
        if component == Component::Kubelet {
            Clue::gather(&self.plan.kubelet_config, &mut clues);
        }
        clues.retain(|clue| clue.origin.span().is_some());
        clues
    }
}

fn describe(process: &Process) -> String {
    let flags = process
        .flags
        .iter()
        .filter(|(name, _)| !PER_NODE_FLAGS.contains(&name.as_str()));
    let mut text = String::new();
    for (name, flag) in flags {
        text.extend(
            flag.occurrences()
                .iter()
                .map(|value| format!("--{name}={value}\n")),
        );
    }
    // NO_PROXY is left out, because it lists every node's address.
    let variables = process
        .env
        .iter()
        .filter(|(name, _)| !name.eq_ignore_ascii_case("NO_PROXY"));
    text.extend(variables.map(|(name, value)| format!("{name}={value}\n")));
    text.extend(
        process
            .volumes
            .values()
            .map(|volume| format!("{:?}\n", volume.value)),
    );
    text
}

impl Clue {
    fn of(name: &str, value: Sourced<String>) -> Self {
        Self {
            name: name.to_owned(),
            value: Some(value.value),
            origin: value.origin,
        }
    }

    /// Adds a clue for each field of a document that has a place in the spec.
    pub fn gather(document: &Value, clues: &mut Vec<Self>) {
        for (name, field) in document.entries() {
            for value in [field].into_iter().chain(field.items()) {
                if value.origin.span().is_some() {
                    clues.push(Self {
                        name: name.to_owned(),
                        value: value.text(),
                        origin: value.origin,
                    });
                }
                Self::gather(value, clues);
            }
        }
    }
}
