//! One simulated host, as the target of one run's request.

use anyhow::{Context, Result, ensure};

use crate::fleet::simulator::host::{Database, Host, Job};
use crate::fleet::simulator::invariants::RunKnowledge;
use crate::fleet::simulator::sets::set_of;
use crate::fleet::simulator::world::{SECOND, World};
use crate::node::Verdict;
use crate::objects::{Approval, Attempt, Set, Writer};

pub struct Simulated<'a> {
    pub world: &'a mut World,
    pub index: usize,
    pub knowledge: &'a RunKnowledge,
}

impl Simulated<'_> {
    pub(super) fn host(&mut self) -> &mut Host {
        &mut self.world.hosts[self.index]
    }

    pub(super) fn api(&self, node: &str) -> Result<usize> {
        ensure!(self.world.serves(self.index), "no API server answers");
        self.world
            .indices
            .get(node)
            .copied()
            .context("no Node has that name")
    }

    pub(super) fn healthy_member(&self) -> Result<()> {
        let member = self.world.member_on(self.index);
        let is_healthy = member.is_some_and(|member| self.world.is_healthy(member));
        ensure!(is_healthy, "etcd does not answer");
        Ok(())
    }

    pub(super) fn advance_database(&mut self, from: Database, to: Database) -> Result<bool> {
        self.healthy_member()?;
        let is_due = self.host().database == from;
        if is_due {
            self.host().database = to;
        }
        Ok(is_due)
    }

    pub(super) fn set(&self, sha256: &str) -> Result<Set> {
        ensure!(self.world.serves(self.index), "no API server answers");
        Ok(set_of(&self.world.archives[sha256].contract))
    }

    /// Carries out a stage of the host's set at once. The verdict comes later, from its job.
    pub(super) fn take_stage(
        &mut self,
        stage: impl Fn(&mut Writer<'_, '_>, &Set, &Approval) -> Result<Attempt>,
    ) -> Result<Verdict> {
        ensure!(self.world.serves(self.index), "no API server answers");
        let World {
            hosts,
            objects,
            now,
            ..
        } = &mut *self.world;
        let (host, proxy) = (&mut hosts[self.index], objects.proxy_minor());
        let begun_set = host
            .begun_set
            .as_mut()
            .context("no set has been begun on this host")?;
        let failure = begun_set
            .attempt(objects, stage)
            .err()
            .map(|error| error.to_string());
        let time = if objects.is_well() {
            8 * SECOND
        } else {
            60 * SECOND
        };
        (host.job, host.verdict) = (Some(Job::JudgeSet(*now + time, failure)), None);
        self.world.check_deletions(self.knowledge.operator);
        self.world.check_proxy(proxy);
        Ok(Verdict::default())
    }
}
