//! A simulated host's part in a restore.

use anyhow::{Context, Result, ensure};

use super::simulated::Simulated;
use crate::fleet::simulator::host::Disk;
use crate::fleet::simulator::store::Objects;
use crate::node::etcd::restore::Founding;

pub fn stage_restore(agent: &mut Simulated<'_>, sha256: String, founding: Founding) -> Result<()> {
    let host = agent.host();
    ensure!(
        host.received.contains(&sha256) && host.files.has_etcd,
        "etcdutl failed"
    );
    ensure!(!host.files.is_runtime_broken, "containerd does not start");
    host.staged = Some(
        Vec::from_iter(
            [founding.token]
                .into_iter()
                .chain(founding.members.into_keys()),
        )
        .join(" "),
    );
    Ok(())
}

pub fn halt(agent: &mut Simulated<'_>) -> Result<()> {
    let host = agent.host();
    ensure!(!host.files.is_runtime_broken, "containerd does not start");
    host.stop_programs();
    host.is_stopped = true;
    Ok(())
}

pub fn stop_control_plane(agent: &mut Simulated<'_>, label: String) -> Result<Option<String>> {
    halt(agent)?;
    let host = agent.host();
    let had_data = matches!(
        std::mem::replace(&mut host.disk, Disk::Fenced),
        Disk::Data(_)
    );
    Ok(had_data.then_some(label))
}

pub fn start_restored(agent: &mut Simulated<'_>) -> Result<()> {
    ensure!(
        agent.host().disk == Disk::Fenced,
        "its data folder is in use"
    );
    let token = agent.host().staged.take().context("nothing is staged")?;
    if agent
        .world
        .etcd
        .as_ref()
        .is_none_or(|etcd| etcd.token != token)
    {
        let members = Vec::from_iter(token.split(' ').skip(1).map(str::to_owned));
        agent.world.check_all_stopped(&members);
        agent.world.check_salvage();
        agent.world.found(&token, &members);
        // The backup is from before the webhook that stops all writes, and the bootstrap unit seeds it.
        if agent.world.objects.refuses_writes() {
            agent.world.objects = Objects::default();
        }
    }
    let id = agent
        .world
        .member_on(agent.index)
        .context("it is no member")?
        .id;
    let host = agent.host();
    host.stop_programs();
    (host.disk, host.is_stopped, host.is_founder) = (Disk::Data(id), false, false);
    Ok(())
}

pub fn salvage(agent: &mut Simulated<'_>) -> Result<()> {
    let data = agent.host().data.as_ref().context("it has no data")?;
    agent.world.salvaged = Some(data.last.index);
    Ok(())
}
