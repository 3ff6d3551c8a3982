//! OCI and docker image archives: which images one holds, and an archive of some of them. Layers are
//! only ever referred to by their place in a file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::integrity::{Claim, Expected, hash_in_name};
use crate::format::yaml;
use crate::model::{Entry, ImageRef, Part, limits};
use crate::pack::tar::{END, file_header, padding};
use crate::store::oci::{self, MANIFEST_TYPES};
use crate::sys::{disk, stat_cache};

const NAME: &str = "io.containerd.image.name";
const OCI_NAME: &str = "org.opencontainers.image.ref.name";

#[derive(Clone)]
pub struct ImageArchive {
    pub images: Vec<ArchivedImage>,
    pub whole: Entry,
    /// Layers are too large to read here, so a build checks them.
    pub claims: Vec<Claim>,
    files: BTreeMap<String, Part>,
}

/// How an archive keeps an image.
pub enum Form {
    /// `digest` is that of its manifest or index.
    Oci { digest: String },
    /// There is no manifest. Each layer comes with its diff id, the lowest first.
    Docker {
        config: Part,
        layers: Vec<(String, Part)>,
    },
}

#[derive(Clone)]
pub struct ArchivedImage {
    /// As containerd would name it on import.
    pub names: Vec<String>,
    /// Changes whenever its content does.
    pub id: String,
    /// Of its manifest or index, or in a docker archive, which has neither, of its configuration.
    pub sha256: String,
    record: Record,
    files: BTreeMap<String, Part>,
    /// The path and diff id of each layer, in a docker archive.
    diff_ids: Vec<(String, String)>,
}

#[derive(Clone, PartialEq)]
enum Record {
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

/// The files of an archive, or of a cache, by their path in an archive.
pub type Lookup<'a> = dyn Fn(&str) -> Option<Part> + 'a;

impl ImageArchive {
    /// Its headers are read once, for all outputs and specs.
    pub fn open(path: &Path) -> Result<Self> {
        // It names its file, and a hard link is another name.
        let question = format!("the images of {:?}", path.canonicalize().ok());
        let archive = stat_cache::value(path, &question, || Self::read(path))?;
        Ok(Self::clone(&archive))
    }

    fn read(path: &Path) -> Result<Self> {
        let mut magic = Vec::new();
        disk::open(path)?.take(4).read_to_end(&mut magic)?;
        let compressed = [oci::GZIP, oci::ZSTD, b"\xfd7zX"]
            .iter()
            .any(|start| magic.starts_with(start));
        ensure!(
            !compressed,
            "it is compressed: decompress it, as kubebale compresses the whole bundle"
        );
        let size = path.metadata()?.len();
        let files = list_files(path, size)?;
        let lookup = |name: &str| files.get(&normal(Path::new(name))).cloned();
        let images: Vec<ArchivedImage> = if files.contains_key("oci-layout") {
            let index = read_json(&lookup, "index.json")?;
            for descriptor in yaml::items(&index["manifests"]) {
                check_descriptor(descriptor, &lookup)?;
            }
            yaml::items(&index["manifests"])
                .iter()
                .map(|descriptor| ArchivedImage::oci(descriptor, &lookup))
                .collect::<Result<_>>()?
        } else {
            let manifest = read_json(&lookup, "manifest.json")
                .context("it is neither an OCI nor a docker archive")?;
            yaml::items(&manifest)
                .iter()
                .map(|record| ArchivedImage::docker(record, &lookup))
                .collect::<Result<_>>()?
        };
        Ok(Self {
            claims: claims(path, &files, &images),
            images,
            whole: Entry {
                mode: 0o644,
                parts: vec![Part::File {
                    path: path.to_owned(),
                    offset: 0,
                    size,
                }],
            },
            files,
        })
    }

    pub fn blob(&self, digest: &str) -> Option<&Part> {
        self.files
            .get(&blob_path(digest))
            .filter(|_| oci::is_digest(digest))
    }

    /// Whether it holds bytes with this digest.
    pub fn is_sound(&self, digest: &str) -> Result<bool> {
        let Some((part, hash)) = self.blob(digest).zip(hash_in_name(digest)) else {
            return Ok(false);
        };
        Ok(Expected::Stored(hash.to_owned()).is_met_by(part)?)
    }
}

fn claims(archive: &Path, files: &BTreeMap<String, Part>, images: &[ArchivedImage]) -> Vec<Claim> {
    let mut expected = BTreeSet::new();
    for (name, hash) in images.iter().flat_map(|image| &image.diff_ids) {
        expected.insert((name, Expected::Unpacked(hash.clone())));
    }
    for name in files.keys() {
        if let Some(hash) = hash_in_name(name)
            && !expected.contains(&(name, Expected::Unpacked(hash.to_owned())))
            && (name.starts_with("blobs/")
                || images.iter().any(|image| image.files.contains_key(name)))
        {
            expected.insert((name, Expected::Stored(hash.to_owned())));
        }
    }
    let claim = |(name, expected): (&String, Expected)| {
        Some(Claim {
            archive: archive.to_owned(),
            name: name.clone(),
            part: files.get(name)?.clone(),
            expected,
        })
    };
    expected.into_iter().filter_map(claim).collect()
}

fn list_files(path: &Path, length: u64) -> Result<BTreeMap<String, Part>> {
    let (mut files, mut links) = (BTreeMap::new(), Vec::new());
    for entry in tar::Archive::new(File::open(path)?)
        .entries_with_seek()?
        .take(limits::ARCHIVE_ENTRIES)
    {
        // The library's message would quote the file's bytes.
        let entry = entry.ok().context("it is not a whole tar archive")?;
        let (name, offset, size) = (
            normal(&entry.path()?),
            entry.raw_file_position(),
            entry.size(),
        );
        ensure!(offset.saturating_add(size) <= length, "it is cut short");
        match (entry.header().entry_type(), entry.link_name()?) {
            // `docker save` links the layers that images share.
            (tar::EntryType::Symlink, Some(target)) => {
                links.push((normal(&Path::new(&name).with_file_name(&*target)), name))
            }
            (tar::EntryType::Link, Some(target)) => links.push((normal(&target), name)),
            (tar::EntryType::Regular, _) => drop(files.insert(
                name,
                Part::File {
                    path: path.to_owned(),
                    offset,
                    size,
                },
            )),
            _ => {}
        }
    }
    let linked: Vec<_> = links
        .into_iter()
        .filter_map(|(target, name)| Some((name, files.get(&target)?.clone())))
        .collect();
    files.extend(linked);
    Ok(files)
}

fn normal(path: &Path) -> String {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_string_lossy()),
            Component::ParentDir => drop(parts.pop()),
            _ => {}
        }
    }
    parts.join("/")
}

