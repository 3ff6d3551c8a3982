//! Reads the live objects, and has the API server try each write. Nothing is changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::inventory::{Inventory, is_bookkeeping, reference, uid};
use super::managers::{is_managed_by_us, was_autoscaled, was_created_by_us, without_theirs};
use super::set::{Definition, Set};
use crate::api::{Reply, Store, Verb};
use crate::catalog::kinds::group_and_kind;
use crate::format::yaml::items;
use crate::model::ObjectName;
use crate::model::layout::CREATE_ONCE;

/// A refusal that takes this long comes from a webhook that times out.
const SLOW: Duration = Duration::from_secs(5);

/// Gives the sets that the bootstrap unit may have seeded, as far as a node still has them.
pub type Seeded<'a> = dyn Fn() -> Vec<Set> + 'a;

pub struct Cluster<'a> {
    pub store: &'a mut dyn Store,
    pub seeded: &'a Seeded<'a>,
}

pub struct Survey<'a> {
    pub set: &'a Set,
    pub inventory: Inventory,
    pub wanted: Vec<Wanted<'a>>,
    /// The newest comes first.
    pub departed: Vec<Departed>,
    /// The UIDs that the inventory lists, and whose objects are known to be no more.
    pub gone: Vec<String>,
    /// The UIDs of the objects whose deletion would take a claim along.
    pub claim_owners: BTreeSet<String>,
    /// What the API server says to a write of the inventory.
    pub inventory_trial: Trial,
}

/// An object of the set.
pub struct Wanted<'a> {
    pub definition: &'a Definition,
    pub live: Option<Json>,
    pub is_ours: bool,
    /// What is applied.
    pub body: Json,
    pub trial: Trial,
}

/// A live object that an earlier set has applied, and that this one lacks.
pub struct Departed {
    pub live: Json,
    pub is_ours: bool,
    /// The inventory says that it has left the cluster's latest set too.
    pub has_left_before: bool,
    pub trial: Trial,
}

/// The outcome of a dry run.
#[derive(Clone)]
pub enum Trial {
    /// No write is called for.
    Spared,
    /// Whether the object exists is not known, for this reason. So it is not written.
    Unread(String),
    /// The object would then be this.
    Accepted(Json),
    /// The server would create the object, but cannot change the live one into it.
    Immutable,
    UnknownKind,
    Refused {
        status: u16,
        message: String,
    },
}

pub fn name_of(live: &Json) -> ObjectName {
    let (group, kind) = group_and_kind(live).unwrap_or_default();
    let metadata = &live["metadata"];
    ObjectName {
        group: group.to_owned(),
        kind: kind.to_owned(),
        namespace: metadata["namespace"].as_str().map(str::to_owned),
        name: metadata["name"].as_str().unwrap_or_default().to_owned(),
    }
}

pub fn is_ending(live: &Json) -> bool {
    live["metadata"]["deletionTimestamp"].is_string()
}

impl Wanted<'_> {
    /// What a controller has written between the read and the dry run is no change of ours.
    fn catch_up(&mut self, store: &mut dyn Store) {
        let version = |object: &Json| object["metadata"]["resourceVersion"].clone();
        if let (Trial::Accepted(after), Some(live)) = (&self.trial, &mut self.live)
            && version(after) != version(live)
            && let Ok(Some(now)) = store.get(live)
        {
            *live = now;
        }
    }

    /// Only the cluster knows whether a kind has a namespace, if its CRD is not in the set.
    pub fn name(&self) -> ObjectName {
        self.live
            .as_ref()
            .map_or_else(|| self.definition.name.clone(), name_of)
    }
}

