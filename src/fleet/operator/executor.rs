//! The loop of a run: ask the planner, do what it says, and record the answers. Nothing is decided here.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use indicatif::ProgressBar;
use serde::Serialize;

use super::calls;
use super::goal::Goal;
use super::inventory::{Inventory, Mode};
use super::outcomes::{SentAt, StepError};
use super::planner::{self, Next};
use super::step::{Step, StepKind, Task};
use super::transport::{Failure, Reply, Transport};
use crate::change::{Hazard, allow_flags};
use crate::compile::Observer;
use crate::fleet::protocol::Answer;

/// A step that has not yet given the wanted answer is tried again after this long.
const POLL: Duration = Duration::from_secs(1);
/// Each changed node is looked at again this often, if `--parallel` allows.
const WATCH: Duration = Duration::from_secs(10);

/// No host needs this many rounds. A planner that asks for more is going in circles, on answers that it did not expect.
const MOST_ROUNDS_FOR_A_HOST: usize = 50;

/// Where a run pauses.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// The run has seen all that a plan needs.
    Looked,
    /// The run's next step would change something.
    Change,
    /// The run has ended, or its plan of the objects has grown beyond what was approved.
    End,
}

/// A step that changes something. Those of one round are taken side by side.
#[derive(Clone, Serialize)]
pub struct TakenStep {
    pub round: u32,
    pub node: String,
    pub step: StepKind,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<String>,
}

pub struct Run<'a> {
    pub goal: &'a Goal,
    pub inventory: Inventory,
    pub steps: Vec<TakenStep>,
    /// The hazards that have stopped the run.
    pub refused: Vec<Hazard>,
    pub progress: ProgressBar,
    transport: &'a mut dyn Transport,
    /// A prediction has no observer, since nobody is to see its notes.
    observer: Option<&'a dyn Observer>,
    /// How many rounds have changed something.
    rounds: u32,
    next_id: u32,
    calls: BTreeMap<u32, Job>,
    /// The jobs that wait for their next try, the earliest first.
    paused: VecDeque<(Duration, Job)>,
    /// How many of the planner's tasks are under way.
    running: usize,
    /// Each changed node, with the time of its next look, the earliest first.
    watched: VecDeque<(Duration, String)>,
    watch_calls: usize,
    /// A task of this round has failed, so no other starts anything new.
    is_halted: bool,
}

/// A task under way.
struct Job {
    task: Task,
    step: usize,
    attempt: usize,
    began: Duration,
    asked: SentAt,
    /// Whether this is the executor's own look at a changed node, and no task of the planner's.
    is_watch: bool,
}

/// The run may no longer touch any host.
struct LockLost(String);

impl<'a> Run<'a> {
    pub fn new(
        goal: &'a Goal,
        inventory: Inventory,
        transport: &'a mut dyn Transport,
        observer: Option<&'a dyn Observer>,
    ) -> Self {
        Self {
            goal,
            inventory,
            steps: Vec::new(),
            refused: Vec::new(),
            progress: ProgressBar::hidden(),
            transport,
            observer,
            rounds: 0,
            next_id: 0,
            calls: BTreeMap::new(),
            paused: VecDeque::new(),
            running: 0,
            watched: VecDeque::new(),
            watch_calls: 0,
            is_halted: false,
        }
    }

    /// Runs until the given point. Returns whether the run has paused there, and has more to do.
    pub fn go(&mut self, until: Until) -> bool {
        // Any time may have passed since a pause.
        self.inventory.round += 1;
        self.try_to_go(until).unwrap_or_else(|LockLost(why)| {
            self.inventory.fail(format!(
                "this run has lost the lock, and stops: {why}. A node that was switching goes back by itself: run it again"
            ));
            false
        })
    }

