//! The `check` and `images` commands, which need no secret and write nothing.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::payload::Demand;
use super::plan::{network_policy, workloads};
use super::{Checked, Findings, Loaded, Locks, Observer, Refusal, SpecOptions};
use crate::model::ImageRef;
use crate::spec::Audience;
use crate::store::Cache;

#[derive(Serialize)]
pub struct Passed {
    #[serde(skip)]
    pub spec: PathBuf,
    pub findings: Findings,
    /// The secret-bearing files and the payload's items that were not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<String>,
}

pub struct CheckOptions {
    pub spec: SpecOptions,
    /// Whether a warning is enough for a [`Refusal`].
    pub strict: bool,
    /// Whether to fail if `build` or `fetch` would have to change the lock.
    pub locked: bool,
    /// A customer's site.toml to check instead of the appliance's spec itself.
    pub site: Option<PathBuf>,
}

pub fn check_spec(options: &CheckOptions, observer: &dyn Observer) -> Result<Passed> {
    let mut loaded = Loaded::read(&options.spec, Audience::Review)?;
    // `--locked` accepts no borrowed pin, because that disappears with the last spec that has recorded it.
    loaded.borrows_pins = !options.locked;
    let loaded = loaded.with_charts(None)?;
    let locks = loaded.read_locks()?;
    let checked = match options.site {
        None => loaded.check(&locks, Demand::Available(None), |_| true)?,
        Some(_) => loaded.check_as_past(&locks, Demand::Available(None))?,
    };
    let mut findings = checked.warnings().clone();
    if let Some(site) = &options.site {
        let image = checked.unpack_baked(loaded.now)?;
        let image = image.context("--site is for a spec that has [appliance]")?;
        findings = image.with_site(site)?.findings();
    }
    if options.strict && !findings.is_empty() {
        return Err(Refusal { findings }.into());
    }
    observer.findings(&findings);
    checked.payload().warn_of_omissions(observer);
    if options.locked {
        require_current_lock(&loaded, &locks, &checked)?;
    }
    Ok(Passed {
        spec: loaded.project.spec.clone(),
        findings,
        passed_over: [
            loaded.passed_over(),
            loaded.charts_passed_over(),
            checked.passed_over(),
        ]
        .concat(),
    })
}

fn require_current_lock(loaded: &Loaded, locks: &Locks, checked: &Checked<'_>) -> Result<()> {
    let saved = loaded.project.need_lock()?;
    let path = loaded.project.lock_path();
    let changes = match &locks.changes[..] {
        [] => "its dates or etcd's members".to_owned(),
        changes => changes.join(", "),
    };
    ensure!(
        !locks.has_changed(),
        "{} is stale, and the lock would change ({changes}): run `kubebale build`, and commit it",
        path.display()
    );
    ensure!(
        !loaded.recorded_pins(&saved)?.must_move(),
        "the pins are not yet in {}: run `kubebale fetch`, and commit what it changes",
        loaded.pins_path()
    );
    let mut unpinned: Vec<String> = loaded.unpinned_charts().collect();
    unpinned.extend(checked.payload().unpinned().into_iter().map(str::to_owned));
    ensure!(
        unpinned.is_empty(),
        "{} is stale, and does not pin {}: run `kubebale fetch`, and commit it",
        loaded.pins_path(),
        unpinned.join(", ")
    );
    Ok(())
}

impl Loaded {
    /// Whether the spec names anything that `fetch` has to download or render.
    pub fn names_downloads(&self) -> Result<bool> {
        let locks = self.read_locks()?;
        let checked = self.check_as_past(&locks, Demand::Local)?;
        let mut outputs = checked.payload().all();
        Ok(!self.cluster.charts.is_empty() || outputs.any(|(_, it)| !it.wants.is_empty()))
    }

    /// Whether nothing is known to enforce a NetworkPolicy in this cluster.
    pub fn lacks_policy_enforcer(&self) -> Result<bool> {
        let locks = self.read_locks()?;
        let plan = self.plan(&locks);
        Ok(workloads::first_control_plane(&plan).is_some_and(network_policy::is_unenforced))
    }
}

#[derive(Serialize)]
pub struct ImageList {
    pub images: Vec<ListedImage>,
    /// The images that are guessed from arguments, environments and settings. No build packs them unasked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mentioned: Vec<String>,
    /// The images of operators that may start others, which no object names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<String>,
}

#[derive(Serialize)]
pub struct ListedImage {
    pub upstream: String,
    /// The name that nodes use.
    pub name: String,
}

pub fn list_images(
    options: &SpecOptions,
    cache: &Cache,
    observer: &dyn Observer,
) -> Result<ImageList> {
    let loaded = Loaded::read(options, Audience::Private)?.with_charts(Some(cache))?;
    let locks = loaded.read_locks()?;
    let checked = loaded.check_without_payload(&locks)?;
    observer.findings(checked.warnings());

    for chart in loaded.charts_passed_over() {
        observer.warning(&format!(
            "the images of {chart} are not listed: run `kubebale fetch` first"
        ));
    }

    let mut images = Vec::new();
    for image in checked.plan.images() {
        images.push(ListedImage {
            upstream: image.names.upstream.to_string(),
            name: image.names.on_node.to_string(),
        });
    }
    let cluster = &loaded.cluster;
    for sources in cluster.image_sources() {
        let platforms = cluster.platforms().into_iter();
        for reference in platforms.flat_map(|it| sources.references(it.arch, *cluster.version)) {
            let name = reference.to_string();
            if !images.iter().any(|image| image.name == name) {
                let upstream = name.clone();
                images.push(ListedImage { upstream, name });
            }
        }
    }
    let guesses = checked.plan.mentioned_images();
    let mut mentioned: Vec<String> = guesses.iter().map(ImageRef::to_string).collect();
    mentioned.retain(|name| !images.iter().any(|image| image.name == *name));
    let mut operators = Vec::new();
    for operator in checked.plan.operators() {
        observer.warning(&operator.warning());
        operators.push(operator.image.to_string());
    }
    Ok(ImageList {
        images,
        mentioned,
        operators,
    })
}
