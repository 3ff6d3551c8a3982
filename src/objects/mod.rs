//! The cluster's objects. `survey` reads the live ones and has the API server try each write, `plan` decides, and
//! `write` carries the plan out. All that is written is in a journal first, from which `undo` puts it back.

mod attempt;
mod inventory;
mod journal;
mod managers;
mod plan;
mod refusals;
mod report;
mod set;
mod survey;
mod undo;
mod write;

pub use attempt::{Attempt, settle};
pub use journal::Journal;
pub use plan::Refusal;
pub use refusals::NO_KIND;
pub use report::{Action, Approval, LeftBehind, Plan, due_for_deletion, left_behind, refusals};
pub use set::{Definition, Pruning, Set, digest};
pub use survey::Cluster;
pub use write::{Writer, create_tokens};
