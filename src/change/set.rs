//! The bootstrap set of one build, read back from its control-plane nodes' archives.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::Output;
use crate::api::flatten;
use crate::bundle::Bundle;
use crate::format::yaml;
use crate::model::{Version, layout};

#[derive(Default)]
pub struct Set {
    /// The objects, in the order in which they are applied.
    pub objects: Vec<Shipped>,
    /// The names of the charts. `unrendered_charts` has those whose objects are not known.
    pub charts: BTreeSet<String>,
    pub unrendered_charts: BTreeSet<String>,
    pub prunes: bool,
    /// The `x` of Kubernetes 1.x.
    pub minor: u16,
}

pub struct Shipped {
    pub object: Json,
    /// Whether the object's file is known not to come from a secret.
    pub is_non_secret: bool,
    pub is_from_chart: bool,
}

impl Set {
    /// A file that several nodes have counts once.
    pub fn of(control_plane: &[Output]) -> Self {
        let mut set = Self::default();
        let mut distinct = BTreeMap::new();
        for node in control_plane {
            for (path, text) in files(&node.bundle) {
                *distinct.entry((path, text)).or_insert(true) &=
                    node.non_secret_files.contains(path);
            }
            set.prunes |= prunes(&node.bundle);
            let version = node.bundle.manifest.kubernetes.parse::<Version>();
            set.minor = version.map_or(set.minor, |version| version.minor);
        }
        for ((_, text), is_non_secret) in distinct {
            // Nothing is applied from a file that cannot be read.
            let objects = yaml::read_as_kubectl(text).map_or(Vec::new(), |read| read.objects);
            if let Some((name, _)) = chart_of(text) {
                set.charts.insert(name.to_owned());
                if objects.is_empty() {
                    set.unrendered_charts.insert(name.to_owned());
                }
            }
            let objects = flatten(&objects).into_iter().cloned();
            let is_from_chart = chart_of(text).is_some();
            set.objects.extend(objects.map(|object| Shipped {
                object,
                is_non_secret,
                is_from_chart,
            }));
        }
        set
    }
}

/// Returns each chart's source, by the chart's name.
pub fn charts(bundle: &Bundle) -> BTreeMap<&str, &str> {
    files(bundle)
        .filter_map(|(_, text)| chart_of(text))
        .collect()
}

/// Returns the path and text of each bootstrap manifest.
fn files(bundle: &Bundle) -> impl Iterator<Item = (&str, &str)> {
    let all = bundle.files.iter();
    all.filter(|(path, _)| layout::is_bootstrap_manifest(&format!("/{path}")))
        .filter_map(|(path, bytes)| Some((path.as_str(), str::from_utf8(bytes).ok()?)))
}

/// Returns the name and the source of the chart that a file comes from.
fn chart_of(text: &str) -> Option<(&str, &str)> {
    let heading = text.lines().next()?.strip_prefix(layout::CHART_HEADING)?;
    heading.split_once(": ")
}

fn prunes(bundle: &Bundle) -> bool {
    let variables = bundle.files.get(&layout::BOOTSTRAP_VARIABLES[1..]);
    variables.is_some_and(|bytes| {
        let text = String::from_utf8_lossy(bytes);
        text.lines().any(|line| line.starts_with("PRUNE="))
    })
}
