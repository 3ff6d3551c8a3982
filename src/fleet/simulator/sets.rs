//! The sets of the simulated builds, and what a simulated host does with one.

use anyhow::{Result, bail};
use serde_json::{Value as Json, json};

use super::builds::{APPS, BROKEN, KUBE_PROXY};
use super::store::{Objects, WEBHOOK};
use super::world::World;
use crate::api::workloads::{Workload, Workloads};
use crate::api::{Store, Verb, describe};
use crate::model::{Kind, Manifest};
use crate::node::Verdict;
use crate::objects::{Approval, Attempt, Cluster, Journal, Pruning, Set, Writer};

// Each of these is a setting of `APPS`. Any other changes one ConfigMap, deletes another and adds a third.
pub const NO_SECRET: &str = "no-secret";
pub const OTHER_SELECTOR: &str = "other-selector";
pub const BAD_WEBHOOK: &str = "bad-webhook";
pub const INVALID: &str = "invalid";

const HISTORY: &str = "ConfigMap kube-system/kubebale-bootstrap";
const PROXY: &str = "DaemonSet default/kube-proxy";
const SHOP: &str = "Deployment default/shop";

/// A set that a host has begun to write.
#[derive(Clone)]
pub struct Errand {
    pub set: Set,
    pub approval: Approval,
    pub journal: Journal,
    pub was_well: bool,
}

fn object(version: &str, kind: &str, name: &str, mut body: Json) -> Json {
    (body["apiVersion"], body["kind"]) = (version.into(), kind.into());
    body["metadata"]["name"] = name.into();
    if kind != WEBHOOK {
        body["metadata"]["namespace"] = "default".into();
    }
    body
}

pub fn set_of(node: &Manifest) -> Set {
    let text = |path: &str| {
        &*node
            .files
            .iter()
            .find(|file| file.path == path)
            .unwrap()
            .sha256
    };
    let (minor, pools) = text(KUBE_PROXY).split_once(' ').unwrap();
    let apps = text(APPS);
    let selector = if apps == OTHER_SELECTOR {
        "other"
    } else {
        "shop"
    };
    let mut own = vec![
        object(
            "apps/v1",
            "DaemonSet",
            "kube-proxy",
            json!({ "spec": { "minor": minor } }),
        ),
        object(
            "apps/v1",
            "Deployment",
            "shop",
            json!({ "spec": { "selector": selector, "image": apps } }),
        ),
        object("v1", "ConfigMap", apps, json!({ "data": { apps: "yes" } })),
    ];
    own.extend((apps != NO_SECRET).then(|| object("v1", "Secret", "db", json!({}))));
    let hooks = json!({ "webhooks": [{ "name": "guard.example" }] });
    own.extend(
        (apps == BAD_WEBHOOK)
            .then(|| object("admissionregistration.k8s.io/v1", WEBHOOK, "guard", hooks)),
    );
    let token = json!({ "metadata": { "labels": { "kubebale.io/pool": "general" } } });
    let tokens = Vec::from_iter((!pools.is_empty()).then(|| object("v1", "Secret", pools, token)));
    Set {
        digest: format!("{minor}-{pools}-{apps}"),
        revision: node.identity.as_ref().unwrap().revision,
        release: minor.parse::<u32>().unwrap() * 10_000,
        pruning: Pruning::On,
        ..Set::of(
            &[
                ("/20-pools.yaml".into(), tokens),
                ("/50-apps.yaml".into(), own),
            ]
            .into(),
        )
    }
}

impl Objects {
    pub fn cluster(&mut self) -> Cluster<'_> {
        Cluster {
            store: self,
            seeded: &Vec::new,
        }
    }

    /// Works as the bootstrap unit does: it deletes nothing, and lists nothing.
    pub fn seed(&mut self, set: &Set) {
        let [revision, release] = [set.revision, set.release].map(|number| number.to_string());
        let had = self
            .live
            .get(HISTORY)
            .and_then(|history| history["data"]["sets"].as_str());
        let sets = format!("{} {}", set.digest, had.unwrap_or_default());
        let data =
            json!({ "revision": revision, "release": release, "sets": sets, "unlisted": "yes" });
        let mut history = object(
            "v1",
            "ConfigMap",
            "kubebale-bootstrap",
            json!({ "data": data }),
        );
        history["metadata"]["namespace"] = "kube-system".into();
        for object in [&history]
            .into_iter()
            .chain(set.objects.iter().map(|object| &object.json))
        {
            drop(self.write(Verb::Apply, object));
        }
    }

    pub fn is_seeded(&self) -> bool {
        self.live.contains_key(HISTORY)
    }

    pub fn proxy_minor(&self) -> Option<u16> {
        self.live.get(PROXY)?["spec"]["minor"]
            .as_str()?
            .parse()
            .ok()
    }

    pub fn is_well(&self) -> bool {
        !self.refuses_writes()
            && self
                .live
                .get(SHOP)
                .is_none_or(|shop| shop["spec"]["image"] != BROKEN)
    }

    /// Whether each of the set's objects is live as the set has it.
    pub fn has_all_of(&self, set: &Set) -> bool {
        // The bootstrap unit seeds a new cluster with as much as the server takes.
        let mut valid = set
            .objects
            .iter()
            .filter(|object| object.name.name != INVALID);
        valid.all(|wanted| {
            let live = self.live.get(&describe(&wanted.json));
            live.is_some_and(|live| {
                ["spec", "data"]
                    .iter()
                    .all(|field| live[field] == wanted.json[field])
            })
        })
    }

    /// The set's objects, the history and the inventory are all that is live.
    pub fn is_exactly(&self, set: &Set) -> bool {
        let others = self
            .live
            .keys()
            .filter(|name| !name.contains("kube-system/kubebale-"));
        self.has_all_of(set) && others.count() == set.objects.len()
    }
}

