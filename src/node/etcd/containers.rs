//! Starts and stops containers through containerd's own `ctr`. A static pod would not do: a kubelet that has
//! not yet reached an API server never stops one, and that is the state of a host that needs this.

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::pod::Pod;
use super::retry;
use crate::model::Component::{ApiServer, ControllerManager, Etcd, Scheduler};
use crate::model::{ImageRef, limits};
use crate::sys::disk;

/// A fixed name lets the next run find what a killed one left.
const ONE_OFF: &str = "kubebale-etcd";

fn output(command: &mut Command) -> Result<String> {
    let done = command
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(
        done.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&done.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

pub fn systemctl(words: &[&str]) -> Result<String> {
    output(Command::new("systemctl").args(words))
}

/// The one beside the running containerd, whose folder need not be on `sudo`'s path.
fn ctr(words: &[&str]) -> Result<Command> {
    let process = systemctl(&["show", "--property=MainPID", "--value", "containerd"])?;
    let daemon = std::fs::read_link(format!("/proc/{}/exe", process.trim()))
        .context("containerd does not run")?;
    let mut command = Command::new(disk::folder_of(Path::new(&daemon)).join("ctr"));
    command.args(["--namespace", "k8s.io"]).args(words);
    Ok(command)
}

fn list(words: &[&str]) -> Result<Vec<String>> {
    let names = output(&mut ctr(words)?)?;
    Ok(names.lines().map(str::to_owned).collect())
}

/// The image's name in containerd, once the bundle's import or the kubelet's pull has brought it.
pub fn wait_for_image(pod: &Pod, deadline: Instant) -> Result<String> {
    let image: Option<ImageRef> = pod.image.parse().ok();
    let image = image.with_context(|| format!("{} is not an image's name", pod.image))?;
    let stored = image.stored().to_string();
    retry(deadline, || {
        let whole = list(&["images", "check", "--quiet"])?;
        ensure!(whole.contains(&stored), "containerd lacks {stored}");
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
        containers.extend(list(&["containers", "list", "--quiet", &filter])?);
    }
    retry(Instant::now() + Duration::from_secs(60), || {
        let tasks = list(&["tasks", "list"])?;
        let is_running = |id: &&String| {
            let mut own = tasks.iter().filter(|task| task.starts_with(*id));
            own.any(|task| !task.contains("STOPPED"))
        };
        let running: Vec<&String> = containers.iter().filter(is_running).collect();
        for id in &running {
            output(&mut ctr(&["tasks", "kill", "--signal", "SIGKILL", id])?)?;
        }
        ensure!(running.is_empty(), "the control plane does not stop");
        Ok(())
    })
}

/// A program of etcd's image, with the pod's mounts, on the host's network. Dropping it stops it.
pub struct OneOff {
    ctr: Child,
    log: File,
}

impl OneOff {
    pub fn start(pod: &Pod, image: &str, program: &[String]) -> Result<Self> {
        Self::remove()?;
        let mut command = ctr(&["run", "--net-host"])?;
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
        let ctr = command.spawn().context("cannot run ctr")?;
        Ok(Self { ctr, log })
    }

    /// Fails with the program's last words if it has failed.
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

    /// Returns only when no one-off runs, whoever started it.
    pub fn remove() -> Result<()> {
        retry(Instant::now() + Duration::from_secs(20), || {
            for (kind, force) in [("tasks", Some("--force")), ("containers", None)] {
                if list(&[kind, "list", "--quiet"])?.contains(&ONE_OFF.to_owned()) {
                    output(ctr(&[kind, "delete"])?.args(force).arg(ONE_OFF))?;
                }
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
