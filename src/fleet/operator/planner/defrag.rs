//! `defrag`: each member in turn is compacted and defragmented, and then the alarms are cleared.

use super::{Fleet, Machine, Phase, run};
use crate::fleet::operator::inventory::has_problem;
use crate::fleet::operator::step::{Step, StepKind};
use crate::node::Part;

impl Fleet<'_> {
    pub(super) fn defrag(&self) -> Phase {
        self.look_at_hosts()?;
        self.refuse(self.maintenance_hazards())?;
        self.look_at_cluster()?;
        let untried = |kind: StepKind| self.maintained().filter(move |it| !it.has_tried(kind));

        // The leader goes last, since its pause costs an election.
        let order = |server: &&Machine<'_>| (!self.votes(server), self.leads(server));
        if let Some(server) = untried(StepKind::Defragment).min_by_key(order) {
            self.await_quorum(self.missing_voters(|_| false))?;
            // A member frees the pages in its own time, so each is asked to finish that first.
            let steps = [Step::Compact].into_iter();
            let hand_over = self.must_hand_over(server).then_some(Step::MoveLeader);
            return run([server.task(steps.chain(hand_over).chain([Step::Defragment]))]);
        }
        run(untried(StepKind::ClearAlarms).map(|server| server.task([Step::ClearAlarms])))?;

        // While nothing could be written, the controllers kept exiting. A restart ends the kubelet's back-off.
        let has_cured = self.maintained().any(|it| it.host.has_cleared_alarm);
        let backs_off = |server: &&Machine<'_>| {
            let health = server.host.health.seen();
            has_cured && health.is_some_and(|it| has_problem(it, &[Part::ApiServer, Part::Pod]))
        };
        let stuck = untried(StepKind::RestartKubelet).filter(backs_off);
        run(stuck.map(|server| server.task([Step::RestartKubelet])))?;
        let wait = Step::AwaitWell(self.goal.timeout);
        run(untried(StepKind::AwaitWell).map(|server| server.task([wait.clone()])))
    }
}