fn read_json(lookup: &Lookup<'_>, name: &str) -> Result<Json> {
    let part = lookup(name).with_context(|| format!("it lacks {name}"))?;
    let bytes = disk::read_limited(part.open()?, 4 << 20)?;
    if let Some(hash) = hash_in_name(name) {
        ensure!(
            Expected::Stored(hash.to_owned()).is_met_by(&part)?,
            "its {name} is damaged: it does not match its digest"
        );
    }
    serde_json::from_slice(&bytes).with_context(|| format!("its {name} is damaged"))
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
        pairs.push((normal(Path::new(layer)), hash.to_owned()));
    }
    Ok(pairs)
}

/// No digest covers index.json, so each of its entries is held to the file that it describes.
fn check_descriptor(descriptor: &Json, lookup: &Lookup<'_>) -> Result<()> {
    let damaged = "its index.json is damaged";
    let path = blob(descriptor).context(damaged)?;
    let Some(part) = lookup(&path) else {
        // An entry for one platform may stand for an image that was left out.
        ensure!(
            descriptor["platform"].is_object(),
            "{damaged}, or it lacks {path}"
        );
        return Ok(());
    };
    ensure!(
        descriptor["size"] == part.size(),
        "{damaged}: it misstates the size of {path}"
    );
    let document = read_json(lookup, &path)?;
    let stated = &descriptor["mediaType"];
    let is_known = MANIFEST_TYPES.iter().any(|known| stated == known);
    ensure!(
        is_known || *stated == document["mediaType"],
        "{damaged}: it misstates the type of {path}"
    );
    Ok(())
}

/// Where an archive keeps what a descriptor names, if it names anything.
fn blob(descriptor: &Json) -> Option<String> {
    descriptor["digest"].as_str().map(blob_path)
}

fn blob_path(digest: &str) -> String {
    format!("blobs/{}", digest.replacen(':', "/", 1))
}

impl ArchivedImage {
    fn docker(record: &Json, lookup: &Lookup<'_>) -> Result<Self> {
        let config_path = record["Config"]
            .as_str()
            .context("its manifest.json names no configuration")?;
        let config = read_json(lookup, config_path)?;
        let file = |name: &str| {
            anyhow::Ok((
                normal(Path::new(name)),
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
        // containerd would miss an entry that was not saved, or run another. So the name goes past the index.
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
            &|name| self.files.get(&normal(Path::new(name))).cloned(),
            name,
        )
    }

    /// In the order in which containerd prefers them.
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

    /// Its layers for one architecture, the lowest first.
    pub fn layers(&self, arch: &str) -> Result<Vec<Part>> {
        let lookup = |name: &str| self.files.get(&normal(Path::new(name))).cloned();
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
            let part = self.files.get(&normal(Path::new(name))).cloned();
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

/// A manifest that containerd opens when it imports an image for one architecture.
struct ImportedManifest {
    descriptor: Json,
    layers: Vec<String>,
    /// The archive holds it, its configuration and its layers.
    is_whole: bool,
    /// It is whole, and for that architecture.
    runs: bool,
}

/// An archive of `images`, which are all of one format, under the names that they now have.
pub fn assemble(images: &[ArchivedImage]) -> Entry {
    let (mut descriptors, mut records) = (Vec::new(), Vec::new());
    for image in images {
        match &image.record {
            Record::Oci(descriptor) => descriptors.extend(
                image
                    .names
                    .iter()
                    .map(|name| with(descriptor, "annotations", json!({ NAME: name }))),
            ),
            Record::Docker(record) => records.push(with(record, "RepoTags", json!(image.names))),
        }
    }
    let metadata = match records.is_empty() {
        true => vec![
            ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
            (
                "index.json",
                json!({ "schemaVersion": 2, "manifests": descriptors }),
            ),
        ],
        false => vec![("manifest.json", records.into())],
    };
    let mut files: BTreeMap<String, Part> = images
        .iter()
        .flat_map(|image| image.files.clone())
        .collect();
    files.extend(metadata.into_iter().map(|(name, json)| {
        (
            name.to_owned(),
            Part::Bytes(json.to_string().as_bytes().into()),
        )
    }));
    let bytes = |bytes: &[u8]| Part::Bytes(bytes.into());
    let parts = files.into_iter().flat_map(|(name, part)| {
        let size = part.size();
        [
            bytes(&file_header(&name, 0o644, size)),
            part,
            bytes(padding(size)),
        ]
    });
    Entry {
        mode: 0o644,
        parts: parts.chain([bytes(&END)]).collect(),
    }
}

fn with(object: &Json, field: &str, value: Json) -> Json {
    let mut object = object.clone();
    object[field] = value;
    object
}
