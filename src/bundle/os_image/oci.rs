//! An OCI image layout, with a layer for the programs and one for each image archive.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::unpacked::{Group, Unpacked, with_folders};
use crate::pack::{Gzip, tar};
use crate::sys::{Hashing, sha256};

const MEDIA: &str = "application/vnd.oci.image";

#[derive(Serialize)]
pub struct Layer {
    pub digest: String,
    pub size: u64,
    /// The images in the layer. The layer of the programs has none.
    pub images: Vec<String>,
    /// The digest of the layer's tar before compression.
    #[serde(skip)]
    diff_id: String,
}

/// Writes the image layout, and returns the image's digest and its layers.
pub(super) fn write(base: &Unpacked, folder: &Path) -> Result<(String, Vec<Layer>)> {
    let blobs = folder.join("blobs/sha256");
    fs::create_dir_all(&blobs)?;
    let layers = base.groups.iter().map(|group| layer(base, group, &blobs));
    let layers: Vec<Layer> = layers.collect::<Result<_>>()?;
    let blob = |kind: &str, value: Json| {
        let text = value.to_string();
        fs::write(blobs.join(sha256(&text)), &text)?;
        let digest = format!("sha256:{}", sha256(&text));
        anyhow::Ok(descriptor(kind, &digest, text.len() as u64))
    };
    let history = layers.iter().map(|layer| match &layer.images[..] {
        [] => json!({ "created_by": "kubebale: programs" }),
        images => json!({ "created_by": format!("kubebale: {}", images.join(" ")) }),
    });
    let config = json!({
        "architecture": base.arch,
        "os": "linux",
        "config": {},
        "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|it| &it.diff_id)) },
        "history": Vec::from_iter(history),
    });
    let listed = layers
        .iter()
        .map(|it| descriptor("layer.v1.tar+gzip", &it.digest, it.size));
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "config": blob("config.v1+json", config)?,
        "layers": Vec::from_iter(listed),
    });
    let mut image = blob("manifest.v1+json", manifest)?;
    image["platform"] = json!({ "architecture": base.arch, "os": "linux" });
    image["annotations"] = json!({ "org.opencontainers.image.ref.name": "latest" });
    let digest = image["digest"].as_str().unwrap_or_default().to_owned();
    let index = json!({ "schemaVersion": 2, "mediaType": format!("{MEDIA}.index.v1+json"), "manifests": [image] });
    fs::write(folder.join("index.json"), index.to_string())?;
    fs::write(
        folder.join("oci-layout"),
        r#"{"imageLayoutVersion":"1.0.0"}"#,
    )?;
    Ok((digest, layers))
}

fn descriptor(kind: &str, digest: &str, size: u64) -> Json {
    json!({ "mediaType": format!("{MEDIA}.{kind}"), "digest": digest, "size": size })
}

fn layer(base: &Unpacked, group: &Group, blobs: &Path) -> Result<Layer> {
    let partial = blobs.join("partial");
    let file = Hashing::new(BufWriter::new(File::create(&partial)?));
    let mut gzip = Gzip::new(file, Compression::fast());
    let mut out = Hashing::new(&mut gzip);
    for (path, file) in with_folders(&group.files) {
        let Some(file) = file else {
            out.write_all(&tar::folder_header(path))?;
            continue;
        };
        out.write_all(&tar::file_header(path, file.mode(), file.size))?;
        let content = File::open(base.content(file))?;
        io::copy(&mut BufReader::with_capacity(256 << 10, content), &mut out)?;
        out.write_all(tar::padding(file.size))?;
    }
    out.write_all(&tar::END)?;
    let (diff_id, _) = out.finish();
    let mut file = gzip.finish()?;
    file.flush()?;
    let (digest, size) = file.finish();
    fs::rename(partial, blobs.join(&digest))?;
    Ok(Layer {
        digest: format!("sha256:{digest}"),
        size,
        images: group.images.clone(),
        diff_id: format!("sha256:{diff_id}"),
    })
}
