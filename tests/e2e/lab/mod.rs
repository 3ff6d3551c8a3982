//! The lab's programs, and two ways to run a cluster with them.

pub mod fleet;
pub mod hosts;
pub mod manifests;
pub mod node;
mod own_objects;
pub mod releases;
mod sandbox;
pub mod ssh;
pub mod writer;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use sandbox::{PODS, Sandbox};

use crate::common::{Done, Project, environment};

pub const RELEASES: [&str; 6] = ["1.29.4", "1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3"];
pub const LATEST: &str = RELEASES[5];

pub fn folder() -> PathBuf {
    let folder = PathBuf::from(environment("LAB").unwrap_or("/var/tmp/kubebale-lab".into()));
    assert!(
        folder.join("rootfs.done").exists(),
        "the lab is missing: run tests/lab/setup.sh as root"
    );
    folder
}

pub fn binaries(release: &str) -> PathBuf {
    folder()
        .join("k8s")
        .join(release.rsplit_once('.').unwrap().0)
        .join("bin")
}

/// The minimal spec and `more`, with the etcd that the lab has.
pub fn project(release: &str, more: &str) -> Project {
    let project = Project::with(&format!(
        "{more}\n[images]\netcd = \"registry.k8s.io/etcd:3.5.16-0\"\n"
    ));
    project.replace("1.34.3", release);
    project
}

/// Tries until a command passes, and returns its output.
#[track_caller]
pub fn eventually(what: &str, seconds: u64, mut attempt: impl FnMut() -> Done) -> String {
    let start = Instant::now();
    loop {
        let done = attempt();
        if done.passed() {
            eprintln!("{what}: {:.0?}", start.elapsed());
            return done.out;
        }
        assert!(
            start.elapsed().as_secs() < seconds,
            "timed out: {what}\n{}\n{}",
            done.out,
            done.err
        );
        std::thread::sleep(Duration::from_millis(500).max(start.elapsed() / 20));
    }
}

/// Runs one part of a long test, and prints its name and time.
pub fn step<T>(name: &str, part: impl FnOnce() -> T) -> T {
    eprintln!("--- {name}");
    let start = Instant::now();
    let outcome = part();
    eprintln!("--- {name}: passed in {:.0?}", start.elapsed());
    outcome
}
