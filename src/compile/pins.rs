//! Reads a spec's pins from its lock, or from the shared file that `payload.pins` names. They stay where they are
//! until `fetch` moves them, so that a change of that key loses none.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::{Loaded, Recipe};
use crate::spec::{Audience, Chart};
use crate::store::{ChartPin, Inputs, Lock, PinsFile, SharedPins};

/// What `fetch` last recorded for one spec.
pub struct RecordedPins {
    pub inputs: Inputs,
    /// The shared file that has the pins, with the spec's site name in it. `None` means that they are in the lock.
    pub holder: Option<(PinsFile, String)>,
    /// The shared file that the spec names, with its contents.
    pub named: Option<(PinsFile, Arc<SharedPins>)>,
}

impl RecordedPins {
    /// Whether the pins are not yet in the place that the spec names.
    pub fn must_move(&self) -> bool {
        let holder = self.holder.as_ref().map(|(file, _)| file);
        !self.inputs.is_empty() && holder != self.named.as_ref().map(|(file, _)| file)
    }

    /// The spec's site name in the shared file. It is empty while the pins are in the lock.
    fn site(&self) -> &str {
        self.holder.as_ref().map_or("", |(_, site)| site)
    }

    /// The digest of each URL and image in the shared file that the spec names.
    pub fn shared_digests(&self) -> BTreeMap<String, String> {
        let named = self.named.as_ref();
        named.map_or_else(BTreeMap::new, |(_, all)| all.digests_for(self.site()))
    }
}

impl Loaded {
    pub fn pins_file(&self) -> Option<PinsFile> {
        let path = self.cluster.payload.pins.as_ref();
        path.map(|path| PinsFile::at(path))
    }

    /// The path of the file that should hold the pins, for a message.
    pub fn pins_path(&self) -> String {
        match self.pins_file() {
            Some(file) => file.to_string(),
            None => self.project.lock_path().display().to_string(),
        }
    }

    /// Finds the spec's recorded pins. `lock` must be as it was read from its file, with no shared pins filled in.
    pub fn recorded_pins(&self, lock: &Lock) -> Result<RecordedPins> {
        let named = match self.pins_file() {
            Some(file) => Some((file.clone(), file.read()?)),
            None => None,
        };
        let mut recorded = RecordedPins {
            inputs: lock.inputs.clone(),
            holder: None,
            named,
        };
        if !lock.inputs.is_empty() {
            return Ok(recorded);
        }
        let noted = lock.pins.as_ref();
        let noted_file = noted.map(|place| PinsFile::noted_by(&self.project, place));
        // The file may have been renamed, and the spec's folder may have moved.
        for file in noted_file.into_iter().chain(self.pins_file()) {
            let all = file.read()?;
            let names = noted.map(|place| place.site.clone()).into_iter();
            let mut names = names.chain([file.place_of(&self.project).site]);
            if let Some(site) = names.find(|site| all.has(site)) {
                recorded.inputs = all.of(&site);
                recorded.holder = Some((file, site));
                break;
            }
        }
        Ok(recorded)
    }

    /// Notes the shared file in a lock that has no pins of its own.
    pub fn note_pins_file(&self, lock: &mut Lock) {
        if lock.inputs.is_empty() && lock.pins.is_none() {
            lock.pins = self.pins_file().map(|file| file.place_of(&self.project));
        }
    }

    /// Fills the lock's `inputs` from the shared file, if its pins are there.
    pub(super) fn with_pins(&self, mut lock: Lock) -> Result<Lock> {
        let recorded = self.recorded_pins(&lock)?;
        self.note_pins_file(&mut lock);
        if lock.pins.is_none() {
            return Ok(lock);
        }
        lock.inputs = recorded.inputs.clone();
        // A public build learns only from the spec's own record which images the manifests and the charts need.
        let needs_a_record = self.audience == Audience::Public
            && (*self.cluster.payload.airgap || !self.cluster.image_sets.is_empty())
            && recorded.holder.is_none();
        if let Some((_, all)) = &recorded.named
            && self.borrows_pins
            && !needs_a_record
        {
            all.lend_downloads(recorded.site(), &mut lock.inputs);
            lock.inputs.charts = self.charts_with_borrowed(&recorded);
        }
        Ok(lock)
    }

    /// Returns the spec's chart pins. Where it has no current pin, it borrows another site's pin of the same source.
    pub fn charts_with_borrowed(&self, recorded: &RecordedPins) -> BTreeMap<String, ChartPin> {
        let mut pins = recorded.inputs.charts.clone();
        if let Some((_, all)) = &recorded.named {
            for chart in &self.cluster.charts {
                let borrowed = self.borrow_chart(chart, pins.get(&chart.name), all);
                pins.extend(borrowed.map(|pin| (chart.name.clone(), pin)));
            }
        }
        pins
    }

    fn borrow_chart(
        &self,
        chart: &Chart,
        recorded: Option<&ChartPin>,
        all: &SharedPins,
    ) -> Option<ChartPin> {
        let source = chart.place();
        let others: Vec<(&str, &ChartPin)> = all
            .charts()
            .filter(|(_, pin)| pin.source == source && Some(*pin) != recorded)
            .collect();
        let (_, first) = others.first()?;
        let recorded = recorded.filter(|pin| pin.source == source);
        if let Ok(Some(recipe)) = Recipe::of(chart, *self.cluster.version) {
            if recorded.is_some_and(|pin| recipe.fits(pin)) {
                return None;
            }
            // A salted pin is never borrowed. It may belong to another secret, and it does not show whether the
            // values are the same.
            let digest = recipe.digest();
            let fits = |pin: &ChartPin| {
                pin.salted.is_none()
                    && pin.recipe == digest
                    && recorded.is_none_or(|current| current.archive == pin.archive)
            };
            if let Some((_, pin)) = others.iter().find(|(_, pin)| fits(pin)) {
                return Some((*pin).clone());
            }
        }
        // Even a stale pin makes `fetch` download the same archive that the other sites have.
        (recorded.is_none() && first.archive.is_some()).then(|| ChartPin {
            recipe: String::new(),
            digest: String::new(),
            salted: None,
            custom_apis: None,
            defines: Default::default(),
            ..(*first).clone()
        })
    }

    /// Reports that the shared file is missing, which explains why a build lacks a pin.
    pub(super) fn report_missing_pins_file(&self) {
        if let Some(path) = &self.cluster.payload.pins
            && !path.exists()
        {
            let message = format!("{} does not exist", self.pins_path());
            let fix = "restore it from git, or pin everything anew with `kubebale fetch`";
            self.report.error("lock", &[path.origin], message, fix);
        }
    }
}
