//! `update`: decides whether an appliance takes a release, and says what has become of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::change::Appliance;
use super::home::Home;
use super::ledger::{self, Purpose, Source};
use super::receipt::{self, Outcome, Receipt};
use super::release::Offer;
use super::{addresses, inbox, install};
use crate::bundle::signature::Signers;
use crate::change::{Hazard, HazardName, Waiver, allow_flags};
use crate::compile::{Loaded, Observer, SpecOptions};
use crate::model::{Kind, Release, layout};
use crate::pki::seal::Identities;
use crate::report::shell_argument;
use crate::spec::Audience;

pub struct UpdateOptions {
    /// The release to install. Without one, whatever is new in the inbox is taken.
    pub release: Option<PathBuf>,
    pub root: PathBuf,
    pub trust: ReleaseTrust,
    /// The keys that open a sealed delta.
    pub identities: Identities,
    /// This takes the place of the release's `appliance.timeout`.
    pub timeout: Option<Duration>,
    pub waiver: Waiver,
    pub now: Timestamp,
}

pub enum ReleaseTrust {
    /// The signers that the installed release names.
    Installed,
    Signers(Signers),
    Unsigned,
}

#[derive(Serialize)]
pub struct Updates {
    pub updates: Vec<Receipt>,
}

pub fn update(options: &UpdateOptions, observer: &dyn Observer) -> Result<Updates> {
    let home = Home::at(&options.root)?;
    ensure!(
        home.is_founded()?,
        "this host is not an appliance, or it has not had its first boot: see `kubebale firstboot`. Other nodes take a build by `apply`"
    );
    let mut appliance = Appliance::open(&options.root, &options.waiver, options.now, observer)?;
    let updates = match &options.release {
        Some(path) => vec![take(&mut appliance, &inbox::source(path)?, options)?],
        None => empty_inbox(&mut appliance, options)?,
    };
    // The first release that has an inbox must not leave it to the timer to make the folder.
    if updates.iter().any(|it| it.outcome == Outcome::Installed) {
        drop(find_inbox(&appliance));
    }
    Ok(Updates { updates })
}

fn empty_inbox(appliance: &mut Appliance<'_>, options: &UpdateOptions) -> Result<Vec<Receipt>> {
    let inbox = find_inbox(appliance)?;
    let sources = inbox::sources(&inbox);
    let installed = ledger::digest_of(&appliance.holdings()?.current());
    let is_there = |path: &String| sources.iter().any(|it| it.path == Path::new(path));
    appliance.ledger.handled.retain(|path, _| is_there(path));
    let mut receipts = Vec::new();
    for source in &sources {
        if appliance.ledger.is_due(source, &installed, options.now) {
            let receipt = take(appliance, source, options)?;
            let is_installed = receipt.outcome == Outcome::Installed;
            receipts.push(receipt);
            // The next run is the new release's, with its kubebale, its signers and its inbox.
            if is_installed {
                break;
            }
        }
    }
    Ok(receipts)
}

fn find_inbox(appliance: &Appliance<'_>) -> Result<PathBuf> {
    let root = &appliance.home.root;
    let spec = SpecOptions {
        path: root.path(layout::APPLIANCE_SPEC)?,
        set: Vec::new(),
        now: appliance.now,
    };
    let section = Loaded::read(&spec, Audience::Public)?.cluster.appliance;
    let section = section
        .context("the installed spec has no [appliance], and so no inbox: name the release")?;
    let inbox = root.path(&section.inbox)?;
    fs::create_dir_all(&inbox).with_context(|| format!("cannot create {}", inbox.display()))?;
    Ok(inbox)
}

/// Fails only if the appliance's own files cannot be read or written. All else is in the receipt.
fn take(
    appliance: &mut Appliance<'_>,
    source: &Source,
    options: &UpdateOptions,
) -> Result<Receipt> {
    let current = appliance.holdings()?.current();
    let installed = ledger::digest_of(&current);
    let mut receipt = Receipt {
        file: source.path.clone(),
        outcome: Outcome::Current,
        release: None,
        previous: current
            .base
            .and_then(|base| base.manifest().release.clone()),
        time: options.now,
        reason: None,
    };
    match try_to_take(appliance, source, options, &installed, &mut receipt) {
        Ok(Some(settled)) => return Ok(settled),
        Ok(None) => {}
        // The switch has begun and could not be settled, which the next run does.
        Err(error) if ledger::Ledger::read(&appliance.home)?.pending.is_some() => {
            return Err(error);
        }
        Err(error) => {
            receipt.outcome = Outcome::Refused;
            receipt.reason = Some(receipt::reason(&error));
        }
    }
    appliance.write_receipt(&receipt, source, &installed);
    appliance.ledger.save(&appliance.home)?;
    Ok(receipt)
}

