//! Renders one chart: to pin it, or to bring back what its pin names.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value as Json;

use super::helm::Helm;
use super::objects;
use super::salts::Salts;
use crate::api::describe;
use crate::catalog::apis;
use crate::compile::{Loaded, LocalChart, Observer, Recipe, Rendering};
use crate::format::yaml;
use crate::model::limits;
use crate::report;
use crate::store::{Cache, ChartPin};
use crate::sys::{disk, sha256_digest};
use crate::workspace::fetch::shared::{HelmInput, Shared};
use crate::workspace::listed;

pub struct Job<'a> {
    pub loaded: &'a Loaded,
    pub recipe: Recipe<'a>,
    pub cache: &'a Cache,
    pub shared: &'a Shared,
    pub salts: &'a Salts<'a>,
    pub old: Option<&'a ChartPin>,
    pub observer: &'a dyn Observer,
}

impl Job<'_> {
    /// A salted pin's values can be compared only through the secret or the cache. With neither, it takes a new
    /// pin to fill the cache, and `--locked` has to pass the chart over.
    pub fn is_current(&self, pin: &ChartPin, is_locked: bool) -> bool {
        if !self.recipe.fits(pin) {
            return false;
        }
        if !self.lacks_salt_of(pin) {
            return true;
        }
        match Rendering::read(self.cache, pin) {
            Ok(rendering) => !rendering.is_stale(&self.recipe),
            Err(_) => is_locked && !self.salts.has_secret(),
        }
    }

    pub fn lacks_salt_of(&self, pin: &ChartPin) -> bool {
        pin.salted.is_some() && self.salts.of(pin, &self.recipe).is_none()
    }

    /// Renders the chart and pins it. Specs with the same input share one rendering, and each salts it for itself.
    pub fn pin(&self, custom_apis: BTreeSet<String>) -> Result<ChartPin> {
        let archive = self.download()?;
        let mut was_rendered_here = false;
        let input = self.input(&archive, Some(&custom_apis));
        let first = self.shared.pinned.once(input, || {
            was_rendered_here = true;
            self.render_twice(archive, custom_apis)
        })?;
        if was_rendered_here {
            return Ok(first);
        }
        let objects = self.pinned_objects(&first)?;
        self.store_and_pin(first, objects)
    }

    fn input(&self, archive: &Option<String>, apis: Option<&BTreeSet<String>>) -> HelmInput {
        (self.recipe.digest(), archive.clone(), apis.cloned())
    }

    fn render_twice(
        &self,
        archive: Option<String>,
        custom_apis: BTreeSet<String>,
    ) -> Result<ChartPin> {
        let chart = self.recipe.chart;
        self.observer
            .step(&format!("Rendering the chart {}", chart.name));
        let helm = self.helm_with(archive.as_deref())?;
        let (name, version) = helm.identify(chart)?;
        let objects = self.render(&helm, Some(&custom_apis))?;
        // The pause makes a chart that reads the clock render differently.
        std::thread::sleep(Duration::from_secs(1));
        objects::ensure_same(&objects, &self.render(&helm, Some(&custom_apis))?)?;
        let pin = ChartPin {
            source: chart.place(),
            name,
            version,
            archive,
            recipe: String::new(),
            digest: String::new(),
            salted: None,
            helm: helm.version,
            custom_apis: Some(custom_apis),
            defines: apis::defined_by(&objects),
        };
        self.store_and_pin(pin, objects)
    }

    /// Stores the objects, and gives the pin the digests that are this spec's.
    fn store_and_pin(&self, mut pin: ChartPin, objects: Vec<Json>) -> Result<ChartPin> {
        self.warn_of_unserved(&objects);
        if self.loaded.may_hold_a_secret(&self.recipe) {
            self.store_salted(&mut pin, objects)?;
        } else {
            pin.recipe = self.recipe.digest();
            pin.salted = None;
            pin.digest = self.store(objects, None)?;
        }
        Ok(pin)
    }

    /// Salts a pin that confirms a guess at the values, as an earlier release's does. The objects stay the same.
    pub fn salt_if_guessable(&self, pin: &mut ChartPin) -> Result<()> {
        if pin.salted.is_some() || !self.loaded.may_hold_a_secret(&self.recipe) {
            return Ok(());
        }
        let advice = if self.salts.has_secret() {
            self.store_salted(pin, self.pinned_objects(pin)?)?;
            "The new pin does not, but git keeps the old one: change any password that is not random"
        } else {
            "Run `kubebale fetch` where the secret is"
        };
        self.observer.warning(&format!(
            "the earlier pin of the chart {} lets its readers test a guess at the values. {advice}",
            self.recipe.chart.name
        ));
        Ok(())
    }

    fn store_salted(&self, pin: &mut ChartPin, objects: Vec<Json>) -> Result<()> {
        if !self.salts.has_secret() {
            self.observer.warning(&format!(
                "the chart {} is pinned without the secret, so only this cache can serve that pin: build with it, or \
                 give `fetch` --secret-file or --identity",
                self.recipe.chart.name
            ));
        }
        let salt = self.salts.new_salt(&self.recipe)?;
        pin.recipe = self.recipe.masked_digest();
        pin.salted = Some(sha256_digest(&salt));
        pin.digest = self.store(objects, Some(salt))?;
        Ok(())
    }

    /// Stores the objects, and returns the digest under which the cache holds them.
    fn store(&self, objects: Vec<Json>, salt: Option<String>) -> Result<String> {
        let rendering = Rendering::new(objects, &self.recipe, salt);
        self.cache.put_private(&serde_json::to_vec(&rendering)?)
    }

    /// Renders the chart again as it was pinned, if the cache lacks its objects.
    pub fn restore(&self, pin: &ChartPin) -> Result<()> {
        if self.cache.get(&pin.digest).is_ok() {
            return Ok(());
        }
        let archive = self.download()?;
        let salt = self.salts.of(pin, &self.recipe);
        let input = self.input(&archive, pin.custom_apis.as_ref());
        let rendered = self.shared.restored.get_or_try(input, || {
            let helm = self.helm_with(archive.as_deref())?;
            let objects = self.render(&helm, pin.custom_apis.as_ref())?;
            anyhow::Ok(ChartPin {
                digest: self.store(objects, salt.clone())?,
                helm: helm.version,
                ..pin.clone()
            })
        })?;
        if self.store(self.pinned_objects(&rendered)?, salt)? != pin.digest {
            let pins = self.loaded.pins_path();
            let fix = if rendered.helm == pin.helm {
                "it may read the date, or ask for an API that another kubebale told it of: bring the cache in \
                 which it was pinned"
            } else {
                "use that version"
            };
            bail!(
                "helm {} renders other objects than the lock pins from helm {}: {fix}, or delete [inputs.charts.{}] \
                 from {pins} and fetch again",
                rendered.helm,
                pin.helm,
                self.recipe.chart.name
            );
        }
        Ok(())
    }

    /// Reads a pin's objects, which must be in the cache.
    pub fn pinned_objects(&self, pin: &ChartPin) -> Result<Vec<Json>> {
        Ok(Rendering::read(self.cache, pin)?.into_objects())
    }

    /// Warns if an earlier release's pin would differ now that helm is told the APIs. A missing helm is no failure
    /// here.
    pub fn warn_if_apis_matter(&self, pin: &ChartPin, custom_apis: &BTreeSet<String>) {
        let differs = || -> Result<bool> {
            let archive = self.download()?;
            let key = (self.input(&archive, Some(custom_apis)), pin.digest.clone());
            self.shared.outdated.get_or_try(key, || {
                let helm = self.helm_with(archive.as_deref())?;
                Ok(self.render(&helm, Some(custom_apis))? != self.pinned_objects(pin)?)
            })
        };
        if differs().unwrap_or(false) {
            let (name, pins) = (&self.recipe.chart.name, self.loaded.pins_path());
            self.observer.warning(&format!(
                "the chart {name} was pinned before helm was told the cluster's APIs, and now renders other objects. \
                 Builds keep the pinned ones: to take the new ones, delete [inputs.charts.{name}] from {pins} and \
                 fetch again"
            ));
        }
    }

    /// Brings the chart's archive into the cache, and returns its digest. A local chart has none.
    fn download(&self) -> Result<Option<String>> {
        if self.recipe.local.is_some() {
            return Ok(None);
        }
        let chart = self.recipe.chart;
        let same = self.old.filter(|pin| pin.source == chart.place());
        let pinned = same.and_then(|pin| pin.archive.as_deref());
        if let Some(digest) = pinned.filter(|digest| self.cache.get(digest).is_ok()) {
            return Ok(Some(digest.to_owned()));
        }
        let digest = self.shared.pulls.get_or_try(chart.place(), || {
            // A missing helm is not kept with the server's failures, since `--locked` tells it by its type.
            let pulled = Helm::new()?.pull(chart);
            let stored = pulled.and_then(|bytes| self.cache.put(&bytes));
            anyhow::Ok(stored.map_err(|error| format!("{error:#}")))
        })?;
        let digest = digest.map_err(anyhow::Error::msg)?;
        ensure!(
            pinned.is_none_or(|pinned| pinned == digest),
            "{} is no longer the archive that the lock pins. If the change is meant, delete [inputs.charts.{}] from \
             {} and fetch again",
            chart.place(),
            chart.name,
            self.loaded.pins_path()
        );
        Ok(Some(digest))
    }

    /// Returns a helm that has loaded the chart: the local one, or else the download with this digest.
    fn helm_with(&self, archive: Option<&str>) -> Result<Helm> {
        let helm = Helm::new()?;
        if let Some(local) = &self.recipe.local {
            helm.load(local)?;
        } else if let Some(digest) = archive {
            let bytes = disk::read(&self.cache.get(digest)?, limits::FILE_BYTES)?;
            helm.load(&LocalChart::Archive(bytes))?;
        }
        Ok(helm)
    }

    /// Without `custom_apis`, helm is told of no API, as for the pin of an earlier release.
    fn render(&self, helm: &Helm, custom_apis: Option<&BTreeSet<String>>) -> Result<Vec<Json>> {
        let Some(custom_apis) = custom_apis else {
            return self.template(helm, &BTreeSet::new());
        };
        let mut served = self.given_apis();
        served.extend(custom_apis.iter().cloned());
        let first = self.template(helm, &served)?;
        let defined = apis::defined_by(&first);
        if defined.is_subset(&served) {
            return Ok(first);
        }
        // A cluster serves the chart's own CRDs too. But some charts define a CRD only where it is missing.
        let second = self.template(helm, &(&served | &defined))?;
        let keeps_them = defined.is_subset(&apis::defined_by(&second));
        Ok(if keeps_them { second } else { first })
    }

    /// Returns the APIs that Kubernetes serves by default, and those in the chart's key `api-versions`.
    fn given_apis(&self) -> BTreeSet<String> {
        &apis::of_release(self.recipe.kubernetes.minor) | &self.recipe.chart.api_versions
    }

    fn template(&self, helm: &Helm, served: &BTreeSet<String>) -> Result<Vec<Json>> {
        let hide = |error| anyhow!(self.hide_values(&format!("{error:#}")));
        let text = helm.template(&self.recipe, &apis::with_versions(served));
        objects::of(&text.map_err(hide)?, self.recipe.chart)
    }

    /// Helm claims every version that its own client knows, and cannot be told otherwise.
    fn warn_of_unserved(&self, objects: &[Json]) {
        let served = apis::with_versions(&self.given_apis());
        let unserved = objects.iter().filter_map(|object| {
            let version = objects::unserved_version(object, &served)?;
            Some(format!("{} ({version})", describe(object)))
        });
        let unserved: Vec<String> = unserved.collect();
        if !unserved.is_empty() {
            self.observer.warning(&format!(
                "the chart {} uses API versions that Kubernetes {} does not serve by default: {}. Choose another in \
                 its values, or list one that you have turned on in `api-versions`",
                self.recipe.chart.name,
                self.recipe.kubernetes,
                listed(&unserved)
            ));
        }
    }

    /// Hides the values in a message, since a chart's error may quote any of them.
    fn hide_values(&self, message: &str) -> String {
        let files = self.recipe.values.iter();
        let files = files.filter_map(|text| yaml::read_as_kubectl(text).ok());
        let values = files.flat_map(|file| file.objects).collect();
        self.loaded
            .hide_secrets(&report::hide_values(&values, message))
    }
}
