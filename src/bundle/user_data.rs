//! A node or pool archive as first-boot user data.

use std::io::Write;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use flate2::{Compression, GzBuilder};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value as Json, json};

use super::Bundle;

/// This mark goes into the gzip header of a packed Ignition config, to tell it from one that Butane has packed.
const MARK: &[u8] = b"kubebale";
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'/')
    .remove(b'=');

struct File<'a> {
    path: String,
    mode: u32,
    bytes: &'a [u8],
}

/// Whether a file starts like the user data that this module writes.
pub fn is_exported(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    (text.starts_with("#cloud-config\nruncmd:") && text.contains("kubebale.target"))
        || text.starts_with(r#"{"ignition":{"version":"3.3.0"},"storage":{"files":[{"contents":"#)
        || is_packed(&text)
}

fn is_packed(text: &str) -> bool {
    const START: &str =
        r#"{"ignition":{"config":{"replace":{"compression":"gzip","source":"data:;base64,"#;
    /// The ten fixed bytes of the header and the mark are this long in base64.
    const HEADER: usize = 24;
    let header = text.strip_prefix(START).and_then(|rest| rest.get(..HEADER));
    header.is_some_and(|it| {
        BASE64_STANDARD
            .decode(it)
            .is_ok_and(|it| it.ends_with(MARK))
    })
}

/// The manifest comes first, as in the archive.
fn files(bundle: &Bundle) -> Result<Vec<File<'_>>> {
    let mut files = vec![File {
        path: format!("/{}", bundle.manifest.path()),
        mode: bundle.manifest.mode(),
        bytes: &bundle.manifest_bytes,
    }];
    for entry in &bundle.manifest.files {
        let bytes = bundle
            .files
            .get(&entry.path)
            .context("only a node or pool archive can be exported")?;
        files.push(File {
            path: format!("/{}", entry.path),
            mode: entry.mode(),
            bytes,
        });
    }
    Ok(files)
}

/// Encodes bytes in base64, after gzip if that makes them smaller. Also returns whether gzip was used.
fn encode(bytes: &[u8]) -> Result<(bool, String)> {
    // This encoder's header holds no name or time, so the output is reproducible.
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes)?;
    let packed = encoder.finish()?;
    let is_gzip = packed.len() < bytes.len();
    Ok((
        is_gzip,
        BASE64_STANDARD.encode(if is_gzip { &packed } else { bytes }),
    ))
}

pub fn cloud_init(bundle: &Bundle) -> Result<String> {
    let entry = |file: &File<'_>| {
        let (is_gzip, base64) = encode(file.bytes)?;
        let (encoding, permissions) = (
            if is_gzip { "gz+b64" } else { "b64" },
            format!("{:04o}", file.mode),
        );
        Ok(
            json!({ "path": file.path, "permissions": permissions, "encoding": encoding, "content": base64 }),
        )
    };
    let entries: Vec<Json> = files(bundle)?.iter().map(entry).collect::<Result<_>>()?;
    let config = json!({
        "write_files": entries,
        // This runs inside cloud-final.service, so waiting for a unit that is ordered after it would never end.
        "runcmd": [["systemctl", "daemon-reload"], ["systemctl", "--no-block", "restart", "containerd", "kubebale.target"]],
    });
    Ok(format!(
        "#cloud-config\n{}",
        crate::format::yaml::write(&[config])?
    ))
}

/// Ignition runs before systemd reads any unit, so the base starts the node unaided. A config is packed only if it is
/// over the limit, since other tools can then no longer read or edit its files.
pub fn ignition(bundle: &Bundle, limit: Option<usize>) -> Result<String> {
    let plain = ignition_config(bundle, |bytes| {
        let (is_gzip, base64) = encode(bytes)?;
        let mut contents = json!({ "source": format!("data:;base64,{base64}") });
        if is_gzip {
            contents["compression"] = "gzip".into();
        }
        Ok(contents)
    })?;
    if limit.is_none_or(|limit| plain.len() <= limit) {
        return Ok(plain);
    }
    let packed = packed_ignition(bundle)?;
    Ok(std::cmp::min_by_key(plain, packed, String::len))
}

/// Writes a config that holds the real one, compressed, as its replacement. The files are plain text in the real one,
/// so gzip finds what they share.
fn packed_ignition(bundle: &Bundle) -> Result<String> {
    let inner = ignition_config(bundle, |bytes| {
        Ok(json!({ "source": format!("data:,{}", percent_encode(bytes, ESCAPED_IN_URL)) }))
    })?;
    let mut encoder = GzBuilder::new()
        .comment(MARK)
        .write(Vec::new(), Compression::best());
    encoder.write_all(inner.as_bytes())?;
    let source = format!("data:;base64,{}", BASE64_STANDARD.encode(encoder.finish()?));
    let config = json!({ "replace": { "compression": "gzip", "source": source } });
    Ok(format!(
        "{}\n",
        json!({ "ignition": { "config": config, "version": "3.3.0" } })
    ))
}

fn ignition_config(bundle: &Bundle, contents: impl Fn(&[u8]) -> Result<Json>) -> Result<String> {
    let entry = |file: &File<'_>| {
        let contents = contents(file.bytes)?;
        Ok(json!({ "path": file.path, "mode": file.mode, "overwrite": true, "contents": contents }))
    };
    let files: Vec<Json> = files(bundle)?.iter().map(entry).collect::<Result<_>>()?;
    Ok(format!(
        "{}\n",
        json!({ "ignition": { "version": "3.3.0" }, "storage": { "files": files } })
    ))
}
