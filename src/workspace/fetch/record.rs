//! Writes a spec's pins where it wants them: into its lock, or into the file that it shares with other specs.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::pins::Pins;
use crate::compile::payload::Want;
use crate::compile::{Loaded, Observer, RecordedPins};
use crate::store::{ChartPin, Inputs, Lock, PinsFile, Project, SharedPins};
use crate::workspace::{commit_advice, listed};

pub struct Record {
    /// The lock as it is on the disk.
    saved: Lock,
    recorded: RecordedPins,
    /// The lock with the pins that this run starts from.
    pub lock: Lock,
    is_locked: bool,
}

impl Record {
    pub fn open(loaded: &Loaded, is_locked: bool) -> Result<Self> {
        let saved = loaded.project.need_lock()?;
        let recorded = loaded.recorded_pins(&saved)?;
        let mut lock = saved.clone();
        lock.inputs = recorded.inputs.clone();
        if !is_locked {
            lock.inputs.charts = loaded.charts_with_borrowed(&recorded);
        }
        Ok(Self {
            saved,
            recorded,
            lock,
            is_locked,
        })
    }

    /// Makes the pins that `wants` need, with the digests that this spec or another has already.
    pub fn carry_over(&self, wants: &[&Want]) -> Pins {
        let shared = self.recorded.shared_digests();
        Pins::carry_over(wants, &self.recorded.inputs, &shared)
    }

    /// Describes how these pins differ from the recorded ones.
    pub fn changes(&self, pins: &Pins, charts: &BTreeMap<String, ChartPin>) -> Vec<String> {
        let mut changes = pins.changes(charts, &self.recorded.inputs);
        if self.recorded.must_move() {
            changes.push(match &self.recorded.named {
                Some((file, _)) => format!("move the pins to {file}"),
                None => "move the pins into the lock".into(),
            });
        }
        changes
    }

    /// The pins reach their new place before they leave the old one, so that a kill loses none.
    pub fn save(
        &self,
        project: &Project,
        inputs: &Inputs,
        changes: &[String],
        observer: &dyn Observer,
    ) -> Result<()> {
        if self.is_locked {
            return Ok(());
        }
        let changes = match changes {
            [] => "where the pins are".to_owned(),
            some => some.join(", "),
        };
        let advise = |file: &PinsFile, what: &str| {
            observer.note(&format!("Commit {file}, which has changed: {what}"));
        };
        let named = self.recorded.named.as_ref().map(|(file, _)| file);
        let mut lock = self.saved.clone();
        lock.pins = named.map(|file| file.place_of(project));
        lock.inputs = inputs.clone();
        if let Some((file, place)) = named.zip(lock.pins.as_ref()) {
            if file.update(|all| self.record_site(all, &place.site, inputs))? {
                advise(file, &changes);
            }
            lock.inputs = Inputs::default();
        }
        if lock != self.saved {
            if lock.inputs != self.saved.inputs {
                lock.revision = lock.revision.saturating_add(1);
            }
            project.write_lock(&lock)?;
            observer.note(&commit_advice(project, &changes));
        }

        // A copy of a spec's folder starts from the original's pins, and must leave them to it.
        if let Some((file, site)) = &self.recorded.holder
            && (Some(file) != named || *site != file.place_of(project).site)
            && !file.belongs_to_another(site, project)
            && file.update(|all| {
                all.remove(site);
                Ok(())
            })?
        {
            advise(file, &format!("drop {site}"));
        }
        if let Some(file) = named {
            let departed = file.departed(&*file.read()?);
            let drop_all = |all: &mut SharedPins| {
                departed.iter().for_each(|site| all.remove(site));
                Ok(())
            };
            if !departed.is_empty() && file.update(drop_all)? {
                advise(file, &format!("drop the deleted {}", listed(&departed)));
            }
        }
        Ok(())
    }

    /// A digest that this run has asked a server for must be the one that another run has pinned meanwhile.
    fn record_site(&self, all: &mut SharedPins, site: &str, inputs: &Inputs) -> Result<()> {
        let had = self.recorded.inputs.digests();
        let shared = all.digests_for(site);
        for (source, digest) in inputs.digests() {
            ensure!(
                had.contains_key(source) || shared.get(source).is_none_or(|it| it == digest),
                "{source} changed while another `fetch` pinned it too: run this again, to take that pin"
            );
        }
        all.record(site, inputs);
        Ok(())
    }
}
