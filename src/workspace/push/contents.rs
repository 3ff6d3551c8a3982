//! Reads the images of a result. One image archive at a time lies in a temporary folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use serde_json::{Value as Json, json};

use super::graph::{Blob, Document, Graph, digest_in};
use crate::bundle::Bundle;
use crate::bundle::result::ResultFolder;
use crate::compile::payload::image_archive::{Form, ImageArchive};
use crate::compile::{Observer, Unit};
use crate::model::{Arch, INDEX, ImageRef, Listing, ManifestEntry, Part, layout};
use crate::pack::Gzip;
use crate::pki::seal::Identities;
use crate::store::oci;
use crate::sys::scratch::Scratch;
use crate::sys::{Hashing, disk, sha256_digest, sha256_of_file};

/// Another level would give each layer of `docker save` another digest, and so send it again.
const LEVEL: Compression = Compression::new(4);
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const NO_ROOM: &str =
    "cannot write a temporary file: set TMPDIR to a folder with room for the largest image archive";

/// An image under one name, as one output gives it to the nodes of one architecture.
pub struct ResultImage {
    pub name: ImageRef,
    pub arch: Arch,
    /// The digest of its manifest or index.
    pub top: String,
}

#[derive(Default)]
pub struct Contents<'a> {
    pub images: Vec<ResultImage>,
    pub graph: Graph,
    /// Each output, with the hashes of the image archives that no earlier one has.
    outputs: Vec<(&'a Listing, BTreeSet<String>)>,
    /// The descriptor of each layer of `docker save`, by its diff id.
    saved_layers: BTreeMap<String, Json>,
}

impl<'a> Contents<'a> {
    /// Images are only in public outputs, which are never sealed.
    pub fn read(result: &'a ResultFolder, observer: &dyn Observer) -> Result<Self> {
        let mut contents = Self::default();
        let mut named: BTreeMap<String, Vec<(ImageRef, String)>> = BTreeMap::new();
        for listing in result.index.outputs.values().filter(|it| !it.secret) {
            let mut first_here = BTreeSet::new();
            let bundle = each_archive(result, listing, |entry, content| {
                if !named.contains_key(&entry.sha256) {
                    let what = format!("Reading {}", entry.path);
                    let progress = observer.progress(&what, entry.size, Unit::Bytes);
                    let (_scratch, file) = unpack(entry, &mut progress.wrap_read(content))?;
                    let images = contents.add_archive(&file, &entry.sha256);
                    let images = images.with_context(|| {
                        format!("cannot use {} in {}", entry.path, listing.file)
                    })?;
                    named.insert(entry.sha256.clone(), images);
                    first_here.insert(entry.sha256.clone());
                }
                Ok(())
            })?;
            let files = bundle.manifest.files.iter();
            for (name, top) in files.filter_map(|file| named.get(&file.sha256)).flatten() {
                let arch = bundle.manifest.arch;
                contents.images.push(ResultImage {
                    name: name.clone(),
                    arch: arch.with_context(|| {
                        format!("{} names no architecture: build it again", listing.file)
                    })?,
                    top: top.clone(),
                });
            }
            contents.outputs.push((listing, first_here));
        }
        Ok(contents)
    }

    /// Returns each name, with the digest that it stands for.
    fn add_archive(&mut self, file: &Path, sha256: &str) -> Result<Vec<(ImageRef, String)>> {
        let archive = ImageArchive::open(file)?;
        let mut named = Vec::new();
        for image in &archive.images {
            let top = match image.form()? {
                Form::Oci { digest } => digest,
                Form::Docker { config, layers } => self.add_saved(&config, &layers, sha256)?,
            };
            for name in image
                .names
                .iter()
                .filter_map(|name| name.parse::<ImageRef>().ok())
            {
                // The archive's entry may go past the index that the name's digest is of.
                let top = name.digest.clone().unwrap_or_else(|| top.clone());
                self.add_documents(&archive, &top, sha256)?;
                named.push((name.stored(), top));
            }
        }
        Ok(named)
    }

