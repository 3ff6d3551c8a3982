//! git judges what is ignored, and strace breaks the writing of the lock and the secret.

use crate::common::marked::Marked;
use crate::common::*;

#[test]
fn git_stages_no_secret() {
    let project = Project::empty();
    let spec = format!(
        "{MINIMAL}[pki.ca.etcd]\ncert = \"ca.crt\"\nkey = \"my [ca].pem\"\n\
         [registries.\"r.example.com\"]\nauth-file = \"../shared/login\"\n"
    );
    project.write("a/cluster.toml", spec);
    project.write("shared/login", r#"{"username":"me","password":"word"}"#);
    let script = "export GIT_CONFIG_GLOBAL=/dev/null; cd a
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -days 999 -keyout 'my [ca].pem' -out ca.crt
        kubebale init; kubebale build; kubebale render --node cp-1 --out early
        git init -q ..
        kubebale build --out ../dist; cp -r ../dist ../running; cp result/*-node-* .
        kubebale render --node cp-1 --out ../tree; cp -r ../tree copy
        kubebale export result --node cp-1 --format ignition --max-size 1MiB --out ../user-data
        tar -xzf result/*-admin-* admin.conf
        kubebale rotate --secret-out ../shared/root
        git add -A ..";
    project.sh(script).ok();
    assert_eq!(
        project.sh("git ls-files | grep -v gitignore").ok(),
        "a/ca.crt\na/cluster.lock\na/cluster.toml\n"
    );
}

#[test]
fn git_stages_no_marked_secret_after_any_command() {
    let mut marked = Marked::new("");
    marked.project.sh("git init -q").ok();
    marked.run_every_command();
    marked.interrupt_every_writer();
    let script = "export GIT_CONFIG_GLOBAL=/dev/null; git add -A; git ls-files";
    let staged = marked.project.sh(script).ok();
    let is_staged = |file: &String| staged.lines().any(|line| line == file);
    let mut holders = marked.holders("-name .git -prune -o");
    holders.retain(is_staged);
    holders.sort();
    // A spec is committed with what is written in it, and the mock is the test's own.
    assert_eq!(
        holders,
        ["appliance/cluster.toml", "cluster.toml", "mock/snapshot"]
    );
    for packed in [
        "plain.delta.001",
        "user-data",
        "seed/user-data",
        "kubeconfig",
    ] {
        assert!(
            marked.project.path(packed).exists() && !is_staged(&packed.to_owned()),
            "{packed}"
        );
    }
    for sealed in ["sealed.delta", "etcd.age", "sealed/sealed.json"] {
        assert!(is_staged(&sealed.to_owned()), "{sealed}");
    }
}

#[test]
fn init_can_be_repeated_after_any_failed_sync() {
    let project = Project::empty();
    let mut failures = 0;
    for nth in 1..=12 {
        let first = project.sh(&format!(
            "strace -f -qq -o /dev/null -e trace=fsync -e inject=fsync:error=ENOSPC:when={nth} kubebale init {nth}"
        ));
        failures += usize::from(first.err.contains("No space left"));
        project
            .sh(&format!("kubebale init {nth}; kubebale build {nth}"))
            .ok();
    }
    assert!(failures >= 4);
}
