//! Finds and removes the nodes that have left the spec. A Node that no generation has ever named, such as a pool's, is
//! left alone.

use super::leaver::Leaver;
use super::quorum::name_of;
use super::{Action, Fleet, Phase, run};
use crate::fleet::operator::inventory::{Host, State};
use crate::fleet::operator::step::{Step, StepKind};
use crate::model::Roster;
use crate::node::etcd::Member;

impl<'a> Fleet<'a> {
    pub(super) fn find_leavers(&self) -> Vec<Leaver<'a>> {
        let is_gone = |name: &String| {
            self.inventory
                .hosts
                .get(name)
                .is_none_or(|host| host.target.is_none())
        };
        let rosters = self.servers().filter_map(|server| server.host.installed());
        let known = rosters
            .flat_map(|installed| &installed.roster)
            .filter(|(name, _)| is_gone(name));
        let mut names: Roster = known
            .map(|(name, ssh)| (name.clone(), ssh.clone()))
            .collect();
        let is_unwanted = |member: &&Member| {
            self.servers()
                .all(|server| !server.target.is_member(member))
        };
        let members = Vec::from_iter(self.members.into_iter().flatten().filter(is_unwanted));
        let begun = self
            .inventory
            .hosts
            .iter()
            .filter(|(_, host)| host.target.is_none());
        for name in
            (members.iter().map(|member| name_of(member))).chain(begun.map(|(name, _)| &**name))
        {
            names.entry(name.to_owned()).or_default();
        }
        // A named node may have become a pool's.
        for machine in self.workers().filter(|worker| worker.target.is_of_pool()) {
            names.remove(machine.node_name);
        }
        let leaver = |(name, ssh): (String, Option<String>)| {
            let node = self.nodes.and_then(|nodes| nodes.get(&name));
            let member = members
                .iter()
                .copied()
                .find(|member| name_of(member) == name);
            let host = self.inventory.hosts.get(&name);
            let is_unfinished = |host: &Host| {
                let is_abandoned = host.reset_fault.is_some() && self.nodes.is_some();
                host.state == Some(State::Failed) && !is_abandoned
            };
            let is_certain = node.is_some() || member.is_some() || host.is_some_and(is_unfinished);
            let peer = || {
                Some(
                    url::Url::parse(&member?.peer_url)
                        .ok()?
                        .host_str()?
                        .to_owned(),
                )
            };
            let place = ssh.or_else(|| node?.address.clone()).or_else(peer);
            // A finalizer may keep the Node in the list for any time after its deletion.
            let is_removed = host.is_some_and(|host| host.state == Some(State::Removed));
            (!is_removed && (is_certain || self.nodes.is_none())).then(|| Leaver {
                is_chosen: self.goal.chooses(&[&name, &format!("node-{name}")]),
                destination: place.and_then(|place| place.parse().ok()),
                name,
                node,
                member,
                host,
                is_certain,
            })
        };
        names.into_iter().filter_map(leaver).collect()
    }

    /// The leavers that this run removes.
    pub fn leaving(&self) -> impl Iterator<Item = &Leaver<'a>> {
        self.leavers
            .iter()
            .filter(|leaver| leaver.is_chosen && leaver.is_certain)
    }

    /// A dead member only stands in the way of the others, so it goes first.
    pub(super) fn remove_dead_members(&self) -> Phase {
        let dead = self
            .leaving()
            .find_map(|leaver| Some((leaver, leaver.member.filter(|member| !member.is_healthy)?)));
        let remove = dead.filter(|_| self.has_quorum());
        run(remove
            .map(|(leaver, member)| leaver.task([Step::RemoveMember(member.peer_url.clone())])))
    }

    /// On kubebale's own network, each node's change ends its route to a leaver's pods, so those move first. If they
    /// may need a node that is yet to come, they move last, and the routes are deferred until then.
    pub(super) fn drain_leavers_while_routed(&self) -> Phase {
        let has_arrivals = self
            .due()
            .any(|machine| [Action::Install, Action::Join].contains(&machine.action));
        let is_due = self.goal.routes_pods() && !has_arrivals;
        run(self.leaving().filter(|_| is_due).find_map(Leaver::drain))
    }

    /// No kubelet can be upgraded while a leaver's API server is still old.
    pub(super) fn remove_old_servers(&self) -> Phase {
        if !self.old_servers.is_empty() {
            self.await_api()?;
        }
        let old = self
            .leaving()
            .find(|leaver| self.old_servers.contains(&leaver.name));
        old.map_or(Ok(()), |leaver| self.remove(leaver))
    }

    pub(super) fn remove_leavers(&self) -> Phase {
        self.leaving()
            .next()
            .map_or(Ok(()), |leaver| self.remove(leaver))
    }

    /// The Node goes last, so that a run that is interrupted finds the leaver again.
    fn remove(&self, leaver: &Leaver<'_>) -> Phase {
        self.known_nodes()?;
        run(leaver.drain())?;
        if !leaver.has_tried(StepKind::Reset) {
            if leaver.may_be_server() {
                self.await_redundancy(&leaver.name, |member| name_of(member) == leaver.name)?;
            }
            let leave = leaver
                .member
                .map(|member| Step::RemoveMember(member.peer_url.clone()));
            return run([leaver.task(leave.into_iter().chain([Step::Reset]))]);
        }
        let keeps_keys = leaver.host.is_some_and(|host| host.reset_fault.is_some());
        run([leaver.task(
            keeps_keys
                .then_some(Step::Bar)
                .into_iter()
                .chain([Step::DeleteNode]),
        )])
    }
}
