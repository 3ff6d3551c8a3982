//! Keeps the dates in a lock valid, on a machine that nobody looks after and whose clock may have been wrong.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Lock;
use crate::model::Period;
use crate::spec::Cluster;

impl Lock {
    /// Renews what is not valid at `now`, and what has a third of its life left, so that a machine that is often off
    /// still gets to it. The CAs keep their keys. A clock that is before `earliest` must be wrong.
    pub fn keep_valid(&mut self, cluster: &Cluster, earliest: Timestamp, now: Timestamp) {
        let is_ahead = |time: Timestamp| Period::days(1).after(now) <= time;
        let is_due = |expires: Timestamp, life: Period| {
            expires.as_second() - now.as_second() < life.seconds() / 3
        };
        let root = self.root.clone();
        if is_ahead(root.created) {
            self.root.created = earliest.min(now);
        }
        if is_due(root.expires, *cluster.pki.ca_validity) {
            self.root.expires = cluster.pki.ca_validity.after(now);
        }

        let mut due = BTreeSet::new();
        for (subject, issued) in &mut self.issued {
            let mut users = cluster.users.iter();
            let user = users.find(|user| subject.strip_prefix("user-") == Some(&*user.name));
            let life = match user {
                Some(user) => *user.validity,
                None if subject == "admin" => *cluster.pki.cert_validity,
                None => cluster.pki.node_life(),
            };
            if is_ahead(*issued) || is_due(life.after(*issued), life) {
                // A renewal never goes back in time by itself.
                *issued = (*issued).min(now);
                due.insert(subject.clone());
            }
        }
        self.last_dropped = self.last_dropped.map(|dropped| dropped.min(now));
        if !due.is_empty() || self.root != root {
            self.renew(cluster, |subject| due.contains(subject), now);
        }
    }
}
