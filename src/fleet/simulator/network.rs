//! The simulated transport. It gives each call a latency, and brings the faults.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use super::agent::Simulated;
use super::host::Job;
use super::invariants::RunKnowledge;
use super::world::{SECOND, World};
use crate::compile::{Findings, Observer, Unit};
use crate::fleet::Operator;
use crate::fleet::operator::goal::{Aim, Goal};
use crate::fleet::operator::transport::{Call, Clock, Failure, Reply, Transport};
use crate::fleet::protocol::{Answer, Applied, LAPSE, Request};

/// No run takes this long, unless it goes in circles.
const LONGEST_RUN: Duration = Duration::from_secs(3 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LostRequest,
    LostReply,
    /// The host takes the request, and then says nothing until the deadline.
    Hang,
    /// The host answers with an error, as on a full disk.
    Refusal,
    /// The host that the call goes to reboots, a moment later.
    RebootCallee,
    RebootAny,
    WipeAny,
    ApiDown,
    /// A disruption budget allows no eviction.
    Budget,
    OperatorKilled,
    /// Another operator starts, while this one holds the locks.
    SecondOperator,
    /// This operator is cut off until its locks have lapsed, and another has deployed.
    Partition,
}

pub struct Network<'a> {
    world: &'a RefCell<World>,
    knowledge: RunKnowledge,
    /// The faults by the number of the call that brings them.
    faults: BTreeMap<usize, Fault>,
    /// What another operator does, when a fault calls for one.
    other_operator: &'a dyn Fn(),
    sent: usize,
    events: BTreeMap<(Duration, usize), Event>,
    /// The calls that wait for a job on their host.
    waiting: Vec<(Pending, Answer)>,
    /// Each host whose lock it has, and that host's boot.
    locks: Vec<(usize, u32)>,
    cut_off: Option<String>,
    /// Whether every answer goes through JSON, so that the run has its own copy, as it has from real hosts.
    pub copies_answers: bool,
    /// How many calls there were for each purpose, and how long they took in all.
    pub totals: BTreeMap<&'static str, (u32, Duration)>,
    pub most_switching: usize,
}

enum Event {
    Arrive(Pending, Request),
    Reply(Pending, Result<Answer, Failure>),
    Reboot(usize),
}

struct Pending {
    id: u32,
    number: usize,
    host: usize,
    boot: u32,
    purpose: &'static str,
    sent: Duration,
    deadline: Duration,
    fault: Option<Fault>,
}

impl<'a> Network<'a> {
    pub fn new(
        world: &'a RefCell<World>,
        goal: &Goal,
        faults: BTreeMap<usize, Fault>,
        other_operator: &'a dyn Fn(),
    ) -> Self {
        let workers = goal.targets.len() - goal.servers().count();
        let most_at_once = match &goal.aim {
            Aim::Deploy(rollout) => rollout.batch.of(workers).min(goal.parallel),
            _ => goal.parallel,
        };
        let mut shared = world.borrow_mut();
        shared.operators += 1;
        shared.wanted = goal
            .targets
            .iter()
            .map(|target| target.destination.to_string())
            .collect();
        Self {
            knowledge: RunKnowledge {
                operator: shared.operators,
                began: shared.now,
                most_at_once,
                ..RunKnowledge::default()
            },
            world,
            faults,
            other_operator,
            sent: 0,
            events: BTreeMap::new(),
            waiting: Vec::new(),
            locks: Vec::new(),
            cut_off: None,
            copies_answers: false,
            totals: BTreeMap::new(),
            most_switching: 0,
        }
    }

    /// The agents end, which frees the locks and ends a join.
    fn hang_up(&mut self) {
        let operator = self.knowledge.operator;
        for host in &mut self.world.borrow_mut().hosts {
            host.lock.take_if(|holder| *holder == operator);
            host.job.take_if(
                |job| matches!(job, Job::Join { operator: owner, .. } if *owner == operator),
            );
        }
    }

    fn inject(&mut self, fault: Fault, callee: usize) {
        let mut world = self.world.borrow_mut();
        let (now, hosts) = (world.now, world.hosts.len());
        let (any, time) = (
            world.random.below(hosts),
            world.random.millis(5000..100_000),
        );
        let name = world.hosts[if matches!(fault, Fault::RebootAny | Fault::WipeAny) {
            any
        } else {
            callee
        }]
        .name
        .clone();
        world.tell(format_args!("FAULT: {fault:?}, at {name}"));
        match fault {
            Fault::RebootCallee => drop(self.events.insert(
                (now + time / 8, usize::MAX - self.sent),
                Event::Reboot(callee),
            )),
            Fault::RebootAny => world.hosts[any].reboot(now, now + time / 2),
            Fault::WipeAny => world.wipe(any, now + time / 2),
            Fault::ApiDown => world.api_down_until = now + time,
            Fault::Budget => world.budget_blocks_until = now + 2 * time,
            Fault::OperatorKilled => self.cut_off = Some("the operator is killed".into()),
            Fault::SecondOperator | Fault::Partition => {
                let wanted = world.wanted.clone();
                let holds_locks = !self.locks.is_empty();
                if fault == Fault::Partition {
                    self.cut_off = Some("the connections are lost".into());
                    world.pass(LAPSE);
                }
                drop(world);
                if fault == Fault::Partition {
                    self.hang_up();
                }
                if holds_locks {
                    (self.other_operator)();
                }
                self.world.borrow_mut().wanted = wanted;
            }
            Fault::LostRequest | Fault::LostReply | Fault::Hang | Fault::Refusal => {}
        }
    }

