//! Runs containerd and the kubelet, as far as they go without starting a container.

use std::time::Duration;

use anyhow::{Result, bail};

use super::waiting::{has_logged, reaches_goal, report_end};
use crate::format::log::plain;
use crate::model::layout;
use crate::trial::job::Program::{Containerd, Kubelet};
use crate::trial::job::{CommandLine, Event, Job};
use crate::trial::sandbox::{Machine, Process, emit};

/// The kubelet reads its static pods while it starts, and logs nothing if all are sound.
const READING_PODS: Duration = Duration::from_millis(500);

const LOOKS_FOR_RUNTIME: [&str; 2] = ["validate service connection", "dial unix"];

pub fn judge(machine: &Machine, job: &Job, kubelet: &CommandLine) -> Result<()> {
    // On a real node, the host and kubebale-host bring these files.
    machine.write("/etc/machine-id", "00000000000000000000000000000001\n")?;
    machine.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")?;
    machine.write(layout::POD_RESOLVER, "")?;
    machine.write(&format!("{}/.keep", layout::MANIFESTS), "")?;
    machine.boot()?;

    let kubelet_process = machine.daemon(Kubelet, job.supply(Kubelet)?)?;
    let Some(runtime) = job.programs.get(&Containerd) else {
        if reaches_goal(Kubelet, &mut kubelet_process.start(kubelet)?, |process| {
            has_logged(process, &LOOKS_FOR_RUNTIME)
        })? {
            emit(&Event::Passed(Kubelet));
        }
        return Ok(());
    };
    let mut runtime = machine
        .daemon(Containerd, runtime)?
        .start(&CommandLine::default())?;
    let has_runtime = reaches_goal(Containerd, &mut runtime, |process| {
        has_logged(process, &["containerd successfully booted"])
    })? && has_cri(&runtime)?;
    if !has_runtime {
        emit(&Event::Unjudged(
            "the kubelet: containerd gives it no runtime".into(),
        ));
        return Ok(());
    }
    report_end(Containerd, &mut runtime)?;

    // From here on the kubelet wants the cgroups and sysctls of a real host, and it may end for lack of them.
    let mut kubelet_process = kubelet_process.start(kubelet)?;
    if reaches_goal(Kubelet, &mut kubelet_process, |process| {
        has_logged(process, &["Started kubelet"])
    })? {
        kubelet_process.wait_until(READING_PODS, |_| bail!("it runs"))?;
        report_static_pods(&kubelet_process.log()?);
        emit(&Event::Passed(Kubelet));
    }
    Ok(())
}

/// containerd goes on without a plugin that fails.
fn has_cri(runtime: &Process) -> Result<bool> {
    let log = runtime.log()?;
    let is_cri = |line: &&str| {
        line.contains("io.containerd.grpc.v1.cri") || line.contains("io.containerd.cri.v1")
    };
    let Some(line) = log
        .lines()
        .filter(is_cri)
        .find(|line| line.contains("failed to load plugin"))
    else {
        return Ok(true);
    };
    let words = line
        .split_once(" error=")
        .map_or(line, |(_, reason)| reason);
    emit(&Event::Failed(
        Containerd,
        format!("drops its CRI plugin: {}", plain(words)),
    ));
    Ok(false)
}

fn report_static_pods(log: &str) {
    let mut reported = std::collections::BTreeSet::new();
    for line in log
        .lines()
        .filter(|line| line.contains("Could not process manifest file"))
    {
        let Some(start) = line.rfind(layout::MANIFESTS) else {
            continue;
        };
        let path: String = line[start..]
            .chars()
            .take_while(|letter| !"\":".contains(*letter))
            .collect();
        if reported.insert(path.clone()) {
            emit(&Event::Refused {
                path,
                words: format!("the kubelet refuses a static pod: {}", plain(line)),
            });
        }
    }
}
