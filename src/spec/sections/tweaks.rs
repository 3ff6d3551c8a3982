//! The keys that components share: arguments, gates, environment, metadata and volumes.

use std::collections::BTreeMap;

use super::labels;
use super::labels::Pairs;
use super::reader::At;
use crate::model::{NodePath, is_dns_label};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{
    Bool, Choice, Integer, List, Named, Scalar, Switches, Table, Text,
};
use crate::spec::tree::shape::{Key, TEXTS, default, optional, required};

pub const FEATURE_GATES: Key = optional(
    "feature-gates",
    Switches(&Bool),
    "Feature gates for every component, including the kubelet and kube-proxy.",
);

pub(super) const PROCESS: &[Key] = &[
    optional(
        "args",
        Switches(&List(&Scalar)),
        "Flags to set, without their dashes. A list repeats the flag.",
    ),
    optional("remove-args", TEXTS, "Flags to leave out."),
    optional(
        "add-arg-items",
        Named(&List(&Scalar)),
        "Items to add to a flag whose value is a comma-separated list. An item `key=value` replaces the one with the same key.",
    ),
    optional(
        "remove-arg-items",
        Named(&List(&Scalar)),
        "Items to remove from a flag whose value is a comma-separated list.",
    ),
    optional("env", Named(&Scalar), "Environment variables.").sensitive(),
];

pub(super) const KUBERNETES: &[Key] = &[
    optional(
        "feature-gates",
        Switches(&Bool),
        "Feature gates for this component. They override the top-level ones.",
    ),
    default("verbosity", Integer, "0", "The log level."),
];

pub(super) const POD: &[Key] = &[
    optional("labels", Named(&Scalar), "Labels of the pod."),
    optional("annotations", Named(&Scalar), "Annotations of the pod."),
    optional(
        "resources",
        Table(&[RESOURCES]),
        "The container's resource requests and limits. They override the default requests.",
    ),
    optional(
        "volumes",
        Named(&Table(&[VOLUME])),
        "Host paths to mount, by volume name.",
    ),
];

const RESOURCES: &[Key] = &[
    optional(
        "requests",
        Named(&Scalar),
        "The requests, by resource, such as `cpu = \"500m\"`.",
    ),
    optional("limits", Named(&Scalar), "The limits, by resource."),
];

const VOLUME: &[Key] = &[
    required("host-path", Text, "The path on the node."),
    optional(
        "mount-path",
        Text,
        "The path in the container. The default is `host-path`.",
    ),
    default("read-only", Bool, "true", "Whether the mount is read-only."),
    optional(
        "type",
        Choice(&[
            "DirectoryOrCreate",
            "Directory",
            "FileOrCreate",
            "File",
            "Socket",
            "CharDevice",
            "BlockDevice",
        ]),
        "What the kubelet expects at `host-path`. By default it checks nothing.",
    ),
];

/// Names that are switched on or off, each with the origin of its key.
pub type Gates = Vec<(String, Sourced<bool>)>;

pub type Arguments = Vec<(Sourced<String>, Vec<Sourced<String>>)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub host_path: String,
    pub mount_path: String,
    pub read_only: bool,
    pub kind: Option<String>,
}

pub struct Tweaks {
    pub args: Arguments,
    pub remove_args: Vec<Sourced<String>>,
    pub add_items: Arguments,
    pub remove_items: Arguments,
    pub gates: Gates,
    pub verbosity: Sourced<u8>,
    pub env: Pairs,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub requests: Pairs,
    pub limits: Pairs,
    pub volumes: Vec<(String, Sourced<Volume>)>,
}

