//! A simulated host's answers. It admits and stages archives with the real host's code.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::builds::description;
use super::host::{Database, Disk, Generation, Host, Job, Program};
use super::invariants::{Conduct, Kind as SwitchKind};
use super::sets::{Errand, set_of};
use super::store::Objects;
use super::world::{SECOND, World};
use crate::api::nodes::{Absence, Node};
use crate::api::workloads::Workloads;
use crate::change::{Contract, Waiver, staging};
use crate::fleet::protocol::{
    Agent, Applied, ApplyOrder, BasePieces, Boot, Description, Look, RebootMark,
};
use crate::model::{Deferred, Manifest, Needs, layout};
use crate::node::admission::{Build, admit};
use crate::node::etcd::Member;
use crate::node::etcd::defrag::Shrinkage;
use crate::node::etcd::restore::Founding;
use crate::node::etcd::salvage::MemberData;
use crate::node::{Health, Installed, Verdict, WaitOptions};
use crate::objects::{Approval, Attempt, Journal, Plan, Set, Writer, create_tokens};

pub struct Simulated<'a> {
    pub world: &'a mut World,
    pub index: usize,
    pub conduct: &'a Conduct,
}

impl Simulated<'_> {
    fn host(&mut self) -> &mut Host {
        &mut self.world.hosts[self.index]
    }

    fn api(&self, node: &str) -> Result<usize> {
        ensure!(self.world.serves(self.index), "no API server answers");
        self.world
            .indices
            .get(node)
            .copied()
            .context("no Node has that name")
    }

    fn healthy_member(&self) -> Result<()> {
        let member = self.world.member_on(self.index);
        let is_healthy = member.is_some_and(|member| self.world.is_healthy(member));
        ensure!(is_healthy, "etcd does not answer");
        Ok(())
    }

    fn advance_database(&mut self, from: Database, to: Database) -> Result<bool> {
        self.healthy_member()?;
        let is_due = self.host().database == from;
        if is_due {
            self.host().database = to;
        }
        Ok(is_due)
    }

    fn watch(&mut self, wait: WaitOptions) {
        let since = self.world.now;
        let is_down = self.host().files.api_minor.is_some() && !self.world.serves(self.index);
        let host = self.host();
        if is_down {
            host.kubelet = Program::Stopped;
        }
        host.verdict = None;
        host.job = Some(Job::Watch {
            wait,
            since,
            well_since: None,
            failure: None,
        });
    }

    fn set(&self, sha256: &str) -> Result<Set> {
        ensure!(self.world.serves(self.index), "no API server answers");
        Ok(set_of(&self.world.archives[sha256].contract))
    }

    /// Takes a stage of the host's errand at once. The verdict comes later, from its job.
    fn take_stage(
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
        let errand = host
            .errand
            .as_mut()
            .context("no set has been begun on this host")?;
        let failure = errand
            .attempt(objects, stage)
            .err()
            .map(|error| error.to_string());
        let time = if objects.is_well() {
            8 * SECOND
        } else {
            60 * SECOND
        };
        (host.job, host.verdict) = (Some(Job::JudgeSet(*now + time, failure)), None);
        self.world.check_deletions(self.conduct.operator);
        self.world.check_proxy(proxy);
        Ok(Verdict::default())
    }

    fn generation_for(&mut self, order: &ApplyOrder) -> Result<Generation> {
        let mut next = self.host().current();
        next.number += 1;
        let routes = self.host().files.routes.clone();
        for sha256 in &order.archives {
            ensure!(
                self.host().received.contains(sha256),
                "it has not received {sha256}"
            );
            let archive = &self.world.archives[sha256];
            ensure!(!archive.contract.is_os_base(), "/usr is read-only");
            let mut contract = archive.contract.clone();
            if order.deferred.contains(&Deferred::Routes) {
                let mut manifest = Manifest::clone(&contract);
                for file in manifest
                    .files
                    .iter_mut()
                    .filter(|file| file.path == layout::PEERS[1..])
                {
                    file.sha256 = staging::merged_routes(&routes, &file.sha256);
                }
                contract = Contract::new(&manifest, &|_| None).into();
            }
            (next.archives).take(&archive.identity, &contract, &order.deferred);
        }
        Ok(next)
    }
}

