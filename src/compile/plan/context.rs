//! What every part of a plan can read: the cluster and its lock.

use super::content::{Leaf, Owner};
use crate::pki::{Ca, Usage};
use crate::report::Report;
use crate::spec::Cluster;
use crate::store::Lock;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub cluster: &'a Cluster,
    /// The lock as it will be after it has been brought up to date with the spec.
    pub lock: &'a Lock,
    /// The lock as it was read.
    pub recorded: Option<&'a Lock>,
    pub report: &'a Report,
}

impl Context<'_> {
    /// A client certificate under the Kubernetes CA, which lasts as long as a node's.
    pub(super) fn leaf(&self, owner: Owner, purpose: &str, common_name: &str) -> Leaf {
        Leaf {
            purpose: purpose.to_owned(),
            owner,
            validity: self.cluster.pki.node_life(),
            ca: Ca::Kubernetes,
            usage: Usage::Client,
            common_name: common_name.to_owned(),
            groups: Vec::new(),
            hosts: Vec::new(),
        }
    }

    /// The owner that the lock lists as `<kind>-<name>`.
    pub(super) fn owner(&self, kind: &'static str, name: &str) -> Owner {
        Owner {
            kind,
            name: name.to_owned(),
            issued: self.lock.issue_time(&format!("{kind}-{name}")),
        }
    }
}
