//! Everything that runs in a cluster, as an appliance's update judges it: its workloads, and its Jobs.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::workloads::{Workload, Workloads};
use super::{Client, JSON};
use crate::format::yaml::items;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Application {
    workloads: Workloads,
    /// The Jobs by their UIDs. A Job that has an owner, such as a CronJob, is left out.
    jobs: BTreeMap<String, Job>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Job {
    name: String,
    progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Progress {
    Running,
    Complete,
    Failed,
}

impl Job {
    fn of(object: &Json) -> Option<(String, Self)> {
        let metadata = &object["metadata"];
        if !items(&metadata["ownerReferences"]).is_empty() || object["spec"]["suspend"] == true {
            return None;
        }
        let is = |kind: &str| {
            let mut conditions = items(&object["status"]["conditions"]).iter();
            conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
        };
        let progress = match (is("Failed"), is("Complete")) {
            (true, _) => Progress::Failed,
            (false, true) => Progress::Complete,
            (false, false) => Progress::Running,
        };
        let (namespace, name) = (metadata["namespace"].as_str()?, metadata["name"].as_str()?);
        let name = format!("Job {namespace}/{name}");
        Some((
            metadata["uid"].as_str()?.to_owned(),
            Self { name, progress },
        ))
    }
}

impl Application {
    pub fn is_available(&self) -> bool {
        self.workloads.0.values().all(Workload::is_available)
    }

    fn jobs_since<'a>(
        &'a self,
        before: &'a Self,
        progress: Progress,
    ) -> impl Iterator<Item = &'a str> {
        let new = self
            .jobs
            .iter()
            .filter(|(uid, _)| !before.jobs.contains_key(*uid));
        new.filter(move |(_, job)| job.progress == progress)
            .map(|(_, job)| &*job.name)
    }

    pub fn failed_job_since<'a>(&'a self, before: &'a Self) -> Option<&'a str> {
        self.jobs_since(before, Progress::Failed).next()
    }

    /// Describes what is worse than in `before`, and what is new since then and not yet well.
    pub fn faults_since(&self, before: &Self) -> Vec<String> {
        let (now, old) = (&self.workloads, &before.workloads);
        let worse = now.worse_than(old).into_iter();
        let mut faults = Vec::from_iter(worse.map(|(name, words)| format!("{name} {words}")));
        faults.extend(now.unfinished_since(old));
        faults.extend(now.emptied_since(old));
        // A workload that wanted no pod before counts as new.
        let is_new = |name: &String| {
            old.0
                .get(name)
                .is_none_or(|it| it.available + it.missing == 0)
        };
        let lacking = now
            .0
            .iter()
            .filter(|(name, it)| is_new(name) && !it.is_available());
        faults.extend(lacking.map(|(name, _)| format!("the new {name} is not available")));
        let running = self.jobs_since(before, Progress::Running);
        faults.extend(running.map(|name| format!("{name} has not completed")));
        faults
    }
}

impl Client {
    pub fn application(&self) -> Result<Application> {
        let jobs = self.list_as(JSON, "/apis/batch/v1/jobs", "", Job::of)?;
        Ok(Application {
            workloads: self.workloads()?,
            jobs: jobs.into_iter().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn running(workloads: &[(&str, u64, u64)], jobs: &[(&str, &str)]) -> Application {
        let workload = |(name, available, missing): &(&str, u64, u64)| {
            let counts = Workload {
                available: *available,
                missing: *missing,
                ..Workload::default()
            };
            (name.to_string(), counts)
        };
        let job = |(name, condition): &(&str, &str)| {
            Job::of(&json!({
                "metadata": { "uid": name, "name": name, "namespace": "shop" },
                "status": { "conditions": [{ "type": condition, "status": "True" }] },
            }))
        };
        Application {
            workloads: Workloads(workloads.iter().map(workload).collect()),
            jobs: jobs.iter().filter_map(job).collect(),
        }
    }

    #[test]
    fn only_what_is_new_or_worse_is_a_fault() {
        let before = running(
            &[("web", 1, 0), ("broken", 0, 1), ("off", 0, 0)],
            &[("old", "Failed")],
        );
        assert!(before.faults_since(&before).is_empty());
        assert_eq!(before.failed_job_since(&before), None);

        let workloads = [
            ("web", 0, 1),
            ("broken", 0, 1),
            ("off", 0, 1),
            ("added", 0, 1),
        ];
        let jobs = [
            ("old", "Failed"),
            ("a", "Complete"),
            ("b", "Other"),
            ("c", "Failed"),
        ];
        let after = running(&workloads, &jobs);
        assert_eq!(
            after.faults_since(&before),
            [
                "web was available, and lacks 1 pod(s)",
                "the new added is not available",
                "the new off is not available",
                "Job shop/b has not completed",
            ]
        );
        assert_eq!(after.failed_job_since(&before), Some("Job shop/c"));
    }
}
