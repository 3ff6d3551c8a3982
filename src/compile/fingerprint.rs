//! Gives two machines of different clusters the same fingerprint if a program would treat their files alike.
//!
//! The two may differ in their keys, and in the names and addresses that kubebale itself has written, because the
//! rules check those for every spec. A name or address in a user's value, file or template counts as it is written,
//! since a program may accept one site's and refuse another's.

use std::net::IpAddr;

use anyhow::Result;
use regex::{Captures, Regex};
use serde_json::Value as Json;

use super::plan::{Content, File, KeyRef};
use super::{Loaded, Subject};
use crate::model::{Entry, FileTree, Host, layout};
use crate::spec::{Cluster, Data, Value};
use crate::sys::sha256;

/// A longer name counts as it is written, because it may exceed the length limit of a label that it is part of.
const LONGEST_PLAIN_NAME: usize = 40;

/// The names and addresses that tell a cluster from another.
pub struct Identifiers {
    /// Each name or address with its stand-in, which keeps the differences that a program may act on.
    words: Vec<(String, String)>,
    pattern: Option<Regex>,
}

impl Identifiers {
    fn of(cluster: &Cluster) -> Self {
        let mut hosts = vec![Host::Name(cluster.name.to_string())];
        for machine in &cluster.machines {
            hosts.push(Host::Name(machine.name.to_string()));
            let addresses = machine
                .node()
                .into_iter()
                .flat_map(|it| it.addresses.iter());
            hosts.extend(addresses.map(|address| Host::Address(*address)));
        }
        hosts.push(cluster.endpoint.host.clone());
        hosts.extend(cluster.vip.iter().map(|vip| Host::Address(*vip.address)));
        let stand_in = |(position, host): (usize, &Host)| {
            Some((host.to_string(), format!("\0{}{position}\0", kind(host)?)))
        };
        let words: Vec<_> = hosts.iter().enumerate().filter_map(stand_in).collect();
        let mut escaped: Vec<String> = words.iter().map(|(it, _)| regex::escape(it)).collect();
        escaped.sort_by_key(|word| std::cmp::Reverse(word.len()));
        let pattern = Regex::new(&format!(r"(?-u:\b)(?:{})(?-u:\b)", escaped.join("|")));
        Self {
            pattern: pattern.ok().filter(|_| !words.is_empty()),
            words,
        }
    }

    fn are_in(&self, text: &str) -> bool {
        self.pattern.as_ref().is_some_and(|it| it.is_match(text))
    }

    fn replace(&self, text: &str) -> String {
        let Some(pattern) = &self.pattern else {
            return text.to_owned();
        };
        let stand_in = |found: &Captures<'_>| {
            let known = self.words.iter().find(|(word, _)| *word == found[0]);
            known.map_or(found[0].to_owned(), |(_, stand_in)| stand_in.clone())
        };
        pattern.replace_all(text, stand_in).into_owned()
    }

    /// Whether a message about this cluster mentions no name or address in which the other cluster differs.
    pub fn says_the_same_of(&self, other: &Self, text: &str) -> bool {
        let mut differing = self.words.iter().filter(|it| !other.words.contains(it));
        !differing.any(|(word, _)| text.contains(word))
    }
}

/// Classifies a host. Returns `None` for one that programs may treat specially, such as a loopback address.
fn kind(host: &Host) -> Option<&'static str> {
    match host {
        Host::Name(name) => {
            let is_plain = name.starts_with(|it: char| it.is_ascii_lowercase())
                && name.len() <= LONGEST_PLAIN_NAME
                && name != "localhost";
            is_plain.then(|| if name.contains('.') { "domain" } else { "name" })
        }
        Host::Address(it) if it.is_loopback() || it.is_multicast() || it.is_unspecified() => None,
        Host::Address(IpAddr::V4(it)) => {
            (!it.is_link_local() && it.octets()[0] < 240).then_some("v4")
        }
        Host::Address(IpAddr::V6(it)) => (!it.is_unicast_link_local()).then_some("v6"),
    }
}

pub struct Fingerprints {
    pub words: Identifiers,
    /// The user's values and the hashes of the user's files that hold a name or address of the cluster, or an
    /// imported key.
    given: String,
}

impl Loaded {
    pub fn fingerprints(&self) -> Fingerprints {
        let words = Identifiers::of(&self.cluster);
        let mut given = Vec::new();
        for layer in [&self.layers.files, &self.layers.overrides] {
            add_mentions(layer, &mut Vec::new(), &words, &mut given);
        }
        let has_imported_keys = !self
            .cluster
            .pki
            .signers
            .values()
            .all(|it| it.current.is_derived());
        for file in self.attached.values() {
            let text = String::from_utf8_lossy(&file.bytes);
            if has_imported_keys || words.are_in(&without_comments(&text)) {
                given.push(sha256(&file.bytes));
            }
        }
        given.sort();
        Fingerprints {
            words,
            given: given.join("\n"),
        }
    }
}

fn add_mentions<'a>(
    value: &'a Value,
    path: &mut Vec<&'a str>,
    words: &Identifiers,
    found: &mut Vec<String>,
) {
    match path[..] {
        // These keys define the names and addresses, or reach no program.
        ["cluster", "name" | "endpoint"]
        | ["vip", "address"]
        | ["nodes" | "pools", _, "address" | "ssh" | "recipient"]
        | ["payload" | "image-sets"] => return,
        // A chart's objects count as they stand.
        ["charts"] => return,
        _ => {}
    }
    if let Data::Text(text) = &value.data
        && words.are_in(text)
    {
        found.push(format!("{} = {text}", words.replace(&path.join("."))));
    }
    for item in value.items() {
        add_mentions(item, path, words, found);
    }
    for (key, inner) in value.entries() {
        if !matches!(path[..], ["nodes" | "pools"]) && words.are_in(key) {
            found.push(format!("{}.{key}", words.replace(&path.join("."))));
        }
        path.push(key);
        add_mentions(inner, path, words, found);
        path.pop();
    }
}

