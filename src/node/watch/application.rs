//! Waits for what runs on an appliance, which is the product that its node is there for.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::api::Client;
use crate::api::application::Application;
use crate::node::excuses::Excuses;
use crate::node::health::{Observer, Part};
use crate::node::steady::{Observation, PAUSE, await_steady, node_faults};
use crate::node::unit::{KUBELET, Unit};
use crate::sys::environment;

/// A pod that has no readiness probe looks available until it first exits.
const STEADY: Duration = Duration::from_secs(10);

/// Returns once the node and the application have been no worse than `before` for a while.
pub(super) fn await_well(
    observer: &mut Observer,
    before: &Application,
    excuses: &Excuses,
    timeout: Duration,
) -> Result<()> {
    let client = Client::of_this_node()?;
    await_steady("the application", STEADY, timeout, || {
        let mut faults = node_faults(observer, excuses, Part::Network);
        match client.application() {
            Ok(now) => {
                if let Some(job) = now.failed_job_since(before) {
                    bail!("the application is not well: {job} has failed");
                }
                faults.extend(now.faults_since(before));
            }
            Err(error) => faults.push(format!("the workloads cannot be listed: {error:#}")),
        }
        Ok(Observation {
            faults,
            has_progressed: false,
        })
    })
}

/// Waits for a node that is starting. What is broken before an update is not held against it, so a node that has only
/// just started first gets until `timeout` after that to become well.
pub fn await_startup(timeout: Duration) -> Result<()> {
    let mut observer = Observer::new()?;
    let kubelet = Unit::show(KUBELET)?;
    let running_for = match kubelet.is_running() {
        true => environment::now()
            .duration_since(kubelet.started()?)
            .unsigned_abs(),
        false => Duration::ZERO,
    };
    let deadline = Instant::now() + timeout.saturating_sub(running_for);
    while Instant::now() < deadline {
        let application = Client::of_this_node().and_then(|client| client.application());
        if application.is_ok_and(|now| now.is_available())
            && node_faults(&mut observer, &Excuses::default(), Part::Network).is_empty()
        {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    Ok(())
}
