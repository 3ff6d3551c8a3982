//! Answers each request on a real host.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::output::send;
use super::{backup, command, incoming, lock, look, reboot, support};
use crate::api::Client;
use crate::api::nodes::{Absence, Node};
use crate::api::workloads::Workloads;
use crate::change::Waiver;
use crate::fleet::protocol::frame::{Frame, PIECE, Pieces};
use crate::fleet::protocol::{
    Agent, Applied, ApplyOrder, BasePieces, Boot, Description, Look, RebootMark,
};
use crate::model::{Endpoint, Needs};
use crate::node::etcd::defrag::{self, Shrinkage};
use crate::node::etcd::restore::{self, Founding};
use crate::node::etcd::salvage::{self, MemberData};
use crate::node::etcd::{self, Member};
use crate::node::objects::set_change::{self, ApprovedSet, Stage};
use crate::node::objects::{self, ObjectsBy};
use crate::node::{self, ApplyOptions, EtcdData, Health, ResetOptions, Trust, Verdict};
use crate::objects::{Approval, Plan};
use crate::support::Gathered;
use crate::sys::{disk, environment};

/// One request, with the file that follows it.
pub struct Call {
    id: u32,
    file: Option<Pieces>,
}

impl Call {
    pub fn new(id: u32, file: Pieces) -> Self {
        let file = Some(file);
        Self { id, file }
    }

    fn file(&mut self) -> Result<Pieces> {
        self.file.take().context("a request has one file")
    }
}

