//! Whether the timer of `[etcd.backup]` still makes backups.

use anyhow::Result;

use super::{Part, Problem};
use crate::format::log::last_words;
use crate::model::layout::UNITS;
use crate::node::root::Root;
use crate::node::unit::{self, Unit};

const NAME: &str = "kubebale-etcd-backup";

pub fn problem(root: &Root) -> Option<Problem> {
    if !root.has(&format!("{UNITS}/{NAME}.timer")) {
        return None;
    }
    let unknown = |error| {
        Some(format!(
            "the state of the backups cannot be read: {error:#}"
        ))
    };
    let fault = fault().unwrap_or_else(unknown);
    fault.map(|words| Part::Backups.because(words))
}

fn fault() -> Result<Option<String>> {
    let service = Unit::show(NAME)?;
    if service.has_failed {
        // Runs lie hours apart, so the message says when the failed one began.
        let begun = service.started()?.strftime("%FT%TZ");
        let log = service.log_of_last_run();
        let words = log.map_or(String::new(), |log| format!(": {}", last_words(&log)));
        return Ok(Some(format!(
            "the backup of {begun} has failed{words}. `systemctl start {NAME}` tries again"
        )));
    }
    let stopped =
        format!("the backups' timer does not run: `systemctl start {NAME}.timer` starts it");
    Ok((!unit::is_timer_active(NAME)?).then_some(stopped))
}
