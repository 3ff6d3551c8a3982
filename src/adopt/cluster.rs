//! Carries over what concerns the whole cluster: its name, version, network, keys and images.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value as Json;

use super::draft::Draft;
use super::fields::Fields;
use super::source::Source;
use crate::catalog::Catalog;
use crate::model::{Name, Version};

const UPSTREAM: &str = "registry.k8s.io";

pub struct Facts {
    pub domain: String,
    pub has_pod_range: bool,
    pub certificates_dir: String,
    /// kubeadm's `clusterName`, if the spec's name differs.
    pub old_name: Option<String>,
}

pub fn carry(draft: &mut Draft, config: &mut Fields, pki: &str) -> Result<Facts> {
    let version = config.text("kubernetesVersion");
    let version = version.and_then(|text| text.trim_start_matches('v').parse::<Version>().ok());
    let version = version.context(
        "kubernetesVersion is not an exact version from 1.29.0 on: set it to the one that runs, as in v1.34.3",
    )?;
    draft.set(&["cluster", "kubernetes"], version.to_string());
    let old_name = name(draft, config);
    draft.set_some(
        &["cluster", "endpoint"],
        config.text("controlPlaneEndpoint"),
    );
    draft.set_list(&["api-server", "sans"], config.texts("apiServer.certSANs"));
    let domain = config
        .text("networking.dnsDomain")
        .unwrap_or("cluster.local".into());
    draft.set(&["cluster", "domain"], &*domain);

    let (pods, services) = (
        config.text("networking.podSubnet"),
        config.text("networking.serviceSubnet"),
    );
    let ranges = |text: &String| {
        text.split(',')
            .map(|range| range.trim().to_owned())
            .collect::<Vec<_>>()
    };
    draft.set_some(&["network", "pods"], pods.as_ref().map(ranges));
    draft.set_some(&["network", "services"], services.as_ref().map(ranges));
    draft.set(&["network", "cni"], "none");
    if pods.is_none() {
        draft.set(&["kube-proxy", "config", "clusterCIDR"], "");
        draft.changes.push(
            "there is no podSubnet, so nodes get no ranges: set `network.pods` to the plugin's"
                .into(),
        );
    }

    keys(draft, config, pki);
    images(draft, config, version);
    Ok(Facts {
        domain,
        has_pod_range: pods.is_some(),
        certificates_dir: pki.to_owned(),
        old_name,
    })
}

/// Sets the cluster's name. kubeadm takes any text as a name, so this returns the old name if the spec needs a
/// different one.
fn name(draft: &mut Draft, config: &mut Fields) -> Option<String> {
    const DEFAULT: &str = "kubernetes";
    let given = config.text("clusterName").unwrap_or(DEFAULT.into());
    if given.parse::<Name>().is_ok() {
        draft.set(&["cluster", "name"], given);
        return None;
    }
    let words: Vec<&str> = given
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let mut joined = words.join("-").to_lowercase();
    joined.truncate(63);
    let name = if joined.is_empty() {
        DEFAULT
    } else {
        joined.trim_end_matches('-')
    };
    draft.set(&["cluster", "name"], name);
    draft.changes.push(format!(
        "the cluster is named {name}, since {given:?} is not a valid name"
    ));
    Some(given)
}

fn keys(draft: &mut Draft, config: &mut Fields, pki: &str) {
    let mut authorities = vec![("kubernetes", "ca"), ("front-proxy", "front-proxy-ca")];
    if config.get("etcd.external").is_object() {
        draft.set(
            &["etcd", "external", "endpoints"],
            config.texts("etcd.external.endpoints"),
        );
        for (key, name) in [
            ("ca", "ca.crt"),
            ("cert", "client.crt"),
            ("key", "client.key"),
        ] {
            if let Some(path) = config.text(&format!("etcd.external.{key}File")) {
                let source = Source::of(Path::new(&path), pki);
                draft.copy(
                    &["etcd", "external", key],
                    source,
                    &format!("pki/external-etcd/{name}"),
                );
            }
        }
    } else {
        authorities.push(("etcd", "etcd/ca"));
        draft.set_some(&["etcd", "data-dir"], config.text("etcd.local.dataDir"));
        let note = "etcd's members are the nodes, by name and address: name every control-plane node before `init`";
        draft.changes.push(note.into());
    }
    let mut copy = |path: &[&str], name: String| {
        draft.copy(path, Source::Pki((&name).into()), &format!("pki/{name}"))
    };
    for (ca, stem) in authorities {
        copy(&["pki", "ca", ca, "cert"], format!("{stem}.crt"));
        copy(&["pki", "ca", ca, "key"], format!("{stem}.key"));
    }
    copy(&["pki", "service-account-key"], "sa.key".into());
    let hours = |json: &Json| {
        let period: jiff::SignedDuration = json.as_str()?.parse().ok()?;
        (period.as_secs() % 3600 == 0).then(|| format!("{}h", period.as_hours()))
    };
    draft.set_some(
        &["pki", "cert-validity"],
        config.take("certificateValidityPeriod", hours),
    );
}

fn images(draft: &mut Draft, config: &mut Fields, version: Version) {
    let defaults = Catalog::built_in(version.minor).default_images(version);
    let registry = config
        .text("imageRepository")
        .filter(|registry| registry != UPSTREAM);
    draft.set_some(&["images", "registry"], registry.as_deref());
    for (key, path, default) in [
        ("etcd", "etcd.local", defaults.etcd),
        ("coredns", "dns", defaults.coredns),
    ] {
        let given = config.text(&format!("{path}.imageRepository"));
        if let Some((given, registry)) = given.as_ref().zip(registry.as_ref())
            && !format!("{given}/").starts_with(&format!("{registry}/"))
        {
            draft.changes.push(format!(
                "nodes pull {key} from {registry}, and no longer from {given}"
            ));
        }
        // kubeadm keeps CoreDNS in a folder of its own only in the upstream registry.
        let upstream = if key == "coredns" {
            format!("{UPSTREAM}/coredns")
        } else {
            UPSTREAM.into()
        };
        let repository = given
            .or(registry.clone())
            .filter(|given| given != UPSTREAM)
            .unwrap_or(upstream.clone());
        let tag = config.text(&format!("{path}.imageTag"));
        if key == "etcd" && tag.is_none() && config.get("etcd.external").is_null() {
            draft.changes.push(format!("etcd gets the tag {default}, which may be later than kubeadm's: nodes must be able to pull it"));
        }
        if tag.is_some() || repository != upstream {
            draft.set(
                &["images", key],
                format!("{repository}/{key}:{}", tag.unwrap_or(default)),
            );
        }
    }
    if config.take("dns.disabled", Json::as_bool) == Some(true) {
        draft.set(&["network", "dns"], "none");
    }
}
