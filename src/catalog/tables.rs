//! What changes from patch to patch, and so lies outside a minor's catalog.

use super::DefaultImages;
use crate::model::Version;

fn rows(table: &'static str) -> impl DoubleEndedIterator<Item = &'static str> {
    table.split_once('\n').unwrap_or_default().1.lines()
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
    /// For etcd 3.5, 3.6 and 3.7: the first patch that has it, if any does.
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
