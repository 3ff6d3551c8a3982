//! One bundle whose bytes are fixed. Its lock is also the stored format that every release must read.

use super::Project;

/// Of SHA256SUMS. It changes with kubebale's version and with anything that a build holds; `build --check`
/// against an older binary's result shows which archives differ, and `diff` how.
const DIGEST: &str = "92e52e042c30d0b33c5904b423e1f2624ea9c4bcf46829e46b95f449c16bd215";

const LOCK: &str = r#"format = 1
revision = 1
cluster = "demo"
encrypted = ["secrets"]
root = { id = "8857a23dc112393c", created = "2026-01-01T00:00:00Z", expires = "2036-01-01T00:00:00Z" }
etcd = { founders = ["cp-1"] }
issued = { admin = "2026-01-01T00:00:00Z", node-cp-1 = "2026-01-01T00:00:00Z" }
"#;

fn secret() -> String {
    hex::encode((0..32).collect::<Vec<u8>>())
}

impl Project {
    /// Writes a fixed secret, and a lock in which nothing is issued yet, so that a build at a given time is fixed too.
    pub fn fix_secret(&self, folder: &str, cluster: &str) -> &Self {
        let root = LOCK.lines().find(|line| line.starts_with("root")).unwrap();
        let lock = format!("format = 1\nrevision = 0\ncluster = \"{cluster}\"\n{root}\n");
        self.write(&format!("{folder}/cluster.lock"), lock)
            .write(&format!("{folder}/cluster.secret"), secret())
    }
}

pub fn project() -> Project {
    let project = Project::with("[payload.binaries]\ntool = \"tool\"");
    // Several blocks of text, and then some that look compressed already.
    let text =
        (0..120_000_u64).flat_map(|line| format!("# line {}\n", line * line % 9973).into_bytes());
    let noise = std::iter::successors(Some(1_u64), |state| {
        Some(
            state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1),
        )
    });
    let tool: Vec<u8> = b"#!/bin/sh\n"
        .iter()
        .copied()
        .chain(text)
        .chain(noise.map(|state| (state >> 56) as u8).take(1_200_000))
        .collect();
    project
        .write("tool", tool)
        .write("cluster.lock", LOCK)
        .write("cluster.secret", secret());
    project
}

pub fn holds(command: &str) {
    let said = project()
        .sh(&format!(
            "{command} build --locked --at 2026-01-02 > /dev/null; sha256sum < result/SHA256SUMS"
        ))
        .ok();
    assert_eq!(&said[..64], DIGEST);
}
