//! A simulated host's part in `reboot`.

use anyhow::{Result, ensure};

use super::simulated::Simulated;
use crate::fleet::protocol::RebootMark;

pub fn run_command(agent: &mut Simulated<'_>, command: String) -> Result<()> {
    agent.world.check_reboot(agent.index);
    ensure!(command != "false", "the command has failed");
    agent.host().patches += 1;
    Ok(())
}

pub fn reboot(agent: &mut Simulated<'_>, mark: RebootMark) -> Result<()> {
    agent.world.check_reboot(agent.index);
    let (now, time) = (agent.world.now, agent.world.random.millis(10_000..100_000));
    let host = agent.host();
    let (struck_at, time) = (
        host.struck_at,
        if host.cannot_boot { 100 * time } else { time },
    );
    host.reboot(now, now + time);
    // The run is to blame for its own reboots, so this one does not count as a fault.
    (host.reboot_mark, host.struck_at) = (Some(mark), struck_at);
    Ok(())
}
