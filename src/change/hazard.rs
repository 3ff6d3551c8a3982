//! Hazards are the reasons why a running node should not go from one archive to another. `diff`, `apply` and `rollback`
//! all find them here.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Contract, users};
use crate::model::{EtcdMembers, EtcdPlace, EtcdVersion, Identity, Invariants, Version};
use crate::report::{Invalid, fold, suggestion};

/// These are the names that `--allow` takes. docs/reference/hazards.md explains each.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::VariantArray,
    strum::IntoStaticStr,
    Serialize,
    Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum HazardName {
    OtherCluster,
    OtherNode,
    OtherBase,
    OtherLayout,
    OtherArchitecture,
    LowerVersion,
    SkippedVersion,
    OlderRevision,
    OtherCa,
    RevivedUser,
    Expired,
    NotYetValid,
    DroppedKey,
    UnreadableKey,
    ServiceRange,
    PodRange,
    PodNetwork,
    Issuer,
    EtcdFolder,
    EtcdPrefix,
    OtherEtcd,
    EtcdAddress,
    EtcdFounders,
    EtcdVersion,
    DeletesData,
    ReplacesObject,
    EarlierBuild,
    FailedRelease,
    DamagedState,
    Unfit,
    // Only the commands that reach hosts over SSH find the remaining hazards.
    Unreachable,
    OtherHost,
    TakeOver,
    EmptyCluster,
    Quorum,
    StaleMember,
    Skew,
    RotationBehind,
    RemoveNode,
}

impl std::str::FromStr for HazardName {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let all = <Self as strum::VariantArray>::VARIANTS;
        let names: Vec<&str> = all.iter().map(<&str>::from).collect();
        let known = all
            .iter()
            .find(|name| fold(&name.to_string()) == fold(text));
        known.copied().ok_or_else(|| {
            let near = suggestion(text, names.iter().copied());
            Invalid::new(
                "no hazard has this name",
                near.unwrap_or(format!("use {}", names.join(", "))),
            )
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hazard {
    pub message: String,
    pub name: HazardName,
}

impl HazardName {
    /// Whether the hazard loses data. Such a hazard is waived only by name, and never by `--force`.
    fn loses_data(self) -> bool {
        matches!(
            self,
            Self::EmptyCluster | Self::DroppedKey | Self::DeletesData | Self::StaleMember
        )
    }

    pub fn because(self, message: impl Into<String>) -> Hazard {
        Hazard {
            name: self,
            message: message.into(),
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} [{}]", self.message, self.name)
    }
}

/// The hazards that the user accepts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Waiver {
    pub names: BTreeSet<HazardName>,
    /// With `--force`, every hazard that loses no data is accepted too.
    pub is_forced: bool,
}

impl Waiver {
    pub fn of(names: impl IntoIterator<Item = HazardName>) -> Self {
        Self {
            names: names.into_iter().collect(),
            is_forced: false,
        }
    }

    pub fn covers(&self, name: HazardName) -> bool {
        self.names.contains(&name) || (self.is_forced && !name.loses_data())
    }
}

/// Returns the flags that waive these hazards.
pub fn allow_flags<'a>(hazards: impl IntoIterator<Item = &'a Hazard>) -> Vec<String> {
    let names: BTreeSet<HazardName> = hazards.into_iter().map(|hazard| hazard.name).collect();
    names.iter().map(|name| format!("--allow {name}")).collect()
}

pub fn hazards(old: &Contract, new: &Contract) -> BTreeSet<Hazard> {
    let mut found = Hazards::default();
    found.in_names(old, new);
    found.in_versions(old, new);
    found.in_layouts(old, new);
    if let (Some(old), Some(new)) = (&old.identity, &new.identity) {
        found.in_revisions(old, new);
        found.in_trust(old, new);
        found.in_users(old, new);
        found.in_encryption(old, new);
        found.in_etcd_folder(old, new);
        found.in_pod_network(old, new);
        if let (Some(old), Some(new)) = (&old.invariants, &new.invariants) {
            found.in_ranges(old, new);
            found.in_issuers(old, new);
            found.in_etcd(old, new);
        }
    }
    found.0
}

fn has_several_machines(identity: &Identity) -> bool {
    let issued = identity
        .lock
        .iter()
        .filter_map(|lock| lock["issued"].as_object());
    let subjects: Vec<&String> = issued.flat_map(|issued| issued.keys()).collect();
    let count = |kind: &str| {
        subjects
            .iter()
            .filter(|name| name.starts_with(kind))
            .count()
    };
    count("node-") > 1 || count("pool-") > 0
}

#[derive(Default)]
struct Hazards(BTreeSet<Hazard>);

impl Hazards {
    fn add(&mut self, name: HazardName, message: String) {
        self.0.insert(name.because(message));
    }