/// The bytes that are written goes to the operator, ahead of the answer.
impl Write for Call {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        send(&Frame::Piece(self.id), bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The options that name archives which the host has received, by their hashes.
fn received(hashes: Vec<String>, waiver: Waiver) -> ApplyOptions {
    ApplyOptions {
        root: "/".into(),
        archives: hashes.iter().map(|hash| incoming::path(hash)).collect(),
        trust: Trust::Hashes(hashes),
        identities: Default::default(),
        take_over: false,
        deferred: Default::default(),
        objects: ObjectsBy::Rollout,
        waiver,
        now: environment::now(),
    }
}

impl Agent for Call {
    fn lock(&mut self, holder: String) -> Result<()> {
        lock::take(&holder)
    }

    fn look(
        &mut self,
        address: Option<IpAddr>,
        etcd_data: Option<String>,
        needs: Option<Needs>,
    ) -> Result<Box<Look>> {
        look::look(address, etcd_data.as_deref(), needs.as_ref()).map(Box::new)
    }

    fn health(&mut self) -> Result<Health> {
        node::health()
    }

    fn gather(&mut self, order: node::support::GatherOptions) -> Result<Box<Gathered>> {
        support::gather(Path::new("/"), &order, environment::now()).map(Box::new)
    }

    fn describe(&mut self, sha256: String) -> Result<Box<Description>> {
        incoming::describe(&sha256, self.file()?).map(Box::new)
    }

    fn receive(&mut self, sha256: String, size: u64) -> Result<()> {
        incoming::receive(&sha256, size, self.file()?)
    }

    fn list_pieces(&mut self) -> Result<BasePieces> {
        incoming::base_pieces()
    }

    fn rebuild(&mut self, size: u64) -> Result<()> {
        incoming::rebuild(size, self.file()?)
    }

    fn tidy(&mut self) -> Result<()> {
        disk::optional(fs::remove_dir_all(incoming::FOLDER))?;
        restore::discard_staged()?;
        set_change::forget()?;
        command::remove_other_agents()
    }

    fn apply(&mut self, order: Box<ApplyOrder>) -> Result<Applied> {
        if let Some(copy) = command::path().filter(|_| order.ships_command) {
            node::place::remove(&copy)?;
        }
        let options = ApplyOptions {
            take_over: order.take_over,
            deferred: order.deferred,
            ..received(order.archives, order.waiver)
        };
        let applied = match &order.watch {
            Some(watch) => node::apply_and_wait(&options, watch).map(Applied::from),
            None => node::apply(&options).map(|switched| Applied {
                generation: Some(switched.generation),
                verdict: Verdict::default(),
            }),
        };
        // A node that has failed needs the command most. The node works without it, so its absence stops nothing.
        if let Err(error) = command::install() {
            log::debug!("kubebale is not on the PATH: {error:#}");
        }
        applied
    }

    fn hold(&mut self, archives: Vec<String>, waiver: Waiver) -> Result<()> {
        node::hold(&received(archives, waiver)).map(drop)
    }

    fn confirm(&mut self, generation: Option<u32>) -> Result<()> {
        node::confirm(generation)
    }

    fn take_back(&mut self, generation: u32, timeout: Duration) -> Result<Applied> {
        node::take_back(generation, timeout).map(Applied::from)
    }

    fn reset(&mut self, cluster: String, node: String) -> Result<Option<Vec<String>>> {
        let installed = node::installed(Path::new("/"), environment::now())?;
        let manifest = installed.and_then(|installed| Some(installed.node?.contract));
        if !manifest.is_some_and(|manifest| {
            manifest.cluster.as_ref() == Some(&cluster) && manifest.node.as_ref() == Some(&node)
        }) {
            return Ok(None);
        }
        let command = command::path();
        let mut options = ResetOptions {
            root: "/".into(),
            data: EtcdData::DeleteCopy,
        };
        // Data that no healthy member is known to have, as that from before a restore, stays on the host.
        if node::check_reset(&options).is_err() {
            options.data = EtcdData::Keep;
        }
        let done = node::reset(&options)?;
        let keys = done
            .kept_keys
            .iter()
            .map(|path| format!("a private key in {path}"));
        let kept = done.kept.iter().cloned().chain(keys).collect();
        command
            .iter()
            .try_for_each(|path| node::place::remove(path))?;
        Ok(Some(kept))
    }

    fn mark_founder(&mut self, is_founder: bool) -> Result<()> {
        let mark = Path::new(look::FOUNDER);
        match is_founder {
            true => node::place::text(mark, "", 0o600),
            false => node::place::remove(mark),
        }
    }

    fn members(&mut self) -> Result<Vec<Member>> {
        etcd::members()
    }

    fn step_down(&mut self) -> Result<()> {
        etcd::step_down()
    }

    fn remove_member(&mut self, peer_url: String) -> Result<()> {
        etcd::remove_member(&peer_url)
    }

    fn update_member(&mut self, name: String, peer_url: String) -> Result<()> {
        etcd::update_member(&name, &peer_url)
    }

    fn fence(&mut self, data_dir: String) -> Result<()> {
        etcd::fence(&data_dir)?;
        self.mark_founder(false)
    }

    fn join(&mut self, peer_urls: Vec<String>, timeout: Duration) -> Result<()> {
        let mut client_urls = Vec::new();
        for url in peer_urls {
            for address in url::Url::parse(&url)?.socket_addrs(|| None)? {
                client_urls.push(Endpoint::at(address.ip(), 2379).url());
            }
        }
        etcd::join(&client_urls, timeout)
    }

    fn snapshot(&mut self) -> Result<String> {
        let version = restore::healthy_status()?.version;
        let mut out = BufWriter::with_capacity(PIECE, self);
        restore::snapshot(&mut out)?;
        out.flush()?;
        Ok(version)
    }

    fn keep_backup(&mut self) -> Result<String> {
        backup::keep().context("cannot take a backup")
    }

    fn read_data(&mut self, data_dir: String) -> Result<Option<MemberData>> {
        salvage::read_data(&data_dir)
    }

    fn halt(&mut self) -> Result<()> {
        restore::halt()
    }

    fn salvage(&mut self, data_dir: String, timeout: Duration) -> Result<()> {
        let mut out = BufWriter::with_capacity(PIECE, self);
        salvage::salvage(&data_dir, timeout, &mut out)?;
        Ok(out.flush()?)
    }

    fn stage_restore(
        &mut self,
        sha256: String,
        founding: Founding,
        timeout: Duration,
    ) -> Result<()> {
        restore::stage(&incoming::path(&sha256), &founding, timeout)
    }

    fn stop_control_plane(&mut self, data_dir: String, label: String) -> Result<Option<String>> {
        restore::stop(&data_dir, &label)
    }

    fn start_restored(&mut self) -> Result<()> {
        // The data is no longer a first install's, whatever that left unfinished.
        self.mark_founder(false)?;
        restore::start()
    }

    fn restart_kubelet(&mut self) -> Result<()> {
        restore::restart_kubelet()
    }

    fn compact(&mut self, timeout: Duration) -> Result<()> {
        defrag::compact(timeout)
    }

    fn defragment(&mut self, timeout: Duration) -> Result<Shrinkage> {
        defrag::defragment(timeout)
    }

    fn clear_alarms(&mut self) -> Result<bool> {
        let has_cleared = etcd::clear_own_alarm()?;
        etcd::require_no_own_alarm().map(|()| has_cleared)
    }

    fn run_command(&mut self, command: String, timeout: Duration) -> Result<()> {
        reboot::run_command(&command, timeout)
    }

    fn reboot(&mut self, mark: RebootMark) -> Result<()> {
        reboot::reboot(&mark)
    }

    fn read_boot(&mut self) -> Result<Boot> {
        reboot::boot()
    }

    fn unmark_reboot(&mut self) -> Result<()> {
        reboot::unmark()
    }

    fn plan_objects(&mut self, sha256: String) -> Result<Box<Plan>> {
        objects::plan(&incoming::set(&sha256, self.file()?)?).map(Box::new)
    }

    fn create_tokens(&mut self, sha256: String) -> Result<()> {
        objects::create_tokens(&incoming::set(&sha256, self.file()?)?)
    }

    fn write_objects(
        &mut self,
        sha256: String,
        approval: Approval,
        timeout: Duration,
    ) -> Result<Verdict> {
        let set = incoming::set(&sha256, self.file()?)?;
        node::change_objects(Stage::Write, Some(ApprovedSet { set, approval }), timeout)
    }

    fn delete_objects(&mut self, timeout: Duration) -> Result<Verdict> {
        node::change_objects(Stage::Delete, None, timeout)
    }

    fn undo_objects(&mut self, timeout: Duration) -> Result<Verdict> {
        node::change_objects(Stage::Undo, None, timeout)
    }

    fn workloads(&mut self) -> Result<Workloads> {
        Client::of_this_node()?.workloads()
    }

    fn nodes(&mut self) -> Result<Vec<Node>> {
        Client::of_this_node()?.nodes()
    }

    fn evict(&mut self, node: String, absence: Absence) -> Result<Vec<String>> {
        Client::of_this_node()?.evict_from(&node, absence)
    }

    fn uncordon(&mut self, node: String) -> Result<()> {
        Client::of_this_node()?.uncordon(&node)
    }

    fn delete_node(&mut self, node: String) -> Result<()> {
        Client::of_this_node()?.delete_node(&node)
    }

    fn bar(&mut self, node: String) -> Result<bool> {
        Client::of_this_node()?.bar_node(&node)
    }

    fn unbar(&mut self, node: String) -> Result<()> {
        Client::of_this_node()?.unbar_node(&node)
    }
}
