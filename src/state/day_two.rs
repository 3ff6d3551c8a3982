//! The changes to a lock that a running cluster needs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lock::later_than;
use super::{Lock, RootId};
use crate::resolve::Cluster;

/// A pool's token from before a renewal. It stays valid until it expires, for hosts that are on their way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PreviousToken {
    pub pool: String,
    pub root: RootId,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Lock {
    /// Gives the chosen subjects a new issue time, and so new keys. Returns their names.
    pub fn renew(&mut self, cluster: &Cluster, is_chosen: impl Fn(&str) -> bool, now: Timestamp) -> Vec<String> {
        for (machine, pool) in cluster.pools().filter(|(machine, _)| is_chosen(&machine.output())) {
            let Some(&issued) = self.issued.get(&machine.output()) else { continue };
            let (name, root) = (machine.name.to_string(), self.root.id.clone());
            self.previous_tokens.push(PreviousToken {
                pool: name,
                root,
                issued,
                expires: pool.token_validity.after(issued),
            });
        }
        self.previous_tokens.retain(|token| token.expires > now);
        self.revision = self.revision.saturating_add(1);
        let chosen = self.issued.iter_mut().filter(|(subject, _)| is_chosen(subject));
        let renew = |(subject, issued): (&String, &mut Timestamp)| {
            *issued = later_than(*issued, now);
            subject.clone()
        };
        chosen.map(renew).collect()
    }
}
