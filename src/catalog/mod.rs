//! What each release of Kubernetes accepts.

use crate::report::Invalid;
use crate::resolve::Version;

pub struct DefaultImages {
    pub etcd: String,
    pub pause: String,
    pub coredns: String,
}

pub struct Catalog;

impl Catalog {
    pub fn built_in(_minor: u16) -> Self {
        Self
    }

    pub fn own(_text: &str, _version: Version) -> Result<Self, Invalid> {
        Err(Invalid::new("catalogs cannot be read yet", "remove this key"))
    }

    pub fn default_images(&self, version: Version) -> DefaultImages {
        let rows =
            include_str!("../../schema/catalog/images.tsv").lines().map(|row| row.split('\t').collect::<Vec<_>>());
        let row = rows
            .filter(|row| row[0].parse().is_ok_and(|from: Version| from <= version))
            .next_back()
            .unwrap_or_default();
        let tag = |column: usize| row.get(column).copied().unwrap_or_default().to_owned();
        DefaultImages { etcd: tag(1), pause: tag(2), coredns: tag(3) }
    }
}
