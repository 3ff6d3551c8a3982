//! What going from one archive to another means for a node: what restarts, and what is dangerous.

use std::collections::BTreeSet;
use std::fmt;

use crate::model::{Manifest, Version, below, layout};

/// In the order in which they happen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restart {
    Host,
    Containerd,
    Images,
    /// The kubelet restarts it once its manifest is in place.
    Pod(String),
    EtcdJoin,
    Kubelet,
    Bootstrap,
    /// One of the user's own.
    Unit(String),
}

impl Restart {
    /// What must restart when the files at these paths change.
    pub fn after<'a>(paths: impl IntoIterator<Item = &'a String>) -> BTreeSet<Self> {
        paths
            .into_iter()
            .filter_map(|path| Self::reader_of(&format!("/{path}")))
            .collect()
    }

    fn reader_of(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let within = |folders: &[&str]| folders.iter().any(|folder| below(path, folder).is_some());
        let unit = below(path, layout::UNITS)
            .and_then(|rest| rest.split('/').nth(1))
            .map(|unit| unit.trim_end_matches(".d"));
        Some(
            match unit.map_or(name, |unit| unit.trim_end_matches(".service")) {
                _ if within(&[layout::MANIFESTS]) => {
                    Self::Pod(name.trim_end_matches(".yaml").to_owned())
                }
                // containerd reads these at each pull.
                _ if within(&["/etc/containerd/certs.d"]) => return None,
                _ if within(&["/etc/containerd"]) => Self::Containerd,
                _ if within(&["/var/lib/kubebale/images"]) => Self::Images,
                _ if within(&["/var/lib/kubelet", layout::CA]) => Self::Kubelet,
                _ if within(&[layout::BOOTSTRAP, "/etc/kubebale/node-labels"]) => Self::Bootstrap,
                _ if within(&[
                    "/etc/sysctl.d",
                    "/etc/modules-load.d",
                    "/etc/tmpfiles.d",
                    "/etc/sysusers.d",
                ]) =>
                {
                    Self::Host
                }
                "kubebale-host" => Self::Host,
                "containerd" => Self::Containerd,
                "kubebale-images" => Self::Images,
                "kubebale-etcd-join" | "etcd-join.env" => Self::EtcdJoin,
                "kubelet" | "kubelet.conf" | "bootstrap-kubelet.conf" => Self::Kubelet,
                "kubebale-bootstrap" | "bootstrap.env" => Self::Bootstrap,
                // A restart of firstboot would end the very command that asks for it.
                _ => Self::Unit(
                    unit.filter(|unit| {
                        !unit.ends_with(".target") && !unit.starts_with("kubebale-")
                    })?
                    .to_owned(),
                ),
            },
        )
    }

    pub fn unit(&self) -> Option<String> {
        match self {
            Self::Pod(_) => None,
            Self::Unit(unit) => Some(unit.clone()),
            _ => Some(format!("{self}.service")),
        }
    }
}

impl fmt::Display for Restart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Host => "kubebale-host",
            Self::Containerd => "containerd",
            Self::Images => "kubebale-images",
            Self::EtcdJoin => "kubebale-etcd-join",
            Self::Kubelet => "kubelet",
            Self::Bootstrap => "kubebale-bootstrap",
            Self::Pod(name) | Self::Unit(name) => name,
        })
    }
}

/// Why a running node should not go from `old` to `new`.
pub fn dangers(old: &Manifest, new: &Manifest) -> Vec<String> {
    let mut found = Vec::new();
    if old.cluster != new.cluster {
        found.push(format!(
            "another cluster: {} in place of {}",
            new.cluster, old.cluster
        ));
    } else if old.output != new.output {
        found.push(format!(
            "another node or role: {} in place of {}",
            new.output, old.output
        ));
    }
    if let (Ok(from), Ok(to)) = (
        old.kubernetes.parse::<Version>(),
        new.kubernetes.parse::<Version>(),
    ) {
        found.extend(
            (to.minor < from.minor).then(|| format!("a lower minor version: {from} to {to}")),
        );
        found.extend(
            (to.minor > from.minor + 1).then(|| format!("a skipped minor version: {from} to {to}")),
        );
    }
    let (Some(old), Some(new)) = (&old.identity, &new.identity) else {
        return found;
    };
    for (name, (before, after)) in old
        .trust
        .iter()
        .filter_map(|(name, before)| Some((name, (before, new.trust.get(name)?))))
    {
        if !before.accepts(after) || !after.accepts(before) {
            let what = if name == "service-account" {
                "key"
            } else {
                "CA"
            };
            found.push(format!(
                "another {name} {what}: the two do not trust each other's issuer, as after a skipped step of a rotation"
            ));
        }
    }
    for (resource, keys) in old.encryption.iter().flat_map(|keys| &keys.0) {
        let is_dropped = |key: &&String| {
            !new.encryption
                .as_ref()
                .is_some_and(|kept| kept.reads(resource, key))
        };
        let lost = |key| {
            format!(
                "a dropped encryption key: the {resource} that {key} wrote could no longer be read"
            )
        };
        found.extend(keys.accepted.iter().filter(is_dropped).map(lost));
    }
    if let Some((before, after)) = old
        .etcd_data
        .as_ref()
        .zip(new.etcd_data.as_ref())
        .filter(|(old, new)| old != new)
    {
        found.push(format!(
            "another etcd folder: unless {before} has been moved to {after}, etcd starts empty"
        ));
    }
    found
}

/// Why API servers on `old` could not run beside one on `new`, as they must during a rollout.
pub fn dangers_among_peers(old: &Manifest, new: &Manifest) -> Vec<String> {
    let [old, new] = [old, new].map(|manifest| {
        manifest
            .identity
            .as_ref()
            .and_then(|own| own.encryption.as_ref())
    });
    let Some((old, new)) = old.zip(new) else {
        return Vec::new();
    };
    let unread = new.0.iter().filter(|(resource, keys)| {
        keys.active
            .as_ref()
            .is_some_and(|key| !old.reads(resource, key))
    });
    let danger = |(resource, _)| {
        format!(
            "a new key writes {resource}, which other API servers cannot read until they have it. First roll out a \
             build in which it only reads: with `encrypt`, take the resource out again and build"
        )
    };
    unread.map(danger).collect()
}
