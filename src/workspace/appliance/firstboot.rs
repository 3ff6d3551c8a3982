//! `firstboot`: makes a clone a cluster of its own, and keeps it working as time passes and its surroundings change.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;

use super::change::{Appliance, Change};
use super::ledger::{self, Purpose};
use super::stage::{Inputs, stage};
use super::{addresses, surroundings};
use crate::bundle::Bundle;
use crate::change::{HazardName, Waiver};
use crate::compile::Observer;
use crate::model::{Period, layout, limits};
use crate::node::{HeldArchive, Switched};
use crate::store::Project;
use crate::sys::{disk, sha256};

/// The digest of all that the last run depended on. A boot forgets it.
const LAST_INPUTS: &str = "/run/kubebale/firstboot-inputs";

pub struct FirstbootOptions {
    /// The spec in the image.
    pub spec: PathBuf,
    /// The host's addresses. Without any, they are looked up.
    pub addresses: Vec<IpAddr>,
    pub root: PathBuf,
    /// Do nothing if the last run was within this hour, and had the same inputs.
    pub is_lazy: bool,
    pub waiver: Waiver,
    pub now: Timestamp,
}

pub fn firstboot(options: &FirstbootOptions, observer: &dyn Observer) -> Result<Switched> {
    let spec = Project::existing(&options.spec)?.spec;
    let mut appliance = Appliance::open(&options.root, &options.waiver, options.now, observer)?;
    appliance.check_clock(&spec)?;
    let found = match &options.addresses[..] {
        [] => addresses::of_host(),
        given => given.to_vec(),
    };
    let certified = addresses::to_certify(&appliance.ledger.addresses, &found);
    if appliance.ledger.addresses != certified {
        appliance.ledger.addresses = certified;
        appliance.ledger.save(&appliance.home)?;
    }
    let offered = offered_site(&appliance);
    let mut run = Run {
        appliance,
        spec,
        found,
    };
    let is_founded = run.appliance.home.is_founded()?;
    if is_founded {
        surroundings::follow(&run.appliance);
    }
    let last_inputs = run.appliance.home.root.text(LAST_INPUTS);
    if options.is_lazy && last_inputs == Some(run.inputs(&offered)?) {
        return Ok(Switched {
            generation: run.appliance.holdings()?.current().number,
            ..Switched::default()
        });
    }

    let accepted = run.appliance.home.accepted_site()?;
    // The ranges that a cluster is founded with are for good, so a first boot does not go on without its settings.
    let kept = match (is_founded, &offered) {
        (true, _) => run.switch(&accepted, Purpose::Upkeep),
        (false, Ok(site)) => run.switch(site, Purpose::Upkeep),
        (false, Err(error)) => bail!("{error:#}"),
    };
    let changed = match &offered {
        Ok(site) if !is_founded || *site == accepted => None,
        Ok(site) => Some(run.change_site(site)),
        Err(error) => Some(Err(anyhow!("{error:#}"))),
    };
    if kept.is_ok() && run.appliance.home.is_running() {
        let path = run.appliance.home.root.path(LAST_INPUTS)?;
        fs::create_dir_all(disk::folder_of(&path))?;
        disk::write_atomic(&path, run.inputs(&offered)?.as_bytes(), 0o600)?;
    }
    match (kept, changed) {
        (_, Some(Ok(switched))) => Ok(switched),
        (Ok(_), Some(Err(error))) => {
            observer.note(&format!(
                "The appliance keeps the settings that it had before {}.",
                layout::APPLIANCE_SITE
            ));
            Err(error)
        }
        (kept, _) => kept,
    }
}

/// An absent file sets nothing.
fn offered_site(appliance: &Appliance<'_>) -> Result<String> {
    let path = appliance.home.root.path(layout::APPLIANCE_SITE)?;
    let text = disk::optional(disk::read_text(&path, limits::SPEC_BYTES));
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.unwrap_or_default())
}

struct Run<'a> {
    appliance: Appliance<'a>,
    spec: PathBuf,
    found: Vec<IpAddr>,
}

impl Run<'_> {
    fn inputs(&self, site: &Result<String>) -> Result<String> {
        let current = self.appliance.holdings()?.current();
        let installed = current.public().chain(&current.node);
        let hour = self.appliance.now.as_second() / Period::HOUR.seconds();
        Ok(sha256(serde_json::to_vec(&(
            Vec::from_iter(installed.map(HeldArchive::identity)),
            site.as_ref().ok(),
            &self.found,
            hour,
        ))?))
    }

    fn change_site(&mut self, site: &str) -> Result<Switched> {
        let release = ledger::digest_of(&self.appliance.holdings()?.current());
        let digest = sha256(format!("{release} {site}"));
        let flag = HazardName::FailedRelease;
        match self.appliance.ledger.failed.get(&digest) {
            Some(reason) if !self.appliance.waiver.covers(flag) => bail!(
                "these settings have failed before: {reason}\nCorrect them, or add --allow {flag} to try them again"
            ),
            _ => self.switch(site, Purpose::Site(digest)),
        }
    }

    fn switch(&mut self, site: &str, purpose: Purpose) -> Result<Switched> {
        let appliance = &mut self.appliance;
        let inputs = Inputs {
            spec: &self.spec,
            site,
            addresses: &self.found,
            now: appliance.now,
        };
        let staged = stage(
            &appliance.home,
            &appliance.ledger,
            &inputs,
            appliance.observer,
        )?;
        let node = Bundle::open(&staged.archive)?;
        let change = Change {
            purpose,
            archives: vec![(staged.archive, node)],
            release: ledger::digest_of(&appliance.holdings()?.current()),
            timeout: staged.timeout,
            // A customer may well take a setting back.
            harmless: vec![HazardName::EarlierBuild],
            start_from: None,
        };
        let watched = appliance.carry_out(change)?.watched?;
        match watched.verdict.error {
            Some(error) => bail!(error),
            None => watched.switched.context("the switch has failed"),
        }
    }
}
