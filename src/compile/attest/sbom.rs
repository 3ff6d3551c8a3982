//! A CycloneDX 1.5 bill of what a result installs.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::document::Document;
use super::inventory::Inventory;
use super::purl;
use crate::compile::payload::Program;
use crate::compile::plan::NamedImage;
use crate::model::{ImageRef, is_sha256};
use crate::spec::{Audience, Chart, Cluster, Image, Upstream, version_in};
use crate::store::ChartPin;

const KUBERNETES: &str = "k8s.io/kubernetes";

pub fn sbom(inventory: &Inventory<'_>) -> Document {
    let cluster = inventory.checked.plan.context.cluster;
    let in_use = inventory.checked.plan.images();
    let mut components = projects(cluster, &in_use);
    for ((name, sha256), (program, bases)) in &inventory.programs {
        let (version, purl) = identify(cluster, program, sha256);
        components.push(with_holders(
            component("application", name, &version, &purl),
            sha256,
            bases,
        ));
    }
    components.extend(images(inventory, &in_use));
    components.extend(
        inventory
            .charts()
            .map(|(chart, pin)| chart_component(chart, pin)),
    );
    let release = cluster.release.as_ref().map(ToString::to_string);
    let version = release.unwrap_or(cluster.version.to_string());
    let document = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "component": { "type": "platform", "name": cluster.name.to_string(), "version": version },
            "tools": { "components": [{ "type": "application", "name": "kubebale", "version": crate::VERSION }] },
        },
        "components": components,
    });
    Document::new(&cluster.name, "sbom", "cdx.json", &document)
}

fn component(kind: &str, name: &str, version: &str, purl: &str) -> Json {
    json!({ "type": kind, "bom-ref": name, "name": name, "version": version, "purl": purl })
}

/// A chart without a pin has the name and version that the spec gives.
fn chart_component(chart: &Chart, pin: Option<&ChartPin>) -> Json {
    let name = pin.map(|pin| &pin.name).or(chart.chart.as_ref());
    let name = name.unwrap_or(&chart.name);
    let version = pin.map(|pin| &*pin.version).or(chart.version.as_deref());
    let place = chart.place();
    let url = place.split(' ').next().filter(|url| url.contains("://"));
    let purl = purl::of("helm", name, version, &[("repository_url", url)]);
    let mut component = json!({ "type": "application", "bom-ref": format!("chart:{}", chart.name), "name": name, "purl": purl });
    if let Some(version) = version {
        component["version"] = version.into();
    }
    component
}

/// Adds a component's hash, and the bases that hold it.
fn with_holders(mut component: Json, sha256: &str, bases: &BTreeSet<&str>) -> Json {
    let name = component["name"].as_str().unwrap_or_default();
    component["bom-ref"] = format!("{name}#{sha256}").into();
    component["properties"] = bases
        .iter()
        .map(|base| json!({ "name": "kubebale:output", "value": base }))
        .collect();
    if is_sha256(sha256) {
        component["hashes"] = json!([{ "alg": "SHA-256", "content": sha256 }]);
    }
    component
}

/// The projects that the built-in images run. Scanners skip an image's entry, and know these by their Go modules.
fn projects(cluster: &Cluster, in_use: &[NamedImage]) -> Vec<Json> {
    let release = cluster.version.to_string();
    let mut all = vec![component(
        "application",
        "kubernetes",
        &release,
        &purl::of_module(KUBERNETES, &release),
    )];
    for image in in_use {
        let tag = image.names.upstream.tag.as_deref();
        let Some(version) = tag.and_then(version_in).map(|version| version.to_string()) else {
            continue;
        };
        let generic = |name: &'static str| (name, purl::of("generic", name, Some(&version), &[]));
        let (name, purl) = match image.built_in {
            Some(Image::Etcd) => (
                "etcd",
                purl::of_module("go.etcd.io/etcd/server/v3", &version),
            ),
            Some(Image::Coredns) => (
                "coredns",
                purl::of_module("github.com/coredns/coredns", &version),
            ),
            Some(Image::Haproxy) => generic("haproxy"),
            Some(Image::Keepalived) => generic("keepalived"),
            _ => continue,
        };
        all.push(component("application", name, &version, &purl));
    }
    all
}

/// A program's version and package URL. If its source names no version, its hash stands for one.
fn identify(cluster: &Cluster, program: &Program, sha256: &str) -> (String, String) {
    let release = program
        .release_of
        .and_then(|upstream| cluster.runtime.get(upstream));
    if let Some((upstream, version)) =
        release.and_then(|release| Some((release.upstream, release.version.as_ref()?)))
    {
        let mut module = format!("github.com/{}", upstream.repository());
        if upstream == Upstream::Containerd && version.major >= 2 {
            module += &format!("/v{}", version.major);
        }
        return (
            version.to_string(),
            purl::of_module(&module, &version.to_string()),
        );
    }
    let named = match program.source.as_str() {
        crate::spec::THIS_PROGRAM => Some(crate::VERSION.to_owned()),
        source => version_in(source).map(|version| version.to_string()),
    };
    if ["kubeadm", "kubectl", "kubelet"].contains(&program.name.as_str()) {
        let version = named.unwrap_or_else(|| cluster.version.to_string());
        let purl = format!(
            "{}#cmd/{}",
            purl::of_module(KUBERNETES, &version),
            program.name
        );
        return (version, purl);
    }
    let version = named.unwrap_or_else(|| format!("{sha256:.12}"));
    let checksum = format!("sha256:{sha256}");
    let purl = purl::of(
        "generic",
        &program.name,
        Some(&version),
        &[("checksum", Some(&checksum))],
    );
    (version, purl)
}

/// The images in the bases, and then those that nodes pull.
fn images(inventory: &Inventory<'_>, in_use: &[NamedImage]) -> Vec<Json> {
    let describe = |name: &str, digest: Option<&str>| {
        let image: ImageRef = name.parse().ok()?;
        let digest = digest.or(image.digest.as_deref());
        let version = image.tag.as_deref().or(digest)?;
        Some(component(
            "container",
            name,
            version,
            &purl::of_image(&image, digest),
        ))
    };
    let mut all = Vec::new();
    for ((name, sha256), bases) in &inventory.images {
        let digest = is_sha256(sha256).then(|| format!("sha256:{sha256}"));
        all.extend(
            describe(name, digest.as_deref()).map(|image| with_holders(image, sha256, bases)),
        );
    }
    let is_public = inventory.checked.audience == Audience::Public
        && inventory.checked.plan.context.cluster.appliance.is_none();
    let known = in_use
        .iter()
        .filter(|image| !is_public || image.built_in.is_some());
    let names: BTreeSet<String> = known
        .map(|image| image.names.on_node.stored().to_string())
        .collect();
    for name in names
        .iter()
        .filter(|name| !inventory.images.keys().any(|(packed, _)| packed == name))
    {
        all.extend(describe(name, None));
    }
    all
}
