//! Finds the APIs that a spec adds to those of its Kubernetes release. Helm is given them, so a pin goes stale when
//! they change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use crate::api::flatten;
use crate::catalog::apis;
use crate::format::yaml;
use crate::model::layout;
use crate::spec::{Chart, Cluster};
use crate::store::ChartPin;
use crate::sys::disk;

/// The custom APIs that come from the spec's manifests and settings, and not from a chart.
pub struct CustomApis {
    seen: BTreeSet<String>,
    /// Whether every manifest was read, so that no API can be missing from `seen`.
    is_complete: bool,
}

impl CustomApis {
    /// `cluster` must not have its charts' manifests yet.
    pub fn of(cluster: &Cluster, is_complete: bool) -> Self {
        let mut seen = apis::defined_by(flatten(&objects_in_files(cluster)));
        for manifest in &cluster.manifests {
            seen.extend(apis::defined_by(flatten(&manifest.objects)));
        }
        let services = cluster.api_services.iter();
        seen.extend(services.map(|api| format!("{}/{}", api.group, api.version)));
        Self { seen, is_complete }
    }

    /// Returns these APIs, and those that the spec's other charts define.
    pub fn for_chart(
        &self,
        chart: &Chart,
        cluster: &Cluster,
        pins: &BTreeMap<String, ChartPin>,
    ) -> BTreeSet<String> {
        let others = cluster.charts.iter().filter(|it| it.name != chart.name);
        let pins = others.filter_map(|other| pins.get(&other.name));
        let defined = pins.flat_map(|pin| &pin.defines);
        defined.chain(&self.seen).cloned().collect()
    }

    /// Whether a chart was rendered with other APIs than it would get now. An earlier release of kubebale gave Helm
    /// no custom APIs, and its pins stay valid.
    pub fn have_changed_for(
        &self,
        chart: &Chart,
        cluster: &Cluster,
        pins: &BTreeMap<String, ChartPin>,
    ) -> bool {
        let pin = pins.get(&chart.name);
        let Some(rendered_with) = pin.and_then(|pin| pin.custom_apis.as_ref()) else {
            return false;
        };
        let now = self.for_chart(chart, cluster, pins);
        !now.is_subset(rendered_with) || (self.is_complete && now != *rendered_with)
    }
}

/// The objects that `[files]` adds to the first control-plane node's set. A template counts as it is written.
pub fn objects_in_files(cluster: &Cluster) -> Vec<Json> {
    let first = cluster.control_plane().take(1);
    first
        .flat_map(|(machine, _)| &machine.settings.files)
        .filter(|file| layout::is_bootstrap_manifest(&file.path))
        .filter_map(|file| disk::text(file.body.given()?.bytes()).ok())
        .filter_map(|text| yaml::read_as_kubectl(&text).ok())
        .flat_map(|read| read.objects)
        .collect()
}
