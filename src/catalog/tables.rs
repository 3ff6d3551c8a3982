//! Facts that are kept outside the catalogs of the minors, because they change with each patch, or hardly at all.

use serde::{Deserialize, Serialize};

use crate::model::Version;

pub(super) fn rows(table: &'static str) -> impl DoubleEndedIterator<Item = &'static str> {
    table.split_once('\n').unwrap_or_default().1.lines()
}

/// The tags of the images whose versions do not follow that of Kubernetes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DefaultImages {
    pub etcd: String,
    pub pause: String,
    pub coredns: String,
}

pub fn default_images(version: Version) -> DefaultImages {
    let applies = |row: &&str| {
        row.split('\t')
            .next()
            .and_then(|from| from.parse().ok())
            .is_some_and(|from: Version| from <= version)
    };
    let row = rows(include_str!("../../schema/catalog/images.tsv"))
        .rfind(applies)
        .unwrap_or_default();
    let tag = |column| row.split('\t').nth(column).unwrap_or_default().to_owned();
    DefaultImages {
        etcd: tag(1),
        pause: tag(2),
        coredns: tag(3),
    }
}

const ETCD_FLAGS: &str = include_str!("../../schema/catalog/etcd-flags.tsv");

pub struct EtcdFlag {
    pub kind: &'static str,
    /// The first patch of etcd 3.5, 3.6 and 3.7 that has the flag, if any does.
    pub since: [Option<u16>; 3],
}

pub fn etcd_flag(name: &str) -> Option<EtcdFlag> {
    let mut cells = rows(ETCD_FLAGS)
        .find_map(|row| row.strip_prefix(name)?.strip_prefix('\t'))?
        .split('\t');
    Some(EtcdFlag {
        kind: cells.next()?,
        since: std::array::from_fn(|_| cells.next()?.parse().ok()),
    })
}

pub fn etcd_flag_names() -> impl Iterator<Item = &'static str> {
    rows(ETCD_FLAGS).filter_map(|row| row.split('\t').next())
}

/// The last minor whose binary controllers.tsv was checked against.
pub const CONTROLLERS_KNOWN_UNTIL: u16 = 36;

#[derive(Clone, Copy)]
pub struct Controller {
    pub name: &'static str,
    /// The controller's older name, which `--controllers` also takes.
    pub alias: Option<&'static str>,
}

impl Controller {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.alias)
    }

    pub fn is_named(self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }
}

pub fn controllers(minor: u16) -> Vec<Controller> {
    let read = |row: &'static str| {
        let mut cells = row.split('\t');
        let name = cells.next()?;
        let since: u16 = cells.next()?.parse().ok()?;
        let alias = cells.next();
        (since <= minor).then_some(Controller { name, alias })
    };
    rows(include_str!("../../schema/catalog/controllers.tsv"))
        .filter_map(read)
        .collect()
}

/// Lists the resources of the most used built-in groups, each with its group. The core group's name is empty.
pub fn resources() -> impl Iterator<Item = (&'static str, &'static str)> {
    rows(include_str!("../../schema/catalog/resources.tsv"))
        .filter_map(|row| row.split_once('\t'))
        .flat_map(|(group, names)| names.split(' ').map(move |name| (group, name)))
}