/// Returns `None` if the appliance has this release already. The receipt gets the release as soon as that is known.
fn try_to_take(
    appliance: &mut Appliance<'_>,
    source: &Source,
    options: &UpdateOptions,
    installed: &str,
    receipt: &mut Receipt,
) -> Result<Option<Receipt>> {
    appliance.check_clock(&appliance.home.root.path(layout::APPLIANCE_SPEC)?)?;
    let from_release;
    let signers = match &options.trust {
        ReleaseTrust::Signers(signers) => Some(signers),
        ReleaseTrust::Unsigned => None,
        ReleaseTrust::Installed => {
            from_release = installed_signers(appliance)?;
            Some(&from_release)
        }
    };
    let offer = Offer::open(appliance, &source.path, &options.identities, signers)?;
    let cluster = appliance.home.project().need_lock()?.cluster;
    ensure!(
        offer.index.cluster == cluster,
        "it is a release of {:?}, and this appliance is {cluster:?}",
        offer.index.cluster
    );
    let release = offer.index.release.clone().context(NO_APPLIANCE)?;
    receipt.release = Some(release.clone());
    let digest = offer.digest();
    if digest == installed {
        return Ok(None);
    }
    let mut found = out_of_order(
        &release,
        receipt.previous.as_ref(),
        &digest,
        &appliance.ledger.failed,
    );
    found.retain(|hazard| !options.waiver.covers(hazard.name));
    if !found.is_empty() {
        let reasons = Vec::from_iter(found.iter().map(Hazard::to_string)).join("\n  ");
        let (path, flags) = (shell_argument(&source.path), allow_flags(&found).join(" "));
        bail!(
            "nothing was changed, because of:\n  {reasons}\nIf this is meant, run `kubebale update {path} {flags}`"
        );
    }

    let archives = offer.archives(appliance)?;
    let mut bases = archives
        .iter()
        .filter(|(_, it)| it.manifest.kind == Kind::Base);
    ensure!(
        bases.all(|(_, it)| it.manifest.release.is_some()),
        NO_APPLIANCE
    );
    if appliance.ledger.addresses.is_empty() {
        appliance.ledger.addresses = addresses::of_host();
        appliance.ledger.save(&appliance.home)?;
    }
    let purpose = Purpose::Update {
        source: Some(source.clone()),
        release: Some(release.clone()),
        previous: receipt.previous.clone(),
    };
    let change = install::prepare(appliance, archives, purpose, options.timeout)?;
    appliance
        .observer
        .step(&format!("Installing release {release}"));
    let settled = appliance.carry_out(change)?;
    match settled.receipt {
        Some(receipt) => Ok(Some(receipt)),
        None => Err(settled.watched.err().context("the switch has failed")?),
    }
}

const NO_APPLIANCE: &str =
    "it is no appliance's release: build it from a spec that has [appliance]";

fn installed_signers(appliance: &Appliance<'_>) -> Result<Signers> {
    let root = &appliance.home.root;
    ensure!(
        root.has(layout::APPLIANCE_SIGNERS),
        "the installed release names no signers: give `update` that release with --signers FILE or --unsigned, and set \
         `appliance.signers` in the spec"
    );
    Signers::read(&root.path(layout::APPLIANCE_SIGNERS)?)
}

/// Lists the reasons why a release should not follow the installed one. A base from before `[appliance]` has no
/// release.
fn out_of_order(
    release: &Release,
    installed: Option<&Release>,
    digest: &str,
    failed: &BTreeMap<String, String>,
) -> Vec<Hazard> {
    let earlier = installed
        .filter(|installed| release <= installed)
        .map(|installed| {
            HazardName::EarlierBuild.because(format!(
                "a release that is no later than the installed one: {release} after {installed}"
            ))
        });
    let tried = failed.get(digest).map(|reason| {
        let reason = reason.replace('\n', "\n    ");
        HazardName::FailedRelease.because(format!(
            "a release that this appliance has had and left: {reason}"
        ))
    });
    earlier.into_iter().chain(tried).collect()
}
