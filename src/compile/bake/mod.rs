//! Adds the evaluated spec, and every file that it names, to an appliance's base. From these, with a lock and a
//! secret of its own, a clone builds the same node as the maker's spec would.

mod attached;
mod first_boot;
mod site;
mod spec;

use anyhow::Result;

use super::Loaded;
use super::payload::Payloads;
use super::plan::Plan;
use crate::bundle::signers;
use crate::model::{FileTree, PublicOutput, below, layout};
use crate::report::Invalid;
use crate::spec::Appliance;

impl Loaded {
    /// Adds the baked files to an appliance's base, if that base is being built. Faults go to the report.
    pub(super) fn bake(&self, plan: &mut Plan<'_>, payload: &Payloads) {
        let Some(appliance) = &self.cluster.appliance else {
            return;
        };
        for base in &mut plan.bases {
            if payload.of(&PublicOutput::Base(base.platform)).is_none() {
                continue;
            }
            self.refuse_unfit_signers(appliance);
            self.refuse_files_in_the_way();
            match self.baked_files(payload) {
                Ok(files) => base.baked = files,
                Err(error) => self.report.invalid(
                    appliance.origin,
                    Invalid::new(format!("cannot bake the spec: {error:#}"), "correct it"),
                ),
            }
        }
    }

    fn baked_files(&self, payload: &Payloads) -> Result<FileTree> {
        let (text, mut files) = spec::as_evaluated(self, payload)?;
        files.put(layout::APPLIANCE_SPEC, 0o644, text.into_bytes());
        Ok(files)
    }

    fn refuse_unfit_signers(&self, appliance: &Appliance) {
        if let Some(text) = &appliance.signers
            && let Err(error) = signers::validate(text)
        {
            let fix = "write a line `NAME KEY-TYPE KEY` for each signer, as in `echo \"me $(cat key.pub)\"`";
            let why = Invalid::new(
                format!("`update` could not use these signers: {error:#}"),
                fix,
            );
            self.report.invalid(text.origin, why);
        }
    }

    fn refuse_files_in_the_way(&self) {
        let machines = self.cluster.machines.iter();
        for file in machines.flat_map(|machine| &machine.settings.files) {
            let is_in_the_way = |reserved: &&str| {
                below(&file.path, reserved).is_some() || below(reserved, &file.path).is_some()
            };
            let reserved = [
                layout::APPLIANCE_SPEC,
                layout::APPLIANCE_FILES,
                layout::APPLIANCE_SITE,
            ];
            if let Some(reserved) = reserved.into_iter().find(is_in_the_way) {
                let why = Invalid::new(
                    format!("this file is in the way of the appliance's own {reserved}"),
                    "remove it: with [appliance], the base holds the spec and its files by itself",
                );
                self.report.invalid(file.path.origin, why);
            }
        }
    }
}
