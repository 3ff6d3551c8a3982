//! An in-toto statement with SLSA provenance: each output and each input, by digest.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use super::document::Document;
use super::inventory::Inventory;
use super::purl;
use crate::compile::{Built, Loaded};
use crate::model::{Index, is_sha256};
use crate::report::Source;
use crate::spec::ASSIGNMENT;
use crate::sys::{disk, sha256, stat_cache};

/// docs/guides/shipping.md defines this build type.
const BUILD_TYPE: &str = "urn:kubebale:build:1";

/// `index` has every other file of the result. A public build has no `built`.
pub fn provenance(
    loaded: &Loaded,
    inventory: &Inventory<'_>,
    built: Option<&Built<'_>>,
    index: &Index,
) -> Result<Document> {
    let mut inputs = specs(loaded);
    // A public result is the same for any lock: the pins that it uses are among the payload's digests.
    if let Some(built) = built {
        inputs.push(lock(inventory, built)?);
    }
    if !loaded.left_files_unread() {
        inputs.extend(charts(inventory, built)?);
    }
    inputs.extend(attachments(loaded, built)?);
    inputs.extend(payload(inventory)?);
    let inputs: BTreeMap<String, Json> = inputs
        .into_iter()
        .map(|input| (format!("{}{input}", input["name"]), input))
        .collect();

    let subjects = index
        .listings()
        .map(|listing| json!({ "name": listing.file, "digest": { "sha256": listing.sha256 } }));
    let mut parameters = json!({ "set": index.set, "public": built.is_none() });
    if let Some(release) = &index.release {
        parameters["release"] = release.to_string().into();
    }
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects.collect::<Json>(),
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": BUILD_TYPE,
                "externalParameters": parameters,
                "resolvedDependencies": inputs.into_values().collect::<Json>(),
            },
            "runDetails": { "builder": { "id": "urn:kubebale", "version": { "kubebale": crate::VERSION } } },
        },
    });
    Ok(Document::new(
        &index.cluster,
        "provenance",
        "intoto.json",
        &statement,
    ))
}

/// An input is named without its folder, which depends on where the build runs.
fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn input(path: &Path, algorithm: &str, digest: &str) -> Json {
    json!({ "name": file_name(path), "digest": { algorithm: digest } })
}

/// A chart's pin without a salt can confirm a guess at a secret. So can the plain hash of a lock that has such a pin,
/// since the rest of the lock is public. That lock gets a keyed digest.
fn lock(inventory: &Inventory<'_>, built: &Built<'_>) -> Result<Json> {
    let lock = inventory.checked.plan.context.lock.as_built();
    let (name, text) = (Path::new("lock"), lock.to_text()?);
    let mut pins = lock.inputs.charts.values();
    Ok(if pins.any(|pin| pin.salted.is_none()) {
        input(name, "kubebaleHmac", &built.checksum(text.as_bytes())?)
    } else {
        input(name, "sha256", &sha256(text))
    })
}

fn charts(inventory: &Inventory<'_>, built: Option<&Built<'_>>) -> Result<Vec<Json>> {
    let mut all = Vec::new();
    for (chart, pin) in inventory.charts() {
        let Some(pin) = pin else { continue };
        let digest = match (&pin.archive, built) {
            (Some(archive), _) => json!({ "sha256": archive.trim_start_matches("sha256:") }),
            // A local chart has no archive, so the digest of its objects stands for it.
            (None, Some(built)) => {
                json!({ "kubebaleHmac": built.checksum(pin.digest.as_bytes())? })
            }
            // A public build has no key, and an appliance's base holds the objects themselves.
            (None, None) => continue,
        };
        let uri = purl::of("helm", &pin.name, Some(&pin.version), &[]);
        all.push(json!({ "name": format!("chart:{}", chart.name), "uri": uri, "digest": digest }));
    }
    Ok(all)
}

/// A secret can be guessed from a hash, so a spec that has one is hashed without it.
fn specs(loaded: &Loaded) -> Vec<Json> {
    let describe = |(index, source): (usize, &Source)| {
        // No byte of a result depends on what the spec's own file is called.
        let name = if index == 0 { "spec" } else { &source.name };
        let mut spec = input(Path::new(name), "sha256", &sha256(source.without_secrets()));
        if source.without_secrets() != source.text {
            spec["annotations"] = json!({ "redacted": true });
        }
        spec
    };
    let sources = (0..loaded.sources.count()).map(|index| loaded.sources.get(index));
    sources
        .filter(|source| source.name != ASSIGNMENT)
        .enumerate()
        .map(describe)
        .collect()
}

/// A file that may hold a secret gets a keyed digest, since a secret can be guessed from a plain hash.
fn attachments(loaded: &Loaded, built: Option<&Built<'_>>) -> Result<Vec<Json>> {
    let mut all = Vec::new();
    for (path, file) in &loaded.attached {
        let text = disk::text(&file.bytes).ok();
        let content = text.as_deref().map_or(&file.bytes[..], str::as_bytes);
        // A file of values may have objects in it, and so look like a manifest.
        let charts = loaded.cluster.charts.iter();
        let mut values = charts.filter_map(|chart| chart.values.given()).flatten();
        let is_values = values.any(|values| values.as_bytes() == content);
        // An appliance's public build reads values, and its image holds only what the chart makes of them.
        if is_values && built.is_none() && !loaded.left_files_unread() {
            continue;
        }
        let is_public = file.is_public && !is_values;
        all.push(match built.filter(|_| !is_public) {
            Some(built) => input(path, "kubebaleHmac", &built.checksum(content)?),
            None => input(path, "sha256", &sha256(content)),
        });
    }
    Ok(all)
}

fn payload(inventory: &Inventory<'_>) -> Result<Vec<Json>> {
    let file = |name: &str, source: &str, sha256: &str| {
        let mut file = input(Path::new(name), "sha256", sha256);
        // A query may hold a token.
        if let Some(url) = source.split('?').next().filter(|url| url.contains("://")) {
            file["uri"] = url.into();
        }
        file
    };
    let mut all = Vec::new();
    for ((name, sha256), (program, _)) in &inventory.programs {
        if program.release_of.is_none() {
            all.push(file(name, &program.source, sha256));
        }
    }
    let releases: BTreeMap<_, _> = inventory
        .checked
        .payload()
        .all()
        .flat_map(|(_, contents)| &contents.release_files)
        .collect();
    for (source, path) in releases {
        let sha256 =
            stat_cache::sha256_of(path).with_context(|| format!("cannot read {source}"))?;
        all.push(file(
            source.split('?').next().unwrap_or(source),
            source,
            &sha256,
        ));
    }
    for (name, sha256) in inventory
        .images
        .keys()
        .filter(|(_, sha256)| is_sha256(sha256))
    {
        let uri = name
            .parse()
            .ok()
            .map(|image| purl::of_image(&image, Some(&format!("sha256:{sha256}"))));
        all.push(json!({ "name": name, "uri": uri, "digest": { "sha256": sha256 } }));
    }
    Ok(all)
}
