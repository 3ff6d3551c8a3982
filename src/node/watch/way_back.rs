//! Whether a node may go back by itself. Only what would harm its data stands in the way.

use serde::{Deserialize, Serialize};

use crate::format::yaml;
use crate::model::{EtcdPlace, Identity, layout};
use crate::node::generation::Generation;
use crate::node::root::Root;
use crate::node::switch::Switch;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WayBack {
    Open {
        generation: u32,
        /// The new generation encrypts with a key that this one lacks.
        lacks_key: bool,
    },
    /// With the reason.
    Closed(String),
}

impl WayBack {
    pub fn of(root: &Root, switch: &Switch<'_>, may_revert: bool) -> Self {
        let current = switch.state.current();
        let identity = |generation: &Generation| {
            let contracts = switch.contracts(generation);
            contracts.iter().find_map(|own| own.identity.clone())
        };
        let old = identity(&current);
        let new = identity(&switch.target);
        let old_etcd = match &old {
            Some(old) => etcd_minor(old),
            None => hosts_etcd_minor(root),
        };
        let etcd_step = old_etcd.zip(new.as_ref().and_then(etcd_minor));
        // A node of kubeadm's that is being taken over has no generation, and still has a way back.
        let has_run = match current.node {
            Some(_) => current.base.is_some(),
            None => root.has(layout::KUBELET_CONFIG) && switch.state.pending().is_none(),
        };
        let reason = if !may_revert {
            "--no-revert was given".to_owned()
        } else if !has_run {
            "there is no earlier generation that ran".to_owned()
        } else if switch.target.number == current.number {
            "it had this generation already".to_owned()
        } else if let Some((old, new)) = etcd_step.filter(|(old, new)| old != new) {
            format!("etcd 3.{old} may not be able to read the data of 3.{new}")
        } else {
            return Self::Open {
                generation: current.number,
                lacks_key: old.zip(new).is_some_and(|(old, new)| lacks_key(&old, &new)),
            };
        };
        Self::Closed(reason)
    }
}

fn etcd_minor(identity: &Identity) -> Option<u16> {
    match &identity.invariants.as_ref()?.etcd {
        EtcdPlace::Stacked(members) => Some(members.version.minor),
        EtcdPlace::External { .. } => None,
    }
}

fn hosts_etcd_minor(root: &Root) -> Option<u16> {
    let pod = yaml::read(&root.text(&layout::static_pod("etcd"))?).ok()?;
    let image = pod.first()?["spec"]["containers"][0]["image"].as_str()?;
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.split('.').nth(1)?.parse().ok()
}

fn lacks_key(old: &Identity, new: &Identity) -> bool {
    let mut resources = new.encryption.iter().flat_map(|keys| &keys.0);
    resources.any(|(resource, keys)| {
        let is_read = |key| {
            old.encryption
                .as_ref()
                .is_some_and(|old| old.reads(resource, key))
        };
        keys.active.as_ref().is_some_and(|key| !is_read(key))
    })
}
