//! Deployments, StatefulSets and DaemonSets: how available each is, and whether a change has made one less so.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Client, JSON};
use crate::format::yaml::items;
use crate::model::ObjectName;

/// Each workload by its kind, namespace and name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Workloads(pub BTreeMap<String, Workload>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Workload {
    pub generation: u64,
    /// Its controller has yet to see this generation, so the counts are of an earlier one.
    pub is_unobserved: bool,
    pub available: u64,
    /// The pods that it lacks. A Deployment lacks none while it counts as available.
    pub missing: u64,
    /// The pods from an earlier template that its controller is to replace.
    pub outdated: u64,
}

impl Workload {
    fn of(kind: &str, object: &Json) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let count = |field: &str| status[field].as_u64().unwrap_or(0);
        let (wanted, available, present, updated) = match kind {
            "DaemonSet" => (
                count("desiredNumberScheduled"),
                count("numberAvailable"),
                count("currentNumberScheduled"),
                count("updatedNumberScheduled"),
            ),
            _ => (
                spec["replicas"].as_u64().unwrap_or(1),
                count("availableReplicas"),
                count("replicas"),
                count("updatedReplicas"),
            ),
        };
        let has_enough = available > 0
            && items(&status["conditions"])
                .iter()
                .any(|condition| condition["type"] == "Available" && condition["status"] == "True");
        let strategy = &spec["updateStrategy"];
        let is_held_back = spec["paused"] == true
            || strategy["type"] == "OnDelete"
            || strategy["rollingUpdate"]["partition"].as_u64() > Some(0);
        let generation = object["metadata"]["generation"].as_u64().unwrap_or(0);
        Self {
            generation,
            is_unobserved: count("observedGeneration") < generation,
            available,
            missing: if has_enough {
                0
            } else {
                wanted.saturating_sub(available)
            },
            outdated: if is_held_back {
                0
            } else {
                present.saturating_sub(updated)
            },
        }
    }

    pub fn is_available(&self) -> bool {
        self.missing == 0 && !self.is_unobserved
    }
}

impl Workloads {
    /// Lists the workloads that had pods available before and lack more pods now, each with a phrase that says how
    /// many. A workload that is gone lacks none.
    pub fn worse_than(&self, before: &Self) -> Vec<(String, String)> {
        let worse = self
            .beside(before)
            .filter(|(_, old, new)| new.missing > old.missing);
        worse
            .map(|(name, _, new)| {
                (
                    name.clone(),
                    format!("was available, and lacks {} pod(s)", new.missing),
                )
            })
            .collect()
    }

    /// Describes the workloads that were fully available before, have been changed since, and still run pods from
    /// before the change.
    pub fn unfinished_since(&self, before: &Self) -> Vec<String> {
        let unfinished = self.beside(before).filter(|(_, old, new)| {
            let was_whole = old.is_available() && old.outdated == 0;
            was_whole && new.generation != old.generation && (new.is_unobserved || new.outdated > 0)
        });
        unfinished
            .map(|(name, ..)| format!("{name} has not finished rolling out its new pods"))
            .collect()
    }

    /// Describes the DaemonSets that had pods, and have been changed so that no node suits them.
    pub fn emptied_since(&self, before: &Self) -> Vec<String> {
        let emptied = self.beside(before).filter(|(name, old, new)| {
            name.starts_with("DaemonSet ")
                && new.generation != old.generation
                && new.available + new.missing == 0
        });
        emptied
            .map(|(name, ..)| format!("{name} had pods, and now runs on no node"))
            .collect()
    }

    pub fn unavailable(&self) -> impl Iterator<Item = &String> {
        let lacking = self.0.iter().filter(|(_, workload)| workload.missing > 0);
        lacking.map(|(name, _)| name)
    }

    pub fn outdated_pods(&self) -> u64 {
        let counts = self.0.values().map(|workload| workload.outdated);
        counts.fold(0, u64::saturating_add)
    }

    /// Adds the workloads that are new in `now`, once they have a pod available.
    pub fn add_new(&mut self, now: &Self) {
        for (name, workload) in now.0.iter().filter(|(_, workload)| workload.available > 0) {
            self.0.entry(name.clone()).or_insert(*workload);
        }
    }

    /// Updates the workloads that have recovered in `now`, so that a later relapse counts against them.
    pub fn add_recovered(&mut self, now: &Self) {
        for (name, known) in &mut self.0 {
            let better = now.0.get(name).filter(|it| it.missing < known.missing);
            *known = better.copied().unwrap_or(*known);
        }
    }

    fn beside<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a String, &'a Workload, &'a Workload)> {
        let serving = before.0.iter().filter(|(_, old)| old.available > 0);
        serving.filter_map(|(name, old)| Some((name, old, self.0.get(name)?)))
    }
}

impl Client {
    /// Deletes a StatefulSet's outdated pods that are not ready. A StatefulSet never replaces a pod that is not ready,
    /// even once its template has been put right.
    pub fn delete_stuck_pods(&self, stateful_set: &ObjectName) -> Result<()> {
        let (namespace, name) = (
            stateful_set.namespace.as_deref().unwrap_or("default"),
            &stateful_set.name,
        );
        let owner = self
            .get(&format!(
                "/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}"
            ))?
            .json()?;
        let workload = Workload::of("StatefulSet", &owner);
        if workload.is_unobserved || workload.outdated == 0 {
            return Ok(());
        }
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let stuck = self.list_as(JSON, &pods, "", |pod| {
            let metadata = &pod["metadata"];
            let is_its = items(&metadata["ownerReferences"])
                .iter()
                .any(|other| other["uid"] == owner["metadata"]["uid"]);
            let is_outdated =
                metadata["labels"]["controller-revision-hash"] != owner["status"]["updateRevision"];
            let mut conditions = items(&pod["status"]["conditions"]).iter();
            let is_ready = conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
            let name = metadata["name"]
                .as_str()
                .filter(|_| is_its && is_outdated && !is_ready)?;
            Some(format!("{pods}/{name}"))
        })?;
        stuck.iter().try_for_each(|path| self.delete(path))
    }

    /// Deletes CoreDNS's pods, which its Deployment then makes again.
    pub fn restart_coredns(&self) -> Result<()> {
        self.delete("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns")
    }

    pub fn workloads(&self) -> Result<Workloads> {
        let mut all = Workloads::default();
        for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
            let path = format!("/apis/apps/v1/{}s", kind.to_lowercase());
            all.0.extend(self.list_as(JSON, &path, "", |object| {
                let metadata = &object["metadata"];
                let (namespace, name) =
                    (metadata["namespace"].as_str()?, metadata["name"].as_str()?);
                let is_leaving = metadata["deletionTimestamp"].is_string();
                (!is_leaving).then(|| {
                    (
                        format!("{kind} {namespace}/{name}"),
                        Workload::of(kind, object),
                    )
                })
            })?);
        }
        Ok(all)
    }
}
