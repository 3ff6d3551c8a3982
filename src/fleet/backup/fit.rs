//! Whether a control-plane node could run on a backup.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::file::Backup;
use super::key_id::digest;
use crate::model::{EncryptionKeys, EtcdPlace, EtcdVersion, Manifest, covers};

/// What a control-plane node can read, by its manifest.
pub struct Reader<'a> {
    cluster: &'a str,
    etcd: EtcdVersion,
    prefix: &'a str,
    keys: &'a EncryptionKeys,
}

/// The resource at a path, as an encryption configuration names it. Most built-in resources are stored without their group, or
/// under an older name, and cannot be told.
fn resource(path: &str) -> Option<String> {
    let mut parts = path.split('/');
    match parts.next()? {
        plural @ ("secrets" | "configmaps") => Some(plural.to_owned()),
        group if group.contains('.') => Some(format!("{}.{group}", parts.next()?)),
        _ => None,
    }
}

impl<'a> Reader<'a> {
    pub fn of(node: &'a Manifest) -> Result<Self> {
        let lacks = || format!("the manifest of {} says nothing of etcd", node.output);
        let identity = node.identity.as_ref().with_context(lacks)?;
        let invariants = identity.invariants.as_ref().with_context(lacks)?;
        let EtcdPlace::Stacked(members) = &invariants.etcd else {
            bail!("this cluster's etcd is external: use its own tools");
        };
        Ok(Self {
            cluster: node.cluster.as_deref().with_context(lacks)?,
            etcd: members.version,
            prefix: &invariants.etcd_prefix,
            keys: identity.encryption.as_ref().with_context(lacks)?,
        })
    }

    pub fn check(&self, backup: &Backup) -> Result<()> {
        if let Some(record) = &backup.record {
            ensure!(
                record.cluster == self.cluster,
                "it is a backup of the cluster {:?}, and the result is of {:?}. If you mean that, unpack it with tar and restore its snapshot.db",
                record.cluster,
                self.cluster
            );
        }
        if let Some(minor) = backup.snapshot.minor {
            ensure!(
                minor <= self.etcd.minor && self.etcd.minor - minor <= 1,
                "its data is of etcd 3.{minor}, which the result's etcd {} cannot read: use a result with etcd 3.{minor}",
                self.etcd
            );
        }
        let prefix = format!("/{}/", self.prefix.trim_matches('/')).replace("//", "/");
        let objects = &backup.snapshot.objects;
        ensure!(
            objects.keys().any(|path| path.starts_with(&prefix)),
            "it has nothing under {prefix}, where the result's API servers look"
        );
        let needs: BTreeSet<(Option<String>, &String)> = objects
            .iter()
            .filter_map(|(path, key)| Some((resource(path.strip_prefix(&prefix)?), key.as_ref()?)))
            .collect();
        for (resource, key) in needs {
            self.check_key(backup, resource.as_deref(), key)?;
        }
        Ok(())
    }

    fn check_key(&self, backup: &Backup, resource: Option<&str>, key: &str) -> Result<()> {
        let what = resource.unwrap_or("objects");
        let fix =
            "use a result with the encryption keys that the cluster had when the backup was made";
        let covering = self
            .keys
            .0
            .iter()
            .filter(|(pattern, _)| resource.is_none_or(|resource| covers(pattern, resource)));
        let readable: Vec<&str> = covering
            .flat_map(|(_, keys)| &keys.accepted)
            .filter_map(|id| digest(id, key))
            .collect();
        ensure!(
            !readable.is_empty(),
            "the result could not decrypt its {what}, for lack of the key {key:?}: {fix}"
        );
        let recorded: Vec<&str> = backup
            .record
            .iter()
            .flat_map(|record| &record.encryption_keys)
            .filter_map(|id| digest(id, key))
            .collect();
        let may_be_same = |digest: &&str| {
            digest.is_empty() || recorded.contains(&"") || recorded.contains(digest)
        };
        ensure!(
            recorded.is_empty() || readable.iter().any(may_be_same),
            "the result could not decrypt its {what}, since its key {key:?} has another secret: {fix}"
        );
        Ok(())
    }
}
