//! The stages after [`Loaded`]. Each borrows the one before, and makes an archive only when it is asked
//! for, since a cluster may have thousands.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::issue::Keyring;
use super::payload::{self, Demand, Payloads};
use super::plan::{self, Plan};
use super::{Findings, Loaded, Locks, Refusal, Subject, charts, check, outputs, quotable, render};
use crate::format::YamlCache;
use crate::model::{FileTree, Platform, PublicOutput};
use crate::pack::Archive;
use crate::report::suggestion;
use crate::spec::Audience;
use crate::store::Secrets;

const ADMIN: &str = "admin";

/// A plan that has passed every rule. It gives the public outputs, which need no secret.
pub struct Checked<'a> {
    pub(super) plan: Plan<'a>,
    payload: Payloads,
    warnings: Findings,
    pub(super) audience: Audience,
}

/// A checked plan with its CAs and keys. It gives the secret outputs.
pub struct Built<'a> {
    plan: &'a Plan<'a>,
    payload: &'a Payloads,
    keyring: Keyring<'a>,
    yaml: YamlCache,
}

impl Loaded {
    pub(super) fn plan<'a>(&'a self, locks: &'a Locks) -> Plan<'a> {
        plan::plan(plan::Context {
            cluster: &self.cluster,
            lock: &locks.current,
            recorded: locks.recorded.as_ref(),
            report: &self.report,
        })
    }

    /// Plans, runs every rule, and gathers the payload of the public outputs that are wanted.
    pub fn check<'a>(
        &'a self,
        locks: &'a Locks,
        demand: Demand<'_>,
        is_wanted: impl Fn(&PublicOutput) -> bool,
    ) -> Result<Checked<'a>, Refusal> {
        let plan = self.plan(locks);
        check::run(&plan, self.now, self.audience);
        let payload = self.gather(&plan, demand, is_wanted);
        check::run_on_payload(self, &plan, &payload);
        self.checked(plan, payload)
    }

    /// Plans and gathers without running the rules. The old side of a comparison needs this, since the change may be
    /// what mends a broken rule.
    pub fn check_as_past<'a>(
        &'a self,
        locks: &'a Locks,
        demand: Demand<'_>,
    ) -> Result<Checked<'a>, Refusal> {
        let plan = self.plan(locks);
        let payload = self.gather(&plan, demand, |_| true);
        self.checked(plan, payload)
    }

    /// The payload's local files and patterns that match nothing.
    pub fn absent_payload(&self) -> BTreeSet<String> {
        payload::absent_files(&self.cluster)
    }

    fn gather(
        &self,
        plan: &Plan<'_>,
        demand: Demand<'_>,
        is_wanted: impl Fn(&PublicOutput) -> bool,
    ) -> Payloads {
        if matches!(demand, Demand::Whole(_)) && !self.left_files_unread() {
            charts::require(&self.cluster, &self.lacking_charts, plan.context.report);
        }
        let payload = Payloads::gather(plan, demand, is_wanted);
        if matches!(demand, Demand::Whole(_))
            && (!payload.unpinned().is_empty() || self.unpinned_charts().next().is_some())
        {
            self.report_missing_pins_file();
        }
        payload
    }

    fn checked<'a>(&self, mut plan: Plan<'a>, payload: Payloads) -> Result<Checked<'a>, Refusal> {
        self.bake(&mut plan, &payload);
        Ok(Checked {
            plan,
            payload,
            warnings: self.warnings()?,
            audience: self.audience,
        })
    }

    /// Checks the spec for a command that builds no public output.
    pub fn check_without_payload<'a>(&'a self, locks: &'a Locks) -> Result<Checked<'a>, Refusal> {
        self.check(locks, Demand::Local, |_| false)
    }
}

