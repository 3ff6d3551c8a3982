//! Waits for a program to reach a goal, and reports whether it has.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::format::log::last_words;
use crate::trial::job::{Event, Program};
use crate::trial::sandbox::{Ending, Process, emit};

/// This is far more than any program needs, even on a busy machine. Only one that hangs takes it all.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits for a program to reach a goal, and reports the reason if it does not.
pub fn reaches_goal(
    program: Program,
    process: &mut Process,
    goal: impl FnMut(&Process) -> Result<()>,
) -> Result<bool> {
    let ending = process.wait_until(PATIENCE, goal)?;
    if matches!(ending, Ending::Reached) {
        return Ok(true);
    }
    emit(&failure(program, process, ending)?);
    Ok(false)
}

pub fn failure(program: Program, process: &Process, ending: Ending) -> Result<Event> {
    let last_lines = last_words(&process.log()?);
    let Ending::TimedOut(why) = ending else {
        return Ok(Event::Failed(program, format!("exits: {last_lines}")));
    };
    let seconds = PATIENCE.as_secs();
    let words = format!("is not well after {seconds}s: {why}. It last said: {last_lines}");
    Ok(Event::TimedOut {
        program,
        why,
        words,
    })
}

/// Reports that a program has passed, unless it has exited meanwhile.
pub fn report_end(program: Program, process: &mut Process) -> Result<()> {
    match process.exit()? {
        None => emit(&Event::Passed(program)),
        Some(_) => emit(&Event::Failed(
            program,
            format!("exits: {}", last_words(&process.log()?)),
        )),
    }
    Ok(())
}

pub fn has_logged(process: &Process, texts: &[&str]) -> Result<()> {
    let log = process.log()?;
    ensure!(
        texts.iter().any(|text| log.contains(text)),
        "it has not finished starting"
    );
    Ok(())
}