fn without_comments(text: &str) -> String {
    let lines = text.lines().filter(|it| !it.trim_start().starts_with('#'));
    lines.flat_map(|line| [line, "\n"]).collect()
}

impl Fingerprints {
    /// Computes a machine's fingerprint. `files` are the machine's files together with its base's.
    pub fn of(&self, subject: Subject<'_>, files: &FileTree) -> Result<String> {
        let plan = subject.plan;
        let machine = subject.machine();
        let addresses = machine
            .node()
            .into_iter()
            .flat_map(|it| it.addresses.iter());
        let addresses: Vec<IpAddr> = addresses.map(|address| *address).collect();
        let mut generated = vec![format!("{} {addresses:?}", machine.name)];
        generated.extend(
            subject
                .kube_proxy_config()
                .map(|it| it.to_json().to_string()),
        );
        for process in plan.processes.values() {
            generated.extend(process.arguments());
            generated.extend(process.env.iter().map(|(name, it)| format!("{name}={it}")));
            generated.extend(process.volumes.values().map(|it| format!("{:?}", it.value)));
        }
        let mut parts = vec![self.given.clone()];
        parts.extend(generated.iter().map(|text| self.words.replace(text)));
        for (path, entry) in &files.0 {
            parts.push(format!("{} {:o}", self.words.replace(path), entry.mode));
            parts.push(self.content(subject, path, entry)?);
        }
        Ok(sha256(Json::from(parts).to_string()))
    }

    fn content(&self, subject: Subject<'_>, path: &str, entry: &Entry) -> Result<String> {
        let planned = subject.plan.files.get(path);
        let is_users = planned.is_some_and(|file| file.origin.span().is_some());
        let Some(File { content, .. }) = planned else {
            let pods = subject.plan.processes.keys().filter_map(|it| it.pod());
            let mut rendered = pods
                .map(layout::static_pod)
                .chain([layout::KUBELET_CONFIG, layout::KUBELET_DROP_IN].map(str::to_owned));
            return match rendered.any(|known| known == path) {
                true => self.generated_file(entry),
                // The file belongs to the base, and may come from a user's template.
                false => Ok(sha256(entry.to_bytes()?)),
            };
        };
        Ok(match content {
            Content::Key(key) => self.key(key)?,
            Content::Objects(objects, fills) => {
                let text = format!("{:#}", Json::from(objects.clone()));
                let mut text = if is_users {
                    text
                } else {
                    self.generated(&text)
                };
                for fill in fills {
                    text += &format!("\n{} {}", fill.pointer, self.key(&fill.key)?);
                }
                text
            }
            Content::Withheld => "withheld".into(),
            Content::Bytes(_) | Content::Template(..) | Content::Toml(_) if !is_users => {
                self.generated_file(entry)?
            }
            _ => sha256(entry.to_bytes()?),
        })
    }

    fn generated_file(&self, entry: &Entry) -> Result<String> {
        Ok(self.generated(&String::from_utf8_lossy(&entry.to_bytes()?)))
    }

    /// Normalizes a generated file. A pod's checksums are left out, since the files that they cover count by
    /// themselves.
    fn generated(&self, text: &str) -> String {
        let is_digest = |value: &str| {
            let digits = value.trim_matches(['"', '\'', ',']);
            digits.chars().all(|digit| digit.is_ascii_hexdigit())
        };
        let mut kept = String::new();
        for line in without_comments(text).lines() {
            kept += match line.split_once(": ") {
                Some((key, value)) if key.contains("checksum/") && is_digest(value) => key,
                _ => line,
            };
            kept += "\n";
        }
        self.words.replace(&kept)
    }

    /// Describes everything about a key or a certificate except the key material.
    fn key(&self, key: &KeyRef) -> Result<String> {
        Ok(match key {
            KeyRef::Trust(ca) => format!("trust {}", ca.name()),
            KeyRef::TrustWithParents(ca) => format!("chain {}", ca.name()),
            KeyRef::ClientTrust => "client trust".into(),
            KeyRef::Signer(ca) => format!("signer {}", ca.name()),
            KeyRef::SignerKey(ca) => format!("signer's key {}", ca.name()),
            KeyRef::Certificate(leaf) => {
                let hosts = leaf.hosts.iter().map(ToString::to_string);
                let mut hosts: Vec<String> = hosts.map(|it| self.words.replace(&it)).collect();
                hosts.sort();
                let subject = format!("{} {:?}", leaf.common_name, leaf.groups);
                let subject = self.words.replace(&subject);
                let (ca, usage, validity) = (leaf.ca.name(), leaf.usage, leaf.validity);
                format!("{subject} {hosts:?} {ca} {usage:?} {validity:?}")
            }
            KeyRef::PrivateKey(leaf) => format!("key {}", leaf.purpose),
            KeyRef::ServiceAccountKey => "service-account key".into(),
            KeyRef::ServiceAccountTrust => "service-account trust".into(),
            KeyRef::EncryptionKey(_) => "encryption key".into(),
            KeyRef::Token { .. } => "token".into(),
            KeyRef::Given(key) => key.id()?,
            KeyRef::Password(_) => "password".into(),
            KeyRef::Checksum(_) => "checksum".into(),
        })
    }
}
