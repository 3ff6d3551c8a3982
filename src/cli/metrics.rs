//! `status --prometheus`: a node's status in Prometheus's text format. monitoring/alerts.yaml has rules for it.

use std::fmt::Display;

use jiff::Timestamp;
use strum::IntoEnumIterator;

use crate::node::{Health, Part, Status};

/// Without a status, the metrics say only that it could not be read. What is unknown is left out, and never zero.
pub fn text(status: Option<&Status>, now: Timestamp) -> String {
    let mut metrics = Metrics::default();
    metrics.gauge(
        "status_timestamp_seconds",
        "When these metrics were written.",
        now.as_second(),
    );
    metrics.gauge(
        "status_success",
        "Whether the node's status could be read.",
        u8::from(status.is_some()),
    );
    if let Some(status) = status {
        metrics.files(status);
        metrics.expiry(status);
        metrics.etcd(status);
        if let Some(health) = &status.health {
            metrics.health(health);
        }
    }
    metrics.0
}

#[derive(Default)]
struct Metrics(String);

impl Metrics {
    fn files(&mut self, status: &Status) {
        let release = status.release.as_ref().map(ToString::to_string);
        self.describe("info", "What is installed.");
        let labels = [
            ("cluster_name", status.cluster.as_deref().unwrap_or("")),
            ("output", &status.output),
            ("kubernetes", &status.kubernetes),
            ("release", release.as_deref().unwrap_or("")),
        ];
        self.sample("info", &labels, 1);
        self.gauge(
            "generation",
            "The number of the installed generation.",
            status.generation,
        );
        self.gauge(
            "drifted_files",
            "Files that differ from the generation's.",
            status.drift.len(),
        );
        self.gauge(
            "stray_files",
            "Static pods and bootstrap manifests that the generation does not list.",
            status.stray.len(),
        );
        self.gauge(
            "faults",
            "Faults of the installation, such as a wrong base or a missing image set.",
            status.faults(),
        );
        let is_watched = (status.health.as_ref()).is_some_and(|health| health.is_switching);
        self.gauge(
            "change_unfinished",
            "Whether a switch or a rollout has begun on the node, and has not ended.",
            u8::from(status.unfinished || !status.deferred.is_empty() || is_watched),
        );
    }

    fn expiry(&mut self, status: &Status) {
        let (name, help) = match status.is_pool {
            true => (
                "token_expiry_timestamp_seconds",
                "When the token expires with which this pool's host has joined.",
            ),
            false => (
                "certificate_expiry_timestamp_seconds",
                "When the first of the node's certificates expires.",
            ),
        };
        if let Some(expires) = status.expires {
            self.gauge(name, help, expires.as_second());
        }
    }

    fn etcd(&mut self, status: &Status) {
        if let Some(backups) = &status.backups {
            self.gauge(
                "etcd_backup_interval_seconds",
                "The time between two runs of the backup timer.",
                backups.interval_seconds,
            );
            self.gauge(
                "etcd_backup_last_success_timestamp_seconds",
                "When the newest backup in the timer's folder was taken, or 0 if there is none.",
                backups.last.map_or(0, Timestamp::as_second),
            );
        }
        let Some(usage) = status.etcd else { return };
        self.gauge(
            "etcd_database_size_bytes",
            "The size of this member's database.",
            usage.database_bytes,
        );
        if let Some(quota) = usage.quota_bytes {
            self.gauge(
                "etcd_quota_bytes",
                "The size of the database at which etcd refuses writes.",
                quota,
            );
        }
    }

    fn health(&mut self, health: &Health) {
        self.gauge(
            "healthy",
            "Whether the node is well.",
            u8::from(health.is_well()),
        );
        self.describe("health_problems", "The problems of each part of the node.");
        for part in Part::iter() {
            let problems = health.problems.iter().filter(|it| it.part == part);
            self.sample(
                "health_problems",
                &[("part", &part.to_string())],
                problems.count(),
            );
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, help);
        self.sample(name, &[], value);
    }

    fn describe(&mut self, name: &str, help: &str) {
        self.0 += &format!("# HELP kubebale_{name} {help}\n# TYPE kubebale_{name} gauge\n");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let pair = |(label, text): &(&str, &str)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"");
            format!("{label}=\"{}\"", text.replace('\n', r"\n"))
        };
        let labels = match Vec::from_iter(labels.iter().map(pair)).join(",") {
            none if none.is_empty() => none,
            pairs => format!("{{{pairs}}}"),
        };
        self.0 += &format!("kubebale_{name}{labels} {value}\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_text_stays_text() {
        let mut metrics = Metrics::default();
        metrics.sample("info", &[("a", "x\"} 1\n\\"), ("b", "")], 1);
        assert_eq!(metrics.0, "kubebale_info{a=\"x\\\"} 1\\n\\\\\",b=\"\"} 1\n");
    }
}