impl Errand {
    /// The simulated server needs no time to settle, so an attempt that is blocked stays so.
    pub fn attempt(
        &mut self,
        objects: &mut Objects,
        once: impl Fn(&mut Writer<'_, '_>, &Set, &Approval) -> Result<Attempt>,
    ) -> Result<()> {
        let mut writer = Writer {
            cluster: objects.cluster(),
            journal: &mut self.journal,
            save: &|_| Ok(()),
        };
        loop {
            match once(&mut writer, &self.set, &self.approval)? {
                Attempt::Done => return Ok(()),
                Attempt::Advanced => {}
                Attempt::Blocked(refusals) => bail!("{refusals:?}"),
            }
        }
    }
}

impl World {
    /// Gives the cluster the inventory that its first `deploy` would have written.
    pub fn list_objects(&mut self) {
        let mut errand = Errand {
            set: self.first_set.clone().unwrap(),
            approval: Approval::new(),
            journal: Journal::default(),
            was_well: true,
        };
        let listed = errand.attempt(&mut self.objects, |writer, set, approval| {
            writer.write(set, approval)
        });
        listed.unwrap();
    }

    /// What a set has added goes again, and needs no plan for that.
    pub fn undo_set(&mut self, index: usize) -> Result<()> {
        let Some(mut errand) = self.hosts[index].errand.take() else {
            bail!("no set has been begun on this host");
        };
        let undone = errand.attempt(&mut self.objects, |writer, _, _| writer.undo());
        self.objects.deleted.clear();
        undone
    }

    /// Ends a stage of a set as the host's watch does.
    pub fn judge_set(&mut self, index: usize, failure: Option<&str>) -> Verdict {
        let was_well = self.hosts[index]
            .errand
            .as_ref()
            .is_some_and(|errand| errand.was_well);
        let is_worse = was_well && !self.objects.is_well();
        let error = failure
            .or(is_worse.then_some("the cluster is not well"))
            .map(str::to_owned);
        Verdict {
            reverted: error.is_some() && self.undo_set(index).is_ok(),
            error,
        }
    }

    /// kube-proxy lacks a pod on each node that is down, or whose kubelet has no room for one.
    pub fn workloads(&self) -> Workloads {
        let nodes = self
            .hosts
            .iter()
            .zip(&self.nodes)
            .filter_map(|(host, node)| Some((host, node.as_ref()?)));
        let runs = Vec::from_iter(
            nodes.map(|(host, node)| node.ready_since.is_some() && !host.files.is_kubelet_full),
        );
        let available = runs.iter().filter(|runs| **runs).count() as u64;
        let proxy = Workload {
            available,
            missing: runs.len() as u64 - available,
            ..Workload::default()
        };
        Workloads([(PROXY.to_owned(), proxy)].into())
    }

    /// Whatever has befallen the runs, the cluster has all of one build's set.
    pub fn check_one_set(&mut self) {
        let nodes = self.archives.values().map(|archive| &archive.contract);
        let installed = self.first_set.iter().cloned();
        let servers = nodes.filter(|node| {
            node.kind == Kind::Node && node.files.iter().any(|file| file.path == APPS)
        });
        let mut sets = installed.chain(servers.map(|node| set_of(node)));
        if self.objects.is_seeded() && !sets.any(|set| self.objects.has_all_of(&set)) {
            let live = Vec::from_iter(self.objects.live.keys());
            self.violate(format!("the objects are no build's set: {live:?}"));
        }
    }

    /// Nothing is deleted but what the operator has been shown.
    pub fn check_deletions(&mut self, operator: u32) {
        let shown = self
            .shown
            .lock()
            .unwrap()
            .get(&operator)
            .cloned()
            .unwrap_or_default();
        for name in std::mem::take(&mut self.objects.deleted) {
            let verbs = ["delete", "replace", "lift"];
            if !verbs
                .iter()
                .any(|verb| shown.contains(&format!("{verb} {name}")))
            {
                self.violate(format!("{name} is deleted, which no plan has listed"));
            }
        }
    }
}
