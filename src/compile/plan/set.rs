//! The bootstrap set of a control-plane node: its files, and the objects in each.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::{Content, MachinePlan};
use crate::api::flatten;
use crate::catalog::kinds::ClusterWide;
use crate::format::yaml;
use crate::model::{ObjectName, layout};
use crate::report::Origin;
use crate::spec::Manifest;

pub struct SetFile<'a> {
    pub path: &'a str,
    pub origin: Origin,
    /// The name by which messages refer to the file.
    pub place: &'a str,
    pub is_built_in: bool,
    pub objects: Cow<'a, [Json]>,
}

/// One definition of an object.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub file: &'a SetFile<'a>,
    pub object: &'a Json,
}

pub(super) fn path_of(manifest: &Manifest) -> String {
    format!("{}/50-{}.yaml", layout::BOOTSTRAP, manifest.name)
}

impl MachinePlan<'_> {
    /// Lists the files of the bootstrap set, in the order in which they are applied. A worker has none.
    pub fn set_files(&self) -> Vec<SetFile<'_>> {
        if self.machine.control_plane().is_none() {
            return Vec::new();
        }
        let manifests = self.context.cluster.manifests.iter();
        let manifests: BTreeMap<_, _> = manifests.map(|it| (path_of(it), it)).collect();
        let mut set = Vec::new();
        for (path, file) in &self.files {
            if !layout::is_bootstrap_manifest(path) {
                continue;
            }
            let manifest = manifests.get(path);
            let manifest = manifest.filter(|manifest| manifest.text.origin == file.origin);
            let (place, objects) = match (&file.content, manifest) {
                (_, Some(manifest)) => (manifest.place.as_str(), manifest.objects[..].into()),
                (Content::Objects(objects, _), _) => (path.as_str(), objects[..].into()),
                (content, _) => {
                    let read = yaml::read_as_kubectl(&content.user_text().unwrap_or_default());
                    let objects = read.map_or(Vec::new(), |read| read.objects);
                    (path.as_str(), objects.into())
                }
            };
            set.push(SetFile {
                path,
                origin: file.origin,
                place,
                is_built_in: matches!(file.content, Content::Objects(..)),
                objects,
            });
        }
        set
    }
}

/// Each object's definitions, in the order in which they are applied.
pub fn definitions<'a>(set: &'a [SetFile<'a>]) -> BTreeMap<ObjectName, Vec<Definition<'a>>> {
    let cluster_wide = ClusterWide::among(set.iter().flat_map(|file| flatten(&file.objects)));
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in set {
        for object in flatten(&file.objects) {
            if let Some(name) = cluster_wide.name_of(object) {
                let definition = Definition { file, object };
                all.entry(name).or_default().push(definition);
            }
        }
    }
    all
}

impl Definition<'_> {
    /// Compares two definitions of one object. Their namespace is ignored, since it is the same however they spell
    /// it.
    pub fn equals(self, other: Self) -> bool {
        let [one, other] = [self, other].map(|definition| {
            let mut object = definition.object.clone();
            if let Some(Json::Object(metadata)) = object.get_mut("metadata") {
                metadata.remove("namespace");
            }
            object
        });
        one == other
    }
}
