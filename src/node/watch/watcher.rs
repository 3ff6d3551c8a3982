//! What the watch's unit runs. Each step is recorded before the next, so a boot carries on where it was.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::health_wait::{self, HealthWait};
use super::pod_replacer::restart_kubelet;
use super::progress::POLL;
use super::record::{self, Duty, Phase, Record, Verdict};
use super::update;
use super::way_back::{self, WayBack};
use crate::change::Waiver;
use crate::node::health::{Look, Observer, Part};
use crate::node::node_lock::NodeLock;
use crate::node::objects::set_change::{self, Stage};
use crate::node::root::Root;
use crate::node::state::State;
use crate::node::unit::{ETCD_BACKUP, KUBELET, Unit};
use crate::sys::process::{self, SLOW};

/// If the watcher starts more often than this, the new generation is taken to be restarting the host.
const MOST_STARTS: u32 = 3;
/// A short --timeout is meant for the new generation, and not for the way back.
const LEAST_TIME_BACK: Duration = Duration::from_secs(180);

pub fn watch(tell: &dyn Fn(&str)) -> Result<()> {
    let mut observer = Observer::new()?;
    let lock = NodeLock::wait_for(&observer.root)?;
    let Some(mut record) = Record::read()? else {
        return record::disarm();
    };
    record.starts += 1;
    record.phase = match record.phase {
        Phase::Switching => Phase::Failed("the switch was interrupted".into()),
        Phase::Watching | Phase::AwaitingConfirmation if record.starts > MOST_STARTS => {
            Phase::Failed("the host keeps restarting".into())
        }
        Phase::AwaitingConfirmation => Phase::Watching,
        other => other,
    };
    try_to_save(&record);
    drop(lock);

    let verdict = loop {
        record.phase = match record.phase.clone() {
            Phase::Switching | Phase::Watching => do_next_duty(&mut observer, &mut record),
            Phase::AwaitingConfirmation => await_confirmation(&observer.root, &mut record)?,
            Phase::Confirmed => break Verdict::default(),
            Phase::Failed(first) => {
                let mut failure = with_causes(first.clone(), &record, &mut observer);
                tell(&failure);
                // A backup puts the objects back too, and needs no API server for it.
                let is_undone = !update::needs_backup(&record)
                    && undo_set(&mut observer, &mut record, &mut failure);
                let generation = match way_back_to(&record) {
                    None => break failed(failure, is_undone),
                    Some(Ok(generation)) => generation,
                    Some(Err(reason)) => {
                        break failed(
                            format!("{failure}\nThe node stays as it is: {reason}"),
                            false,
                        );
                    }
                };
                match go_back(&observer.root, generation, &record) {
                    Ok(()) if update::needs_backup(&record) => Phase::Restoring(failure),
                    Ok(()) => Phase::WentBack(failure),
                    Err(error) if record.update.is_some() => {
                        try_again(&error, tell, Phase::Failed(first))
                    }
                    Err(error) => break failed(format!("{failure}\n{error:#}"), false),
                }
            }
            Phase::Restoring(failure) => match update::restore_backup(&mut record) {
                Ok(()) => Phase::WentBack(format!("{failure}\n{}", update::RESTORED)),
                Err(error) if update::needs_backup(&record) => {
                    try_again(&error, tell, Phase::Restoring(failure))
                }
                Err(error) => break failed(format!("{failure}\n{error:#}"), false),
            },
            Phase::WentBack(failure) => {
                let back = "The node has gone back to the generation before";
                match judge_return(&mut observer, &record) {
                    Ok(()) => break failed(format!("{failure}\n{back}, and is well again"), true),
                    // What the failed generation wrote may be the cause.
                    Err(error) if update::has_backup(&record) && !record.was_down => {
                        tell(&format!("{back}, but {error:#}"));
                        Phase::Restoring(failure)
                    }
                    Err(error) => break failed(format!("{failure}\n{back}, but {error:#}"), false),
                }
            }
        };
        try_to_save(&record);
    };
    tell(verdict.error.as_deref().unwrap_or("The node is well."));

    let _lock = NodeLock::wait_for(&observer.root)?;
    // A rollout may yet want its set undone, and says when it no longer does.
    if record.owns_set {
        set_change::forget()?;
    }
    if verdict.error.is_none() && record.way_back.is_some() {
        State::read(&observer.root, &Waiver::default())?.retire()?;
    }
    let saved = verdict.save(record.id);
    // An appliance must learn of a failure, or it would try that release again. systemd restarts the watcher after this
    // error.
    if saved.is_err() && record.update.is_some() {
        return saved;
    }
    record::disarm().and(saved)
}

/// Pauses before a step of the way back is tried again. No operator is there to finish what an update's watch gives up,
/// and halfway back the appliance does not work.
fn try_again(error: &anyhow::Error, tell: &dyn Fn(&str), phase: Phase) -> Phase {
    const PAUSE: Duration = Duration::from_secs(30);
    tell(&format!(
        "{error:#}. The watch tries again in {}s",
        PAUSE.as_secs()
    ));
    std::thread::sleep(PAUSE);
    phase
}

/// A full disk must not keep the node from going back.
fn try_to_save(record: &Record) {
    drop(record.save());
}

fn failed(error: String, reverted: bool) -> Verdict {
    Verdict {
        error: Some(error),
        reverted,
    }
}

/// Adds the likely cause to a failure, since `systemctl` says only that a restart failed.
fn with_causes(mut failure: String, record: &Record, observer: &mut Observer) -> String {
    if record.restarted.is_empty() && failure.contains("systemctl") {
        let problems = observer.look().problems;
        let cause = problems
            .iter()
            .find(|problem| problem.part <= Part::Kubelet);
        failure.extend(cause.map(|cause| format!("\n  {}", cause.words)));
    }
    failure
}

