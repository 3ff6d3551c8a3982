//! Inside the sandbox: runs each program until it has had its say.

mod control_plane;
mod manifests;
mod node;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::job::{Event, Job, Program, Supply};
use super::sandbox::{Ending, Machine, Process, say};
use crate::format::log::last_words;

/// Far more than any program needs, even on a busy machine. Only one that hangs takes it all.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn judge(machine: &Machine, job: &Job) -> Result<()> {
    std::thread::scope(|scope| {
        let node = scope.spawn(|| {
            job.kubelet
                .iter()
                .try_for_each(|kubelet| node::judge(machine, job, kubelet))
        });
        let control_plane = job
            .control_plane
            .iter()
            .try_for_each(|own| control_plane::judge(machine, job, own));
        control_plane.and(
            node.join()
                .map_err(|_| anyhow!("the kubelet's trial broke off"))?,
        )
    })
}

fn supply(job: &Job, program: Program) -> Result<&Supply> {
    job.programs
        .get(&program)
        .with_context(|| format!("no {program} was supplied"))
}

/// Waits for a goal. If the program does not reach it, says why.
fn reaches(
    program: Program,
    process: &mut Process,
    goal: impl FnMut(&Process) -> Result<()>,
) -> Result<bool> {
    let ending = process.wait_until(PATIENCE, goal)?;
    if matches!(ending, Ending::Reached) {
        return Ok(true);
    }
    say(&failure(program, process, ending)?);
    Ok(false)
}

fn failure(program: Program, process: &Process, ending: Ending) -> Result<Event> {
    let said = last_words(&process.log()?);
    let Ending::TimedOut(why) = ending else {
        return Ok(Event::Failed(program, format!("exits: {said}")));
    };
    let seconds = PATIENCE.as_secs();
    let words = format!("is not well after {seconds}s: {why}. It last said: {said}");
    Ok(Event::TimedOut {
        program,
        why,
        words,
    })
}

/// Says that a program has passed, unless it has ended meanwhile.
fn conclude(program: Program, process: &mut Process) -> Result<()> {
    match process.exit()? {
        None => say(&Event::Passed(program)),
        Some(_) => say(&Event::Failed(
            program,
            format!("exits: {}", last_words(&process.log()?)),
        )),
    }
    Ok(())
}

fn logs(process: &Process, texts: &[&str]) -> Result<()> {
    let log = process.log()?;
    anyhow::ensure!(
        texts.iter().any(|text| log.contains(text)),
        "it has not finished starting"
    );
    Ok(())
}
