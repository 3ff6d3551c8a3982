//! Small stand-ins for programs and images.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use super::server::Server;
use super::{Json, json, sha256};

pub fn program(arch: &str) -> Vec<u8> {
    [
        &b"\x7fELF\x02\x01\x01"[..],
        &[0; 11],
        &[if arch == "amd64" { 62 } else { 183 }, 0],
        &[0; 44],
        b"the rest",
    ]
    .concat()
}

pub fn tar(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        builder.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

/// A .tar.gz of programs.
pub fn release(arch: &str, paths: &[&str]) -> Vec<u8> {
    let files: Vec<_> = paths
        .iter()
        .map(|path| (path.to_string(), program(arch)))
        .collect();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&tar(&files)).unwrap();
    packed.finish().unwrap()
}

pub fn containerd_release(arch: &str) -> Vec<u8> {
    release(
        arch,
        &[
            "bin/containerd",
            "bin/containerd-shim-runc-v2",
            "bin/containerd-stress",
            "bin/ctr",
        ],
    )
}

pub fn plugins_release(arch: &str) -> Vec<u8> {
    release(
        arch,
        &[
            "./LICENSE",
            "./bridge",
            "./host-local",
            "./loopback",
            "./portmap",
        ],
    )
}

/// Bytes that do not compress.
pub fn noise(seed: &str, size: usize) -> Vec<u8> {
    let block = |index: usize| hex::decode(sha256(format!("{seed} {index}"))).unwrap();
    (0..).flat_map(block).take(size).collect()
}

/// A docker archive of one image, with a layer for each content.
pub fn image_of(name: &str, contents: &[Vec<u8>]) -> Vec<u8> {
    let layers: Vec<Vec<u8>> = contents
        .iter()
        .map(|content| tar(&[("data".into(), content.clone())]))
        .collect();
    let ids: Vec<String> = layers
        .iter()
        .map(|layer| format!("sha256:{}", sha256(layer)))
        .collect();
    let config = json!({ "architecture": "amd64", "os": "linux", "rootfs": { "type": "layers", "diff_ids": ids } });
    let mut files: Vec<_> = layers
        .into_iter()
        .map(|layer| (format!("{}/layer.tar", sha256(&layer)), layer))
        .collect();
    let paths: Vec<&String> = files.iter().map(|(path, _)| path).collect();
    let manifest = json!([{ "Config": "config.json", "RepoTags": [name], "Layers": paths }]);
    files.push(("config.json".into(), config.to_string().into_bytes()));
    files.push(("manifest.json".into(), manifest.to_string().into_bytes()));
    tar(&files)
}

/// A layer with one file, which says `layer of NAME`.
fn layer(name: &str) -> Vec<u8> {
    tar(&[("note".into(), format!("layer of {name}").into_bytes())])
}

fn config(arch: &str, layer: &[u8]) -> Vec<u8> {
    let rootfs = json!({ "type": "layers", "diff_ids": [format!("sha256:{}", sha256(layer))] });
    let config = json!({ "architecture": arch, "os": "linux", "rootfs": rootfs });
    config.to_string().into_bytes()
}

/// A docker archive in which each image has one layer.
pub fn images(arch: &str, names: &[&str]) -> Vec<u8> {
    let mut files = Vec::new();
    let mut manifest = Vec::new();
    for name in names {
        let layer = layer(name);
        let config = config(arch, &layer);
        let layer_path = format!("{}/layer.tar", sha256(&layer));
        let config_path = format!("{}.json", sha256(&config));
        manifest.push(json!({ "Config": config_path, "RepoTags": [name], "Layers": [layer_path] }));
        files.push((config_path, config));
        files.push((layer_path, layer));
    }
    files.push((
        "manifest.json".into(),
        json!(manifest).to_string().into_bytes(),
    ));
    tar(&files)
}

