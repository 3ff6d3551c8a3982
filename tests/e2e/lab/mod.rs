//! The lab's programs, and two ways to run a cluster with them.

pub mod fleet;
pub mod hosts;
pub mod manifests;
pub mod node;
mod own_objects;
pub mod product;
pub mod registry;
pub mod releases;
mod sandbox;
pub mod ssh;
pub mod turn;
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

pub fn minor(release: &str) -> &str {
    release.rsplit_once('.').unwrap().0
}

pub fn binaries(release: &str) -> PathBuf {
    let given = environment("LAB_PROGRAMS").map(PathBuf::from);
    let folders = given.into_iter().chain([folder().join("k8s")]);
    let mut all = folders.map(|folder| folder.join(minor(release)).join("bin"));
    all.find(|bin| bin.exists()).unwrap()
}

pub fn images(release: &str) -> PathBuf {
    folder().join("images").join(minor(release))
}

/// The version of etcd that goes with a release's images.
pub fn etcd_version(release: &str) -> String {
    let text = std::fs::read_to_string(images(release).join("etcd-version"));
    text.unwrap().trim().to_owned()
}

/// The releases of the deploy and upgrade scenarios: the lab's last two, or those of the folder `LAB_PROGRAMS`.
pub fn last_two_releases() -> [String; 2] {
    let mut all = RELEASES.map(str::to_owned).to_vec();
    if let Some(given) = environment("LAB_PROGRAMS") {
        let each = format!("for program in {given}/*/bin/kubelet; do $program --version; done");
        let said = Project::empty().sh(&each).ok();
        all.extend(said.lines().map(|line| line.replace("Kubernetes v", "")));
    }
    all.last_chunk().unwrap().clone()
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

/// Runs one part of a long test, and prints its name and time. A wait for the test's turn does not count.
pub fn step<T>(name: &str, part: impl FnOnce() -> T) -> T {
    eprintln!("--- {name}");
    let (start, waited) = (Instant::now(), turn::waited());
    let outcome = part();
    let time = start.elapsed() - (turn::waited() - waited);
    eprintln!("--- {name}: passed in {time:.0?}");
    outcome
}