    fn in_names(&mut self, old: &Contract, new: &Contract) {
        let clusters = old.cluster.as_ref().zip(new.cluster.as_ref());
        let other = clusters.filter(|(before, after)| before != after && !new.kind.is_public());
        if let Some((before, after)) = other {
            let message = format!("another cluster: {after} in place of {before}");
            self.add(HazardName::OtherCluster, message);
        } else if old.output != new.output {
            let message = format!(
                "another node or role: {} in place of {}",
                new.output, old.output
            );
            self.add(HazardName::OtherNode, message);
        }
    }

    fn in_layouts(&mut self, old: &Contract, new: &Contract) {
        if old.layout != new.layout && !new.kind.is_public() {
            let message = format!(
                "another host layout: {} in place of {}. The units and programs of the two bases hide each other, so \
                 reset the node and install it anew",
                new.layout, old.layout
            );
            self.add(HazardName::OtherLayout, message);
        }
    }

    fn in_versions(&mut self, old: &Contract, new: &Contract) {
        let Ok(from) = old.kubernetes.parse::<Version>() else {
            return;
        };
        let Ok(to) = new.kubernetes.parse::<Version>() else {
            return;
        };
        if to.minor < from.minor {
            self.add(
                HazardName::LowerVersion,
                format!("a lower minor version: {from} to {to}"),
            );
        } else if to.minor > from.minor + 1 {
            self.add(
                HazardName::SkippedVersion,
                format!("a skipped minor version: {from} to {to}"),
            );
        }
    }

    fn in_revisions(&mut self, old: &Identity, new: &Identity) {
        // Two git branches can give their locks the same revision, and their merge has that revision too.
        let undoes_renewal = old
            .issued
            .zip(new.issued)
            .is_some_and(|(old, new)| new < old);
        if new.revision < old.revision {
            let message = format!(
                "an older lock revision: {} in place of {}. After a revert in git, raise the lock's `revision` above that",
                new.revision, old.revision
            );
            self.add(HazardName::OlderRevision, message);
        } else if new.revision == old.revision && undoes_renewal {
            let message = format!(
                "older certificates, from another lock of revision {}: build from the merged lock",
                new.revision
            );
            self.add(HazardName::OlderRevision, message);
        }
    }

    fn in_trust(&mut self, old: &Identity, new: &Identity) {
        for (name, before) in &old.trust {
            let Some(after) = new.trust.get(name) else {
                continue;
            };
            if !before.accepts(after) || !after.accepts(before) {
                let what = if name == "service-account" {
                    "key"
                } else {
                    "CA"
                };
                let message = format!(
                    "another {name} {what}: the two do not trust each other's issuer, as after a skipped step of a rotation"
                );
                self.add(HazardName::OtherCa, message);
            }
        }
    }

    /// Only an older revision can revive a user. In a later build, a CA that is new belongs to a new user or to a
    /// renewal.
    fn in_users(&mut self, old: &Identity, new: &Identity) {
        for name in users::newly_trusted(old, new).filter(|_| new.revision < old.revision) {
            let message = format!("a revoked certificate of the user {name} would work again");
            self.add(HazardName::RevivedUser, message);
        }
    }

