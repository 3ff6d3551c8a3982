//! Runs etcd, the API server, the controller manager and the scheduler, and probes each as its manifest says.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::manifests;
use super::waiting::{PATIENCE, failure, has_logged, reaches_goal, report_end};
use crate::api::Client;
use crate::api::probe::{self, Redirect};
use crate::model::layout;
use crate::trial::job::Program::{ApiServer, ControllerManager, Etcd, KubeProxy, Scheduler};
use crate::trial::job::{CommandLine, ControlPlane, Event, Job, Mount, Pod, Program};
use crate::trial::sandbox::{Ending, Machine, Process, emit};

pub fn judge(machine: &Machine, job: &Job, plane: &ControlPlane) -> Result<()> {
    let container = |program: Program| match plane.pods.get(&program) {
        Some(pod) => Ok(Some((
            machine.container(program, job.supply(program)?, &pod.mounts)?,
            pod,
        ))),
        None => anyhow::Ok(None),
    };
    let mut running = Vec::new();
    let etcd = container(Etcd)?;
    if let Some((etcd, pod)) = &etcd {
        running.push((Etcd, etcd.start(&pod.command)?, *pod));
    }
    let Some((server, server_pod)) = container(ApiServer)? else {
        return Ok(());
    };
    let controllers = [
        (ControllerManager, container(ControllerManager)?),
        (Scheduler, container(Scheduler)?),
    ];
    if let Some(config) = &plane.kube_proxy_config {
        kube_proxy(machine, job, config)?;
    }
    if !are_well(&mut running)? {
        return report_unjudged(
            "the API server, the controllers and the manifests: etcd did not start",
        );
    }

    if etcd.is_none() {
        let whole = plane.as_written.as_ref().unwrap_or(&server_pod.command);
        if reaches_goal(ApiServer, &mut server.start(whole)?, |server| {
            has_logged(server, &DIALS_ETCD)
        })? {
            emit(&Event::Passed(ApiServer));
        }
        return report_unjudged(
            "the API server beyond its flags, the controllers and the manifests: supply an etcd with --programs",
        );
    }
    let has_read_all = match &plane.as_written {
        Some(whole) => reaches_goal(ApiServer, &mut server.start(whole)?, |server| {
            has_logged(server, &HAS_READ_ALL)
        })?,
        None => true,
    };
    running.push((ApiServer, server.start(&server_pod.command)?, server_pod));
    if !has_read_all || !are_well(&mut running[1..])? {
        return report_unjudged("the controllers and the manifests: the API server did not start");
    }

    for (program, container) in &controllers {
        if let Some((container, pod)) = container {
            running.push((*program, container.start(&pod.command)?, pod));
        }
    }
    let client = Client::of(&machine.node.path(&layout::kubeconfig("super-admin"))?)?;
    let outcome = manifests::apply(&client, plane)?;
    let mut has_controllers = false;
    for (program, mut process, pod) in running.split_off(2) {
        let is_well = reaches_goal(program, &mut process, |_| probe(pod))?
            && (program != ControllerManager
                || reaches_goal(program, &mut process, |manager| {
                    has_started_all(&client, manager)
                })?);
        if is_well {
            has_controllers |= program == ControllerManager;
            running.push((program, process, pod));
        }
    }
    if has_controllers {
        outcome.admit_pods(&client)?;
    } else {
        report_unjudged("whether pods are admitted: the controller manager did not start")?;
    }
    running
        .iter_mut()
        .try_for_each(|(program, process, _)| report_end(*program, process))
}

/// The API server reads its flags and files before it dials etcd.
const DIALS_ETCD: [&str; 3] = [
    "addrConn.createTransport failed",
    "Using reconciler",
    "etcd-endpoints://",
];

/// The API server reads its admission and authorization settings last.
const HAS_READ_ALL: [&str; 2] = ["Using reconciler", "Serving securely on"];

fn report_unjudged(what: &str) -> Result<()> {
    emit(&Event::Unjudged(what.to_owned()));
    Ok(())
}

fn are_well(processes: &mut [(Program, Process, &Pod)]) -> Result<bool> {
    for (program, process, pod) in processes {
        if !reaches_goal(*program, process, |_| probe(pod))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn probe(pod: &Pod) -> Result<()> {
    let mut urls = pod.probes.iter();
    urls.try_for_each(|url| probe::get(url, Duration::from_secs(5), Redirect::IsFollowed))
}

/// The controller manager is healthy before it starts its controllers, any of which can end it. They
/// begin their work only once all have started.
fn has_started_all(client: &Client, manager: &Process) -> Result<()> {
    let has_worked = client
        .get("/api/v1/namespaces/kube-system/serviceaccounts/default")?
        .is_success();
    ensure!(
        has_worked || manager.log()?.contains("controller=\"garbage collector\""),
        "its controllers have not started"
    );
    Ok(())
}

/// Asked to write its configuration out, kube-proxy validates it and exits.
fn kube_proxy(machine: &Machine, job: &Job, config: &str) -> Result<()> {
    const PATH: &str = "/var/lib/kube-proxy/config.conf";
    machine.write(PATH, config)?;
    let mount = Mount {
        host_path: PATH.into(),
        mount_path: PATH.into(),
        is_read_only: true,
    };
    let arguments = vec![
        format!("--config={PATH}"),
        "--write-config-to=/tmp/config.conf".into(),
    ];
    let container = machine.container(KubeProxy, job.supply(KubeProxy)?, &[mount])?;
    let mut process = container.start(&CommandLine {
        arguments,
        ..CommandLine::default()
    })?;
    emit(&match process.wait_until(PATIENCE, |_| bail!("it runs"))? {
        Ending::Exited(status) if status.success() => Event::Passed(KubeProxy),
        ending => failure(KubeProxy, &process, ending)?,
    });
    Ok(())
}