    fn add_documents(&mut self, archive: &ImageArchive, top: &str, sha256: &str) -> Result<()> {
        let (mut pending, mut seen) = (vec![top.to_owned()], BTreeSet::new());
        while let Some(digest) = pending.pop() {
            let Some(part) = archive
                .blob(&digest)
                .filter(|_| seen.insert(digest.clone()))
            else {
                continue;
            };
            ensure!(
                archive.is_sound(&digest)?,
                "{digest} does not match its digest"
            );
            let document = Document {
                digest,
                ..Document::parse(read_small(part)?)?
            };
            pending.extend(document.entries().iter().map(|it| digest_in(it).to_owned()));
            for digest in document.blobs() {
                if let Some(part) = archive.blob(digest) {
                    self.add_blob(digest, blob_at(part, sha256)?);
                    if document.config() == Some(digest) {
                        self.add_platform(digest, &read_small(part)?);
                    }
                }
            }
            self.graph
                .documents
                .insert(document.digest.clone(), document);
        }
        Ok(())
    }

    fn add_blob(&mut self, digest: &str, blob: Blob) {
        self.graph.blobs.entry(digest.to_owned()).or_insert(blob);
    }

    fn add_platform(&mut self, digest: &str, config: &[u8]) {
        if let Some(platform) = oci::platform_in(config) {
            self.graph.platforms.insert(digest.to_owned(), platform);
        }
    }

    /// `docker save` keeps no manifest, so this makes one, and returns its digest.
    fn add_saved(
        &mut self,
        config: &Part,
        layers: &[(String, Part)],
        sha256: &str,
    ) -> Result<String> {
        let bytes = read_small(config)?;
        let digest = sha256_digest(&bytes);
        self.add_blob(&digest, blob_at(config, sha256)?);
        self.add_platform(&digest, &bytes);
        let mut descriptors = Vec::new();
        for (diff_id, part) in layers {
            if !self.saved_layers.contains_key(diff_id) {
                let descriptor = self.add_saved_layer(part, sha256)?;
                self.saved_layers.insert(diff_id.clone(), descriptor);
            }
            descriptors.extend(self.saved_layers.get(diff_id).cloned());
        }
        let manifest = Document::of(json!({
            "schemaVersion": 2,
            "mediaType": oci::OCI_MANIFEST,
            "config": { "mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": bytes.len() },
            "layers": descriptors,
        }));
        let top = manifest.digest.clone();
        self.graph.documents.insert(top.clone(), manifest);
        Ok(top)
    }

    fn add_saved_layer(&mut self, part: &Part, sha256: &str) -> Result<Json> {
        let mut blob = blob_at(part, sha256)?;
        let compression = oci::compression_of(part)?;
        blob.needs_gzip = compression.is_none();
        let mut hashing = Hashing::new(io::sink());
        if blob.needs_gzip {
            gzip(part, &mut hashing)?;
        } else {
            io::copy(&mut part.open()?, &mut hashing)?;
        }
        let (hash, size) = hashing.finish();
        let digest = format!("sha256:{hash}");
        self.add_blob(&digest, Blob { size, ..blob });
        let media_type = format!("{LAYER}+{}", compression.unwrap_or("gzip"));
        Ok(json!({ "mediaType": media_type, "digest": digest, "size": size }))
    }

