//! Finds every image that a plan names.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::image_search::Found;
use super::{Content, Operator, Plan};
use crate::format::yaml;
use crate::model::{ImageRef, Platform, Role, below, layout};
use crate::report::{Origin, Sourced};
use crate::spec::{Image, ImageNames, Machine};

#[derive(Clone)]
pub struct NamedImage {
    pub names: Sourced<ImageNames>,
    /// The platforms of the machines that may run the image.
    pub platforms: BTreeSet<Platform>,
    /// The built-in image that this is, or `None` if one of the user's files or settings names it.
    pub built_in: Option<Image>,
    pub always_pulled: bool,
    /// The image sets of the charts that name the image.
    pub sets: BTreeSet<String>,
}

impl NamedImage {
    pub fn is_built_in_on(&self, role: Role) -> bool {
        self.built_in
            .is_some_and(|image| super::runs_on(image, role))
    }
}

impl Plan<'_> {
    /// Lists the plan's images, sorted by the names that nodes use.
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
                    sets: BTreeSet::new(),
                },
            );
        }
        let mut add = |image: ImageRef,
                       always_pulled: bool,
                       origin: Origin,
                       platforms: &BTreeSet<Platform>| {
            let names = origin.of(ImageNames {
                upstream: image.clone(),
                on_node: image.clone(),
            });
            let known = all.entry(image).or_insert(NamedImage {
                names,
                platforms: BTreeSet::new(),
                built_in: None,
                always_pulled: false,
                sets: BTreeSet::new(),
            });
            let charts = cluster.charts.iter().filter(|chart| chart.origin == origin);
            let sets = charts.flat_map(|chart| &chart.image_set);
            known.sets.extend(sets.map(|name| name.value.clone()));
            known.platforms.extend(platforms);
            known.always_pulled |= always_pulled;
        };
        self.search(|found, origin, host| {
            let of_host = host.map(|machine| BTreeSet::from([machine.platform]));
            for used in found.uses {
                let platforms = of_host.as_ref().unwrap_or(&everywhere);
                add(used.image, used.always_pulled, origin, platforms);
            }
            for why in found.mistakes {
                self.context.report.invalid(origin, why);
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
                match sandbox.text().unwrap_or_default().parse() {
                    Ok(image) => add(image, false, sandbox.origin, &[base.platform].into()),
                    Err(why) => self.context.report.invalid(sandbox.origin, why),
                }
            }
        }
        all.into_values().collect()
    }

    /// Guesses at further images from arguments, environments and settings, beyond those of [`Self::images`].
    pub fn mentioned_images(&self) -> Vec<ImageRef> {
        let mut mentioned = BTreeSet::new();
        self.search(|found, _, _| mentioned.extend(found.guesses));
        for image in self.images() {
            mentioned.remove(&image.names.on_node);
        }
        mentioned.into_iter().collect()
    }

    /// Lists the operators that are known to start images which no object names. A suspected operator is listed too,
    /// if its file or chart names no image for it.
    pub fn operators(&self) -> Vec<Operator> {
        let (mut running, mut naming_images) = (BTreeMap::new(), Vec::new());
        self.search(|found, origin, _| {
            if !found.guesses.is_empty() || found.uses.iter().any(|used| !used.is_direct) {
                naming_images.push(origin);
            }
            running.extend(found.uses.into_iter().map(|used| (used.image, origin)));
        });
        let operator = |(image, origin): (&ImageRef, &Origin)| {
            let suspected = Operator::by_name(image).filter(|_| !naming_images.contains(origin));
            Operator::known(image).or(suspected)
        };
        running.iter().filter_map(operator).collect()
    }

    /// Visits what each of the user's objects names, without the images that the spec excludes.
    /// A static pod comes with its machine.
    pub fn search(&self, mut visit: impl FnMut(Found, Origin, Option<&Machine>)) {
        let payload = &self.context.cluster.payload;
        self.each_object(|object, origin, host| {
            let mut found = Found::in_object(object);
            found.uses.retain(|used| !payload.excludes(&used.image));
            found.guesses.retain(|image| !payload.excludes(image));
            visit(found, origin, host);
        });
    }

    fn each_object(&self, mut visit: impl FnMut(&Json, Origin, Option<&Machine>)) {
        for manifest in &self.context.cluster.manifests {
            for object in manifest.objects.iter() {
                visit(object, manifest.text.origin, None);
            }
        }
        for plan in &self.machines {
            for (path, file) in plan.files.iter() {
                let host = match (
                    below(path, layout::MANIFESTS),
                    below(path, layout::BOOTSTRAP),
                ) {
                    (Some(_), _) => Some(plan.machine),
                    (_, Some(name)) if !name.contains('+') => None,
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
                    visit(object, file.origin, host);
                }
            }
        }
    }
}