    fn reply(&mut self, after: Duration, call: Pending, answer: Result<Answer, Failure>) {
        let silence = || Failure::NoAnswer("it has not answered in time".into());
        let (at, answer) = match call.fault {
            Some(Fault::LostReply) => (after + 30 * SECOND, Err(silence())),
            Some(Fault::Hang) => (call.deadline, Err(silence())),
            _ => (after, answer),
        };
        self.events
            .insert((at, call.number), Event::Reply(call, answer));
    }

    fn arrive(&mut self, call: Pending, request: Request) {
        let mut world = self.world.borrow_mut();
        let (now, host) = (world.now, &world.hosts[call.host]);
        let is_there = host.up_at <= now && host.boots == call.boot;
        let waits = match &request {
            Request::Apply { order } => order.watch.is_some(),
            Request::WriteObjects { .. } | Request::DeleteObjects { .. } => true,
            other => matches!(other, Request::TakeBack { .. } | Request::Join { .. }),
        };
        let answer = match call.fault {
            _ if !is_there => Err(Failure::NoAnswer("no route to host".into())),
            Some(Fault::LostRequest | Fault::Hang) => {
                Err(Failure::NoAnswer("the connection has ended".into()))
            }
            Some(Fault::Refusal) => Err(Failure::Failed("no space left on device".into())),
            _ => {
                let mut agent = Simulated {
                    world: &mut world,
                    index: call.host,
                    knowledge: &self.knowledge,
                };
                request
                    .put_to(&mut agent)
                    .map_err(|error| Failure::Failed(error.to_string()))
            }
        };
        // A look hashes every file, and an apply writes them.
        let work = world.random.millis(match call.purpose {
            "look" | "install" | "copy" => 500..2000,
            _ => 50..400,
        });
        drop(world);
        match answer {
            Ok(answer) if waits => {
                self.waiting.push((call, answer));
                self.most_switching = self.most_switching.max(self.waiting.len());
            }
            answer => self.reply(now + work, call, answer),
        }
    }

    fn answer_finished_jobs(&mut self) {
        for (call, answer) in std::mem::take(&mut self.waiting) {
            let mut world = self.world.borrow_mut();
            let (now, host) = (world.now, &mut world.hosts[call.host]);
            let answer = match (host.verdict.take(), answer) {
                _ if host.boots != call.boot || now >= call.deadline => {
                    Err(Failure::NoAnswer("the connection has ended".into()))
                }
                (None, answer) => {
                    self.waiting.push((call, answer));
                    continue;
                }
                (Some(Err(why)), _) => Err(Failure::Failed(why)),
                (Some(Ok(verdict)), Answer::Apply(applied)) => {
                    Ok(Answer::Apply(Applied { verdict, ..applied }))
                }
                (Some(Ok(verdict)), Answer::TakeBack(applied)) => {
                    Ok(Answer::TakeBack(Applied { verdict, ..applied }))
                }
                (Some(Ok(verdict)), Answer::WriteObjects(_) | Answer::DeleteObjects(_)) => {
                    Ok(Answer::WriteObjects(verdict))
                }
                (Some(Ok(_)), answer) => Ok(answer),
            };
            drop(world);
            self.reply(now, call, answer);
        }
    }

    fn deliver(&mut self, call: Pending, answer: Result<Answer, Failure>) -> Reply {
        let mut world = self.world.borrow_mut();
        let total = self.totals.entry(call.purpose).or_default();
        *total = (total.0 + 1, total.1 + (world.now - call.sent));
        let fault = match &answer {
            Err(failure) => Some(failure.to_string()),
            Ok(Answer::Apply(applied) | Answer::TakeBack(applied)) => applied.verdict.error.clone(),
            Ok(Answer::WriteObjects(verdict)) => verdict.error.clone(),
            Ok(_) => None,
        };
        if let Some(fault) = &fault {
            let name = world.hosts[call.host].name.clone();
            world.tell(format_args!("{name}: {} fails: {fault}", call.purpose));
            let is_fatal = [
                "switch",
                "install",
                "join",
                "fence",
                "take-back",
                "write-objects",
            ]
            .contains(&call.purpose);
            self.knowledge.has_failed |= is_fatal;
        }
        match (&answer, call.purpose) {
            (Ok(_), "lock") => self.locks.push((call.host, call.boot)),
            (Ok(Answer::Health(health)), "await-well") if health.is_well() => {
                self.knowledge.seen_well.insert(call.host, call.sent);
            }
            _ => {}
        }
        let copy =
            |answer: Answer| serde_json::from_slice(&serde_json::to_vec(&answer).unwrap()).unwrap();
        let answer = if self.copies_answers {
            answer.map(copy)
        } else {
            answer
        };
        Reply {
            id: call.id,
            answer,
        }
    }
}

