//! Small stand-ins for programs and images.

use super::json;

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

/// A docker archive in which each image's only layer says `layer of NAME`.
pub fn images(arch: &str, names: &[&str]) -> Vec<u8> {
    let (mut files, mut manifest) = (Vec::new(), Vec::new());
    for (index, name) in names.iter().enumerate() {
        let (config, layer) = (format!("{index}.json"), format!("{index}/layer.tar"));
        manifest.push(json!({ "Config": config, "RepoTags": [name], "Layers": [layer] }));
        files.push((
            config,
            json!({ "architecture": arch, "os": "linux", "comment": name })
                .to_string()
                .into_bytes(),
        ));
        files.push((layer, format!("layer of {name}").into_bytes()));
    }
    files.push((
        "manifest.json".into(),
        json!(manifest).to_string().into_bytes(),
    ));
    tar(&files)
}
