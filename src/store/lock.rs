//! The lock: the public facts that make builds repeatable. docs/reference/formats.md describes the file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, Result, anyhow, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pod_ranges::PodRanges;
use super::{Inputs, PinsPlace};
use crate::model::Period;
use crate::pki::RootId;
use crate::spec::{Cluster, Encryption, Etcd};

const FORMAT: i64 = 1;
const HEADER: &str = "# Written by kubebale. Keep it in git: it holds no secret, and no build can be repeated without it.\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Lock {
    format: i64,
    pub revision: u32,
    pub cluster: String,
    /// Every resource ever encrypted.
    #[serde(default)]
    pub encrypted: BTreeSet<String>,
    /// The paths of the manifests that git ignores, relative to the lock's folder.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ignored_manifests: BTreeSet<String>,
    /// The latest issue time of any name that has left, so that a name that returns gets new keys.
    pub last_dropped: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub previous_tokens: Vec<PreviousToken>,
    /// The root from which certificates are issued.
    pub root: Root,
    pub rotation: Option<Rotation>,
    /// Roots that are no longer trusted, and whose encryption keys still read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<RootId>,
    /// The ids of imported and certified CAs, and of an imported `service-account` key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub imported: BTreeMap<String, String>,
    /// There has been a revocable user. The API server keeps its own file of client CAs from then on, so
    /// that revoking the last one restarts nothing either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub user_cas: bool,
    /// Each revocable user, and the time from which its own CA derives.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub revocable: BTreeMap<String, Timestamp>,
    pub etcd: Option<EtcdMembers>,
    #[serde(default, skip_serializing_if = "PodRanges::is_empty")]
    pub pod_ranges: PodRanges,
    /// If this is set, `inputs` are read from a shared file, and are no part of the lock's own text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pins: Option<PinsPlace>,
    #[serde(default, skip_serializing_if = "Inputs::is_empty")]
    pub inputs: Inputs,
    /// The issue time of each subject: `admin`, `node-NAME`, `pool-NAME`, `user-NAME` or `api-service-NAME`.
    #[serde(default)]
    pub issued: BTreeMap<String, Timestamp>,
}

/// A root secret, and the validity of the three CAs that derive from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    pub id: RootId,
    pub created: Timestamp,
    pub expires: Timestamp,
}

