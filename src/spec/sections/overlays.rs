//! `[overlays]`: which of them apply to a machine, and the settings that result.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::keys;
use super::machines::ROLE;
use super::reader::At;
use super::settings::Settings;
use crate::model::{Role, Version, limits};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::load::key::{Key, Scope, TEXTS, optional};
use crate::spec::load::shape::Shape::{Named, Table, Text};
use crate::spec::load::{Data, Layers, Value, shape};

pub const SECTION: Key = optional("overlays", Named(&Table(&[WHEN, keys::OVERLAID])), "Settings for some nodes or versions: any component table, `feature-gates`, `audit`, `tls`, `files` and `static-pods`.").scope(Scope::Cluster).private();

/// An overlay's settings are only a part: they are completed once they lie over the spec's.
pub const CONDITIONS: Key = Key {
    shape: Named(&Table(&[WHEN])),
    ..SECTION
};

const WHEN: &[Key] = &[optional(
    "when",
    Table(&[&[
        optional(
            "kubernetes",
            Text,
            "A version requirement, such as `>=1.31` or `>=1.30, <1.33`.",
        ),
        optional("role", ROLE, "The role of the node. Pools are workers."),
        optional(
            "nodes",
            TEXTS,
            "Glob patterns for the names of nodes and pools.",
        ),
    ]]),
    "The overlay applies where all of these hold.",
)];

pub struct Overlay {
    pub name: Sourced<String>,
    pub version_holds: bool,
    role: Option<Role>,
    pub nodes: Option<Vec<glob::Pattern>>,
    body: Value,
}

impl Overlay {
    /// Without a name, this asks about the role as a whole.
    pub fn applies_to(&self, role: Role, name: Option<&str>) -> bool {
        let named = |patterns: &Vec<glob::Pattern>| {
            name.is_some_and(|name| patterns.iter().any(|each| each.matches(name)))
        };
        self.version_holds
            && self.role.is_none_or(|own| own == role)
            && self.nodes.as_ref().is_none_or(named)
    }

    fn read(name: Sourced<&str>, at: At<'_>, version: Version) -> Self {
        let when = at.get("when");
        let pattern = |text: &Sourced<String>| {
            at.accept(text.origin, parse_glob(text))
                .map(|pattern| pattern.value)
        };
        let nodes = when
            .get("nodes")
            .present()
            .map(|nodes| nodes.texts().iter().filter_map(pattern).collect());
        let role = when.get("role").choice(&Role::CHOICES).map(|role| *role);
        let holds = |text: Sourced<String>| {
            at.accept(text.origin, version_holds(&text, version))
                .is_some_and(|holds| *holds)
        };

        let chooses = match (&nodes, role) {
            (Some(_), _) => Scope::Node,
            (None, Some(_)) => Scope::Role,
            (None, None) => Scope::Version,
        };
        refuse_wider_keys(at, chooses);
        let version_holds = when.get("kubernetes").text().is_none_or(holds);
        Self {
            name: name.map(str::to_owned),
            version_holds,
            role,
            nodes,
            body: at.value().map_or_else(Value::empty, settings_of),
        }
    }
}

pub fn parse_glob(text: &str) -> Result<glob::Pattern, Invalid> {
    glob::Pattern::new(text.trim())
        .map_err(|error| Invalid::new(format!("{text:?} is not a glob pattern"), error.msg))
}

/// A bare `1.31` means that minor, and not what Cargo would take it for.
fn version_holds(requirement: &str, version: Version) -> Result<bool, Invalid> {
    let exact = |part: &str| {
        let part = part.trim().replace(['v', 'V'], "");
        if part.starts_with(|first: char| first.is_ascii_digit()) {
            format!("={part}")
        } else {
            part
        }
    };
    let parsed = semver::VersionReq::parse(
        &requirement
            .split(',')
            .map(exact)
            .collect::<Vec<_>>()
            .join(","),
    );
    let fix = "write one like `>=1.31`, `1.32` or `>=1.30, <1.33`";
    let parsed = parsed
        .map_err(|_| Invalid::new(format!("{requirement:?} is not a version requirement"), fix))?;
    Ok(parsed.matches(&semver::Version::new(
        1,
        version.minor.into(),
        version.patch.into(),
    )))
}

/// The tables of a layer that can differ between nodes.
fn settings_of(layer: &Value) -> Value {
    let tables = keys::SETTINGS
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
            .filter(|overlay| overlay.applies_to(role, name))
            .for_each(|overlay| matching.join(&overlay.body));
        let mut tree = settings_of(&self.layers.files);
        tree.cover(&matching);
        tree.cover(&settings_of(&self.layers.overrides));
        shape::complete(&mut tree, keys::SETTINGS, "", self.root.report);
        tree
    }

    pub fn settings(&mut self, role: Role, name: Option<&str>) -> Arc<Settings> {
        let matches: Vec<bool> = self
            .all
            .iter()
            .map(|overlay| overlay.applies_to(role, name))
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
        // A switch that is off asks nothing of other nodes.
        if is_wider && !matches!(value.data, Data::Bool(false)) {
            let fix = "set it outside the overlay, or in one that does not choose nodes";
            let why = Invalid::new("this cannot differ between these nodes", fix);
            at.report.invalid(name.origin, why);
        } else if matches!(entry.shape(), Table(_) | Named(_)) {
            refuse_wider_keys(entry, chooses);
        }
    }
}