/// An OCI archive in which each image is an index of these architectures, each with one layer.
pub fn oci_images(arches: &[&str], names: &[&str]) -> Vec<u8> {
    let mut files = Vec::new();
    let mut add_blob = |kind: &str, bytes: Vec<u8>| {
        let descriptor = json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"),
            "digest": format!("sha256:{}", sha256(&bytes)),
            "size": bytes.len(),
        });
        files.push((format!("blobs/sha256/{}", sha256(&bytes)), bytes));
        descriptor
    };
    let mut images = Vec::new();
    for name in names {
        let mut platforms = Vec::new();
        for arch in arches {
            let layer = layer(&format!("{name} for {arch}"));
            let manifest = json!({
                "schemaVersion": 2,
                "config": add_blob("config.v1+json", config(arch, &layer)),
                "layers": [add_blob("layer.v1.tar", layer)],
            });
            let mut platform = add_blob("manifest.v1+json", manifest.to_string().into_bytes());
            platform["platform"] = json!({ "os": "linux", "architecture": arch });
            platforms.push(platform);
        }
        let index = json!({ "schemaVersion": 2, "manifests": platforms });
        let mut image = add_blob("index.v1+json", index.to_string().into_bytes());
        image["annotations"] = json!({ "io.containerd.image.name": name });
        images.push(image);
    }
    for (name, content) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        (
            "index.json",
            json!({ "schemaVersion": 2, "manifests": images }),
        ),
    ] {
        files.push((name.into(), content.to_string().into_bytes()));
    }
    tar(&files)
}

pub fn untar(archive: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(archive).entries().unwrap() {
        let mut entry = entry.unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        files.push((entry.path().unwrap().display().to_string(), bytes));
    }
    files
}

/// One image whose index lists several platforms, as a registry holds it.
pub struct IndexedImage {
    /// By their digests.
    pub blobs: BTreeMap<String, Vec<u8>>,
    pub descriptor: Json,
}

impl IndexedImage {
    /// Each is `os/arch[/variant]`, and its layer says `layer of` that. After a `?`, only the
    /// configuration states the platform.
    pub fn new(platforms: &[&str]) -> Self {
        let mut blobs = BTreeMap::new();
        let mut add = |kind: &str, bytes: Vec<u8>| {
            let (digest, size) = (format!("sha256:{}", sha256(&bytes)), bytes.len());
            blobs.insert(digest.clone(), bytes);
            json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size })
        };
        let mut entries = Vec::new();
        for name in platforms {
            let fields = ["os", "architecture", "variant"].into_iter();
            let platform: Json = fields
                .zip(name.trim_start_matches('?').split('/'))
                .collect();
            let (layer, mut config) = (layer(name), platform.clone());
            config["rootfs"] =
                json!({ "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))] });
            let manifest = json!({
                "schemaVersion": 2,
                "config": add("config.v1+json", config.to_string().into_bytes()),
                "layers": [add("layer.v1.tar", layer)],
            });
            let mut entry = add("manifest.v1+json", manifest.to_string().into_bytes());
            if !name.starts_with('?') {
                entry["platform"] = platform;
            }
            entries.push(entry);
        }
        let index = json!({ "schemaVersion": 2, "manifests": entries });
        let descriptor = add("index.v1+json", index.to_string().into_bytes());
        Self { blobs, descriptor }
    }

    pub fn digest(&self) -> &str {
        self.descriptor["digest"].as_str().unwrap()
    }

    /// As a tool leaves it that saves only some platforms.
    pub fn without_entry(mut self, position: usize) -> Self {
        let index: Json = serde_json::from_slice(&self.blobs[self.digest()]).unwrap();
        self.blobs
            .remove(index["manifests"][position]["digest"].as_str().unwrap());
        self
    }

    pub fn archive(&self, name: Option<&str>) -> Vec<u8> {
        let mut descriptor = self.descriptor.clone();
        if let Some(name) = name {
            descriptor["annotations"] = json!({ "io.containerd.image.name": name });
        }
        let index = json!({ "schemaVersion": 2, "manifests": [descriptor] });
        let mut files = vec![
            ("index.json".into(), index.to_string().into_bytes()),
            (
                "oci-layout".into(),
                br#"{"imageLayoutVersion":"1.0.0"}"#.into(),
            ),
        ];
        for (digest, bytes) in &self.blobs {
            files.push((format!("blobs/{}", digest.replace(':', "/")), bytes.clone()));
        }
        tar(&files)
    }

    /// A registry that has it under every name.
    pub fn serve(self) -> Server {
        Server::start(move |path, _| {
            let blob = self.blobs.get(path.rsplit('/').next().unwrap());
            (
                200,
                String::new(),
                blob.unwrap_or(&self.blobs[self.digest()]).clone(),
            )
        })
    }
}
