//! Whether an appliance's clock can be right. A base has no date, since its bytes may not depend on one, so the time
//! of baking is that at which the spec's file came to be.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::home::Home;
use crate::change::{HazardName, Waiver};
use crate::model::{Period, date};
use crate::sys::environment;
use crate::sys::process::{self, QUICK};

/// 2026-12-01, before any image was baked with this code. It serves where an installer has copied the files under a
/// wrong clock, or where the file system keeps no such times.
const FIRST_IMAGE: Timestamp = Timestamp::constant(1_796_083_200, 0);

fn baking_time(spec: &Path) -> Timestamp {
    let born = spec.metadata().ok().and_then(|file| {
        let created = file.created().ok().and_then(|it| it.try_into().ok());
        let second = created.map_or(file.ctime(), Timestamp::as_second);
        Timestamp::from_second(second).ok()
    });
    born.map_or(FIRST_IMAGE, |born| born.max(FIRST_IMAGE))
}

/// A clock that a time server has set outweighs that of the machine that baked the image.
fn is_synchronised(home: &Home, now: Timestamp) -> bool {
    let is_real = now.duration_since(environment::now()).abs().as_secs() < 60;
    let arguments = ["show", "--property=NTPSynchronized", "--value"];
    home.is_running()
        && is_real
        && process::run(QUICK, "timedatectl", &arguments).is_ok_and(|output| output.trim() == "yes")
}

/// Returns the earliest time that a right clock can show, or fails if `now` is before it. `known` is an earlier answer.
pub fn earliest(
    home: &Home,
    known: Option<Timestamp>,
    spec: &Path,
    waiver: &Waiver,
    now: Timestamp,
) -> Result<Timestamp> {
    let baked = known.unwrap_or_else(|| baking_time(spec));
    // A hardware clock may keep local time. Certificates start a day early, too.
    if Period::days(1).before(baked) < now {
        return Ok(baked);
    }
    if waiver.covers(HazardName::NotYetValid) || is_synchronised(home, now) {
        return Ok(now);
    }
    bail!(
        "nothing was issued: the clock says {}, and this image was baked on {}. Set the time, and the appliance goes on \
         by itself. If the clock is right, add --allow {}",
        date(now),
        date(baked),
        HazardName::NotYetValid
    )
}
