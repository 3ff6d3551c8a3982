//! One image of an OCI or docker archive: its names, its manifests and its layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::files::{Lookup, blob, blob_path, normalize, read_json};
use crate::format::yaml;
use crate::model::{ImageRef, Part};
use crate::store::oci;
use crate::sys::disk;

pub(super) const NAME: &str = "io.containerd.image.name";

const OCI_NAME: &str = "org.opencontainers.image.ref.name";

/// How an archive keeps an image.
pub enum Form {
    /// An OCI image, with the digest of its manifest or index.
    Oci { digest: String },
    /// A docker image, which has no manifest. Each layer comes with its diff id, the lowest first.
    Docker {
        config: Part,
        layers: Vec<(String, Part)>,
    },
}

#[derive(Clone)]
pub struct ArchivedImage {
    /// The names that containerd would give the image on import.
    pub names: Vec<String>,
    /// An id that changes whenever the image's content does.
    pub id: String,
    /// The hash of the image's manifest or index. A docker archive has neither, so there it is the hash of the
    /// configuration.
    pub sha256: String,
    pub(super) record: Record,
    pub(super) files: BTreeMap<String, Part>,
    /// The path and diff id of each layer, in a docker archive.
    pub(super) diff_ids: Vec<(String, String)>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Record {
    /// A descriptor of index.json.
    Oci(Json),
    /// An item of manifest.json.
    Docker(Json),
}

impl Record {
    fn of(descriptor: &Json) -> Self {
        Self::Oci(
            json!({ "mediaType": descriptor["mediaType"], "digest": descriptor["digest"], "size": descriptor["size"] }),
        )
    }
}

impl ArchivedImage {
    pub(super) fn docker(record: &Json, lookup: &Lookup<'_>) -> Result<Self> {
        let config_path = record["Config"]
            .as_str()
            .context("its manifest.json names no configuration")?;
        let config = read_json(lookup, config_path)?;
        let file = |name: &str| {
            anyhow::Ok((
                normalize(Path::new(name)),
                lookup(name).with_context(|| format!("it lacks {name}"))?,
            ))
        };
        let names = yaml::texts(&record["RepoTags"])
            .filter_map(|name| Some(name.parse::<ImageRef>().ok()?.stored().to_string()));
        let (_, config_file): (String, Part) = file(config_path)?;
        Ok(Self {
            sha256: hex::encode(Sha256::digest(disk::read_limited(
                config_file.open()?,
                4 << 20,
            )?)),
            names: names.collect(),
            diff_ids: diff_ids(record, &config, config_path)?,
            id: hex::encode(Sha256::digest(config.to_string())),
            files: yaml::texts(&record["Layers"])
                .chain([config_path])
                .map(file)
                .collect::<Result<_>>()?,
            record: Record::Docker(json!({ "Config": config_path, "Layers": record["Layers"] })),
        })
    }

    pub fn oci(descriptor: &Json, lookup: &Lookup<'_>) -> Result<Self> {
        let annotation = |key: &str| descriptor["annotations"][key].as_str();
        // OCI's own name is often a bare tag or digest, which names no image.
        let is_name = |name: &&str| name.contains(['/', ':', '@']) && !name.starts_with("sha256:");
        let name = annotation(NAME).or(annotation(OCI_NAME).filter(is_name));
        let digest = descriptor["digest"]
            .as_str()
            .context("its index lists an image without a digest")?;
        let id = digest.replace("sha256:", "");
        let mut image = Self {
            names: name.map(str::to_owned).into_iter().collect(),
            sha256: id.clone(),
            id,
            record: Record::of(descriptor),
            files: BTreeMap::new(),
            diff_ids: Vec::new(),
        };
        // An index lists every platform, whether or not the archive holds it.
        let mut pending = vec![blob_path(digest)];
        let mut has_layers = false;
        while let Some(path) = pending.pop() {
            let Some(part) = lookup(&path).filter(|_| !image.files.contains_key(&path)) else {
                continue;
            };
            let document = read_json(lookup, &path)?;
            image.files.insert(path, part);
            pending.extend(yaml::items(&document["manifests"]).iter().filter_map(blob));
            // An index has no configuration.
            if blob(&document["config"]).is_none() {
                continue;
            }
            let blobs = yaml::items(&document["layers"])
                .iter()
                .chain([&document["config"]])
                .map(blob);
            if let Some(parts) = blobs
                .map(|path| Some((path.clone()?, lookup(&path?)?)))
                .collect::<Option<Vec<_>>>()
            {
                image.files.extend(parts);
                has_layers = true;
            }
        }
        if !has_layers && !image.names.is_empty() {
            bail!("it lacks some of the layers of {}", image.names.join(", "));
        }
        Ok(image)
    }

