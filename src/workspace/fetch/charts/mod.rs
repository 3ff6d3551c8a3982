//! Renders each chart into the cache, and pins it.

mod helm;
mod job;
mod objects;
mod salts;

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, anyhow, bail};

use super::{FetchOptions, Shared};
use crate::catalog::apis;
use crate::compile::{CustomApis, Loaded, Observer, Recipe};
use crate::spec::{Chart, Cluster};
use crate::store::{ChartPin, Lock};
use helm::NoHelm;
use job::Job;
use salts::Salts;

type Pins = BTreeMap<String, ChartPin>;

pub fn fetch(
    loaded: &Loaded,
    lock: &Lock,
    options: &FetchOptions,
    shared: &Shared,
    observer: &dyn Observer,
) -> Result<Pins> {
    let cluster = &loaded.cluster;
    let old = &lock.inputs.charts;
    if !cluster.charts.is_empty() {
        // Helm must not be given a stand-in for a rejected value.
        loaded.warnings()?;
    }
    let mut pins = Pins::new();
    let mut recipes = Vec::new();
    for chart in cluster.charts.iter().filter(|it| it.rendered.is_none()) {
        let name = &chart.name;
        let old = old.get(name);
        let Some(recipe) = Recipe::of(chart, *cluster.version).with_context(|| failure(chart))?
        else {
            pins.insert(
                name.clone(),
                old.ok_or_else(|| would_change(chart))?.clone(),
            );
            observer.warning(&format!(
                "--locked opens no file of values, so the chart {name} is not rendered: only `build --public` can do without it"
            ));
            continue;
        };
        recipes.push((recipe, old));
    }
    let needs_salts = recipes.iter().any(|(recipe, old)| {
        old.is_some_and(|pin| pin.salted.is_some()) || loaded.may_hold_a_secret(recipe)
    });
    let salts = Salts::open(loaded, lock, needs_salts, options, observer)?;
    let mut jobs = Vec::new();
    for (recipe, old) in recipes {
        let job = Job {
            loaded,
            recipe,
            cache: &options.cache,
            shared,
            salts: &salts,
            old,
            observer,
        };
        let current = old.filter(|pin| job.is_current(pin, options.locked));
        pins.extend(current.map(|pin| (job.recipe.chart.name.clone(), pin.clone())));
        jobs.push(job);
    }

    let custom_apis = loaded.custom_apis();
    let charts = Charts {
        cluster,
        custom_apis: &custom_apis,
        jobs: &jobs,
    };
    let stale = jobs.iter().find(|job| charts.is_stale(job, &pins));
    if let Some(job) = stale.filter(|_| options.locked) {
        return Err(would_change(job.recipe.chart));
    }
    let mut completed = pins.clone();
    completed.extend(charts.restore_earlier(&pins, options.locked)?);
    // An earlier release's pins gain a field only if the lock changes anyway.
    if stale.is_some() {
        charts.pin_stale(&mut completed)?;
        pins = completed.clone();
    }
    for job in &jobs {
        let chart = job.recipe.chart;
        match pins.get(&chart.name) {
            Some(pin) if pin.custom_apis.is_some() => drop(restore(job, pin, options.locked)?),
            Some(pin) => {
                job.warn_if_apis_matter(pin, &custom_apis.for_chart(chart, cluster, &completed));
            }
            None => {}
        }
        if let Some(pin) = pins.get_mut(&chart.name).filter(|_| !options.locked) {
            job.salt_if_guessable(pin)?;
        }
    }
    Ok(pins)
}

/// The charts that can be rendered. Each is told of the CRDs of the others.
struct Charts<'a> {
    cluster: &'a Cluster,
    custom_apis: &'a CustomApis,
    jobs: &'a [Job<'a>],
}

impl Charts<'_> {
    fn is_stale(&self, job: &Job<'_>, pins: &Pins) -> bool {
        let chart = job.recipe.chart;
        !pins.contains_key(&chart.name)
            || self.custom_apis.have_changed_for(chart, self.cluster, pins)
    }

    /// Restores the objects of an earlier release's pins, and returns those pins with the APIs that they define.
    fn restore_earlier(&self, pins: &Pins, is_locked: bool) -> Result<Pins> {
        let mut earlier = Pins::new();
        for job in self.jobs {
            let name = &job.recipe.chart.name;
            if let Some(pin) = pins.get(name).filter(|pin| pin.custom_apis.is_none())
                && restore(job, pin, is_locked)?
            {
                let defines = apis::defined_by(&job.pinned_objects(pin)?);
                earlier.insert(
                    name.clone(),
                    ChartPin {
                        defines,
                        ..pin.clone()
                    },
                );
            }
        }
        Ok(earlier)
    }

    /// A new pin can make others stale, so this repeats until none is. A chart may fail because it needs a
    /// later one's CRDs, so a failure counts only once the others have settled.
    fn pin_stale(&self, pins: &mut Pins) -> Result<()> {
        for _ in 0..self.jobs.len() + 2 {
            let mut first_failure = None;
            let mut has_pinned = false;
            for job in self.jobs {
                if !self.is_stale(job, pins) {
                    continue;
                }
                let chart = job.recipe.chart;
                match job.pin(self.custom_apis.for_chart(chart, self.cluster, pins)) {
                    Ok(pin) => {
                        pins.insert(chart.name.clone(), pin);
                        has_pinned = true;
                    }
                    Err(error) => {
                        first_failure.get_or_insert(error.context(failure(chart)));
                    }
                }
            }
            if !has_pinned {
                return first_failure.map_or(Ok(()), Err);
            }
        }
        bail!(
            "the charts' CRDs do not settle, since each chart defines them by what the others define: turn those \
             CRDs on or off in the charts' values"
        )
    }
}

/// Renders a pinned chart again if the cache lacks it. Returns whether its objects are now in the cache.
fn restore(job: &Job<'_>, pin: &ChartPin, is_locked: bool) -> Result<bool> {
    let chart = job.recipe.chart;
    if job.lacks_salt_of(pin) && job.cache.get(&pin.digest).is_err() {
        job.observer.warning(&format!(
            "the chart {} may hold a password, so it is not rendered without the secret: name that with --secret-file",
            chart.name
        ));
        return Ok(false);
    }
    match job.restore(pin) {
        Err(error) if is_locked && error.is::<NoHelm>() => {
            job.observer.warning(&format!(
                "there is no helm, so the chart {} is not rendered: only `build --public` can do without it",
                chart.name
            ));
            Ok(false)
        }
        outcome => outcome.map(|()| true).with_context(|| failure(chart)),
    }
}

fn failure(chart: &Chart) -> String {
    format!("cannot fetch the chart {}", chart.name)
}

fn would_change(chart: &Chart) -> Error {
    anyhow!(
        "the lock would change (pin the chart {}): fetch without --locked, and commit it",
        chart.name
    )
}
