//! A CycloneDX 1.5 bill of the payload. It has no time or serial number, so that it is reproducible.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::Payloads;
use crate::model::{ImageRef, Listing, is_sha256};
use crate::spec::Cluster;

impl Payloads {
    pub fn sbom(&self, cluster: &Cluster) -> Result<(Listing, Vec<u8>)> {
        // By type, name and hash: the bases that hold it.
        let mut found: BTreeMap<(&str, &str, String), BTreeSet<String>> = BTreeMap::new();
        for (platform, contents) in self.all() {
            for (name, entry) in &contents.binaries {
                let mut hash = Sha256::new();
                entry.stream(|bytes| {
                    hash.update(bytes);
                    Ok(())
                })?;
                let key = ("application", name.as_str(), hex::encode(hash.finalize()));
                found.entry(key).or_default().insert(platform.to_string());
            }
            for (name, sha256) in &contents.image_hashes {
                found
                    .entry(("container", name, sha256.clone()))
                    .or_default()
                    .insert(platform.to_string());
            }
        }
        let components: Json = found
            .iter()
            .map(|((kind, name, sha256), bases)| component(kind, name, sha256, bases))
            .collect();
        let name = cluster.name.to_string();
        let document = json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "version": 1,
            "metadata": {
                "component": { "type": "platform", "name": name, "version": cluster.version.to_string() },
                "tools": { "components": [{ "type": "application", "name": "kubebale", "version": crate::VERSION }] },
            },
            "components": components,
        });
        let bytes = format!("{document:#}\n").into_bytes();
        let sha256 = hex::encode(Sha256::digest(&bytes));
        let file = format!("{name}-sbom-{}.cdx.json", &sha256[..12]);
        Ok((
            Listing {
                file,
                sha256,
                size: bytes.len() as u64,
                secret: false,
                base: None,
                identity: None,
            },
            bytes,
        ))
    }
}

fn component(kind: &str, name: &str, sha256: &str, bases: &BTreeSet<String>) -> Json {
    let properties: Json = bases
        .iter()
        .map(|base| json!({ "name": "kubebale:output", "value": base }))
        .collect();
    let mut component = json!({ "type": kind, "bom-ref": format!("{name}#{sha256}"), "name": name, "properties": properties });
    if is_sha256(sha256) {
        component["hashes"] = json!([{ "alg": "SHA-256", "content": sha256 }]);
    }
    if let Some(tag) = name
        .parse::<ImageRef>()
        .ok()
        .filter(|_| kind == "container")
        .and_then(|image| image.tag)
    {
        component["version"] = tag.into();
    }
    component
}
