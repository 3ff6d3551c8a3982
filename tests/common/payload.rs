//! Small stand-ins for programs and images.

use super::{json, sha256};

pub fn program(arch: &str) -> Vec<u8> {
    [
        &b"\x7fELF\x02\x01\x01"[..],
        &[0; 11],
        &[if arch == "amd64" { 62 } else { 183 }, 0],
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
