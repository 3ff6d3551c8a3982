//! A control-plane node's part in changing the cluster's objects.

pub mod set_change;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::generation::Generation;
use super::root::Root;
use super::state::State;
use super::switch::Switch;
use super::{seeding, services};
use crate::api::{Client, Discovery};
use crate::change::{HazardName, Waiver};
use crate::model::{ManifestEntry, layout};
use crate::objects::{self, Cluster, LeftBehind, Plan, Pruning, Set};

/// Who brings the cluster the set of a generation that is being installed.
#[derive(Clone, Copy, PartialEq)]
pub enum ObjectsBy {
    /// This command writes the set, if the node's API server answers. It waits this long for the cluster to be well.
    ThisCommand(Duration),
    /// This command writes a set that the node goes back to, and deletes nothing that holds data.
    GoingBack(Duration),
    /// A later step of the rollout writes the set.
    Rollout,
    /// The bootstrap unit seeds the set.
    Unit,
}

/// What a switch does about the cluster's objects.
pub enum ObjectsChange {
    Planned(Box<PlannedSet>),
    /// The objects need no change, or get it later.
    None,
    LeftToUnit,
}

pub struct PlannedSet {
    pub set: Set,
    pub plan: Plan,
    pub timeout: Duration,
}

fn set_of(
    generation: &Generation,
    content: impl Fn(&ManifestEntry) -> Option<Vec<u8>>,
) -> Result<Option<Set>> {
    let files = generation.files();
    Set::read(files.keys(), |path| content(files.get(path)?))
}

/// The sets of the generations that this node keeps.
fn kept_sets() -> Result<Vec<Set>> {
    let root = Root::at(Path::new("/"))?;
    let state = State::read(&root, &Waiver::default())?;
    let sets = (state.history().iter()).map(|kept| set_of(kept, |file| state.content(&root, file)));
    Ok(sets.filter_map(|set| set.ok().flatten()).collect())
}

/// Reaches the cluster through this node's API server.
pub fn with_cluster<T>(work: impl FnOnce(Cluster<'_>) -> Result<T>) -> Result<T> {
    work(Cluster {
        store: &mut Discovery::new(&Client::of_this_node()?),
        seeded: &|| kept_sets().unwrap_or_default(),
    })
}

pub fn plan(set: &Set) -> Result<Plan> {
    with_cluster(|mut cluster| Plan::make(&mut cluster, set))
}

pub fn create_tokens(set: &Set) -> Result<()> {
    with_cluster(|mut cluster| objects::create_tokens(&mut cluster, set))
}

/// Lists the objects that have left the set. It asks the cluster, so that an object leaves the list as soon as somebody
/// deletes it.
pub fn left_behind(root: &Root, state: &State) -> Result<Vec<LeftBehind>> {
    let set = set_of(&state.current(), |file| state.content(root, file))?;
    with_cluster(|mut cluster| objects::left_behind(&mut cluster, &set.unwrap_or_default()))
}

impl ObjectsChange {
    /// Plans the change of the objects, and writes nothing to the cluster or the node.
    pub fn of(root: &Root, switch: &Switch<'_>, by: ObjectsBy) -> Result<Self> {
        let timeout = match by {
            ObjectsBy::ThisCommand(timeout) | ObjectsBy::GoingBack(timeout)
                if services::has_systemd(root) =>
            {
                timeout
            }
            ObjectsBy::Rollout => return Ok(Self::None),
            _ => return Ok(Self::LeftToUnit),
        };
        let Some(mut set) = set_of(&switch.target, |file| switch.content(file))? else {
            return Ok(Self::LeftToUnit);
        };
        let goes_back = switch.is_rollback() || matches!(by, ObjectsBy::GoingBack(_));
        if goes_back && set.pruning == Pruning::On {
            set.pruning = Pruning::SparingData;
        }
        // A node whose API server is down must still get its fix.
        let Some(mut plan) = plan(&set).ok().filter(|plan| !plan.is_unseeded) else {
            return Ok(Self::LeftToUnit);
        };
        let (old, new) = (switch.state.current().files(), switch.target.files());
        let changes = |is_meant: &dyn Fn(&str) -> bool| {
            let mut paths = old.keys().chain(new.keys()).filter(|path| is_meant(path));
            paths.any(|path| old.get(path) != new.get(path))
        };
        let is_earlier = plan
            .hazards
            .iter()
            .any(|hazard| hazard.name == HazardName::EarlierBuild);
        // A node that lags behind, and keeps its set, does not take the cluster back to that set.
        let lags =
            is_earlier && !changes(&|path| layout::is_bootstrap_manifest(&format!("/{path}")));
        let was_refused_before = !plan.is_new_set && !plan.refusals.is_empty();
        if !plan.has_work() || lags || was_refused_before {
            return Ok(Self::None);
        }
        // The API server that comes may take what this one refuses.
        if changes(&|path| *path == layout::static_pod("kube-apiserver")[1..]) {
            plan.refusals.clear();
        }
        Ok(Self::Planned(Box::new(PlannedSet { set, plan, timeout })))
    }

    pub fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Planned(planned) => Some(&planned.plan),
            Self::None | Self::LeftToUnit => None,
        }
    }

    /// Tells the bootstrap unit whether to seed the set. This must come before the switch writes a file.
    pub fn tell_unit(&self, root: &Root, switch: &Switch<'_>) -> Result<()> {
        let has_set = switch
            .target
            .files()
            .contains_key(&layout::BOOTSTRAP_VARIABLES[1..]);
        match self {
            Self::Planned(_) | Self::None if has_set => seeding::forbid(root),
            _ => seeding::allow(root),
        }
    }
}
