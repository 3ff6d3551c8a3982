//! A node or pool archive as first-boot user data.

use std::io::Write;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::Bundle;

struct File {
    path: String,
    mode: u32,
    is_gzip: bool,
    base64: String,
}

/// Whether a file starts as those of this module do.
pub fn is_exported(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    (text.starts_with("#cloud-config\nruncmd:") && text.contains("kubebale.target"))
        || text.starts_with(r#"{"ignition":{"version":"3.3.0"},"storage":{"files":[{"contents":"#)
}

/// The manifest comes first, as in the archive.
fn files(bundle: &Bundle) -> Result<Vec<File>> {
    let mut files = vec![encode(
        &bundle.manifest.path(),
        bundle.manifest.mode(),
        &bundle.manifest_bytes,
    )?];
    for entry in &bundle.manifest.files {
        let bytes = bundle
            .files
            .get(&entry.path)
            .context("only a node or pool archive can be exported")?;
        files.push(encode(&entry.path, entry.mode(), bytes)?);
    }
    Ok(files)
}

fn encode(path: &str, mode: u32, bytes: &[u8]) -> Result<File> {
    // Its header holds no name or time.
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes)?;
    let packed = encoder.finish()?;
    let is_gzip = packed.len() < bytes.len();
    let base64 = BASE64_STANDARD.encode(if is_gzip { &packed } else { bytes });
    Ok(File {
        path: format!("/{path}"),
        mode,
        is_gzip,
        base64,
    })
}

pub fn cloud_init(bundle: &Bundle) -> Result<String> {
    let entry = |file: &File| {
        let (encoding, permissions) = (
            if file.is_gzip { "gz+b64" } else { "b64" },
            format!("{:04o}", file.mode),
        );
        json!({ "path": file.path, "permissions": permissions, "encoding": encoding, "content": file.base64 })
    };
    let config = json!({
        "write_files": files(bundle)?.iter().map(entry).collect::<Vec<_>>(),
        // This runs inside cloud-final.service, so waiting for a unit that is ordered after it would never end.
        "runcmd": [["systemctl", "daemon-reload"], ["systemctl", "--no-block", "restart", "containerd", "kubebale.target"]],
    });
    Ok(format!(
        "#cloud-config\n{}",
        crate::format::yaml::write(&[config])?
    ))
}

/// Ignition runs before systemd reads any unit, so the base starts the node unaided.
pub fn ignition(bundle: &Bundle) -> Result<String> {
    let entry = |file: &File| {
        let mut contents = json!({ "source": format!("data:;base64,{}", file.base64) });
        if file.is_gzip {
            contents["compression"] = "gzip".into();
        }
        json!({ "path": file.path, "mode": file.mode, "overwrite": true, "contents": contents })
    };
    let files: Vec<_> = files(bundle)?.iter().map(entry).collect();
    Ok(format!(
        "{}\n",
        json!({ "ignition": { "version": "3.3.0" }, "storage": { "files": files } })
    ))
}
