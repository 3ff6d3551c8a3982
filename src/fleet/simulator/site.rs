//! A simulated cluster with its operator, who runs the real `deploy` and `restore` on it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use super::builds::{self, Spec};
use super::host::today;
use super::network::{Fault, Network};
use super::random::Random;
use super::sets::set_of;
use super::world::{SECOND, World};
use crate::change::{HazardName, Waiver};
use crate::fleet::Deployed;
use crate::fleet::backup::Section;
use crate::fleet::operator::deploy::roll_out;
use crate::fleet::operator::goal::{Aim, Goal, Restoration, Rollout, Salvage, Target};
use crate::fleet::operator::restore::{Origin, rebuild, replace_data};
use crate::node::etcd::restore::Founding;

const FAULTS: [Fault; 14] = {
    use Fault::*;
    [
        LostRequest,
        LostReply,
        Hang,
        Refusal,
        RebootCallee,
        RebootCallee,
        RebootAny,
        WipeAny,
        ApiDown,
        Budget,
        OperatorKilled,
        OperatorKilled,
        SecondOperator,
        Partition,
    ]
};

/// A simulated cluster, and how its operator runs `deploy`.
pub struct Site {
    pub world: RefCell<World>,
    pub rollout: Rollout,
    pub parallel: usize,
    pub is_sealed: bool,
}

impl Site {
    /// There is a bare host for each name in these specs.
    pub fn new(random: Random, specs: [&Spec; 2], tells_story: bool) -> Self {
        let names = BTreeSet::from_iter(specs.into_iter().flat_map(Spec::hosts).cloned());
        Self {
            world: World::new(random, &Vec::from_iter(names), tells_story).into(),
            rollout: Rollout {
                only: Vec::new(),
                batch: "20%".parse().unwrap(),
                soak: Duration::ZERO,
            },
            parallel: 32,
            is_sealed: false,
        }
    }

    pub fn goal(&self, targets: &[Target]) -> Goal {
        self.world.borrow_mut().publish(targets);
        let as_published = |target: &Target| {
            if self.is_sealed {
                builds::sealed(target)
            } else {
                target.clone()
            }
        };
        Goal {
            targets: targets.iter().map(as_published).collect(),
            aim: Aim::Deploy(self.rollout.clone()),
            waiver: Waiver::of([
                HazardName::RemoveNode,
                HazardName::DeletesData,
                HazardName::ReplacesObject,
            ]),
            timeout: 60 * SECOND,
            parallel: self.parallel,
            holder: Some("the operator".into()),
            now: today(),
        }
    }

    pub fn only(&self, targets: &[Target], pattern: &str) -> Goal {
        let only = vec![pattern.parse().unwrap()];
        Goal {
            aim: Aim::Deploy(Rollout {
                only,
                ..self.rollout.clone()
            }),
            ..self.goal(targets)
        }
    }

    pub fn deploy(&self, goal: &Goal, faults: BTreeMap<usize, Fault>) -> Deployed {
        self.tell("deploy starts");
        let second = || drop(self.deploy(goal, BTreeMap::new()));
        let mut network = Network::new(&self.world, goal, faults, &second);
        let operator = network.operator();
        let report = roll_out(goal, &mut network, &operator);
        drop(network);
        self.tell(&format!(
            "deploy ends: {}",
            report.error.as_deref().unwrap_or("ok")
        ));
        let mut world = self.world.borrow_mut();
        world.reached.extend(
            report
                .hazards
                .iter()
                .map(|hazard| <&str>::from(hazard.name)),
        );
        world.is_installed |= report.error.is_none()
            && report.changed
            && !world.hosts.iter().any(|host| host.is_founder);
        report
    }

    pub fn restore(
        &self,
        targets: &[Target],
        faults: BTreeMap<usize, Fault>,
    ) -> Result<(), String> {
        self.tell("restore starts");
        let mut goal = self.goal(targets);
        goal.aim = Aim::Restore(self.restoration(&goal));
        self.world.borrow_mut().is_restoring = true;
        let mut network = Network::new(&self.world, &goal, faults, &|| {});
        let operator = network.operator();
        let outcome = replace_data(&goal, "", &mut network, &operator);
        drop(network);
        let outcome = outcome.map(drop).map_err(|error| error.to_string());
        self.tell(&format!("restore ends: {outcome:?}"));
        outcome
    }

