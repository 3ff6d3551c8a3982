//! Stops a switch that has hazards, or that would replace a host's own files, unless the user allows it.

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::admission::{Build, Facts, admit, no_os_base};
use super::fitness::{Capabilities, NodeSettings};
use super::objects::{ObjectsBy, ObjectsChange};
use super::root::Root;
use super::switch::Switch;
use super::{os_base, services};
use crate::change::{Hazard, HazardName, Waiver, allow_flags};
use crate::model::Arch;
use crate::objects::Plan;

pub struct Guard<'a> {
    pub root: &'a Root,
    pub waiver: &'a Waiver,
    pub may_take_over: bool,
    pub objects: ObjectsBy,
    pub now: Timestamp,
}

impl Guard<'_> {
    /// Fails if the switch is not allowed. Otherwise returns what it does about the cluster's objects.
    pub fn check(&self, switch: &Switch<'_>) -> Result<ObjectsChange> {
        let objects = ObjectsChange::of(self.root, switch, self.objects)?;
        let found = self.hazards(switch, objects.plan());
        let mut reasons: Vec<String> = found.iter().map(Hazard::to_string).collect();
        let mut flags = allow_flags(&found);
        if !self.may_take_over && !switch.foreign().is_empty() {
            let reason =
                |path| format!("kubebale does not own /{path}: `apply --take-over` saves it first");
            reasons.extend(switch.foreign().iter().map(reason));
            flags.push("--take-over".into());
        }
        if !reasons.is_empty() {
            bail!(
                "nothing was changed, because of:\n  {}\nIf this is meant, add {}",
                reasons.join("\n  "),
                flags.join(" ")
            );
        }
        if let Some(plan) = objects.plan().filter(|plan| !plan.refusals.is_empty()) {
            bail!(
                "nothing was changed, because\n  {}",
                plan.refusals.join("\n  ")
            );
        }
        Ok(objects)
    }

    fn hazards(&self, switch: &Switch<'_>, objects: Option<&Plan>) -> Vec<Hazard> {
        let mut installed = switch.contracts(&switch.state.current());
        // An unfinished switch may have started services already, so the next must suit it too.
        if let Some(pending) = switch.state.pending().filter(|_| !switch.is_rollback()) {
            installed.extend(switch.contracts(&pending.target));
        }
        let wanted = switch.contracts(&switch.target);
        let files = switch.target.files();
        let settings = NodeSettings::read(&|path| {
            String::from_utf8(switch.content(files.get(&path[1..])?)?).ok()
        });
        let build = Build::of(&wanted, &settings);
        // An image that is being baked runs elsewhere, and a rollback must stay possible on any host.
        let will_run =
            services::has_systemd(self.root) && build.node.is_some() && !switch.is_rollback();
        let needs = build.base.and_then(|base| base.needs.as_ref());
        let facts = Facts {
            arch: self.root.is_live().then_some(Arch::NATIVE),
            capabilities: will_run.then(|| Capabilities::read(self.root, needs)),
            is_base_swapped: os_base::is_base_swapped(self.root),
            ..Facts::at(self.now)
        };
        let mut found = admit(&facts, &Vec::from_iter(&installed), &build);
        found.extend(
            build
                .node
                .filter(|_| will_run)
                .and_then(|node| no_os_base(node, build.base)),
        );
        found.extend(objects.into_iter().flat_map(|plan| plan.hazards.clone()));
        // Going back is what a rollback is for.
        let goes_back = [HazardName::OlderRevision, HazardName::EarlierBuild];
        found.retain(|hazard| !switch.is_rollback() || !goes_back.contains(&hazard.name));
        found.retain(|hazard| !self.waiver.covers(hazard.name));
        found.into_iter().collect()
    }
}