impl Drop for Network<'_> {
    fn drop(&mut self) {
        self.hang_up();
    }
}

impl Clock for Network<'_> {
    fn elapsed(&self) -> Duration {
        self.world.borrow().now - self.knowledge.began
    }
}

impl Transport for Network<'_> {
    fn send(&mut self, call: Call) {
        self.sent += 1;
        let host = self.world.borrow().indices[&call.destination.to_string()];
        let fault = self.faults.remove(&self.sent);
        if let Request::Reboot { .. } = call.request {
            self.locks.retain(|(holder, _)| *holder != host);
        }
        let mut world = self.world.borrow_mut();
        world.reached.insert(call.purpose);
        world.check_request(&self.knowledge, &call.request);
        if ![
            "check-health",
            "list-members",
            "list-nodes",
            "list-workloads",
        ]
        .contains(&call.purpose)
        {
            match &call.request {
                Request::Apply { order } => world.tell(format_args!(
                    "{}: {}, deferring {:?}",
                    call.host, call.purpose, order.deferred
                )),
                Request::Health {} | Request::Look { .. } | Request::Lock { .. } => {
                    world.tell(format_args!("{}: {}", call.host, call.purpose))
                }
                request => world.tell(format_args!("{}: {request:?}", call.host)),
            }
        }
        let (now, boot) = (world.now, world.hosts[host].boots);
        let arrival = now + world.random.millis(5..60);
        drop(world);
        let (id, number, purpose) = (call.id, self.sent, call.purpose);
        let pending = Pending {
            id,
            number,
            host,
            boot,
            purpose,
            sent: now,
            deadline: now + call.deadline,
            fault,
        };
        self.events
            .insert((arrival, number), Event::Arrive(pending, call.request));
        if let Some(fault) = fault {
            self.inject(fault, host);
        }
    }

    fn receive(&mut self, limit: Duration) -> Option<Reply> {
        if self.cut_off.is_some() {
            return None;
        }
        // A sleep may always last longer than was asked, which spares most of the planner's polls.
        let is_idle = self.events.is_empty() && self.waiting.is_empty();
        let end = self.world.borrow().now
            + if is_idle && !self.copies_answers {
                4 * limit
            } else {
                limit
            };
        loop {
            let next = self
                .events
                .first_key_value()
                .map_or(end, |((at, _), _)| end.min(*at));
            if self.world.borrow_mut().tick_before(next) {
                self.answer_finished_jobs();
                continue;
            }
            let mut world = self.world.borrow_mut();
            world.now = world.now.max(next);
            let now = world.now;
            drop(world);
            match self
                .events
                .first_entry()
                .filter(|event| event.key().0 <= now)?
                .remove()
            {
                Event::Arrive(call, request) => self.arrive(call, request),
                Event::Reply(call, answer) => return Some(self.deliver(call, answer)),
                Event::Reboot(host) => {
                    self.world.borrow_mut().hosts[host].reboot(now, now + 25 * SECOND)
                }
            }
        }
    }

    fn lost_lock(&self) -> Option<String> {
        let mut world = self.world.borrow_mut();
        if world.now - self.knowledge.began > LONGEST_RUN || self.sent > 2000 * world.hosts.len() {
            world.violate("the run does not end".into());
        }
        let has_rebooted = self
            .locks
            .iter()
            .any(|(host, boot)| world.hosts[*host].boots != *boot);
        let rebooted = has_rebooted.then(|| "a host has rebooted".to_owned());
        self.cut_off
            .clone()
            .or(rebooted)
            .or(world.violation.clone())
    }
}

/// An operator who accepts every plan.
pub struct AcceptingOperator {
    number: u32,
    shown: Arc<Mutex<BTreeMap<u32, String>>>,
}

impl Network<'_> {
    pub fn operator(&self) -> AcceptingOperator {
        AcceptingOperator {
            number: self.knowledge.operator,
            shown: self.world.borrow().shown.clone(),
        }
    }
}

impl Operator for AcceptingOperator {
    fn confirm(&self, plan: &str) -> Result<()> {
        *self.shown.lock().unwrap().entry(self.number).or_default() += plan;
        Ok(())
    }

    fn password(&self, _prompt: &str) -> Result<String> {
        anyhow::bail!("no simulated host asks for a password")
    }
}

impl Observer for AcceptingOperator {
    fn note(&self, _text: &str) {}

    fn warning(&self, _text: &str) {}

    fn findings(&self, _findings: &Findings) {}

    fn progress(&self, _what: &str, _total: u64, _unit: Unit) -> ProgressBar {
        ProgressBar::hidden()
    }
}
