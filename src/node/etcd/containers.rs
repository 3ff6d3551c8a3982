//! Starts and stops containers through containerd's own `ctr`. A static pod would not do: a kubelet that has
//! not yet reached an API server never stops one, and that is the state of a host that needs this.

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::pod::Pod;
use super::retry;
use crate::model::Component::{ApiServer, ControllerManager, Etcd, Scheduler};
use crate::model::{ImageRef, limits};
use crate::node::containers::Runtime;
use crate::node::kubelet::Settings;
use crate::node::root::Root;
use crate::sys::disk;
use crate::sys::process;

/// The one-off container has a fixed name, so that the next run finds what a killed one left.
const ONE_OFF: &str = "kubebale-etcd";
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn systemctl(arguments: &[&str]) -> Result<String> {
    // The kubelet starts only after the import of the images.
    process::run(5 * TIMEOUT, "systemctl", arguments)
}

fn runtime() -> Result<Runtime> {
    let root = Root::at(Path::new("/"))?;
    Ok(Runtime::of(&root, &Settings::read(&root)))
}

fn ctr(arguments: &[&str]) -> Result<Vec<String>> {
    let output = runtime()?.ctr(TIMEOUT, arguments)?;
    Ok(output.lines().map(str::to_owned).collect())
}

/// Waits for the bundle's import or the kubelet's pull of the image, and returns its name in containerd.
pub fn wait_for_image(pod: &Pod, deadline: Instant) -> Result<String> {
    let image: Option<ImageRef> = pod.image.parse().ok();
    let image = image.with_context(|| format!("{} is not an image's name", pod.image))?;
    let stored = image.stored().to_string();
    retry(deadline, || {
        // Without the filter, another image that is damaged would fail the check.
        let complete = ctr(&["images", "check", "--quiet", &format!("name=={stored:?}")])?;
        ensure!(complete.contains(&stored), "containerd lacks {stored}");
        Ok(())
    })?;
    Ok(stored)
}

/// Returns once etcd and all that caches its data have ended. The kubelet must be stopped.
pub fn kill_control_plane() -> Result<()> {
    let mut containers = Vec::new();
    for component in [ApiServer, ControllerManager, Scheduler, Etcd] {
        let filter = format!(
            r#"labels."io.kubernetes.pod.namespace"==kube-system,labels."io.kubernetes.container.name"=={}"#,
            component.program()
        );
        containers.extend(ctr(&["containers", "list", "--quiet", &filter])?);
    }
    let runtime = runtime()?;
    retry(Instant::now() + TIMEOUT, || {
        let tasks = runtime.running()?;
        let running: Vec<&String> = containers.iter().filter(|id| tasks.contains(*id)).collect();
        for id in &running {
            runtime.signal(id, "SIGKILL")?;
        }
        ensure!(running.is_empty(), "the control plane does not stop");
        Ok(())
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Host,
    None,
}

/// A program of etcd's image, with the pod's mounts. Dropping it stops it.
pub struct OneOff {
    ctr: Child,
    log: File,
}

impl OneOff {
    pub fn start(pod: &Pod, image: &str, program: &[String], network: Network) -> Result<Self> {
        Self::remove()?;
        let mut command = runtime()?.command();
        command.arg("run");
        // `--net-host` would bind /etc/resolv.conf and /etc/hosts, and fail on a host that lacks one.
        command.args((network == Network::Host).then_some("--with-ns=network:/proc/1/ns/net"));
        for file in ["/etc/hosts", "/etc/resolv.conf"] {
            if Path::new(file).exists() {
                command.arg(format!(
                    "--mount=type=bind,src={file},dst={file},options=rbind:ro"
                ));
            }
        }
        for mount in &pod.mounts {
            let access = if mount.is_read_only { "ro" } else { "rw" };
            command.arg(format!(
                "--mount=type=bind,src={},dst={},options=rbind:{access}",
                mount.on_host, mount.inside
            ));
        }
        command.args(pod.env.iter().map(|pair| format!("--env={pair}")));
        command.args([image, ONE_OFF]).args(program);
        let log = tempfile::tempfile()?;
        command.stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log.try_clone()?);
        // The arguments are not logged, since they hold the pod's environment.
        let name = program.first().map_or("", String::as_str);
        log::debug!("starting {name} of {image} in the container {ONE_OFF}");
        let ctr = command.spawn().context("cannot run ctr")?;
        Ok(Self { ctr, log })
    }

    /// Returns whether the program has ended. If it has failed, the error has the end of its output.
    pub fn has_ended(&mut self) -> Result<bool> {
        match self.ctr.try_wait()? {
            None => Ok(false),
            Some(status) if status.success() => Ok(true),
            Some(_) => {
                self.log.rewind()?;
                let log = disk::read_limited(&self.log, limits::ATTACHED_BYTES)?;
                let log = String::from_utf8_lossy(&log);
                let lines: Vec<&str> = log.lines().collect();
                bail!("{}", lines[lines.len().saturating_sub(3)..].join("\n"))
            }
        }
    }

    /// Runs a program to its end.
    pub fn run(pod: &Pod, image: &str, program: &[String], deadline: Instant) -> Result<()> {
        let mut running = Self::start(pod, image, program, Network::Host)?;
        while !running.has_ended()? {
            ensure!(Instant::now() < deadline, "it did not end in time");
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Returns only when no one-off runs, whoever started it.
    pub fn remove() -> Result<()> {
        retry(Instant::now() + Duration::from_secs(20), || {
            let is_there =
                |kind| anyhow::Ok(ctr(&[kind, "list", "--quiet"])?.contains(&ONE_OFF.to_owned()));
            if is_there("tasks")? {
                ctr(&["tasks", "delete", "--force", ONE_OFF])?;
            }
            if is_there("containers")? {
                ctr(&["containers", "delete", ONE_OFF])?;
            }
            Ok(())
        })
    }
}

impl Drop for OneOff {
    fn drop(&mut self) {
        // The next start removes what this cannot.
        drop(self.ctr.kill());
        drop(self.ctr.wait());
        drop(Self::remove());
    }
}
