//! Whether the bootstrap unit has dealt with the manifests that are on disk.

use super::{Part, Problem};
use crate::model::layout;
use crate::node::root::Root;
use crate::node::seeding;
use crate::node::unit::{self, Unit};

/// The unit writes its set's digest here once it has seeded it, or found that it need not.
const HANDLED: &str = "/var/lib/kubebale/bootstrap-handled";

pub fn problem(root: &Root) -> Option<Problem> {
    if !root.has(&format!("{}/bootstrap.env", layout::KUBEBALE)) {
        return None;
    }
    let handled = root.text(HANDLED);
    if handled
        .zip(seeding::digest_on_disk(root).ok())
        .is_some_and(|(done, set)| done.trim() == set)
    {
        return None;
    }
    let fault = "the bootstrap manifests are not applied";
    let words = match Unit::show(unit::BOOTSTRAP) {
        Ok(unit) if !unit.is_running() => format!("{fault}, and their unit does not run"),
        Ok(unit) => match complaint(&unit) {
            Some(line) => format!("{fault}: {line}"),
            None => format!("{fault} yet"),
        },
        Err(error) => format!("{fault}: {error:#}"),
    };
    Some(Part::Bootstrap.because(words))
}

/// Finds why the unit fails. The first release's unit names no file, and logs only kubectl's output.
fn complaint(unit: &Unit) -> Option<String> {
    let named = unit.last_line(|line| line.starts_with("Cannot apply "));
    named.or_else(|| unit.last_line(|line| !line.ends_with("serverside-applied")))
}