    fn in_encryption(&mut self, old: &Identity, new: &Identity) {
        let Some(before) = &old.encryption else {
            return;
        };
        for (resource, keys) in &before.0 {
            for key in &keys.accepted {
                if !new
                    .encryption
                    .as_ref()
                    .is_some_and(|after| after.reads(resource, key))
                {
                    let message = format!(
                        "a dropped encryption key: the {resource} that {key} wrote could no longer be read"
                    );
                    self.add(HazardName::DroppedKey, message);
                }
            }
        }
        // During a rollout, old and new API servers run side by side.
        let has_peers = old
            .invariants
            .as_ref()
            .is_some_and(|invariants| invariants.api_servers > 1);
        let Some(after) = new.encryption.as_ref().filter(|_| has_peers) else {
            return;
        };
        for (resource, keys) in &after.0 {
            if keys
                .active
                .as_ref()
                .is_some_and(|key| !before.reads(resource, key))
            {
                let message = format!(
                    "a new key writes {resource}, which other API servers cannot read until they have it. First roll \
                     out a build in which it only reads: with `encrypt`, take the resource out again and build"
                );
                self.add(HazardName::UnreadableKey, message);
            }
        }
    }

    fn in_etcd_folder(&mut self, old: &Identity, new: &Identity) {
        if let (Some(before), Some(after)) = (&old.etcd_data, &new.etcd_data)
            && before != after
        {
            let message = format!(
                "another etcd folder: unless {before} has been moved to {after}, etcd starts empty"
            );
            self.add(HazardName::EtcdFolder, message);
        }
    }

    fn in_ranges(&mut self, old: &Invariants, new: &Invariants) {
        // Adding a range of the second IP family strands nothing.
        let strands =
            |before: &[String], after: &[String]| !after.is_empty() && !after.starts_with(before);
        let change = |before: &[String], after: &[String]| {
            format!("{} to {}", before.join(","), after.join(","))
        };
        if strands(&old.service_ranges, &new.service_ranges) {
            let change = change(&old.service_ranges, &new.service_ranges);
            let message = format!("another service range: {change}, which strands every Service");
            self.add(HazardName::ServiceRange, message);
        }
        if strands(&old.pod_ranges, &new.pod_ranges) {
            let change = change(&old.pod_ranges, &new.pod_ranges);
            let message =
                format!("another pod range: {change}, which strands every Node's part of it");
            self.add(HazardName::PodRange, message);
        }
    }

    fn in_pod_network(&mut self, old: &Identity, new: &Identity) {
        let (Some(before), Some(after)) = (&old.invariants, &new.invariants) else {
            return;
        };
        let name = |invariants: &Invariants| {
            invariants
                .pod_network
                .as_ref()
                .map(|network| network.cni.clone())
        };
        if name(before) != name(after) && has_several_machines(old) {
            let message = format!(
                "another pod network: {} in place of {}. Pods on old and new nodes cannot reach each other, and each pod must start again",
                name(after).unwrap_or("your own".into()),
                name(before).unwrap_or("your own".into())
            );
            self.add(HazardName::PodNetwork, message);
        }
        let (Some(before), Some(after)) = (&before.pod_network, &after.pod_network) else {
            return;
        };
        for (node, ranges) in &before.nodes {
            if after.nodes.get(node).is_some_and(|now| now != ranges) {
                let message = format!(
                    "other pod ranges for {node}, which its Node cannot take until it is deleted and registers again"
                );
                self.add(HazardName::PodRange, message);
            }
        }
    }

    fn in_issuers(&mut self, old: &Invariants, new: &Invariants) {
        let Some(signer) = old.issuers.first() else {
            return;
        };
        if !new.issuers.is_empty() && !new.issuers.contains(signer) {
            let message = format!(
                "another service-account issuer: the tokens of {signer} stop working, so list it second for a while"
            );
            self.add(HazardName::Issuer, message);
        }
    }