    /// The image as containerd can import it on `arch`, or `None` if it has no layers for that.
    pub fn for_architecture(&self, arch: &str) -> Result<Option<Self>> {
        let descriptor = match &self.record {
            Record::Oci(descriptor) => descriptor,
            Record::Docker(record) => {
                let config = self.read(record["Config"].as_str().unwrap_or_default())?;
                return Ok(oci::is_for(&config, arch).then(|| self.clone()));
            }
        };
        let manifests = self.imported_manifests(descriptor, arch)?;
        let Some(position) = manifests.iter().position(|manifest| manifest.runs) else {
            return Ok(None);
        };
        let mut image = self.clone();
        // containerd would fail on an index entry that was not saved, or run the wrong one. So the image's name
        // points straight at the manifest.
        if position > 0 || manifests.iter().any(|manifest| !manifest.is_whole) {
            image.record = Record::of(&manifests[position].descriptor);
        }
        Ok(Some(image))
    }

    /// Whether containerd would import the two alike.
    pub fn is_same_entry(&self, other: &Self) -> bool {
        self.names == other.names && self.record == other.record
    }

    fn read(&self, name: &str) -> Result<Json> {
        read_json(
            &|name| self.files.get(&normalize(Path::new(name))).cloned(),
            name,
        )
    }

    /// Lists the manifests that containerd opens on import, in the order in which it prefers them.
    fn imported_manifests(&self, top: &Json, arch: &str) -> Result<Vec<ImportedManifest>> {
        let held =
            |descriptor: &Json| blob(descriptor).filter(|path| self.files.contains_key(path));
        let (mut manifests, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending = vec![top.clone()];
        while let Some(descriptor) = pending.pop() {
            if !seen.insert(blob(&descriptor)) {
                continue;
            }
            let document = held(&descriptor).map_or(Ok(Json::Null), |path| self.read(&path))?;
            if document["manifests"].is_array() {
                pending.extend(oci::imported(&document, arch).into_iter().rev().cloned());
                continue;
            }
            let layers = yaml::items(&document["layers"]);
            let config =
                held(&document["config"]).filter(|_| layers.iter().all(|it| held(it).is_some()));
            manifests.push(ImportedManifest {
                is_whole: config.is_some(),
                runs: config.map_or(Ok(false), |path| {
                    anyhow::Ok(oci::is_for(&self.read(&path)?, arch))
                })?,
                layers: layers.iter().filter_map(blob).collect(),
                descriptor,
            });
        }
        Ok(manifests)
    }

    /// Returns the image's layers for one architecture, the lowest first.
    pub fn layers(&self, arch: &str) -> Result<Vec<Part>> {
        let lookup = |name: &str| self.files.get(&normalize(Path::new(name))).cloned();
        let names: Vec<String> = match &self.record {
            Record::Docker(record) => yaml::texts(&record["Layers"]).map(str::to_owned).collect(),
            Record::Oci(descriptor) => {
                let mut manifests = self.imported_manifests(descriptor, arch)?.into_iter();
                let manifest = manifests.find(|manifest| manifest.runs);
                manifest
                    .with_context(|| format!("it has no layers for {arch}"))?
                    .layers
            }
        };
        names
            .iter()
            .map(|name| lookup(name).with_context(|| format!("it lacks {name}")))
            .collect()
    }

    pub fn form(&self) -> Result<Form> {
        let file = |name: &str| {
            let part = self.files.get(&normalize(Path::new(name))).cloned();
            part.with_context(|| format!("it lacks {name}"))
        };
        Ok(match &self.record {
            Record::Oci(descriptor) => Form::Oci {
                digest: descriptor["digest"].as_str().unwrap_or_default().to_owned(),
            },
            Record::Docker(record) => Form::Docker {
                config: file(record["Config"].as_str().unwrap_or_default())?,
                layers: (self.diff_ids.iter())
                    .map(|(name, id)| Ok((id.clone(), file(name)?)))
                    .collect::<Result<_>>()?,
            },
        })
    }

    pub fn has_manifest(&self, digest: &str) -> bool {
        self.files.contains_key(&blob_path(digest))
    }
}

fn diff_ids(record: &Json, config: &Json, config_path: &str) -> Result<Vec<(String, String)>> {
    let layers: Vec<&str> = yaml::texts(&record["Layers"]).collect();
    let digests: Vec<&str> = yaml::texts(&config["rootfs"]["diff_ids"]).collect();
    ensure!(
        layers.len() == digests.len(),
        "its manifest.json or {config_path} is damaged: they list {} and {} layers",
        layers.len(),
        digests.len()
    );
    let mut pairs = Vec::new();
    for (layer, digest) in layers.into_iter().zip(digests) {
        let hash = digest
            .strip_prefix("sha256:")
            .or(digest.strip_prefix("sha512:"));
        let hash = hash.with_context(|| {
            format!("its {config_path} is damaged: it has no digest for {layer}")
        })?;
        pairs.push((normalize(Path::new(layer)), hash.to_owned()));
    }
    Ok(pairs)
}

/// A manifest that containerd opens when it imports an image for one architecture.
struct ImportedManifest {
    descriptor: Json,
    layers: Vec<String>,
    /// Whether the archive holds the manifest, its configuration and its layers.
    is_whole: bool,
    /// Whether the manifest is whole, and is for the wanted architecture.
    runs: bool,
}

pub fn stored(name: &str) -> Option<ImageRef> {
    Some(name.parse::<ImageRef>().ok()?.stored())
}

pub fn saved_names_of(image: &ArchivedImage) -> impl Iterator<Item = ImageRef> {
    image.names.iter().filter_map(|name| stored(name))
}