impl<'a> Survey<'a> {
    pub fn take(cluster: &mut Cluster<'_>, set: &'a Set) -> Result<Self> {
        let mut survey = Self::without_trials(cluster, set)?;
        survey.leave_replicas_to_autoscalers(cluster.store)?;
        let mut runner = DryRuns {
            store: cluster.store,
            timed_out: Vec::new(),
        };
        survey.inventory_trial = runner.run(Verb::Apply, &survey.inventory.history());
        for wanted in &mut survey.wanted {
            let is_once = wanted.body["metadata"]["labels"][CREATE_ONCE] == "true";
            if matches!(wanted.trial, Trial::Spared) && !(is_once && wanted.live.is_some()) {
                wanted.trial = runner.apply(wanted);
                wanted.catch_up(runner.store);
            }
        }
        for departed in &mut survey.departed {
            departed.trial = runner.run(Verb::Delete, &departed.live);
        }
        let is_replaced = |wanted: &Wanted<'_>| matches!(wanted.trial, Trial::Immutable);
        if !survey.departed.is_empty() || survey.wanted.iter().any(is_replaced) {
            survey.claim_owners = claim_owners(cluster.store)?;
        }
        Ok(survey)
    }

    pub fn without_trials(cluster: &mut Cluster<'_>, set: &'a Set) -> Result<Self> {
        let inventory = Inventory::read(cluster.store)?;
        let owners = BTreeMap::from_iter(
            inventory
                .entries()
                .map(|entry| (&*entry.uid, entry.is_ours)),
        );
        let wanted = Vec::from_iter(set.objects.iter().map(|definition| {
            let (live, trial) = match cluster.store.get(&definition.json) {
                Ok(live) => (live, Trial::Spared),
                Err(error) => (None, Trial::Unread(format!("{error:#}"))),
            };
            let is_ours = |live: &Json| {
                owners
                    .get(uid(live))
                    .copied()
                    .unwrap_or_else(|| was_created_by_us(live))
            };
            Wanted {
                definition,
                is_ours: live.as_ref().is_none_or(is_ours),
                body: without_theirs(&definition.json, live.as_ref().unwrap_or(&Json::Null)),
                live,
                trial,
            }
        }));
        let mut survey = Self {
            set,
            inventory,
            wanted,
            departed: Vec::new(),
            gone: Vec::new(),
            claim_owners: BTreeSet::new(),
            inventory_trial: Trial::Spared,
        };
        survey.find_departed(cluster)?;
        Ok(survey)
    }

    fn leave_replicas_to_autoscalers(&mut self, store: &mut dyn Store) -> Result<()> {
        let is_scaled = |wanted: &Wanted<'_>| wanted.live.as_ref().is_some_and(was_autoscaled);
        if !self.wanted.iter().any(is_scaled) {
            return Ok(());
        }
        let mut scalers = store.list("/apis/autoscaling/v2/horizontalpodautoscalers")?;
        for departed in self
            .departed
            .iter()
            .filter(|departed| self.reason_to_stay(departed).is_none())
        {
            scalers.retain(|scaler| uid(scaler) != uid(&departed.live));
        }
        for wanted in self.wanted.iter_mut().filter(|wanted| is_scaled(wanted)) {
            let name = wanted.name();
            let has_scaler = scalers.iter().any(|scaler| {
                let target = &scaler["spec"]["scaleTargetRef"];
                let is_beside =
                    scaler["metadata"]["namespace"].as_str() == name.namespace.as_deref();
                is_beside && target["kind"] == *name.kind && target["name"] == *name.name
            });
            let spec = wanted.body.get_mut("spec").and_then(Json::as_object_mut);
            if let Some(spec) = spec.filter(|_| has_scaler) {
                spec.remove("replicas");
            }
        }
        Ok(())
    }

