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

/// Returns the sets that the bootstrap unit may have seeded, as far as the node still has them.
pub type Seeded<'a> = dyn Fn() -> Vec<Set> + 'a;

pub struct Cluster<'a> {
    pub store: &'a mut dyn Store,
    pub seeded: &'a Seeded<'a>,
}

pub struct Survey<'a> {
    pub set: &'a Set,
    pub inventory: Inventory,
    pub wanted: Vec<Wanted<'a>>,
    /// The objects that have left the set, the newest first.
    pub departed: Vec<Departed>,
    /// The UIDs that the inventory lists, and whose objects are known to be gone.
    pub gone: Vec<String>,
    /// The UIDs of the objects whose deletion would take a PersistentVolumeClaim along.
    pub claim_owners: BTreeSet<String>,
    /// The outcome of a dry run that writes the inventory.
    pub inventory_dry_run: DryRun,
}

/// An object of the set.
pub struct Wanted<'a> {
    pub definition: &'a Definition,
    pub live: Option<Json>,
    pub is_ours: bool,
    /// The manifest as it is applied, without the fields that are left to other managers.
    pub body: Json,
    pub dry_run: DryRun,
}

/// A live object that an earlier set has applied, and that this one lacks.
pub struct Departed {
    pub live: Json,
    pub is_ours: bool,
    /// The inventory says that it has left the cluster's latest set too.
    pub has_left_before: bool,
    pub dry_run: DryRun,
}

/// The outcome of a dry run.
#[derive(Clone)]
pub enum DryRun {
    /// No write is called for.
    NotNeeded,
    /// The object could not be read, for this reason, and so is not written.
    Unread(String),
    /// The write is accepted, and would leave this object.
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
    /// Reads the object again if a controller has written to it before the dry run, since that is no change of ours.
    fn catch_up(&mut self, store: &mut dyn Store) {
        let version = |object: &Json| object["metadata"]["resourceVersion"].clone();
        if let (DryRun::Accepted(after), Some(live)) = (&self.dry_run, &mut self.live)
            && version(after) != version(live)
            && let Ok(Some(now)) = store.get(live)
        {
            *live = now;
        }
    }

    /// Prefers the live object's name. Only the cluster knows whether a kind has a namespace, if its CRD is not in the
    /// set.
    pub fn name(&self) -> ObjectName {
        self.live
            .as_ref()
            .map_or_else(|| self.definition.name.clone(), name_of)
    }
}

impl<'a> Survey<'a> {
    pub fn take(cluster: &mut Cluster<'_>, set: &'a Set) -> Result<Self> {
        let mut survey = Self::without_dry_runs(cluster, set)?;
        survey.leave_replicas_to_autoscalers(cluster.store)?;
        let mut runner = DryRunner {
            store: cluster.store,
            timed_out: Vec::new(),
        };
        survey.inventory_dry_run = runner.run(Verb::Apply, &survey.inventory.history());
        for wanted in &mut survey.wanted {
            let is_once = wanted.body["metadata"]["labels"][CREATE_ONCE] == "true";
            if matches!(wanted.dry_run, DryRun::NotNeeded) && !(is_once && wanted.live.is_some()) {
                wanted.dry_run = runner.apply(wanted);
                wanted.catch_up(runner.store);
            }
        }
        for departed in &mut survey.departed {
            departed.dry_run = runner.run(Verb::Delete, &departed.live);
        }
        let is_replaced = |wanted: &Wanted<'_>| matches!(wanted.dry_run, DryRun::Immutable);
        if !survey.departed.is_empty() || survey.wanted.iter().any(is_replaced) {
            survey.claim_owners = claim_owners(cluster.store)?;
        }
        Ok(survey)
    }

    pub fn without_dry_runs(cluster: &mut Cluster<'_>, set: &'a Set) -> Result<Self> {
        let inventory = Inventory::read(cluster.store)?;
        let owners = BTreeMap::from_iter(
            inventory
                .entries()
                .map(|entry| (&*entry.uid, entry.is_ours)),
        );
        let wanted = Vec::from_iter(set.objects.iter().map(|definition| {
            let (live, dry_run) = match cluster.store.get(&definition.json) {
                Ok(live) => (live, DryRun::NotNeeded),
                Err(error) => (None, DryRun::Unread(format!("{error:#}"))),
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
                dry_run,
            }
        }));
        let mut survey = Self {
            set,
            inventory,
            wanted,
            departed: Vec::new(),
            gone: Vec::new(),
            claim_owners: BTreeSet::new(),
            inventory_dry_run: DryRun::NotNeeded,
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
                dry_run: DryRun::NotNeeded,
            }));
        Ok(())
    }
}

/// Finds the objects of ours that the inventory may lack. A scan misses those that have no fields and those of the
/// numerous kinds, so the seeded sets are read too.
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

/// Returns the UIDs of all the owners of PersistentVolumeClaims, and of their owners in turn.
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

struct DryRunner<'a> {
    store: &'a mut dyn Store,
    /// The latest refusals in a row that were slow.
    timed_out: Vec<DryRun>,
}

impl DryRunner<'_> {
    fn apply(&mut self, wanted: &Wanted<'_>) -> DryRun {
        match self.run(Verb::Apply, &wanted.body) {
            // The server validates a new object before it finds that the name is taken.
            DryRun::Refused { status: 422, .. }
                if wanted.live.is_some()
                    && matches!(
                        self.run(Verb::Create, &wanted.definition.json),
                        DryRun::Refused { status: 409, .. }
                    ) =>
            {
                DryRun::Immutable
            }
            dry_run => dry_run,
        }
    }

    /// Once three writes in a row have timed out, the rest are taken to do so too.
    fn run(&mut self, verb: Verb, object: &Json) -> DryRun {
        if let [_, _, last] = &self.timed_out[..] {
            return last.clone();
        }
        let start = Instant::now();
        let dry_run = match self.store.request(verb, object, true) {
            Ok(Reply::Done(result)) => DryRun::Accepted(result),
            Ok(Reply::UnknownKind) => DryRun::UnknownKind,
            Ok(Reply::Refused { status, message }) => DryRun::Refused { status, message },
            Err(error) => DryRun::Refused {
                status: 503,
                message: format!("{error:#}"),
            },
        };
        match dry_run {
            DryRun::Refused { .. } if start.elapsed() >= SLOW => {
                self.timed_out.push(dry_run.clone())
            }
            _ => self.timed_out.clear(),
        }
        dry_run
    }
}
