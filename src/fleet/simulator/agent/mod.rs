//! A simulated host's answers. It admits and stages archives with the real host's code.

mod etcd;
mod nodes;
mod reboot;
mod restore;
mod simulated;
mod switches;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::builds::description;
use super::host::{Database, Program};
use super::sets::BegunSet;
use crate::api::nodes::{Absence, Node};
use crate::api::workloads::Workloads;
use crate::change::Waiver;
use crate::fleet::protocol::{
    Agent, Applied, ApplyOrder, BasePieces, Boot, Description, Look, RebootMark,
};
use crate::model::{Manifest, Needs};
use crate::node::etcd::Member;
use crate::node::etcd::defrag::Shrinkage;
use crate::node::etcd::restore::Founding;
use crate::node::etcd::salvage::MemberData;
use crate::node::{Health, Verdict};
use crate::objects::{Approval, Journal, Plan, create_tokens};

pub use simulated::Simulated;

impl Agent for Simulated<'_> {
    fn lock(&mut self, _holder: String) -> Result<()> {
        let operator = self.knowledge.operator;
        ensure!(
            self.host().lock.is_none_or(|holder| holder == operator),
            "another deploy is running"
        );
        self.host().lock = Some(operator);
        Ok(())
    }

    fn look(
        &mut self,
        _: Option<IpAddr>,
        etcd_data: Option<String>,
        _: Option<Needs>,
    ) -> Result<Box<Look>> {
        switches::look(self, etcd_data)
    }

    fn health(&mut self) -> Result<Health> {
        Ok(self.world.health(self.index))
    }

    fn gather(
        &mut self,
        _: crate::node::support::GatherOptions,
    ) -> Result<Box<crate::support::Gathered>> {
        bail!("a support bundle changes nothing, so it is not simulated")
    }

    fn describe(&mut self, sha256: String) -> Result<Box<Description>> {
        let archive = &self.world.archives[&sha256];
        Ok(description(archive.identity.clone(), Manifest::clone(&archive.contract)).into())
    }

    fn receive(&mut self, sha256: String, _size: u64) -> Result<()> {
        self.host().received.insert(sha256);
        Ok(())
    }

    fn list_pieces(&mut self) -> Result<BasePieces> {
        bail!("only the SSH transport makes deltas")
    }

    fn rebuild(&mut self, _size: u64) -> Result<()> {
        bail!("only the SSH transport makes deltas")
    }

    fn tidy(&mut self) -> Result<()> {
        self.host().received.clear();
        (self.host().staged, self.host().begun_set) = (None, None);
        Ok(())
    }

    fn apply(&mut self, order: Box<ApplyOrder>) -> Result<Applied> {
        switches::apply(self, order)
    }

    fn hold(&mut self, archives: Vec<String>, _: Waiver) -> Result<()> {
        switches::hold(self, archives)
    }

    fn confirm(&mut self, generation: Option<u32>) -> Result<()> {
        switches::confirm(self, generation)
    }

    fn take_back(&mut self, generation: u32, timeout: Duration) -> Result<Applied> {
        switches::take_back(self, generation, timeout)
    }

    fn reset(&mut self, _cluster: String, _node: String) -> Result<Option<Vec<String>>> {
        switches::reset(self)
    }

    fn mark_founder(&mut self, is_founder: bool) -> Result<()> {
        etcd::mark_founder(self, is_founder)
    }

    fn members(&mut self) -> Result<Vec<Member>> {
        etcd::members(self)
    }

    fn step_down(&mut self) -> Result<()> {
        etcd::step_down(self)
    }

    fn remove_member(&mut self, peer_url: String) -> Result<()> {
        etcd::remove_member(self, peer_url)
    }

    fn fence(&mut self, _data_dir: String) -> Result<()> {
        etcd::fence(self)
    }

    fn join(&mut self, _peer_urls: Vec<String>, timeout: Duration) -> Result<()> {
        etcd::join(self, timeout)
    }

    fn snapshot(&mut self) -> Result<String> {
        bail!("a backup changes nothing, so it is not simulated")
    }

    fn stage_restore(&mut self, sha256: String, founding: Founding, _: Duration) -> Result<()> {
        restore::stage_restore(self, sha256, founding)
    }

    fn stop_control_plane(&mut self, _data_dir: String, label: String) -> Result<Option<String>> {
        restore::stop_control_plane(self, label)
    }

    fn start_restored(&mut self) -> Result<()> {
        restore::start_restored(self)
    }

    fn restart_kubelet(&mut self) -> Result<()> {
        (self.host().kubelet, self.host().is_stopped) = (Program::Stopped, false);
        Ok(())
    }

    fn update_member(&mut self, name: String, peer_url: String) -> Result<()> {
        etcd::update_member(self, name, peer_url)
    }

    fn keep_backup(&mut self) -> Result<String> {
        self.healthy_member().map(|()| "before-upgrade.tar".into())
    }

    fn read_data(&mut self, _data_dir: String) -> Result<Option<MemberData>> {
        Ok(self.host().data.clone())
    }

    fn halt(&mut self) -> Result<()> {
        restore::halt(self)
    }

    fn salvage(&mut self, _data_dir: String, _: Duration) -> Result<()> {
        restore::salvage(self)
    }

    fn compact(&mut self, _: Duration) -> Result<()> {
        self.advance_database(Database::Full, Database::Compacted)
            .map(drop)
    }

    fn defragment(&mut self, _: Duration) -> Result<Shrinkage> {
        etcd::defragment(self)
    }

    fn clear_alarms(&mut self) -> Result<bool> {
        etcd::clear_alarms(self)
    }

    fn run_command(&mut self, command: String, _: Duration) -> Result<()> {
        reboot::run_command(self, command)
    }

    fn reboot(&mut self, mark: RebootMark) -> Result<()> {
        reboot::reboot(self, mark)
    }

    fn read_boot(&mut self) -> Result<Boot> {
        Ok(self.host().boot())
    }

    fn unmark_reboot(&mut self) -> Result<()> {
        self.host().reboot_mark = None;
        Ok(())
    }

    fn plan_objects(&mut self, sha256: String) -> Result<Box<Plan>> {
        let set = self.set(&sha256)?;
        Plan::make(&mut self.world.objects.cluster(), &set).map(Box::new)
    }

    fn create_tokens(&mut self, sha256: String) -> Result<()> {
        let set = self.set(&sha256)?;
        create_tokens(&mut self.world.objects.cluster(), &set)
    }

    fn write_objects(
        &mut self,
        sha256: String,
        approval: Approval,
        _: Duration,
    ) -> Result<Verdict> {
        ensure!(self.host().job.is_none(), "a watch is at work");
        self.host().begun_set = Some(BegunSet {
            set: self.set(&sha256)?,
            approval,
            journal: Journal::default(),
            was_well: self.world.objects.is_well(),
        });
        self.take_stage(|writer, set, approval| writer.write(set, approval))
    }

    fn delete_objects(&mut self, _: Duration) -> Result<Verdict> {
        self.take_stage(|writer, set, approval| writer.delete(set, approval))
    }

    fn undo_objects(&mut self, _: Duration) -> Result<Verdict> {
        ensure!(self.world.serves(self.index), "no API server answers");
        self.world.undo_set(self.index).map(|()| Verdict::default())
    }

    fn workloads(&mut self) -> Result<Workloads> {
        ensure!(self.world.serves(self.index), "no API server answers");
        Ok(self.world.workloads())
    }

    fn nodes(&mut self) -> Result<Vec<Node>> {
        nodes::nodes(self)
    }

    fn evict(&mut self, node: String, _absence: Absence) -> Result<Vec<String>> {
        nodes::evict(self, node)
    }

    fn uncordon(&mut self, node: String) -> Result<()> {
        nodes::uncordon(self, node)
    }

    fn delete_node(&mut self, node: String) -> Result<()> {
        nodes::delete_node(self, node)
    }

    fn bar(&mut self, node: String) -> Result<bool> {
        let index = self.api(&node)?;
        self.world.barred.insert(index);
        Ok(true)
    }

    fn unbar(&mut self, node: String) -> Result<()> {
        let index = self.api(&node)?;
        self.world.barred.remove(&index);
        Ok(())
    }
}