fn do_next_duty(observer: &mut Observer, record: &mut Record) -> Phase {
    let done = match record.duties.first().copied() {
        // After a boot, a node that awaited its confirmation is judged again.
        None | Some(Duty::JudgeNode) => judge(observer, record),
        Some(Duty::Objects(stage)) => {
            record.has_begun_set = stage != Stage::Undo;
            try_to_save(record);
            set_change::run(stage, observer, record.timeout)
        }
        Some(Duty::StartFromSnapshot) => update::start_from_snapshot(record),
        Some(Duty::JudgeApplication) => update::judge_application(observer, record, record.timeout),
    };
    record.duties.drain(..record.duties.len().min(1));
    match done {
        Err(error) => Phase::Failed(format!("{error:#}")),
        Ok(()) if !record.duties.is_empty() => Phase::Watching,
        Ok(()) if record.confirm_within.is_some() => Phase::AwaitingConfirmation,
        Ok(()) => Phase::Confirmed,
    }
}

/// Adds to `failure` what has become of the set. Returns whether the objects are as they were, and the cluster is well.
fn undo_set(observer: &mut Observer, record: &mut Record, failure: &mut String) -> bool {
    let limit = record.timeout.max(LEAST_TIME_BACK);
    match record
        .has_begun_set
        .then(|| set_change::undo(observer, limit))
    {
        None => return false,
        Some(Ok(false)) => failure.push_str("\nThere was nothing to undo"),
        Some(Ok(true)) => failure.push_str("\nThe set is undone, and the cluster is well again"),
        Some(Err(error)) => {
            failure.push_str(&format!("\nThe set was to be undone: {error:#}"));
            if error.is::<set_change::NotUndone>() {
                update::give_up_objects(record);
                try_to_save(record);
            }
            return false;
        }
    }
    true
}

fn judge(observer: &mut Observer, record: &mut Record) -> Result<()> {
    let mut is_kubelet_new = record.restarted.contains(KUBELET);
    if record.was_down && !record.restarted.is_empty() && !is_kubelet_new {
        drop(restart_kubelet());
        is_kubelet_new = true;
    }
    let has_new_manager = record.restarted.contains("kube-controller-manager") && !record.is_first;
    let health_wait = HealthWait {
        needs_network: record.needs_network,
        excuses: record.excuses.clone(),
        is_patient: record.is_first,
        is_kubelet_new,
        // A new kubelet knows of no pod before, and so does not back off.
        starts_queued_pods: !is_kubelet_new,
        steady: health_wait::STEADY,
        has_new_manager,
        ..HealthWait::new(record.timeout)
    };
    let mut note_serving = |look: &Look| {
        let has_server = look.pods.iter().any(|pod| pod.part == Part::ApiServer);
        if has_server && !look.has(Part::ApiServer) && !record.has_served {
            record.has_served = true;
            try_to_save(record);
        }
    };
    health_wait.run(observer, &mut note_serving)?;
    // A backup that has failed stays so until its next run, though this switch may have mended the cause.
    if Unit::show(ETCD_BACKUP).is_ok_and(|backup| backup.has_failed) {
        let arguments = ["start", "--no-block", ETCD_BACKUP];
        drop(process::run(SLOW, "systemctl", &arguments));
    }
    Ok(())
}

fn await_confirmation(root: &Root, record: &mut Record) -> Result<Phase> {
    let start = Instant::now();
    loop {
        std::thread::sleep(POLL);
        // The lock makes a confirmation come either before the decision or after it.
        let _lock = NodeLock::wait_for(root)?;
        if let Some(Phase::Confirmed) = Record::read()?.map(|saved| saved.phase) {
            return Ok(Phase::Confirmed);
        }
        if record
            .confirm_within
            .is_none_or(|limit| start.elapsed() >= limit)
        {
            record.phase = Phase::Failed("nobody confirmed the new generation in time".into());
            try_to_save(record);
            return Ok(record.phase.clone());
        }
    }
}

/// The generation to go back to, or the reason why the node must stay. A watch over objects alone has neither.
fn way_back_to(record: &Record) -> Option<Result<u32, &str>> {
    Some(match record.way_back.as_ref()? {
        WayBack::Closed(reason) => Err(reason),
        WayBack::Open {
            lacks_key: true, ..
        } if record.has_served && !update::has_backup(record) => Err(way_back::LACKS_KEY),
        WayBack::Open { generation, .. } => Ok(*generation),
    })
}

fn go_back(root: &Root, number: u32, record: &Record) -> Result<()> {
    let undo = || -> Result<()> {
        let lock = NodeLock::wait_for(root)?;
        let mut switch = way_back::switch_to(root, number)?;
        switch.restarts.limit = Some(record.timeout.max(SLOW));
        let switched = lock.carry_out(switch)?;
        if !switched.restarts.iter().any(|name| name == KUBELET) {
            restart_kubelet()?;
        }
        Ok(())
    };
    undo().with_context(|| format!("The node could not go back to generation {number}"))
}

fn judge_return(observer: &mut Observer, record: &Record) -> Result<()> {
    let health_wait = HealthWait {
        needs_network: record.needs_network,
        excuses: record.excuses.clone(),
        is_patient: true,
        is_kubelet_new: true,
        steady: health_wait::STEADY / 2,
        ..HealthWait::new(record.timeout.max(LEAST_TIME_BACK))
    };
    health_wait.run(observer, &mut |_| {})?;
    update::judge_application(observer, record, health_wait.timeout)
}
