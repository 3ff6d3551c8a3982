//! Every image that a plan names.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::mentions;
use super::{Content, Plan};
use crate::format::yaml;
use crate::model::{ImageRef, Platform, below, layout};
use crate::report::{Origin, Sourced};
use crate::spec::{Image, ImageNames};

pub struct NamedImage {
    pub names: Sourced<ImageNames>,
    /// The machines that may run it.
    pub platforms: BTreeSet<Platform>,
    /// `None` if one of the user's files or settings names it.
    pub built_in: Option<Image>,
    pub always_pulled: bool,
}

impl Plan<'_> {
    /// In the order of the names that nodes use.
    pub fn images(&self) -> Vec<NamedImage> {
        let cluster = self.context.cluster;
        let everywhere: BTreeSet<Platform> = self.bases.iter().map(|base| base.platform).collect();
        let mut all = BTreeMap::new();
        for image in super::features::images_in_use(cluster) {
            let runs = |platform: &Platform| super::runs_on(image, platform.role);
            let (names, platforms) = (
                cluster.images.names(image).clone(),
                everywhere.iter().copied().filter(runs).collect(),
            );
            all.insert(
                names.on_node.clone(),
                NamedImage {
                    names,
                    platforms,
                    built_in: Some(image),
                    always_pulled: false,
                },
            );
        }
        let mut add =
            |name: &str, policy: &Json, origin: Origin, platforms: &BTreeSet<Platform>| {
                match name.parse::<ImageRef>() {
                    Ok(image) => {
                        let names = origin.of(ImageNames {
                            upstream: image.clone(),
                            on_node: image.clone(),
                        });
                        let always = *policy == "Always"
                            || (policy.is_null() && image.tag.as_deref() == Some("latest"));
                        let known = all.entry(image).or_insert(NamedImage {
                            names,
                            platforms: BTreeSet::new(),
                            built_in: None,
                            always_pulled: false,
                        });
                        known.platforms.extend(platforms);
                        known.always_pulled |= always;
                    }
                    Err(why) => self.context.report.invalid(origin, why),
                }
            };
        self.each_object(|object, origin, platforms| {
            for container in containers(object) {
                if let Some(name) = container["image"].as_str() {
                    add(name, &container["imagePullPolicy"], origin, platforms);
                }
            }
        });
        for base in &self.bases {
            let plugins = cluster
                .settings_of(base.platform.role)
                .containerd
                .iter()
                .filter_map(|config| config.get("plugins"));
            let plugins = plugins.flat_map(|plugins| plugins.entries());
            for sandbox in plugins.filter_map(|(_, plugin)| {
                plugin
                    .get("sandbox_image")
                    .or(plugin.find("pinned_images.sandbox"))
            }) {
                add(
                    &sandbox.text().unwrap_or_default(),
                    &"IfNotPresent".into(),
                    sandbox.origin,
                    &[base.platform].into(),
                );
            }
        }
        all.into_values().collect()
    }

    /// Guesses: what containers' arguments and environment name, beyond [`Self::images`].
    pub fn mentioned_images(&self) -> Vec<ImageRef> {
        let mut mentioned = BTreeSet::new();
        self.each_object(|object, _, _| {
            mentioned.extend(
                containers(object)
                    .into_iter()
                    .flat_map(mentions::in_container),
            );
            mentioned.extend(mentions::in_settings(object));
        });
        for image in self.images() {
            mentioned.remove(&image.names.on_node);
        }
        mentioned.into_iter().collect()
    }

    /// Visits the objects in the user's files, each with the platforms that may run it.
    fn each_object(&self, mut visit: impl FnMut(&Json, Origin, &BTreeSet<Platform>)) {
        let everywhere: BTreeSet<Platform> = self.bases.iter().map(|base| base.platform).collect();
        for manifest in &self.context.cluster.manifests {
            for object in manifest.objects.iter() {
                visit(object, manifest.text.origin, &everywhere);
            }
        }
        for plan in &self.machines {
            for (path, file) in plan.files.iter() {
                let platforms = match (
                    below(path, layout::MANIFESTS),
                    below(path, layout::BOOTSTRAP),
                ) {
                    (Some(_), _) => BTreeSet::from([plan.machine.platform]),
                    (_, Some(name)) if !name.contains('+') => everywhere.clone(),
                    _ => continue,
                };
                let objects = match &file.content {
                    _ if file.origin.span().is_none() => continue,
                    Content::Objects(objects, _) => objects.clone(),
                    Content::Bytes(_) | Content::UserTemplate(..) => file
                        .content
                        .user_text()
                        .and_then(|text| Some(yaml::read_as_kubectl(&text).ok()?.objects))
                        .unwrap_or_default(),
                    _ => continue,
                };
                for object in &objects {
                    visit(object, file.origin, &platforms);
                }
            }
        }
    }
}

/// Every container, at any depth, so that lists and custom workloads count too.
fn containers(json: &Json) -> Vec<&Json> {
    let Some(fields) = json.as_object() else {
        return yaml::items(json).iter().flat_map(containers).collect();
    };
    let own = ["containers", "initContainers", "ephemeralContainers"]
        .into_iter()
        .flat_map(|list| yaml::items(&json[list]));
    own.chain(fields.values().flat_map(containers)).collect()
}
