//! Runs a release's programs so that they exit before they serve.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

pub const API_SERVER: &str = "kube-apiserver";
pub const SCHEDULER: &str = "kube-scheduler";
pub const KUBELET: &str = "kubelet";
pub const KUBE_PROXY: &str = "kube-proxy";
pub const PROGRAMS: [&str; 5] = [
    API_SERVER,
    "kube-controller-manager",
    SCHEDULER,
    KUBELET,
    KUBE_PROXY,
];

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Release {
    folder: PathBuf,
    scratch: TempDir,
}

impl Release {
    pub fn new(folder: &Path) -> Result<Self> {
        let missing: Vec<_> = PROGRAMS
            .into_iter()
            .filter(|program| !folder.join(program).is_file())
            .collect();
        ensure!(
            missing.is_empty(),
            "{} lacks {}",
            folder.display(),
            missing.join(", ")
        );
        Ok(Self {
            folder: path::absolute(folder)?,
            scratch: TempDir::new().context("cannot make a temporary folder")?,
        })
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.folder.join(program)
    }

    /// Runs a program with further arguments that pass its flag parser and then fail validation. Their paths lie in the
    /// scratch folder.
    pub fn run_until_validation(&self, program: &str, argument: &str) -> Result<String> {
        let stop: &[&str] = match program {
            // The API server stops because it lacks --etcd-servers. Without an address, it would look for a default
            // route.
            API_SERVER => &["--cert-dir=certs", "--advertise-address=192.0.2.1"],
            KUBELET => &["--cert-dir=certs", "--root-dir=root", "--max-pods=-1"],
            KUBE_PROXY => &["--proxy-mode=x"],
            _ => &["--secure-port=0", "--kubeconfig=missing"],
        };
        self.run(program, &[&[argument], stop].concat())
    }

    /// Returns the program's stdout and stderr, whatever its exit code, since most probes are meant to fail.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        // A file, unlike a pipe, cannot fill up while we wait.
        let log = self.scratch.path().join("output");
        let file = File::create(&log)?;
        let mut child = Command::new(self.path(program))
            .args(arguments)
            .current_dir(self.scratch.path())
            .env_clear()
            // Collecting garbage only slows down a process that lives for a moment.
            .envs([("GOGC", "off"), ("GOMEMLIMIT", "512MiB")])
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .spawn()
            .with_context(|| format!("cannot run {}", self.path(program).display()))?;
        let start = Instant::now();
        while child.try_wait()?.is_none() {
            if start.elapsed() > TIMEOUT {
                child.kill()?;
                child.wait()?;
                bail!(
                    "{program} did not exit within {} seconds",
                    TIMEOUT.as_secs()
                );
            }
            sleep(Duration::from_millis(3));
        }
        let seconds = start.elapsed().as_secs_f64();
        log::debug!("ran `{program} {}` in {seconds:.3}s", arguments.join(" "));
        Ok(String::from_utf8_lossy(&fs::read(log)?).into_owned())
    }
}
