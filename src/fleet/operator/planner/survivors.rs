//! A cluster without a quorum: whether it can come back by itself, and which member's data rebuilds it if not.

use super::hazards::HazardSet;
use super::{Action, Fleet, Machine, Next, Phase, run};
use crate::change::HazardName;
use crate::fleet::operator::goal::Salvage;
use crate::fleet::operator::step::{Step, StepKind};
use crate::node::etcd::salvage::{MemberData, ranked};

/// A control-plane host that has etcd's data, with how much it has.
type Survivor<'a> = (&'a Machine<'a>, &'a MemberData);

impl Fleet<'_> {
    /// Stops every member before it chooses for good, so that no write can follow the snapshot.
    pub(super) fn salvage(&self, salvage: &Salvage) -> Phase {
        if self.servers().any(|it| it.has_tried(StepKind::Salvage)) {
            return Ok(());
        }
        self.look_at_hosts()?;
        self.require_every_server()?;
        self.read_data(|server| !self.inventory.is_fresh(&server.host.data))?;
        let survivor = self.chosen_survivor(salvage)?;
        let has_moved = self.has_moved();
        self.look(|_| has_moved)?;
        let mut hazards = self.restore_hazards(has_moved);
        hazards.extend(self.fuller_survivors(survivor).0);
        self.refuse(hazards)?;
        self.on_servers(Step::Halt, |server| {
            server.host.is_node() && server.look.is_some_and(|look| look.has_etcd_data)
        })?;
        run([survivor.0.task([Step::Salvage])])
    }

    fn read_data(&self, is_due: impl Fn(&Machine<'_>) -> bool) -> Phase {
        let due = self.servers().filter(|it| it.look.is_some() && is_due(it));
        run(due.map(|server| server.task([Step::ReadData])))
    }

    /// Lists the hosts that have data, the one with the most first.
    fn survivors(&self) -> Vec<Survivor<'_>> {
        let data = |server| Some((server, Machine::data(server)?));
        ranked(self.servers().filter_map(data).collect(), |(_, data)| data)
    }

    fn chosen_survivor(&self, salvage: &Salvage) -> Result<Survivor<'_>, Next> {
        let survivors = self.survivors();
        let is_meant = |name: &str| salvage.node.as_ref().is_none_or(|node| node == name);
        if let Some(chosen) = survivors.iter().find(|(it, _)| is_meant(it.name())) {
            return Ok(*chosen);
        }
        let mut lines = self.describe_data();
        lines.push(match survivors.first() {
            Some((best, _)) => format!("Use `--from-node {}`", best.name()),
            None => "Use `--from` with a backup, or with a member's `snap/db`".into(),
        });
        let fault = format!(
            "there is no data to restore from:\n  {}",
            lines.join("\n  ")
        );
        Err(Next::Fail(fault))
    }

    /// Says in one line for each control-plane host what data it has.
    pub fn describe_data(&self) -> Vec<String> {
        let most = self.survivors().first().map(|(_, data)| *data);
        let line = |server: &Machine<'_>| {
            let words = match &server.host.data.value {
                Err(why) => format!("has data that cannot be read: {why}"),
                Ok(None) => "has no data".to_owned(),
                Ok(Some(data)) if most.is_some_and(|most| data.is_level_with(most)) => {
                    format!("has the most: {data}")
                }
                Ok(Some(data)) => format!("has less: {data}"),
            };
            format!("{} {words}", server.name())
        };
        self.servers().map(line).collect()
    }

    fn fuller_survivors(&self, (chosen, data): Survivor<'_>) -> HazardSet {
        let mut found = HazardSet::default();
        let survivors = self.survivors();
        if let Some((best, most)) = survivors.first().filter(|it| !data.is_level_with(it.1)) {
            let message = format!(
                "it has {data}, and {0} has more: {most}. Use `--from-node {0}`",
                best.name()
            );
            found.about(chosen.name(), HazardName::StaleMember, &message);
        }
        for server in self.servers() {
            if let Err(why) = &server.host.data.value {
                let message = format!("its data cannot be read, and may have more: {why}");
                found.about(server.name(), HazardName::StaleMember, &message);
            }
        }
        found
    }

    /// Whether a host that has data is to have another address than its peers know.
    pub fn has_moved(&self) -> bool {
        let mut survivors = self.survivors().into_iter();
        survivors.any(|(server, _)| server.changes_address())
    }

    /// Only the members' files tell how many there are, since an etcd that has started without a quorum answers nothing.
    pub(super) fn read_data_without_quorum(&self) -> Phase {
        self.read_data(|server| self.lacks_quorum() && server.host.data.round.is_none())
    }

    fn lacks_quorum(&self) -> bool {
        let has_etcd = self.goal.has_stacked_etcd() && !self.is_founding();
        has_etcd && !self.has_quorum() && !self.inventory.has_changed
    }

    /// Refuses before anything is copied, if no change to the hosts can bring the quorum back.
    pub(super) fn find_quorum_beyond_repair(&self, found: &mut HazardSet) {
        if !self.lacks_quorum() {
            return;
        }
        let survivors = self.survivors();
        let message = match survivors.first() {
            Some((best, data)) if self.is_beyond_repair(best, data.members) => format!(
                "etcd has no quorum, and too many of its members have lost their data, have moved or are gone. \
                 {0} has the most data: rebuild the cluster with `kubebale restore --from-node {0}`",
                best.name()
            ),
            None if self.servers().all(|it| matches!(it.host.data.value, Ok(None)))
                && self.due_servers(Action::Join).next().is_some() =>
            {
                "no control-plane host has etcd's data: bring the cluster back with `kubebale restore --from BACKUP`"
                    .to_owned()
            }
            _ => return,
        };
        found.0.insert(HazardName::Quorum.because(message));
    }

    fn is_beyond_repair(&self, survivor: &Machine<'_>, members: usize) -> bool {
        // A sole member has no peer that would look for it.
        let staying = Vec::from_iter(self.servers().filter(|server| {
            server.look.is_some_and(|look| look.has_etcd_data)
                && (members == 1 || !server.changes_address())
        }));
        let known = survivor.host.manifest().and_then(|it| it.etcd());
        let is_unseen = |name: &&String| {
            self.servers()
                .all(|it| it.name() != *name || it.look.is_none())
        };
        let unseen = known.map_or(members, |etcd| {
            etcd.members.keys().filter(is_unseen).count()
        });
        // A member that cannot be looked at may be well, and wait for one that this run mends.
        let is_any_to_mend = staying.iter().any(|it| it.host.members.seen().is_none());
        let most = staying.len() + if is_any_to_mend { unseen } else { 0 };
        2 * most <= members
    }
}

impl<'a> Machine<'a> {
    fn data(&self) -> Option<&'a MemberData> {
        self.host.data.seen()?.as_ref()
    }

    fn changes_address(&self) -> bool {
        let etcd = self.host.manifest().and_then(|manifest| manifest.etcd());
        let installed = etcd.and_then(|etcd| etcd.members.get(self.name()));
        installed.is_some() && installed != self.target.peer_url()
    }
}