impl Root {
    pub fn new(id: RootId, now: Timestamp, validity: Period) -> Self {
        Self {
            id,
            created: now,
            expires: validity.after(now),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EtcdMembers {
    pub founders: BTreeSet<String>,
    /// The later members, in the order in which they join.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joiners: Vec<String>,
}

/// A pool's token from before a renewal. It stays valid until it expires, for hosts that are on their way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PreviousToken {
    pub pool: String,
    pub root: RootId,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// The last step taken: after 1, `other` is the next root, and after 2 the previous one.
    pub step: u8,
    pub other: Root,
    /// For each CA or key that moves by `next`, the id of its counterpart under `other`, or `derived`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub imported: BTreeMap<String, String>,
}

impl Lock {
    pub fn new(cluster: &Cluster, root: RootId, now: Timestamp) -> Self {
        Self {
            format: FORMAT,
            revision: 0,
            cluster: cluster.name.to_string(),
            encrypted: BTreeSet::new(),
            ignored_manifests: BTreeSet::new(),
            last_dropped: None,
            previous_tokens: Vec::new(),
            root: Root::new(root, now, *cluster.pki.ca_validity),
            rotation: None,
            retired: Vec::new(),
            imported: BTreeMap::new(),
            user_cas: false,
            revocable: BTreeMap::new(),
            etcd: None,
            pod_ranges: PodRanges::default(),
            pins: None,
            inputs: Inputs::default(),
            issued: BTreeMap::new(),
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        if has_merge_conflict(text) {
            bail!(
                "it has a merge conflict: restore the lock from one side, with `git checkout --ours` or `--theirs`: the one that has \
                 rotated, or else the one that the nodes run. Then run `kubebale build`, and repeat the other side's \
                 `renew` or `fetch`"
            );
        }
        match toml::from_str::<Self>(text) {
            // A merge can leave both, and pins that are written out must not be lost.
            Ok(lock) if lock.format == FORMAT => Ok(Self {
                pins: lock.pins.filter(|_| lock.inputs.is_empty()),
                ..lock
            }),
            other => {
                let fix = "restore the lock from git, or with `kubebale init --recover`";
                Err(parse_error(text, other.err(), fix))
            }
        }
    }

    /// Whether a text is a lock, even a damaged one.
    pub fn is_lock_text(text: &str) -> bool {
        text.contains(HEADER) || toml::from_str::<Self>(text).is_ok()
    }

    pub fn to_text(&self) -> Result<String> {
        let text = toml::to_string(&self.without_shared_pins())?;
        Ok(format!("{HEADER}{text}"))
    }

    /// The lock as a result records it. No byte of a result depends on what git ignores, on where the spec lies,
    /// or on the pins of other specs.
    pub fn as_built(&self) -> Self {
        Self {
            ignored_manifests: BTreeSet::new(),
            pins: None,
            ..self.without_shared_pins()
        }
    }

    fn without_shared_pins(&self) -> Self {
        let mut lock = self.clone();
        if lock.pins.is_some() {
            lock.inputs = Inputs::default();
        }
        lock
    }

    /// Until something is issued, no key depends on the cluster's name or the CAs' validity.
    pub fn is_unused(&self) -> bool {
        self.issued.is_empty()
    }

    /// Adds what is new in the spec and drops what has left it. Returns the changes, in words.
    pub fn follow(&mut self, cluster: &Cluster, now: Timestamp) -> Vec<String> {
        let mut changes = Vec::new();
        if self.is_unused() {
            self.cluster = cluster.name.to_string();
            self.root.expires = cluster.pki.ca_validity.after(self.root.created);
        }
        if self.follow_signers(&cluster.pki) {
            changes.push("other imported keys".into());
        }
        let is_known = |node: &str| self.issued.contains_key(&format!("node-{node}"));
        let pod_ranges = self.pod_ranges.follow(cluster, is_known);
        if self.pod_ranges != pod_ranges {
            self.pod_ranges = pod_ranges;
            changes.push("the nodes' pod ranges".into());
        }
        self.follow_revocation(cluster, now, &mut changes);
        self.follow_subjects(cluster, now, &mut changes);
        for user in cluster.users.iter().filter(|user| *user.revocable) {
            let issued = self.issue_time(&format!("user-{}", user.name));
            self.revocable
                .entry(user.name.to_string())
                .or_insert(issued);
            self.user_cas = true;
        }
        self.follow_etcd(cluster, &mut changes);
        if let Encryption::Derived(resources) = &cluster.encryption {
            let new = resources
                .iter()
                .filter(|resource| self.encrypted.insert((*resource).clone()));
            changes.extend(new.map(|resource| format!("encrypt {resource}")));
        }
        changes
    }

    /// A user who becomes revocable, or stops being so, is renewed: a CA that has gone never returns.
    fn follow_revocation(&mut self, cluster: &Cluster, now: Timestamp, changes: &mut Vec<String>) {
        let mut staying = BTreeMap::new();
        for user in &cluster.users {
            let subject = format!("user-{}", user.name);
            let since = self.revocable.get(&*user.name);
            if since.is_some() == *user.revocable {
                staying.extend(since.map(|since| (user.name.to_string(), *since)));
            } else if let Some(issued) = self.issued.get_mut(&subject) {
                *issued = later_than(*issued, now);
                changes.push(format!("renew {subject}"));
            }
        }
        self.revocable = staying;
    }

    fn follow_subjects(&mut self, cluster: &Cluster, now: Timestamp, changes: &mut Vec<String>) {
        let subjects: BTreeSet<String> = (cluster.machines.iter().map(|machine| machine.output()))
            .chain(
                cluster
                    .users
                    .iter()
                    .map(|user| format!("user-{}", user.name)),
            )
            .chain(
                cluster
                    .api_services
                    .iter()
                    .map(|service| format!("api-service-{}", service.name)),
            )
            .chain(["admin".to_owned()])
            .collect();
        let time = self
            .last_dropped
            .map_or(now, |dropped| later_than(dropped, now));
        for (subject, issued) in self
            .issued
            .extract_if(.., |subject, _| !subjects.contains(subject))
        {
            self.last_dropped = self.last_dropped.max(Some(issued));
            changes.push(format!("drop {subject}"));
        }
        self.previous_tokens
            .retain(|token| subjects.contains(&format!("pool-{}", token.pool)));
        for subject in subjects {
            self.issued.entry(subject).or_insert_with_key(|subject| {
                changes.push(format!("add {subject}"));
                time
            });
        }
    }

    fn follow_etcd(&mut self, cluster: &Cluster, changes: &mut Vec<String>) {
        let Etcd::Stacked { founders } = &cluster.etcd else {
            return;
        };
        let servers: BTreeSet<String> = cluster
            .control_plane()
            .map(|(machine, _)| machine.name.to_string())
            .collect();
        let mut members = self.etcd.clone().unwrap_or(EtcdMembers {
            founders: servers.clone(),
            joiners: Vec::new(),
        });
        if let Some(founders) = founders {
            members.founders = founders.iter().map(|name| name.value.clone()).collect();
        }
        members.founders.retain(|name| servers.contains(name));
        members
            .joiners
            .retain(|name| servers.contains(name) && !members.founders.contains(name));
        let new: Vec<String> = servers
            .into_iter()
            .filter(|name| !members.founders.contains(name) && !members.joiners.contains(name))
            .collect();
        changes.extend(
            new.iter()
                .map(|name| format!("{name} joins the running etcd")),
        );
        members.joiners.extend(new);
        if self.etcd.as_ref() != Some(&members) {
            let founders: Vec<&str> = members.founders.iter().map(String::as_str).collect();
            changes.push(format!("etcd's founders are [{}]", founders.join(", ")));
            self.etcd = Some(members);
        }
    }

    pub fn issue_time(&self, subject: &str) -> Timestamp {
        self.issued
            .get(subject)
            .copied()
            .unwrap_or(self.root.created)
    }

    /// The roots whose CAs and service-account keys are trusted, the issuing one first.
    pub fn trusted_roots(&self) -> impl Iterator<Item = &Root> {
        std::iter::once(&self.root).chain(self.rotation.iter().map(|rotation| &rotation.other))
    }

    /// The roots whose encryption keys can read, the writing one first.
    pub fn reading_roots(&self) -> impl Iterator<Item = &RootId> {
        self.trusted_roots()
            .map(|root| &root.id)
            .chain(self.retired.iter().rev())
    }
}

pub(super) fn has_merge_conflict(text: &str) -> bool {
    let mut lines = text.lines();
    lines.any(|line| line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>"))
}

/// Explains why a text does not parse. It never quotes the line, since the file might be a secret.
pub(super) fn parse_error(text: &str, error: Option<toml::de::Error>, fix: &str) -> Error {
    #[derive(Deserialize)]
    struct Versioned {
        format: i64,
    }
    if let Ok(Versioned { format }) = toml::from_str(text)
        && format > FORMAT
    {
        return anyhow!("its format is {format}: use a newer kubebale");
    }
    let span = error.as_ref().and_then(|error| error.span());
    let before = text.bytes().take(span.map_or(0, |span| span.start));
    let line = before.filter(|byte| *byte == b'\n').count() + 1;
    let why = error.as_ref().map_or("unknown format", |it| it.message());
    anyhow!("line {line} is damaged ({why}): {fix}")
}

/// Returns `now`, or a second after `earlier` if that is later. An issue time that is used twice gives the same keys.
pub(super) fn later_than(earlier: Timestamp, now: Timestamp) -> Timestamp {
    now.max(Timestamp::from_second(earlier.as_second() + 1).unwrap_or(now))
}