    /// Runs `restore --from-node`, and returns the node whose data was taken.
    pub fn rebuild(
        &self,
        targets: &[Target],
        node: Option<&str>,
        faults: BTreeMap<usize, Fault>,
    ) -> Result<String, String> {
        self.tell("restore --from-node starts");
        let mut goal = self.goal(targets);
        goal.aim = Aim::Salvage(Salvage {
            node: node.map(str::to_owned),
            file: File::open("/dev/null").unwrap(),
        });
        self.world.borrow_mut().is_restoring = true;
        let mut network = Network::new(&self.world, &goal, faults, &|| {});
        let (operator, read) = (network.operator(), || Ok(self.restoration(&goal)));
        let outcome = match rebuild(&goal, &read, &mut network, &operator).map(|it| it.origin) {
            Ok(Origin::Node { node }) => Ok(node),
            Ok(Origin::File { .. }) => unreachable!(),
            Err(error) => Err(error.to_string()),
        };
        drop(network);
        self.tell(&format!("restore ends: {outcome:?}"));
        outcome
    }

    fn restoration(&self, goal: &Goal) -> Restoration {
        let member = |server: &Target| (server.name.clone(), server.peer_url().unwrap().clone());
        Restoration {
            snapshot: Arc::new(Section::whole(File::open("/dev/null").unwrap()).unwrap()),
            sha256: "snapshot".into(),
            founding: Founding {
                members: goal.servers().map(member).collect(),
                token: format!("restored-{}", self.world.borrow().operators),
                revision_bump: 1,
            },
            label: "today".into(),
            has_moved: false,
        }
    }

    /// Lets the faults end, and every host come up.
    pub fn end_faults(&self) {
        self.tell("the faults stop");
        let mut world = self.world.borrow_mut();
        (world.api_down_until, world.budget_blocks_until) = (Duration::ZERO, Duration::ZERO);
        // By then, the programs that die late have died too.
        world.pass(120 * SECOND);
    }

    /// Draws faults that leave every disk whole.
    pub fn draw_passing_faults(&self) -> BTreeMap<usize, Fault> {
        let mut faults = self.draw_faults();
        faults.retain(|_, fault| *fault != Fault::WipeAny);
        faults
    }

    /// Fails with the whole story if an invariant was broken, or if `outcome` is an error.
    #[track_caller]
    pub fn end(self, outcome: Result<(), String>) -> BTreeSet<&'static str> {
        let world = self.world.into_inner();
        if let Some(why) = world.violation.or(outcome.err()) {
            panic!("{}\n{why}", world.story.unwrap_or_default().join("\n"));
        }
        world.reached
    }

    pub fn tell(&self, line: &str) {
        self.world.borrow_mut().tell(format_args!("{line}"));
    }

    pub fn draw<T>(&self, draw: impl FnOnce(&mut Random) -> T) -> T {
        draw(&mut self.world.borrow_mut().random)
    }

    pub fn draw_faults(&self) -> BTreeMap<usize, Fault> {
        self.draw(|random| {
            let (count, calls) = (random.pick(&[0, 1, 1, 2, 3]), random.pick(&[30, 80, 200]));
            (0..count)
                .map(|_| (random.below(calls), random.pick(&FAULTS)))
                .collect()
        })
    }

    pub fn pass(&self, time: Duration) {
        self.world.borrow_mut().pass(time);
    }

    /// Fails unless every host runs its target and is well, the objects are its set, and the cluster has nothing else.
    pub fn check_converged(&self, targets: &[Target]) -> Result<(), String> {
        let world = self.world.borrow();
        for (index, host) in world.hosts.iter().enumerate() {
            let (node, member) = (&world.nodes[index], world.member_on(index));
            let current = host.current();
            let is_right = match targets
                .iter()
                .find(|target| target.destination.to_string() == host.name)
            {
                None => member.is_none() && (node.is_none() || world.is_forgotten(&host.name)),
                Some(target) => {
                    let has = current.contracts().map(|it| (&it.output, &it.files));
                    let wanted = target
                        .archives()
                        .map(|it| (&it.contract.output, &it.contract.files));
                    BTreeMap::from_iter(has) == BTreeMap::from_iter(wanted)
                        && world.problems(index).next().is_none()
                        && node.as_ref().is_some_and(|node| !node.is_cordoned)
                        && !host.is_founder
                        && host.job.is_none()
                }
            };
            if !is_right {
                return Err(format!(
                    "the run has succeeded, but {} is not as the goal says",
                    host.name
                ));
            }
        }
        match world.objects.is_exactly(&set_of(&targets[0].node.contract)) {
            true => Ok(()),
            false => Err(format!(
                "the objects are not the set: {:?}",
                world.objects.live.keys()
            )),
        }
    }
}
