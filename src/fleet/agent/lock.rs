//! The lock that keeps a second run off a host. The agent's process holds it, so it cannot outlive its holder.

use std::fs::{self, File};
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::fleet::protocol::{LAPSE, LINGER};
use crate::sys::{disk, environment, poll};

const FOLDER: &str = "/run/kubebale-deploy";
const NOTE: &str = "/run/kubebale-deploy/holder";

static TAKEN: OnceLock<File> = OnceLock::new();

/// Names the run that holds the lock, if one does. This briefly takes the lock, and a run that meets it then only tries
/// again.
pub fn holder() -> Option<String> {
    File::open(FOLDER).ok()?.try_lock_shared().err()?;
    Some(last_holder())
}

fn last_holder() -> String {
    fs::read_to_string(NOTE).unwrap_or("an earlier kubebale".into())
}

pub fn take(holder: &str) -> Result<()> {
    disk::create_private_folder(Path::new(FOLDER))
        .with_context(|| format!("cannot create {FOLDER}"))?;
    let lock = File::open(FOLDER)?;
    // The agent of a run that was just interrupted is still about to end.
    let deadline = Instant::now() + LINGER + Duration::from_secs(1);
    let taken = poll::until(
        deadline,
        Duration::from_millis(200),
        || Ok(lock.try_lock()?),
    );
    taken.map_err(|_| {
        anyhow!(
            "another deploy, restore, reboot or defrag is running, started by {}. Wait for it to end: if it has died, its lock lapses within {}s",
            last_holder(),
            (LAPSE + LINGER).as_secs()
        )
    })?;
    fs::write(NOTE, format!("{holder} at {}", environment::now()))?;
    TAKEN.get_or_init(|| lock);
    Ok(())
}