impl Checked<'_> {
    pub fn warnings(&self) -> &Findings {
        &self.warnings
    }

    pub fn subjects(&self) -> Vec<Subject<'_>> {
        self.plan
            .machines
            .iter()
            .map(|plan| Subject { plan })
            .collect()
    }

    pub fn expiries(&self) -> check::expiry::Expiries {
        check::expiry::first(&self.plan, self.audience)
    }

    pub fn payload(&self) -> &Payloads {
        &self.payload
    }

    /// Drops the images' bytes, for a comparison of two specs. The archives are then of no use to a node.
    pub fn abridged(mut self) -> Self {
        self.payload.abridge();
        self
    }

    /// The payload's items that [`Demand::Available`] skipped.
    pub fn passed_over(&self) -> Vec<String> {
        self.payload.passed_over()
    }

    /// Every base and image set, wanted or not.
    pub fn public_outputs(&self) -> Vec<PublicOutput> {
        self.plan.context.cluster.public_outputs()
    }

    /// The files of a base that a review may quote.
    pub fn non_secret_files(&self, output: &PublicOutput) -> BTreeSet<String> {
        let base = self.plan.base_of(output);
        base.into_iter().flat_map(quotable::of_base).collect()
    }

    pub fn public_archive(&self, output: &PublicOutput) -> Result<Archive> {
        let contents = self.payload.of(output);
        let contents = contents
            .with_context(|| format!("{output} is not among the outputs that were checked"))?;
        let (archive, soundness) = rayon::join(
            || outputs::public(&self.plan, output, contents),
            || self.payload.verify(contents),
        );
        soundness?;
        archive
    }

    pub fn issue<'a>(&'a self, secrets: &'a Secrets) -> Result<Built<'a>> {
        ensure!(
            self.audience != Audience::Public,
            "a spec that was read without its private files gives only bases"
        );
        let context = &self.plan.context;
        let is_for_review = self.audience == Audience::Review;
        let keyring = Keyring::new(context.cluster, context.lock, secrets, is_for_review)?;
        Ok(Built {
            yaml: YamlCache::default(),
            plan: &self.plan,
            payload: &self.payload,
            keyring,
        })
    }
}

impl Built<'_> {
    /// A digest that only a holder of the secret can make.
    pub fn checksum(&self, bytes: &[u8]) -> Result<String> {
        self.keyring.checksum(bytes)
    }

    pub fn output_names(&self) -> Vec<String> {
        let machines = self.plan.machines.iter().map(|plan| plan.machine.output());
        machines.chain([ADMIN.to_owned()]).collect()
    }

    /// Builds one secret output. In this and the next methods, `position` is an index into [`Self::output_names`].
    pub fn archive_at(&self, position: usize) -> Result<Archive> {
        match self.plan.machines.get(position) {
            Some(plan) => outputs::machine(plan, self.payload, &self.keyring, &self.yaml),
            None => outputs::admin(self.plan, &self.keyring),
        }
    }

    pub fn platform_at(&self, position: usize) -> Option<Platform> {
        Some(self.plan.machines.get(position)?.machine.platform)
    }

    pub fn image_sets_at(&self, position: usize) -> Vec<PublicOutput> {
        let plan = self.plan.machines.get(position);
        plan.map_or_else(Vec::new, |plan| {
            plan.context.cluster.image_sets_of(plan.machine)
        })
    }

    /// The files that a review may quote.
    pub fn non_secret_files_at(&self, position: usize) -> BTreeSet<String> {
        let plan = self.plan.machines.get(position);
        plan.into_iter().flat_map(quotable::of_machine).collect()
    }

    /// The archives of the outputs whose names are wanted.
    pub fn archives(
        &self,
        is_wanted: impl Fn(&str) -> bool + Send + Sync,
    ) -> impl ParallelIterator<Item = Result<Archive>> {
        let admin = is_wanted(ADMIN).then_some(self.plan);
        let admin = admin
            .into_par_iter()
            .map(|plan| outputs::admin(plan, &self.keyring));
        self.plan
            .machines
            .par_iter()
            // Without this limit, rayon ends with one thread working on a quarter of the machines.
            .with_max_len(8)
            .filter(move |plan| is_wanted(&plan.machine.output()))
            .map(|plan| outputs::machine(plan, self.payload, &self.keyring, &self.yaml))
            .chain(admin)
    }

    /// Renders the files of a machine and of its base, without the payload.
    pub fn files(&self, subject: Subject<'_>) -> Result<FileTree> {
        let platform = subject.machine().platform;
        let base = self
            .plan
            .bases
            .iter()
            .find(|base| base.platform == platform);
        let mut tree = render::base(
            base.context("a machine without a base")?,
            FileTree::default(),
        )?;
        tree.0
            .append(&mut render::machine(subject.plan, &mut self.keyring.issuer(), &self.yaml)?.0);
        Ok(tree)
    }

    /// The archive of one node or pool, with its base and its image sets.
    pub fn machine(&self, name: &str) -> Result<(Archive, Vec<PublicOutput>)> {
        let machines = &self.plan.machines;
        let found = machines
            .iter()
            .find(|plan| *plan.machine.name.value == *name);
        let plan = found.with_context(|| {
            let names = machines.iter().map(|plan| &*plan.machine.name.value);
            let hint = suggestion(name, names).unwrap_or_default();
            format!("the spec has no node or pool {name:?}. {hint}")
        })?;
        let archive = outputs::machine(plan, self.payload, &self.keyring, &self.yaml)?;
        let mut public = vec![PublicOutput::Base(plan.machine.platform)];
        public.extend(plan.context.cluster.image_sets_of(plan.machine));
        Ok((archive, public))
    }
}
