//! A `when` table, which chooses machines by their role, their names and the Kubernetes version.

use super::reader::At;
use crate::model::{Role, Version};
use crate::report::{Invalid, Sourced};
use crate::spec::tree::shape::Shape::{self, Choice, Table, Text};
use crate::spec::tree::shape::{Scope, TEXTS, names, optional};

pub(super) const ROLE: Shape = Choice(&names(&Role::CHOICES));

pub struct Condition {
    pub version_holds: bool,
    role: Option<Role>,
    pub nodes: Option<Vec<glob::Pattern>>,
}

impl Condition {
    pub(super) const SHAPE: Shape = Table(&[&[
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
    ]]);

    pub(super) fn read(when: At<'_>, version: Version) -> Self {
        let pattern = |text: &Sourced<String>| {
            when.accept(text.origin, parse_glob(text))
                .map(|pattern| pattern.value)
        };
        let holds = |text: Sourced<String>| {
            when.accept(text.origin, version_holds(&text, version))
                .is_some_and(|holds| *holds)
        };
        let nodes = when.get("nodes").present();
        Self {
            nodes: nodes.map(|nodes| nodes.texts().iter().filter_map(pattern).collect()),
            role: when.get("role").choice(&Role::CHOICES).map(|role| *role),
            version_holds: when.get("kubernetes").text().is_none_or(holds),
        }
    }

    /// Whether the condition chooses a machine. Without a name, it asks about the role as a whole.
    pub fn holds_for(&self, role: Role, name: Option<&str>) -> bool {
        let named = |patterns: &Vec<glob::Pattern>| {
            name.is_some_and(|name| patterns.iter().any(|each| each.matches(name)))
        };
        self.version_holds
            && self.role.is_none_or(|wanted| wanted == role)
            && self.nodes.as_ref().is_none_or(named)
    }

    /// Returns how finely the condition tells machines apart.
    pub(super) fn scope(&self) -> Scope {
        match (&self.nodes, self.role) {
            (Some(_), _) => Scope::Node,
            (None, Some(_)) => Scope::Role,
            (None, None) => Scope::Version,
        }
    }
}

pub fn parse_glob(text: &str) -> Result<glob::Pattern, Invalid> {
    glob::Pattern::new(text.trim())
        .map_err(|error| Invalid::new(format!("{text:?} is not a glob pattern"), error.msg))
}

/// Checks a version requirement. A bare `1.31` means that minor only, where Cargo would read it as `^1.31`.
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