    fn try_to_go(&mut self, until: Until) -> Result<bool, LockLost> {
        loop {
            self.inventory.now = self.transport.elapsed();
            let next = planner::next(self.goal, &self.inventory);
            let any_step = |is_meant: fn(StepKind) -> bool| match &next {
                Next::Do(tasks) => tasks
                    .iter()
                    .flat_map(|task| &task.steps)
                    .any(|step| is_meant(step.kind())),
                _ => false,
            };
            let (acts, changes) = (
                any_step(|kind| !kind.only_looks()),
                any_step(StepKind::changes),
            );
            let waits = matches!(next, Next::Wait(..));
            if (until == Until::Looked && (acts || waits)) || (until == Until::Change && changes) {
                return Ok(true);
            }
            if self.observer.is_some() {
                log::debug!("next: {next}");
            }
            match next {
                Next::Do(_)
                    if self.rounds as usize
                        > MOST_ROUNDS_FOR_A_HOST * self.inventory.hosts.len() =>
                {
                    self.inventory.fail(format!(
                        "the run makes no progress, and stops before {next}"
                    ));
                    return Ok(false);
                }
                Next::Do(tasks) => {
                    self.rounds += u32::from(changes);
                    // A look hashes every file, so what was seen before it is stale too.
                    let mut steps = tasks.iter().flat_map(|task| &task.steps);
                    let takes_time = acts || steps.any(|step| step.kind() == StepKind::Look);
                    self.carry_out(tasks)?;
                    self.inventory.round += u32::from(takes_time);
                    if changes {
                        self.inventory.waits.clear();
                    }
                }
                Next::Wait(reason, why) => {
                    let now = self.inventory.now;
                    if *self.inventory.waits.entry(reason).or_insert(now) == now {
                        self.note(&format!("Waiting: {why}"));
                    }
                    while self.inventory.now < now + POLL {
                        self.serve(now + POLL)?;
                    }
                    self.inventory.round += 1;
                }
                Next::Refuse(hazards) => self.refuse(hazards),
                Next::Fail(why) => {
                    if self.inventory.mode == Mode::TakingBack {
                        self.inventory.mode = Mode::GivenUp;
                    }
                    self.inventory.fail(why);
                }
                Next::TakeBack(why) => {
                    self.note(&why);
                    self.inventory.failures.push(why);
                    self.inventory.waits.clear();
                    self.inventory.mode = Mode::TakingBack;
                }
                Next::Ask => return Ok(true),
                Next::Done => return Ok(false),
            }
        }
    }

    fn refuse(&mut self, hazards: Vec<Hazard>) {
        let reasons: Vec<String> = hazards.iter().map(Hazard::to_string).collect();
        let what = match self.inventory.has_changed {
            true => "the run has stopped",
            false => "nothing was changed",
        };
        self.inventory.fail(format!(
            "{what}, because of:\n  {}\nIf this is meant, add {}",
            reasons.join("\n  "),
            allow_flags(&hazards).join(" ")
        ));
        self.refused = hazards;
    }

    /// Carries out one round's tasks. Those that have not started when one fails, or when a changed node turns unwell,
    /// are left to the planner.
    fn carry_out(&mut self, tasks: Vec<Task>) -> Result<(), LockLost> {
        self.is_halted = false;
        let mut waiting = tasks.into_iter().peekable();
        loop {
            self.check_lock()?;
            let is_in_doubt =
                self.inventory.mode == Mode::Going && !self.inventory.suspects.is_empty();
            while self.running < self.goal.parallel && !self.is_halted {
                let changes = |task: &Task| task.steps.iter().any(|step| step.kind().changes());
                let Some(task) = waiting.next_if(|task| !(is_in_doubt && changes(task))) else {
                    break;
                };
                self.running += 1;
                self.start(task, false);
            }
            if self.running == 0 {
                return self.check_lock();
            }
            self.serve(self.inventory.now + POLL)?;
        }
    }

    fn check_lock(&self) -> Result<(), LockLost> {
        self.transport
            .lost_lock()
            .map_or(Ok(()), |why| Err(LockLost(why)))
    }

    /// Sends what is due, and handles the next reply if it comes before `limit`.
    fn serve(&mut self, limit: Duration) -> Result<(), LockLost> {
        let now = self.inventory.now;
        while self.watch_calls < self.goal.parallel
            && let Some((_, host)) = self.watched.pop_front_if(|(due, _)| *due <= now)
        {
            if self
                .inventory
                .hosts
                .get(&host)
                .is_some_and(|host| host.watch.is_some())
            {
                let (node, steps) = (host.clone(), vec![Step::CheckHealth]);
                self.watch_calls += 1;
                self.start(
                    Task {
                        host,
                        node,
                        destination: None,
                        steps,
                    },
                    true,
                );
            }
        }
        let due = self
            .paused
            .front()
            .map_or(limit, |(due, _)| limit.min(*due));
        let reply = self.transport.receive(due.saturating_sub(now));
        let now = self.transport.elapsed();
        self.inventory.now = now;
        self.check_lock()?;
        if let Some(Reply { id, answer }) = reply
            && let Some(job) = self.calls.remove(&id)
        {
            self.handle(job, answer);
        }
        while let Some((_, job)) = self.paused.pop_front_if(|(due, _)| *due <= now) {
            self.send(job);
        }
        Ok(())
    }

    fn start(&mut self, task: Task, is_watch: bool) {
        let now = self.inventory.now;
        let asked = SentAt {
            at: now,
            round: self.inventory.round,
        };
        self.send(Job {
            task,
            step: 0,
            attempt: 0,
            began: now,
            asked,
            is_watch,
        });
    }