impl Agent for Simulated<'_> {
    fn lock(&mut self, _holder: String) -> Result<()> {
        let operator = self.conduct.operator;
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
        let host = &self.world.hosts[self.index];
        let Generation { number, archives } = host.current();
        let manifests = host.generations.iter().flat_map(|kept| &kept.archives.node);
        let roster = manifests
            .flat_map(|node| node.contract.roster().unwrap())
            .collect();
        let installed = Installed {
            generation: number,
            roster,
            held: (host.held.iter().filter(|(_, is_ahead)| *is_ahead))
                .flat_map(|(held, _)| held.archives())
                .map(|archive| archive.identity.clone())
                .collect(),
            is_damaged: host.facts.is_state_damaged,
            ..archives
        };
        let is_asking = etcd_data.is_some() && self.world.is_asking(self.index);
        Ok(Box::new(Look {
            hostname: host.name.clone(),
            machine_id: Some(host.name.clone()),
            facts: host.facts.clone(),
            installed: (number > 0 || installed.base.is_some()).then_some(installed),
            health: host.files.is_node.then(|| self.world.health(self.index)),
            has_etcd_data: etcd_data.is_some() && matches!(host.disk, Disk::Data(_)),
            is_fenced: etcd_data.is_some() && (host.disk == Disk::Fenced || is_asking),
            is_asking,
            is_founder: host.is_founder,
            received: host.received.clone(),
            boot: host.boot(),
        }))
    }

    fn health(&mut self) -> Result<Health> {
        Ok(self.world.health(self.index))
    }

    fn gather(&mut self, _: crate::node::support::Order) -> Result<Box<crate::support::Gathered>> {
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
        (self.host().staged, self.host().errand) = (None, None);
        Ok(())
    }

    fn apply(&mut self, order: Box<ApplyOrder>) -> Result<Applied> {
        ensure!(
            self.host().job.is_none(),
            "an earlier `apply --wait` is still watching this node"
        );
        ensure!(!order.archives.is_empty(), "name an archive");
        let (current, next) = (self.host().current(), self.generation_for(&order)?);
        let settings = Default::default();
        let build = Build::of(next.contracts(), &settings);
        let hazards = admit(
            &self.host().facts,
            &Vec::from_iter(current.contracts()),
            &build,
        );
        if let Some(hazard) = hazards
            .iter()
            .find(|hazard| !order.waiver.covers(hazard.name))
        {
            bail!("nothing was changed, because of {hazard}");
        }
        let is_whole = next.archives.base.is_some() && next.archives.node.is_some();
        ensure!(
            is_whole,
            "nothing was changed: it needs a base archive and a node or pool archive"
        );
        let has_way_back =
            order.watch.as_ref().is_some_and(|wait| wait.may_revert) && current.number > 0;
        let kind = if has_way_back {
            SwitchKind::Watched
        } else {
            SwitchKind::Unwatched
        };
        self.world
            .check_switch(self.conduct, self.index, &next, kind);
        let generation = Some(next.number);
        self.host().facts.is_state_damaged = false;
        self.host().switch(next);
        self.world.check_skew();
        if let Some(wait) = order.watch {
            self.watch(WaitOptions {
                may_revert: has_way_back,
                ..wait
            });
        }
        Ok(Applied {
            generation,
            verdict: Verdict::default(),
        })
    }

    fn hold(&mut self, archives: Vec<String>, _: Waiver) -> Result<()> {
        let mut held = Installed::default();
        for sha256 in &archives {
            ensure!(
                self.host().received.contains(sha256),
                "it has not received {sha256}"
            );
            let archive = &self.world.archives[sha256];
            ensure!(!archive.contract.is_os_base(), "/usr is read-only");
            held.take(&archive.identity, &archive.contract, &Default::default());
        }
        self.host().held.insert(0, (held, true));
        Ok(())
    }

    fn confirm(&mut self, generation: Option<u32>) -> Result<()> {
        let host = self.host();
        host.job
            .take_if(|job| matches!(job, Job::AwaitConfirmation(_)));
        let is_kept = generation.is_none_or(|expected| expected == host.current().number);
        ensure!(is_kept, "it is too late to confirm");
        Ok(())
    }

    fn take_back(&mut self, generation: u32, timeout: Duration) -> Result<Applied> {
        ensure!(
            self.host().job.is_none(),
            "an earlier `apply --wait` is still watching this node"
        );
        let kept = self
            .host()
            .generations
            .iter()
            .find(|kept| kept.number == generation);
        let kept = kept
            .context("the generation before is no longer kept")?
            .clone();
        self.world
            .check_switch(self.conduct, self.index, &kept, SwitchKind::Back);
        self.host().switch(kept);
        self.world.check_skew();
        self.watch(WaitOptions {
            timeout,
            may_revert: false,
            confirm_within: None,
        });
        Ok(Applied {
            generation: Some(generation),
            verdict: Verdict::default(),
        })
    }

    fn reset(&mut self, _cluster: String, _node: String) -> Result<Option<Vec<String>>> {
        if !self.host().files.is_node {
            return Ok(None);
        }
        self.world.check_removal(self.index);
        self.world.check_last_copy(self.index);
        let keeps_data = !self.world.has_quorum();
        let host = self.host();
        let disk = if keeps_data { host.disk } else { Disk::Empty };
        *host = Host {
            boots: host.boots,
            disk,
            ..Host::bare(&host.name)
        };
        Ok(Some(Vec::new()))
    }

    fn mark_founder(&mut self, is_founder: bool) -> Result<()> {
        // With no node left, nothing shows that there has been a cluster.
        let is_any_left = self.world.hosts.iter().any(|host| host.files.is_node);
        self.world.is_installed &= !is_founder || is_any_left;
        self.host().is_founder = is_founder;
        Ok(())
    }

    fn members(&mut self) -> Result<Vec<Member>> {
        let world = &*self.world;
        let local = world
            .member_on(self.index)
            .filter(|member| world.is_running(member) && !member.is_learner);
        local.context("etcd does not answer")?;
        let leader = world.etcd.as_ref().map(|etcd| etcd.leader);
        let members = world.members().iter().map(|member| Member {
            id: member.id,
            name: match member.has_started {
                true => world.hosts[member.host].name.clone(),
                false => String::new(),
            },
            peer_url: member.peer_url.clone(),
            is_learner: member.is_learner,
            is_healthy: world.is_healthy(member),
            is_leader: world.is_healthy(member) && leader == Some(member.id),
        });
        Ok(members.collect())
    }

    fn step_down(&mut self) -> Result<()> {
        let (world, index) = (&mut *self.world, self.index);
        let successor = world
            .voters()
            .find(|member| member.host != index && world.is_healthy(member));
        if let Some(successor) = successor.map(|member| member.id) {
            world.etcd.as_mut().unwrap().leader = successor;
        }
        Ok(())
    }

    fn remove_member(&mut self, peer_url: String) -> Result<()> {
        self.members()?;
        let world = &mut *self.world;
        let Some(host) = world
            .members()
            .iter()
            .find(|member| member.peer_url == peer_url)
            .map(|member| member.host)
        else {
            return Ok(());
        };
        let staying = || world.voters().filter(|member| member.host != host);
        let healthy = staying().filter(|member| world.is_healthy(member)).count();
        // etcd itself refuses a removal that would leave no quorum.
        ensure!(
            2 * healthy > staying().count(),
            "etcdserver: unhealthy cluster"
        );
        world
            .etcd
            .as_mut()
            .unwrap()
            .members
            .retain(|member| member.host != host);
        Ok(())
    }

    fn fence(&mut self, _data_dir: String) -> Result<()> {
        ensure!(
            !matches!(self.host().disk, Disk::Data(_)),
            "it has etcd's data, which a fence would hide"
        );
        self.host().disk = Disk::Fenced;
        self.mark_founder(false)
    }

    fn join(&mut self, _peer_urls: Vec<String>, timeout: Duration) -> Result<()> {
        let (operator, now) = (self.conduct.operator, self.world.now);
        ensure!(self.host().files.has_etcd, "etcd's pod is not installed");
        let host = self.host();
        // The real join restarts a kubelet whose etcd does not run.
        host.kubelet = Program::Stopped;
        (host.job, host.verdict) = (
            Some(Job::Join {
                operator,
                next: now,
                until: now + timeout,
            }),
            None,
        );
        Ok(())
    }

    fn snapshot(&mut self) -> Result<String> {
        bail!("a backup changes nothing, so it is not simulated")
    }

    fn stage_restore(&mut self, sha256: String, founding: Founding, _: Duration) -> Result<()> {
        let host = self.host();
        ensure!(
            host.received.contains(&sha256) && host.files.has_etcd,
            "etcdutl failed"
        );
        ensure!(!host.files.is_runtime_broken, "containerd does not start");
        host.staged = Some(
            Vec::from_iter(
                [founding.token]
                    .into_iter()
                    .chain(founding.members.into_keys()),
            )
            .join(" "),
        );
        Ok(())
    }

    fn stop_control_plane(&mut self, _data_dir: String, label: String) -> Result<Option<String>> {
        self.halt()?;
        let host = self.host();
        let had_data = matches!(
            std::mem::replace(&mut host.disk, Disk::Fenced),
            Disk::Data(_)
        );
        Ok(had_data.then_some(label))
    }

    fn start_restored(&mut self) -> Result<()> {
        ensure!(
            self.host().disk == Disk::Fenced,
            "its data folder is in use"
        );
        let token = self.host().staged.take().context("nothing is staged")?;
        if self
            .world
            .etcd
            .as_ref()
            .is_none_or(|etcd| etcd.token != token)
        {
            let members = Vec::from_iter(token.split(' ').skip(1).map(str::to_owned));
            self.world.check_all_stopped(&members);
            self.world.check_salvage();
            self.world.found(&token, &members);
            // The backup is from before the webhook that stops all writes, and the bootstrap unit seeds it.
            if self.world.objects.refuses_writes() {
                self.world.objects = Objects::default();
            }
        }
        let id = self
            .world
            .member_on(self.index)
            .context("it is no member")?
            .id;
        let host = self.host();
        host.stop_programs();
        (host.disk, host.is_stopped, host.is_founder) = (Disk::Data(id), false, false);
        Ok(())
    }

    fn restart_kubelet(&mut self) -> Result<()> {
        (self.host().kubelet, self.host().is_stopped) = (Program::Stopped, false);
        Ok(())
    }

    fn update_member(&mut self, name: String, peer_url: String) -> Result<()> {
        self.healthy_member()?;
        let host = self.world.indices[&name];
        let mut members = self.world.etcd.as_mut().unwrap().members.iter_mut();
        let member = members.find(|member| member.host == host);
        member.context("etcd has no such member")?.peer_url = peer_url;
        Ok(())
    }

    fn keep_backup(&mut self) -> Result<String> {
        self.healthy_member().map(|()| "before-upgrade.tar".into())
    }

    fn read_data(&mut self, _data_dir: String) -> Result<Option<MemberData>> {
        Ok(self.host().data.clone())
    }

    fn halt(&mut self) -> Result<()> {
        let host = self.host();
        ensure!(!host.files.is_runtime_broken, "containerd does not start");
        host.stop_programs();
        host.is_stopped = true;
        Ok(())
    }

    fn salvage(&mut self, _data_dir: String, _: Duration) -> Result<()> {
        let data = self.host().data.as_ref().context("it has no data")?;
        self.world.salvaged = Some(data.last.index);
        Ok(())
    }

    fn compact(&mut self, _: Duration) -> Result<()> {
        self.advance_database(Database::Full, Database::Compacted)
            .map(drop)
    }

    fn defragment(&mut self, _: Duration) -> Result<Shrinkage> {
        self.advance_database(Database::Compacted, Database::Defragmented)?;
        self.world.check_pause(self.index);
        Ok(Shrinkage::default())
    }

    fn clear_alarms(&mut self) -> Result<bool> {
        let has_cleared = self.advance_database(Database::Defragmented, Database::Lean)?;
        ensure!(self.host().database == Database::Lean, "it is still full");
        Ok(has_cleared)
    }

    fn run_command(&mut self, command: String, _: Duration) -> Result<()> {
        self.world.check_reboot(self.index);
        ensure!(command != "false", "the command has failed");
        self.host().patches += 1;
        Ok(())
    }

    fn reboot(&mut self, mark: RebootMark) -> Result<()> {
        self.world.check_reboot(self.index);
        let (now, time) = (self.world.now, self.world.random.millis(10_000..100_000));
        let host = self.host();
        let (struck_at, time) = (
            host.struck_at,
            if host.cannot_boot { 100 * time } else { time },
        );
        host.reboot(now, now + time);
        // A run answers for its own reboots.
        (host.reboot_mark, host.struck_at) = (Some(mark), struck_at);
        Ok(())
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
        self.host().errand = Some(Errand {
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
        ensure!(self.world.serves(self.index), "no API server answers");
        let nodes = self.world.hosts.iter().zip(&self.world.nodes);
        let nodes = nodes.filter_map(|(host, node)| {
            let node = node.as_ref()?;
            Some(Node {
                name: host.name.clone(),
                address: Some(host.name.clone()),
                machine_id: Some(host.name.clone()),
                kubelet: Some(format!("v1.{}.0", node.kubelet_minor)),
                is_control_plane: node.is_control_plane,
                is_ready: node.ready_since.is_some(),
                takes_pods: node.takes_pods_since.is_some(),
                is_cordoned_by_us: node.is_cordoned,
            })
        });
        Ok(nodes.collect())
    }

    fn evict(&mut self, node: String, _absence: Absence) -> Result<Vec<String>> {
        let index = self.api(&node)?;
        let now = self.world.now;
        // Only a kubelet that runs can end a pod.
        let is_stuck = now < self.world.budget_blocks_until
            || !self.world.hosts[index].is_kubelet_running(now);
        let Some(node) = &mut self.world.nodes[index] else {
            return Ok(Vec::new());
        };
        (node.is_cordoned, node.takes_pods_since) = (true, None);
        let staying = node
            .has_pods
            .then(|| "default/app: it is ending".to_owned());
        node.has_pods &= is_stuck;
        Ok(staying.into_iter().collect())
    }

    fn uncordon(&mut self, node: String) -> Result<()> {
        let (index, now) = (self.api(&node)?, self.world.now);
        let taints_servers = self.world.taints_servers;
        if let Some(node) = self.world.nodes[index]
            .as_mut()
            .filter(|node| node.is_cordoned)
        {
            let takes_pods =
                node.ready_since.is_some() && !(node.is_control_plane && taints_servers);
            (node.is_cordoned, node.takes_pods_since) = (false, takes_pods.then_some(now));
        }
        Ok(())
    }

    fn delete_node(&mut self, node: String) -> Result<()> {
        let index = self.api(&node)?;
        self.world.check_removal(index);
        self.world.nodes[index] = None;
        Ok(())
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
