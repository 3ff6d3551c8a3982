//! The planner's answer, and the result by which a phase gives it.

use std::fmt;

use crate::change::Hazard;
use crate::fleet::operator::inventory::WaitReason;
use crate::fleet::operator::step::Task;

#[derive(Debug)]
pub enum Next {
    /// These tasks may run side by side.
    Do(Vec<Task>),
    /// The run is to look again in a moment.
    Wait(WaitReason, String),
    Refuse(Vec<Hazard>),
    Fail(String),
    /// The cluster is the worse for the run, so its set and its switches are to be undone.
    TakeBack(String),
    /// The plan of the objects deletes what the operator has not been shown.
    Ask,
    Done,
}

pub type Phase = Result<(), Next>;

/// Ends the phase with these tasks, if there are any.
pub fn run(tasks: impl IntoIterator<Item = Task>) -> Phase {
    let tasks = Vec::from_iter(tasks);
    if tasks.is_empty() {
        Ok(())
    } else {
        Err(Next::Do(tasks))
    }
}

impl fmt::Display for Next {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Do(tasks) => tasks.iter().try_for_each(|task| {
                let kinds = task.steps.iter().map(|step| step.kind().to_string());
                write!(
                    out,
                    "[{}: {}] ",
                    task.host,
                    Vec::from_iter(kinds).join(", ")
                )
            }),
            Self::Wait(_, why) => write!(out, "wait, since {why}"),
            Self::Refuse(hazards) => write!(out, "refuse {} hazard(s)", hazards.len()),
            Self::Fail(why) => write!(out, "stop, since {why}"),
            Self::TakeBack(why) => write!(out, "take the changes back, since {why}"),
            Self::Ask => write!(out, "ask about the objects"),
            Self::Done => write!(out, "end"),
        }
    }
}
