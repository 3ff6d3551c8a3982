//! The stages after [`Loaded`]. Each borrows the one before, and makes an archive only when it is asked
//! for, since a cluster may have thousands.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::issue::Keyring;
use super::payload::{Demand, Payloads};
use super::plan::{Content, Plan};
use super::{Findings, Loaded, Locks, Refusal, check, outputs};
use crate::model::Platform;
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
    audience: Audience,
}

/// A checked plan with its CAs and keys. It gives the secret outputs.
pub struct Built<'a> {
    plan: &'a Plan<'a>,
    keyring: Keyring<'a>,
}

impl Loaded {
    /// Plans, runs every rule, and gathers the payload of the bases that are wanted.
    pub fn check<'a>(
        &'a self,
        locks: &'a Locks,
        demand: Demand<'_>,
        is_wanted: impl Fn(Platform) -> bool,
    ) -> Result<Checked<'a>, Refusal> {
        let plan = self.plan(locks);
        check::run(&plan, self.now, self.audience);
        let payload = Payloads::gather(&plan, demand, is_wanted);
        Ok(Checked {
            plan,
            payload,
            warnings: self.warnings()?,
            audience: self.audience,
        })
    }

    /// For when no base is wanted.
    pub fn check_without_payload<'a>(&'a self, locks: &'a Locks) -> Result<Checked<'a>, Refusal> {
        self.check(locks, Demand::Local, |_| false)
    }
}

impl Checked<'_> {
    pub fn warnings(&self) -> &Findings {
        &self.warnings
    }

    pub fn payload(&self) -> &Payloads {
        &self.payload
    }

    /// The payload's items that [`Demand::Available`] went without.
    pub fn passed_over(&self) -> Vec<String> {
        self.payload.passed_over()
    }

    /// The paths on a node or pool whose sources a review lacks. They are built as empty files.
    pub fn withheld_files(&self, machine: &str) -> Vec<String> {
        let machines = self.plan.machines.iter();
        let plans = machines.filter(|plan| *plan.machine.name.value == *machine);
        let files = plans.flat_map(|plan| &plan.files);
        let withheld = files.filter(|(_, file)| matches!(file.content, Content::Withheld));
        withheld.map(|(path, _)| path.clone()).collect()
    }

    /// Every platform that has a base, wanted or not.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> {
        self.plan.bases.iter().map(|base| base.platform)
    }

    pub fn base(&self, platform: Platform) -> Result<Archive> {
        let mut bases = self.plan.bases.iter();
        let plan = bases.find(|base| base.platform == platform);
        let (plan, contents) = plan
            .zip(self.payload.of(platform))
            .with_context(|| format!("{platform} is not among the bases that were checked"))?;
        let (archive, soundness) = rayon::join(
            || outputs::base(plan, contents),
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
        let mut keyring = Keyring::new(context.cluster, context.lock, secrets)?;
        keyring.is_for_review = self.audience == Audience::Review;
        Ok(Built {
            plan: &self.plan,
            keyring,
        })
    }
}

impl Built<'_> {
    pub fn output_names(&self) -> Vec<String> {
        let machines = self.plan.machines.iter().map(|plan| plan.machine.output());
        machines.chain([ADMIN.to_owned()]).collect()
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
            .filter(move |plan| is_wanted(&plan.machine.output()))
            .map(|plan| outputs::machine(plan, &self.keyring))
            .chain(admin)
    }

    /// The archive of one node or pool, and the platform of the base that goes with it.
    pub fn machine(&self, name: &str) -> Result<(Archive, Platform)> {
        let machines = &self.plan.machines;
        let found = machines
            .iter()
            .find(|plan| *plan.machine.name.value == *name);
        let plan = found.with_context(|| {
            let names = machines.iter().map(|plan| &*plan.machine.name.value);
            let hint = suggestion(name, names).unwrap_or_default();
            format!("the spec has no node or pool {name:?}. {hint}")
        })?;
        let archive = outputs::machine(plan, &self.keyring)?;
        Ok((archive, plan.machine.platform))
    }
}