impl Tweaks {
    pub(super) fn read(at: At<'_>) -> Self {
        let kubernetes = at.group(&[KUBERNETES]);
        let pod = at.group(&[POD]);
        let quantities = |key| {
            // `false` is not a quantity, so here it always removes the entry.
            let mut pairs = labels::pairs(pod.get(key), check_resource, |text| match text {
                "false" => Ok(()),
                _ => labels::quantity(text).map(drop),
            });
            pairs.retain(|(_, quantity)| quantity.value != "false");
            pairs
        };
        let tweaks = Self {
            args: arguments(at.get("args")),
            remove_args: at
                .get("remove-args")
                .texts()
                .iter()
                .filter_map(|name| flag(at, name.origin, name))
                .collect(),
            add_items: arguments(at.get("add-arg-items")),
            remove_items: arguments(at.get("remove-arg-items")),
            gates: switches(kubernetes.get("feature-gates")),
            verbosity: kubernetes.get("verbosity").number(0..=10),
            env: labels::pairs(at.get("env"), check_variable, |_| Ok(())),
            labels: labels::labels(pod.get("labels")),
            annotations: labels::pairs(pod.get("annotations"), labels::check_key, |_| Ok(())),
            requests: quantities("resources.requests"),
            limits: quantities("resources.limits"),
            volumes: pod
                .get("volumes")
                .entries()
                .filter_map(|(name, at)| volume(name, at))
                .collect(),
        };
        let mut seen = BTreeMap::new();
        for (name, _) in &tweaks.args {
            if let Some(twin) = seen.insert(&name.value, name) {
                let message = format!("--{name} is given in two spellings");
                at.report.error(
                    "conflict",
                    &[name.origin, twin.origin],
                    message,
                    format!("spell both `{name}`"),
                );
            }
        }
        tweaks
    }
}

pub(super) fn switches(at: At<'_>) -> Gates {
    let switch = |(name, value): (Sourced<&str>, At<'_>)| {
        Some((name.to_string(), name.origin.of(value.present()?.truth())))
    };
    at.entries().filter_map(switch).collect()
}

fn arguments(at: At<'_>) -> Arguments {
    let argument = |(name, values): (Sourced<&str>, At<'_>)| {
        let refused = values.is_rejected() || values.items().any(At::is_rejected);
        Some((
            flag(at, name.origin, &name).filter(|_| !refused)?,
            values.texts(),
        ))
    };
    at.entries().filter_map(argument).collect()
}

/// Kubernetes reads `_` in a flag's name as `-`.
fn flag(at: At<'_>, origin: Origin, typed: &str) -> Option<Sourced<String>> {
    let name = typed.trim().trim_start_matches('-').replace('_', "-");
    let valid = !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    let why = || {
        Invalid::new(
            format!("{typed:?} is not a flag's name"),
            "give the name alone, as in `max-pods`",
        )
    };
    at.accept(origin, if valid { Ok(name) } else { Err(why()) })
}

fn check_variable(name: &str) -> Result<(), Invalid> {
    let word = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if word && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    Err(Invalid::new(
        format!("{name:?} is not a variable's name"),
        "use letters, digits and `_`, and no digit first",
    ))
}

fn check_resource(name: &str) -> Result<(), Invalid> {
    if ["cpu", "memory", "ephemeral-storage"].contains(&name)
        || name.starts_with("hugepages-")
        || name.contains('/')
    {
        return labels::check_key(name);
    }
    Err(Invalid::new(
        format!("{name:?} is not a resource"),
        "use cpu, memory, ephemeral-storage or `example.com/name`",
    ))
}

fn volume(name: Sourced<&str>, at: At<'_>) -> Option<(String, Sourced<Volume>)> {
    if !is_dns_label(&name) {
        let fix = "use at most 63 lower-case letters, digits and `-`";
        at.report.invalid(
            name.origin,
            Invalid::new(format!("{:?} is not a volume's name", *name), fix),
        );
    }
    let host_path = at.get("host-path").parse::<NodePath>()?.to_string();
    let mount_path = at
        .get("mount-path")
        .parse::<NodePath>()
        .map_or(host_path.clone(), |path| path.to_string());
    let kind = at.get("type").text().map(|kind| kind.value);
    let volume = Volume {
        host_path,
        mount_path,
        read_only: at.get("read-only").truth(),
        kind,
    };
    Some((name.to_string(), name.origin.of(volume)))
}
