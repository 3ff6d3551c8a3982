//! promtool judges the metrics of a real etcd and API server, and the alerts on them.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::common::metrics::samples;
use crate::common::*;
use crate::health::stand_in_for_the_host;
use crate::lab::{self, LATEST, PODS, Sandbox};

fn promtool(words: &str, input: &str) -> Done {
    let mut command = std::process::Command::new(lab::folder().join("promtool/usr/bin/promtool"));
    let command = command
        .args(words.split(' '))
        .current_dir(format!("{ROOT}/monitoring"));
    feed(command, input.as_bytes())
}

/// The samples of a text that promtool accepts.
#[track_caller]
pub fn checked(metrics: &str) -> BTreeMap<String, f64> {
    promtool("check metrics", metrics).ok();
    samples(metrics)
}

/// What the pattern's group matches in a text.
fn all(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    pattern
        .captures_iter(text)
        .map(|it| it[1].to_owned())
        .collect()
}

pub fn shipped(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

#[test]
fn each_alert_fires_in_its_test_and_is_in_the_manual() {
    promtool("check rules alerts.yaml", "").ok();
    promtool("test rules alerts.test.yaml", "").ok();
    let alerts = all(r"alert: (\w+)", &shipped("monitoring/alerts.yaml"));
    assert!(alerts.len() > 5);
    assert_eq!(
        alerts,
        all(
            r#"alertname="(\w+)""#,
            &shipped("monitoring/alerts.test.yaml")
        )
    );
    assert_eq!(
        alerts,
        all(r"`(Kubebale\w+)`", &shipped("docs/guides/monitoring.md"))
    );
}

#[test]
fn a_running_node_gives_each_metric_that_an_alert_or_the_manual_names() {
    const QUOTA: f64 = 8_000_000.0;
    let more = format!("[etcd.backup]\n[etcd.args]\nquota-backend-bytes = {QUOTA}");
    let project = lab::project(LATEST, &more);
    let mut sandbox = Sandbox::boot(&project, &PODS[..2]);
    stand_in_for_the_host(&project, &sandbox);
    project.write("host/ctr", "#!/bin/sh\nexit 1\n");
    let status = format!("PATH=$PWD/host:$PATH {KUBEBALE} status");
    sandbox.sh("sh /etc/kubebale/etcd-backup.sh").ok();

    let text = sandbox.sh(&format!("{status} --prometheus")).ok();
    let found = checked(&text);
    let mut printed = all(r"(?m)^(kubebale_\w+)", &text);
    let in_rules = all(r"(kubebale_\w+)", &shipped("monitoring/alerts.yaml"));
    assert!(
        in_rules.len() > 5 && in_rules.is_subset(&printed),
        "{in_rules:?}\n{text}"
    );
    printed.insert("kubebale_token_expiry_timestamp_seconds".into());
    assert_eq!(
        printed,
        all(r"(kubebale_\w+)", &shipped("docs/guides/monitoring.md"))
    );
    // No kubelet runs here.
    assert_eq!(
        [
            found["healthy"],
            found[r#"health_problems{part="kubelet"}"#]
        ],
        [0.0, 1.0]
    );
    assert_eq!(found["etcd_quota_bytes"], QUOTA);
    assert!(
        (1e5..QUOTA / 2.0).contains(&found["etcd_database_size_bytes"]),
        "{text}"
    );
    let age =
        found["status_timestamp_seconds"] - found["etcd_backup_last_success_timestamp_seconds"];
    assert!((0.0..300.0).contains(&age), "{text}");
    assert!(!sandbox.sh(&status).out.contains("defrag"));

    let fill = format!(
        r#"head -c 300000 /dev/urandom > filler
        size() {{ curl -s http://127.0.0.1:2381/metrics | awk '/^etcd_mvcc_db_total_size_in_bytes/ {{ printf "%d", $2 }}'; }}
        while [ $(size) -lt {} ]; do kubectl create configmap filler-$(date +%s%N) --from-file filler; sleep 0.2; done"#,
        QUOTA * 0.8
    );
    sandbox.sh(&fill).ok();
    sandbox
        .sh(&status)
        .refused("of its quota: run `kubebale defrag`");

    sandbox.stop();
    let down = checked(&sandbox.sh(&format!("{status} --prometheus")).ok());
    assert!(down["healthy"] == 0.0 && !down.contains_key("etcd_database_size_bytes"));
    checked(&Project::empty().run("status --root . --prometheus").ok());
}