    /// Sends the job's present step, or ends the job if it has none that may still be taken.
    fn send(&mut self, mut job: Job) {
        let has_locks = self.check_lock().is_ok();
        let step = job.task.steps.get(job.step).filter(|_| has_locks);
        let Some(step) = step.filter(|step| !self.is_halted || step.kind().completes()) else {
            return self.end(&job);
        };
        let now = self.inventory.now;
        if job.attempt == 0 {
            job.began = now;
            self.announce(&job.task, step);
            self.inventory.begin(&job.task, step);
        }
        job.asked = SentAt {
            at: now,
            round: self.inventory.round,
        };
        self.next_id = self.next_id.wrapping_add(1);
        match calls::call(
            self.goal,
            &self.inventory,
            &job.task,
            step,
            self.next_id,
            job.attempt,
        ) {
            Ok(call) => {
                self.calls.insert(call.id, job);
                self.transport.send(call);
            }
            Err(error) => self.handle(job, Err(Failure::NoAnswer(error.to_string()))),
        }
    }

    fn handle(&mut self, mut job: Job, answer: Result<Answer, Failure>) {
        let (name, now) = (&job.task.host, self.inventory.now);
        let Some(step) = job.task.steps.get(job.step) else {
            return self.end(&job);
        };
        if let Err(Failure::NoAnswer(why)) = &answer
            && self.inventory.record_absence(name, step, job.asked, why)
        {
            if step.kind() == StepKind::Reset {
                self.warn(&format!(
                    "{name} was not reset, and keeps its keys: {why}. Run `kubebale reset` on it"
                ));
            }
            return self.end(&job);
        }
        if let Ok(Answer::Reset(Some(kept))) = &answer {
            kept.iter()
                .for_each(|folder| self.note(&format!("{name} keeps {folder}")));
        }
        if let Ok(Answer::Bar(false)) = answer {
            self.warn(&format!(
                "{name} may register again: this Kubernetes cannot bar it"
            ));
        }
        let is_watched = |run: &Self| {
            run.inventory
                .hosts
                .get(name)
                .is_some_and(|host| host.watch.is_some())
        };
        let was_watched = is_watched(self);
        let outcome = self
            .inventory
            .record(self.goal, name, step, job.asked, answer);
        if is_watched(self) && !was_watched {
            self.note(&format!("{name}: well"));
            self.watched.push_back((now + WATCH, name.clone()));
        }
        let has_patience = now < job.began.saturating_add(step.patience(self.goal.timeout));
        let has_other_gateway = || {
            step.kind().is_for_cluster()
                && job.attempt + 1 < self.inventory.gateways(self.goal).len()
        };
        if self.observer.is_some() {
            let (Ok(words) | Err(words)) = outcome
                .as_ref()
                .map(|()| "done")
                .map_err(|step_error| step_error.words());
            log::debug!(
                "{name}: {} after {:.2?}: {words}",
                step.kind(),
                now - job.asked.at
            );
        }
        match outcome {
            Ok(()) => {
                (job.step, job.attempt) = (job.step + 1, 0);
                self.send(job);
            }
            Err(StepError::NotYet(_)) if has_patience => {
                job.attempt += 1;
                self.paused.push_back((now + POLL, job));
            }
            Err(StepError::NotYet(_)) if has_other_gateway() => {
                job.attempt += 1;
                self.send(job);
            }
            Err(StepError::NotYet(words) | StepError::Final(words)) => {
                let failures = self.inventory.failures.len();
                if let Some(warning) = self.inventory.give_up(name, step, job.asked, words) {
                    self.warn(&warning);
                }
                let has_failed = self.inventory.failures.len() > failures;
                self.is_halted |= has_failed;
                if has_failed || step.kind().only_looks() {
                    return self.end(&job);
                }
                (job.step, job.attempt) = (job.step + 1, 0);
                self.send(job);
            }
        }
    }

    fn end(&mut self, job: &Job) {
        if job.is_watch {
            self.watch_calls -= 1;
            let due = self.inventory.now + WATCH;
            self.watched.push_back((due, job.task.host.clone()));
        } else {
            self.running -= 1;
        }
    }

    fn announce(&mut self, task: &Task, step: &Step) {
        if step.kind().changes() {
            let restarts = step.change().filter(|_| step.kind() != StepKind::Install);
            let restarts = restarts.into_iter().flat_map(|change| &change.restarts);
            self.progress.set_position(self.steps.len() as u64);
            self.steps.push(TakenStep {
                round: self.rounds,
                node: task.host.clone(),
                step: step.kind(),
                restarts: restarts.map(|restart| restart.name.clone()).collect(),
            });
        }
        if let Some(note) = self.observer.and_then(|_| step.note()) {
            self.note(&format!("{}: {note}", task.host));
        }
    }

    fn note(&self, text: &str) {
        self.observer.inspect(|observer| observer.note(text));
    }

    fn warn(&self, text: &str) {
        self.observer.inspect(|observer| observer.warning(text));
    }
}
