//! What stops a switch unless the user allows it: the hazards between the generations, and those of this host.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::generation::Generation;
use super::switch::Switch;
use crate::change::{Hazard, HazardName, Waiver, hazards};
use crate::model::{Arch, date};

pub struct Guard<'a> {
    pub waiver: &'a Waiver,
    pub may_take_over: bool,
    pub is_live: bool,
    pub now: Timestamp,
}

impl Guard<'_> {
    pub fn admit(&self, switch: &Switch<'_>) -> Result<()> {
        let mut found = between_generations(switch);
        found.extend(mismatched_base(&switch.target));
        found.extend(self.foreign_architecture(&switch.target));
        found.extend(self.wrong_time(&switch.target));
        found.retain(|hazard| !self.waiver.covers(hazard.name));

        let mut reasons: Vec<String> = found.iter().map(Hazard::to_string).collect();
        let names: BTreeSet<HazardName> = found.iter().map(|hazard| hazard.name).collect();
        let mut flags: Vec<String> = names.iter().map(|name| format!("--allow {name}")).collect();
        if !self.may_take_over && !switch.foreign().is_empty() {
            let reason =
                |path| format!("kubebale does not own /{path}: `apply --take-over` saves it first");
            reasons.extend(switch.foreign().iter().map(reason));
            flags.push("--take-over".into());
        }
        if !reasons.is_empty() {
            bail!(
                "nothing was changed, because of:\n  {}\nIf this is meant, add {}, or --force for all",
                reasons.join("\n  "),
                flags.join(" ")
            );
        }
        Ok(())
    }

    fn foreign_architecture(&self, target: &Generation) -> Option<Hazard> {
        let own = Arch::OWN;
        let mut arches = target.parts().filter_map(|part| part.manifest.arch);
        let other = arches.find(|arch| self.is_live && *arch != own)?;
        Some(
            HazardName::OtherArchitecture
                .because(format!("another architecture: {other} on {own}")),
        )
    }

    fn wrong_time(&self, target: &Generation) -> Option<Hazard> {
        let identity = target.identity()?;
        if let Some(expires) = identity.expires.filter(|expires| *expires <= self.now) {
            let message = format!("expired certificates or token, since {}", date(expires));
            return Some(HazardName::Expired.because(message));
        }
        let starts = identity.starts.filter(|starts| self.now < *starts)?;
        Some(HazardName::NotYetValid.because(format!(
            "certificates that are not valid before {}, while this host's clock says {}: set the time",
            date(starts),
            date(self.now)
        )))
    }
}

fn between_generations(switch: &Switch<'_>) -> BTreeSet<Hazard> {
    let mut sources = vec![switch.state.current()];
    // An unfinished switch may have started services already, so the next must suit it too.
    if !switch.is_rollback() {
        sources.extend(switch.state.pending().map(|pending| pending.target.clone()));
    }
    let wanted = switch.contracts(&switch.target);
    let mut found = BTreeSet::new();
    for old in sources.iter().flat_map(|source| switch.contracts(source)) {
        for new in wanted
            .iter()
            .filter(|new| new.kind.path() == old.kind.path())
        {
            found.extend(hazards(&old, new));
        }
    }
    // Going back is what a rollback is for.
    found.retain(|hazard| !switch.is_rollback() || hazard.name != HazardName::OlderRevision);
    found
}

fn mismatched_base(target: &Generation) -> Option<Hazard> {
    let base = &target.base.as_ref()?.manifest;
    let node = &target.node.as_ref()?.manifest;
    let needed = format!(
        "{} of {} {}",
        node.base.as_deref()?,
        node.cluster,
        node.kubernetes
    );
    let given = format!("{} of {} {}", base.output, base.cluster, base.kubernetes);
    let message = format!(
        "another base: {} needs {needed}, and not {given}",
        node.output
    );
    (needed != given).then(|| HazardName::OtherBase.because(message))
}