    fn find_departed(&mut self, cluster: &mut Cluster<'_>) -> Result<()> {
        let staying = BTreeSet::from_iter(self.wanted.iter().map(Wanted::name));
        let stays = |object: &Json| {
            let mut name = name_of(object);
            staying.contains(&name) || {
                name.namespace.get_or_insert("default".into());
                staying.contains(&name)
            }
        };
        let present = self.wanted.iter().flat_map(|wanted| &wanted.live);
        let mut seen = BTreeSet::from_iter(present.map(|live| uid(live).to_owned()));
        let mut listed = Vec::new();
        for entry in self.inventory.entries() {
            if !seen.insert(entry.uid.clone()) {
                continue;
            }
            match cluster.store.get(&entry.reference) {
                Ok(Some(live)) if uid(&live) == entry.uid => {
                    listed.push((live, entry.is_ours, entry.has_left_the_set));
                }
                // An object that somebody has made again under the same name is theirs.
                Ok(_) => self.gone.push(entry.uid.clone()),
                Err(_) => {}
            }
        }

        let mut unlisted = Vec::new();
        for object in unlisted_candidates(cluster, &self.inventory)?
            .iter()
            .filter(|object| !stays(object))
        {
            let live = cluster.store.get(object).ok().flatten();
            let is_applied = |live: &Json| is_managed_by_us(live) || was_created_by_us(live);
            if let Some(live) =
                live.filter(|live| is_applied(live) && seen.insert(uid(live).to_owned()))
            {
                // The first release kept no list, so what had left its sets is not known to be unwanted.
                let is_ours = self.inventory.has_unlisted && was_created_by_us(&live);
                unlisted.push((live, is_ours, false));
            }
        }
        let all = unlisted.into_iter().chain(listed);
        let leaving = all.filter(|(live, ..)| !stays(live) && !is_ending(live));
        self.departed
            .extend(leaving.map(|(live, is_ours, has_left_before)| Departed {
                live,
                is_ours,
                has_left_before,
                trial: Trial::Spared,
            }));
        Ok(())
    }
}

/// A scan misses the objects that have no fields, and those of the numerous kinds. The seeded sets name them.
fn unlisted_candidates(cluster: &mut Cluster<'_>, inventory: &Inventory) -> Result<Vec<Json>> {
    let predates_the_list = inventory.entries.is_none() && !inventory.sets.is_empty();
    if !inventory.has_unlisted && !predates_the_list {
        return Ok(Vec::new());
    }
    let mut found = cluster
        .store
        .scan(&|object| is_managed_by_us(object) && !is_bookkeeping(object))?;
    for set in (cluster.seeded)()
        .iter()
        .filter(|set| inventory.sets.contains(&set.digest))
    {
        found.extend(set.objects.iter().map(|object| reference(&object.json)));
    }
    Ok(found)
}

/// Follows each claim's owners, and theirs.
fn claim_owners(store: &mut dyn Store) -> Result<BTreeSet<String>> {
    let mut owners = BTreeSet::new();
    let mut owned = store.list("/api/v1/persistentvolumeclaims")?;
    while let Some(object) = owned.pop() {
        for owner in items(&object["metadata"]["ownerReferences"]) {
            if owners.insert(owner["uid"].as_str().unwrap_or_default().to_owned()) {
                let metadata =
                    json!({ "namespace": object["metadata"]["namespace"], "name": owner["name"] });
                let owner = json!({ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata });
                owned.extend(store.get(&owner).ok().flatten());
            }
        }
    }
    Ok(owners)
}

struct DryRuns<'a> {
    store: &'a mut dyn Store,
    /// The latest refusals, if each was slow.
    timed_out: Vec<Trial>,
}

impl DryRuns<'_> {
    fn apply(&mut self, wanted: &Wanted<'_>) -> Trial {
        match self.run(Verb::Apply, &wanted.body) {
            // The server validates a new object before it finds that the name is taken.
            Trial::Refused { status: 422, .. }
                if wanted.live.is_some()
                    && matches!(
                        self.run(Verb::Create, &wanted.definition.json),
                        Trial::Refused { status: 409, .. }
                    ) =>
            {
                Trial::Immutable
            }
            trial => trial,
        }
    }

    /// Once three writes in a row have timed out, the rest are taken to do so too.
    fn run(&mut self, verb: Verb, object: &Json) -> Trial {
        if let [_, _, last] = &self.timed_out[..] {
            return last.clone();
        }
        let start = Instant::now();
        let trial = match self.store.request(verb, object, true) {
            Ok(Reply::Done(result)) => Trial::Accepted(result),
            Ok(Reply::UnknownKind) => Trial::UnknownKind,
            Ok(Reply::Refused { status, message }) => Trial::Refused { status, message },
            Err(error) => Trial::Refused {
                status: 503,
                message: format!("{error:#}"),
            },
        };
        match trial {
            Trial::Refused { .. } if start.elapsed() >= SLOW => self.timed_out.push(trial.clone()),
            _ => self.timed_out.clear(),
        }
        trial
    }
}
