//! `[overlays]`: which of them apply to a machine, and the settings that result.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::condition::Condition;

use super::reader::At;
use super::settings::{self, Settings};
use crate::model::{Role, Version, limits};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::{Named, Table};
use crate::spec::tree::shape::{Key, Scope, optional};
use crate::spec::tree::{Data, Layers, Value, passes};

pub const SECTION: Key = optional("overlays", Named(&Table(&[WHEN, settings::SECTIONS])), "Settings that apply only to some nodes or Kubernetes versions. An overlay can hold any component's table, `feature-gates`, `audit`, `tls`, `files` and `static-pods`.").scope(Scope::Cluster).private();

/// This row completes only an overlay's `when`. Its settings are partial, and get their defaults after they are laid
/// over the spec's.
pub const CONDITIONS: Key = Key {
    shape: Named(&Table(&[WHEN])),
    ..SECTION
};

const WHEN: &[Key] = &[optional(
    "when",
    Condition::SHAPE,
    "The overlay applies to a node that meets all of these conditions.",
)];

pub struct Overlay {
    pub name: Sourced<String>,
    pub when: Condition,
    body: Value,
}

impl Overlay {
    fn read(name: Sourced<&str>, at: At<'_>, version: Version) -> Self {
        let when = Condition::read(at.get("when"), version);
        refuse_wider_keys(at, when.scope());
        Self {
            name: name.map(str::to_owned),
            when,
            body: at.value().map_or_else(Value::empty, settings_of),
        }
    }
}

/// Returns those tables of a layer that can differ between nodes.
fn settings_of(layer: &Value) -> Value {
    let tables = settings::SHAPE
        .keys()
        .filter_map(|key| Some((key.name.to_owned(), layer.get(key.name)?.clone())));
    Value::new(Data::Table(tables.collect()), Origin::Default)
}

pub(super) struct Overlays<'a> {
    pub all: Vec<Overlay>,
    root: At<'a>,
    layers: &'a Layers,
    /// Most machines match the same overlays, so they share their settings.
    resolved: BTreeMap<Vec<bool>, Arc<Settings>>,
}

impl<'a> Overlays<'a> {
    pub fn read(root: At<'a>, layers: &'a Layers, version: Version) -> Self {
        let mut entries = root.get("overlays").entries();
        let all = entries
            .by_ref()
            .take(limits::OVERLAYS)
            .map(|(name, at)| Overlay::read(name, at, version))
            .collect();
        if let Some((name, _)) = entries.next() {
            let problem = format!("the spec passes the limit of {} overlays", limits::OVERLAYS);
            root.report.invalid(
                name.origin,
                Invalid::new(problem, "use templates and `vars` for what differs by node"),
            );
        }
        Self {
            all,
            root,
            layers,
            resolved: BTreeMap::new(),
        }
    }

    pub fn tree(&self, role: Role, name: Option<&str>) -> Value {
        let mut matching = Value::empty();
        self.all
            .iter()
            .filter(|overlay| overlay.when.holds_for(role, name))
            .for_each(|overlay| matching.join(&overlay.body));
        let mut tree = settings_of(&self.layers.files);
        tree.cover(&matching);
        tree.cover(&settings_of(&self.layers.overrides));
        passes::complete(&mut tree, settings::SHAPE, "", self.root.report);
        tree
    }

    pub fn settings(&mut self, role: Role, name: Option<&str>) -> Arc<Settings> {
        let matches: Vec<bool> = self
            .all
            .iter()
            .map(|overlay| overlay.when.holds_for(role, name))
            .collect();
        if let Some(known) = self.resolved.get(&matches) {
            return known.clone();
        }
        let settings = Arc::new(Settings::read(self.tree(role, name), self.root));
        self.resolved.insert(matches, settings.clone());
        settings
    }
}

/// Refuses each key below `at` that must be the same on more nodes than the overlay chooses.
fn refuse_wider_keys(at: At<'_>, chooses: Scope) {
    for (name, entry) in at.entries() {
        let Some(value) = entry.value() else { continue };
        let is_wider = at.shape().key(&name).is_some_and(|key| key.scope < chooses);
        // A switch that is off requires nothing of other nodes, so any overlay may set it.
        if is_wider && !matches!(value.data, Data::Bool(false)) {
            let fix = "set it outside the overlay, or in one that does not choose nodes";
            let why = Invalid::new("this cannot differ between these nodes", fix);
            at.report.invalid(name.origin, why);
        } else if matches!(entry.shape(), Table(_) | Named(_)) {
            refuse_wider_keys(entry, chooses);
        }
    }
}