    fn in_etcd(&mut self, old: &Invariants, new: &Invariants) {
        // The API server joins the prefix to each key with one `/` on either side.
        if old.etcd_prefix.trim_matches('/') != new.etcd_prefix.trim_matches('/') {
            let message = format!(
                "another etcd prefix: {} to {}, under which the cluster is empty",
                old.etcd_prefix, new.etcd_prefix
            );
            self.add(HazardName::EtcdPrefix, message);
        }
        let change = match (&old.etcd, &new.etcd) {
            (EtcdPlace::Stacked(before), EtcdPlace::Stacked(after)) => {
                self.in_members(before, after);
                self.in_etcd_version(before.version, after.version);
                return;
            }
            (
                EtcdPlace::External { endpoints: before },
                EtcdPlace::External { endpoints: after },
            ) => {
                if before.iter().any(|endpoint| after.contains(endpoint)) {
                    return;
                }
                "none of the external endpoints stays"
            }
            (EtcdPlace::Stacked(_), EtcdPlace::External { .. }) => "external in place of stacked",
            (EtcdPlace::External { .. }, EtcdPlace::Stacked(_)) => "stacked in place of external",
        };
        let message =
            format!("another etcd: {change}. Unless the data has been moved, the cluster is empty");
        self.add(HazardName::OtherEtcd, message);
    }

    fn in_members(&mut self, old: &EtcdMembers, new: &EtcdMembers) {
        let moves = Vec::from_iter(old.members.iter().filter_map(|(name, before)| {
            let after = new.members.get(name).filter(|after| *after != before)?;
            Some(format!("{name}: {before} to {after}"))
        }));
        let remedy = match old.members.len() {
            members if members == 1 || 2 * moves.len() < members => {
                "`kubebale deploy --allow etcd-address` tells etcd"
            }
            _ => {
                "Too few stay for a quorum, so run `kubebale restore --from-node` in place of deploy"
            }
        };
        for change in moves {
            let message = format!(
                "another address of the etcd member {change}, where its peers will not look for it. {remedy}"
            );
            self.add(HazardName::EtcdAddress, message);
        }
        // A founder that leaves the cluster changes nothing for those that stay.
        let staying = old
            .founders
            .iter()
            .filter(|name| new.members.contains_key(*name));
        if !staying.eq(&new.founders) {
            let message = format!(
                "changed etcd founders: [{}] to [{}]. With an empty disk, these start a new cluster",
                old.founders.join(", "),
                new.founders.join(", ")
            );
            self.add(HazardName::EtcdFounders, message);
        }
    }

    fn in_etcd_version(&mut self, from: EtcdVersion, to: EtcdVersion) {
        /// Each row gives a minor, the first patch from which the upgrade to the next minor is safe, and an image tag
        /// that has it.
        const SAFE_FROM: [(u16, u16, &str); 2] = [(5, 26, "3.5.32-0"), (6, 11, "3.6.11-0")];
        let is_too_early = |(minor, patch, _): &&(u16, u16, &str)| {
            from.minor == *minor && from.patch < *patch && to.minor > from.minor
        };
        let message = if to.minor < from.minor {
            format!("a lower etcd version: {from} to {to}, which exits on the newer one's data")
        } else if to.minor > from.minor.saturating_add(1) {
            format!("a skipped etcd version: {from} to {to}. Go one minor at a time")
        } else if let Some((minor, patch, tag)) = SAFE_FROM.iter().find(is_too_early) {
            format!(
                "etcd {from} is too old for the step to {to}, which is safe only from 3.{minor}.{patch}. First roll out \
                 the running Kubernetes version with `images.etcd = \"registry.k8s.io/etcd:{tag}\"`, and then take that key out"
            )
        } else {
            return;
        };
        self.add(HazardName::EtcdVersion, message);
    }
}
