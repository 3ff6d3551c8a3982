//! The sets of the simulated builds, and what a simulated host does with one.

use anyhow::{Result, bail};
use serde_json::{Value as Json, json};

use super::builds::{APPS, BROKEN, KUBE_PROXY};
use super::store::{Objects, WEBHOOK};
use crate::api::{Store, Verb, describe};
use crate::model::Manifest;
use crate::objects::{Approval, Attempt, Cluster, Journal, Pruning, Set, Writer};

// Each of these is a setting of `APPS`. Any other changes one ConfigMap, deletes another and adds a third.
pub const NO_SECRET: &str = "no-secret";
pub const OTHER_SELECTOR: &str = "other-selector";
pub const BAD_WEBHOOK: &str = "bad-webhook";
pub const INVALID: &str = "invalid";

const HISTORY: &str = "ConfigMap kube-system/kubebale-bootstrap";
pub const PROXY: &str = "DaemonSet default/kube-proxy";
const SHOP: &str = "Deployment default/shop";

/// A set that a host has begun to write.
#[derive(Clone)]
pub struct BegunSet {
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
    let mut objects = vec![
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
    objects.extend((apps != NO_SECRET).then(|| object("v1", "Secret", "db", json!({}))));
    let hooks = json!({ "webhooks": [{ "name": "guard.example" }] });
    objects.extend(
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
                ("/50-apps.yaml".into(), objects),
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

impl BegunSet {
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
