//! `status` for Prometheus and for cron. tests/e2e/monitoring.rs has promtool's verdict, and a running node's metrics.

use crate::common::metrics::samples;
use crate::common::*;

const NEW_YEAR: f64 = 1_767_225_600.0;

fn node(more: &str) -> Project {
    let project = Project::with(more);
    let install = "kubebale build --init --at 2026-01-01; mkdir root
        kubebale apply --root root --unsigned --at 2026-01-01 result/*-base-control* result/*-node-cp-1-*";
    project.sh(install).ok();
    project
}

#[test]
fn the_metrics_follow_the_node_and_bad_news_does_not_fail_the_command() {
    let project =
        node("[pki]\ncert-validity = '100d'\n[etcd.backup]\nevery = '2h'\ndir = \"/it's here\"");
    let read = || {
        samples(
            &project
                .run("status --root root --prometheus --at 2026-01-03")
                .ok(),
        )
    };
    let first = read();
    for (name, value) in [
        ("status_success", 1.0),
        ("status_timestamp_seconds", NEW_YEAR + 2.0 * 86_400.0),
        ("generation", 1.0),
        ("drifted_files", 0.0),
        ("faults", 0.0),
        (
            "certificate_expiry_timestamp_seconds",
            NEW_YEAR + 100.0 * 86_400.0,
        ),
        ("etcd_backup_interval_seconds", 7200.0),
        ("etcd_backup_last_success_timestamp_seconds", 0.0),
        (
            r#"info{cluster_name="demo",output="node-cp-1",kubernetes="1.34.3",release=""}"#,
            1.0,
        ),
    ] {
        assert_eq!(first.get(name), Some(&value), "{name}: {first:?}");
    }
    assert!(!first.contains_key("healthy") && !first.contains_key("etcd_quota_bytes"));

    for name in [
        "demo-20260101T000000Z.tar",
        "demo-20260102T000000Z.tar.age",
        "demo-20270101T000000Z.tar",
        "demo-2-20260102T120000Z.tar",
        ".kubebale-partial/demo-20260102T130000Z.tar",
    ] {
        project.write(&format!("root/it's here/{name}"), "data");
    }
    project
        .write("root/etc/kubernetes/manifests/etcd.yaml", "edited")
        .write("root/etc/kubernetes/manifests/more.yaml", "stray");
    let said = project
        .run("status --root root --at 2026-01-03")
        .refused("drift");
    assert!(
        said.contains("last backup is of 2026-01-02T00:00:00Z"),
        "{said}"
    );
    let later = read();
    assert_eq!([later["drifted_files"], later["stray_files"]], [1.0; 2]);
    assert_eq!(
        later["etcd_backup_last_success_timestamp_seconds"],
        NEW_YEAR + 86_400.0
    );
}

#[test]
fn a_host_without_a_status_says_so_in_its_metrics() {
    let project = Project::empty();
    for root in [".", "absent"] {
        let done = project.run(&format!("status --root {root} --prometheus"));
        assert!(done.err.starts_with("warning: "), "{done:?}");
        let found = samples(&done.ok());
        assert_eq!((found.len(), found["status_success"]), (2, 0.0));
    }
    for words in ["status --json", "--json status", "status --valid-for 1d"] {
        let done = project.run(&format!("{words} --root . --prometheus"));
        assert!(
            !done.passed() && !done.out.contains("kubebale_"),
            "{done:?}"
        );
    }
}

#[test]
fn the_manuals_cron_job_prints_only_when_a_certificate_ends_too_soon() {
    let project = node("[pki]\ncert-validity = '100d'");
    let page = std::fs::read_to_string(format!("{ROOT}/docs/guides/monitoring.md")).unwrap();
    let job = page
        .lines()
        .find(|line| line.starts_with("report="))
        .unwrap();
    let on = |day: &str| {
        let here = format!("{KUBEBALE} status --root root --at {day}");
        let job = job.replace("/usr/local/bin/kubebale status", &here);
        project.sh(&job).ok()
    };
    assert_eq!(on("2026-03-11"), "");
    assert!(on("2026-03-13").contains("2026-04-11: within --valid-for"));
    project.run("status --root root --at 2026-03-13").ok();
}

#[test]
fn the_manuals_jobs_need_no_path() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/guides/monitoring.md")).unwrap();
    let line = |start: &str| {
        page.lines()
            .find_map(|line| line.strip_prefix(start))
            .unwrap()
    };
    let jobs = format!(
        "{}; cat kubebale.prom; report={}",
        line("ExecStart="),
        line("report=")
    );
    let jobs = jobs.replace(
        "/usr/local/bin/kubebale status",
        &format!("{KUBEBALE} status --root root"),
    );
    let said = Project::empty()
        .sh(&format!("mkdir root; PATH=/usr/bin:/bin; {jobs}"))
        .ok();
    assert!(
        said.contains("kubebale_status_success") && !said.contains("not found"),
        "{said}"
    );
}