    /// Passes each of these blobs to `take`, and reads only the outputs that hold one.
    pub fn extract(
        &self,
        result: &ResultFolder,
        digests: &BTreeSet<&str>,
        mut take: impl FnMut(&str, &Part) -> Result<()>,
    ) -> Result<()> {
        let mut by_archive: BTreeMap<&str, Vec<(&str, &Blob)>> = BTreeMap::new();
        for (digest, blob) in &self.graph.blobs {
            if digests.contains(digest.as_str()) {
                by_archive
                    .entry(&blob.archive)
                    .or_default()
                    .push((digest, blob));
            }
        }
        for (listing, archives) in &self.outputs {
            if !archives
                .iter()
                .any(|it| by_archive.contains_key(it.as_str()))
            {
                continue;
            }
            each_archive(result, listing, |entry, content| {
                let Some(blobs) = by_archive.remove(entry.sha256.as_str()) else {
                    return Ok(());
                };
                let (_scratch, file) = unpack(entry, content)?;
                for (digest, blob) in blobs {
                    let stored = Part::File {
                        path: file.clone(),
                        offset: blob.offset,
                        size: blob.stored_size,
                    };
                    if blob.needs_gzip {
                        let (_scratch, path) = spool(|out| gzip(&stored, out))?;
                        take(
                            digest,
                            &Part::File {
                                path,
                                offset: 0,
                                size: blob.size,
                            },
                        )?;
                    } else {
                        take(digest, &stored)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Visits each image archive in one output, and checks the output against the hash in its listing.
fn each_archive(
    result: &ResultFolder,
    listing: &Listing,
    mut visit: impl FnMut(&ManifestEntry, &mut dyn Read) -> Result<()>,
) -> Result<Bundle> {
    let path = result.path.join(&listing.file);
    let mut failure = None;
    let read = Bundle::open_into(&path, &Identities::default(), &mut |entry, content| {
        let is_archive =
            entry.path.ends_with(".tar") && layout::is_among_images(&format!("/{}", entry.path));
        if is_archive && let Err(error) = visit(entry, content) {
            failure = Some(error);
            return Err(io::ErrorKind::Other.into());
        }
        Ok(())
    });
    let error = match (failure, read) {
        (None, Ok(bundle)) if bundle.sha256 == listing.sha256 => return Ok(bundle),
        (Some(error), _) | (None, Err(error)) => Some(error),
        (None, Ok(_)) => None,
    };
    // Damage shows in many ways, and all have the one fix.
    let shown = path.display();
    let found = sha256_of_file(&path);
    let found =
        found.with_context(|| format!("cannot read {shown}: copy or build the result again"))?;
    match error {
        Some(error) if found == listing.sha256 => Err(error),
        _ => bail!("{shown} has another hash than {INDEX} lists: copy or build it again"),
    }
}

fn unpack(entry: &ManifestEntry, content: &mut dyn Read) -> Result<(Scratch, PathBuf)> {
    let mut content = Hashing::new(content);
    let spooled = spool(|out| io::copy(&mut content, out).map(drop))?;
    ensure!(
        content.finish().0 == entry.sha256,
        "{} is damaged: build the result again",
        entry.path
    );
    Ok(spooled)
}

/// Writes a temporary file, which lasts until the `Scratch` is dropped.
fn spool(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(Scratch, PathBuf)> {
    const NAME: &str = "content";
    let write = || {
        let scratch = Scratch::temporary()?;
        let mut out = BufWriter::with_capacity(256 << 10, scratch.create(NAME)?);
        fill(&mut out)?;
        out.flush()?;
        let path = scratch.path().join(NAME);
        io::Result::Ok((scratch, path))
    };
    write().context(NO_ROOM)
}

fn gzip(layer: &Part, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = Gzip::new(out, LEVEL);
    io::copy(&mut layer.open()?, &mut gzip)?;
    gzip.finish().map(drop)
}

fn read_small(part: &Part) -> Result<Vec<u8>> {
    Ok(disk::read_limited(part.open()?, 4 << 20)?)
}

fn blob_at(part: &Part, archive: &str) -> Result<Blob> {
    let Part::File { offset, size, .. } = *part else {
        bail!("a blob lies outside its archive");
    };
    Ok(Blob {
        archive: archive.to_owned(),
        offset,
        stored_size: size,
        needs_gzip: false,
        size,
    })
}
