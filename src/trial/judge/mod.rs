//! Runs each program inside the sandbox, until it has accepted or refused its configuration.

mod control_plane;
mod manifests;
mod node;
mod waiting;

use anyhow::{Result, anyhow};

use super::job::Job;
use super::sandbox::Machine;

pub fn judge(machine: &Machine, job: &Job) -> Result<()> {
    std::thread::scope(|scope| {
        let node = scope.spawn(|| {
            job.kubelet
                .iter()
                .try_for_each(|kubelet| node::judge(machine, job, kubelet))
        });
        let control_plane = job
            .control_plane
            .iter()
            .try_for_each(|plane| control_plane::judge(machine, job, plane));
        control_plane.and(
            node.join()
                .map_err(|_| anyhow!("the kubelet's trial broke off"))?,
        )
    })
}
