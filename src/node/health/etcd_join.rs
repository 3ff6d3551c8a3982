//! Whether `kubebale-etcd-join` holds etcd back, and what it waits for.

use super::{Part, Problem};
use crate::format::log::plain;
use crate::node::etcd;
use crate::node::unit::{self, Unit};

pub fn problem() -> Option<Problem> {
    if !etcd::is_installed_member_asking() {
        return None;
    }
    let fault = "etcd has no data, and is held back until the other nodes have been asked";
    // The unit says each reason once, however long it then waits.
    let log = Unit::show(unit::ETCD_JOIN).ok()?.log_of_last_run();
    let words = match log.as_deref().and_then(|log| log.lines().last()) {
        Some(line) => format!("{fault}: {}", plain(line)),
        None => fault.to_owned(),
    };
    Some(Part::Etcd.because(words))
}
