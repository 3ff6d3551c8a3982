//! Checks the names of API resources, for settings in which the API server accepts any name and a wrong one matches
//! nothing.

use crate::catalog;
use crate::report::closest;

pub(super) enum Unknown {
    /// The group and resource that were probably meant.
    Mistyped(&'static str, &'static str),
    Missing,
}

/// Returns `None` if the resource exists, or may be a custom one. `*` stands for all resources of the group.
pub(super) fn unknown(group: &str, resource: &str) -> Option<Unknown> {
    let in_group: Vec<&str> = catalog::resources()
        .filter(|(known, _)| *known == group)
        .map(|(_, name)| name)
        .collect();
    // A custom resource's group has a dot.
    let may_be_custom = in_group.is_empty() && group.contains('.');
    let exists = in_group.contains(&resource) || (resource == "*" && !in_group.is_empty());
    if may_be_custom || exists {
        return None;
    }
    let everywhere = catalog::resources().map(|(_, name)| name);
    let meant = closest(resource, in_group).or_else(|| closest(resource, everywhere));
    let found = catalog::resources().find(|(_, name)| Some(*name) == meant);
    Some(found.map_or(Unknown::Missing, |(group, name)| {
        Unknown::Mistyped(group, name)
    }))
}
