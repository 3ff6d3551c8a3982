//! Takes what `fetch` has rendered from the cache, and makes bootstrap manifests of it.

mod blanks;
mod custom_apis;
mod recipe;
mod rendering;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value as Json, json};

pub use custom_apis::CustomApis;
pub use recipe::{LocalChart, Recipe};
pub use rendering::Rendering;

use crate::api::flatten;
use crate::catalog::kinds::{is_crd, is_namespace};
use crate::format::yaml;
use crate::model::layout;
use crate::report::Report;
use crate::spec::{Chart, Cluster, Manifest};
use crate::store::{Cache, ChartPin};

pub const BUILT_IN_NAMESPACES: [&str; 4] =
    ["default", "kube-node-lease", "kube-public", "kube-system"];

/// Why a chart's objects are not among the manifests.
pub enum MissingChart {
    Unpinned,
    Stale,
    /// The chart may be pinned, but it was not read. The text says why.
    Unread(String),
}

/// The reason why each chart is missing, keyed by its release name.
pub type MissingCharts = BTreeMap<String, MissingChart>;

/// Marks every chart as unread, which is how a spec starts out.
pub fn all_unread(cluster: &Cluster) -> MissingCharts {
    let reason = || MissingChart::Unread("this command takes no chart from the cache".into());
    let charts = cluster.charts.iter();
    charts.map(|chart| (chart.name.clone(), reason())).collect()
}

/// The pins and the cache from which rendered charts are read.
pub struct ChartCache<'a> {
    pub pins: &'a BTreeMap<String, ChartPin>,
    pub cache: Option<&'a Cache>,
    /// The charts to skip even if the cache holds them.
    pub unread: &'a BTreeSet<String>,
}

impl ChartCache<'_> {
    fn objects(
        &self,
        chart: &Chart,
        recipe: Option<&Recipe<'_>>,
    ) -> Result<Vec<Json>, MissingChart> {
        let pin = self.pins.get(&chart.name).ok_or(MissingChart::Unpinned)?;
        let recipe = recipe.ok_or(MissingChart::Unread("its values were not read".into()))?;
        if !recipe.fits(pin) {
            return Err(MissingChart::Stale);
        }
        let cache = self.cache.filter(|_| !self.unread.contains(&chart.name));
        let cache = cache.ok_or(MissingChart::Unread("the cache was not read".into()))?;
        let rendering = Rendering::read(cache, pin)
            .map_err(|error| MissingChart::Unread(format!("{error:#}")))?;
        if rendering.is_stale(recipe) {
            return Err(MissingChart::Stale);
        }
        Ok(rendering.into_objects())
    }

    /// Adds each chart's manifests to the cluster's. A missing chart gets a file without objects, whose text changes
    /// whenever the chart would.
    pub fn add_to(
        &self,
        cluster: &mut Cluster,
        custom_apis: &CustomApis,
        report: &Report,
    ) -> Result<MissingCharts> {
        let mut missing = MissingCharts::new();
        let mut rendered = Vec::new();
        let mut manifests = Vec::new();
        let manifest = |chart: &Chart, part: &str, body: &str, objects| {
            // An appliance's clones must write the same heading, and know no folder of the maker's.
            let name = cluster.appliance.as_ref().and(chart.local_name());
            manifest(
                chart,
                &name.map_or(chart.place(), |it| it.escape_debug().to_string()),
                part,
                body,
                objects,
            )
        };
        for chart in &cluster.charts {
            if let Some(objects) = &chart.rendered {
                // A review bakes an empty list for a chart that it skipped.
                let objects = objects.given().filter(|objects| !objects.is_empty());
                rendered.extend(objects.map(|objects| (chart, objects.clone())));
                continue;
            }
            let recipe = match Recipe::of(chart, *cluster.version) {
                Ok(recipe) => recipe,
                Err(error) => {
                    let fix = "name a chart's own folder or its archive, relative to the file that names it";
                    report.error(
                        "unreadable-file",
                        &[chart.origin],
                        format!("{error:#}"),
                        fix,
                    );
                    continue;
                }
            };
            let objects = if custom_apis.have_changed_for(chart, cluster, self.pins) {
                Err(MissingChart::Stale)
            } else {
                self.objects(chart, recipe.as_ref())
            };
            match objects {
                Ok(mut objects) => {
                    blanks::drop_blanks(&mut objects);
                    rendered.push((chart, objects));
                }
                Err(reason) => {
                    let pin = self.pins.get(&chart.name).map(|pin| &pin.digest);
                    let recipe = recipe.map(|recipe| recipe.digest());
                    let outline = format!("# Not rendered: {}\n", json!([recipe, pin]));
                    manifests.push(manifest(chart, "objects", &outline, Vec::new()));
                    missing.insert(chart.name.clone(), reason);
                }
            }
        }

        // A second, bare definition of a namespace would take the first one's labels away.
        let in_files = custom_apis::objects_in_files(cluster);
        let from_user = cluster.manifests.iter().map(|manifest| &manifest.objects);
        let from_user = from_user.chain([&in_files]);
        let lists = from_user.chain(rendered.iter().map(|(_, objects)| objects));
        let mut namespaces: BTreeSet<String> = lists
            .flat_map(|objects| flatten(objects))
            .filter(|object| is_namespace(object))
            .filter_map(|object| object["metadata"]["name"].as_str())
            .chain(BUILT_IN_NAMESPACES)
            .map(str::to_owned)
            .collect();
        for (chart, objects) in rendered {
            let (mut definitions, rest): (Vec<Json>, Vec<Json>) = objects
                .into_iter()
                .partition(|object| is_crd(object) || is_namespace(object));
            if namespaces.insert(chart.namespace.clone()) {
                let metadata = json!({ "name": chart.namespace });
                let namespace =
                    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
                definitions.insert(0, namespace);
            }
            // kubectl looks up every kind of a file before it applies the first object.
            for (part, objects) in [("definitions", definitions), ("objects", rest)] {
                if !objects.is_empty() {
                    manifests.push(manifest(chart, part, &yaml::write(&objects)?, objects));
                }
            }
        }
        cluster.manifests.splice(..0, manifests);
        Ok(missing)
    }
}

fn manifest(chart: &Chart, source: &str, part: &str, body: &str, objects: Vec<Json>) -> Manifest {
    let heading = format!("{}{}: {source}", layout::CHART_HEADING, chart.name);
    Manifest {
        // `+` sorts before the name of any of the user's own manifests.
        name: format!("+{}+{part}", chart.name),
        text: chart
            .origin
            .of(format!("{heading}\n{body}").as_bytes().into()),
        // A manifest without a source counts as a secret, so no diff quotes it.
        source: None,
        place: format!("the chart {}", chart.name),
        objects,
        repeated_key: None,
    }
}

/// Reports each missing chart as an error, since a build needs them all.
pub fn require(cluster: &Cluster, missing: &MissingCharts, report: &Report) {
    for chart in &cluster.charts {
        let why = match missing.get(&chart.name) {
            None => continue,
            Some(MissingChart::Unpinned) => "the lock does not pin it",
            Some(MissingChart::Stale) => {
                "its pin is stale, since its source, its settings, its values, the spec's CRDs or the Kubernetes version changed"
            }
            Some(MissingChart::Unread(why)) => why,
        };
        let message = format!(
            "the chart {} ({}, in the namespace {}) is not rendered: {why}",
            chart.name,
            chart.place(),
            chart.namespace
        );
        let fix = "run `kubebale fetch` on a machine that has helm, and bring its cache";
        report.error("chart", &[chart.origin], message, fix);
    }
}
