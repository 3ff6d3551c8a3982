//! The changes to a lock that a running cluster needs.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::lock::{Lock, PreviousToken, Root, Rotation, later_than};
use crate::model::Period;
use crate::pki::RootId;
use crate::spec::Cluster;

impl Lock {
    /// Gives the chosen subjects a new issue time, and so new keys. Returns their names.
    pub fn renew(
        &mut self,
        cluster: &Cluster,
        is_chosen: impl Fn(&str) -> bool,
        now: Timestamp,
    ) -> Vec<String> {
        for (machine, pool) in cluster
            .pools()
            .filter(|(machine, _)| is_chosen(&machine.output()))
        {
            let Some(&issued) = self.issued.get(&machine.output()) else {
                continue;
            };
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
        let chosen = self
            .issued
            .iter_mut()
            .filter(|(subject, _)| is_chosen(subject));
        let renew = |(subject, issued): (&String, &mut Timestamp)| {
            // An issue time from a clock that ran ahead must not hold back every later one.
            let was_ahead = self.root.created < now && Period::days(1).after(now) < *issued;
            *issued = if was_ahead {
                now
            } else {
                later_than(*issued, now)
            };
            let user = subject.strip_prefix("user-");
            if let Some(since) = user.and_then(|user| self.revocable.get_mut(user)) {
                *since = *issued;
            }
            subject.clone()
        };
        chosen.map(renew).collect()
    }

    /// Takes the first step of a rotation, in which the next root becomes trusted.
    pub fn trust(&mut self, next: RootId, cluster: &Cluster, now: Timestamp) {
        self.rotation = Some(Rotation {
            step: 1,
            other: Root::new(next, now, *cluster.pki.ca_validity),
            imported: BTreeMap::new(),
        });
        self.follow_signers(&cluster.pki);
        self.revision = self.revision.saturating_add(1);
    }

    /// Takes the second step of a rotation, in which the next root issues everything.
    pub fn issue_from_next(&mut self, cluster: &Cluster, now: Timestamp) {
        // Users' own CAs move with the root, so that their old certificates work until the third step.
        let revocable = self.revocable.clone();
        self.renew(cluster, |_| true, now);
        self.revocable = revocable;
        self.swap_signers();
        if let Some(rotation) = &mut self.rotation {
            rotation.step = 2;
            std::mem::swap(&mut self.root, &mut rotation.other);
        }
        // Under a new root every key is new, so a time from a clock that ran ahead can be taken back.
        if self.root.created <= now {
            let times = self.issued.values_mut().chain(&mut self.last_dropped);
            for time in times.filter(|time| Period::days(1).after(now) < **time) {
                *time = now;
            }
        }
    }

    /// Takes the third step of a rotation. The previous root is no longer trusted, but its key still decrypts.
    pub fn drop_previous(&mut self) {
        self.retired
            .extend(self.rotation.take().map(|rotation| rotation.other.id));
        self.previous_tokens
            .retain(|token| token.root == self.root.id);
        self.revision = self.revision.saturating_add(1);
    }

    pub fn forget(&mut self, id: &RootId) -> Result<()> {
        let retired: Vec<&str> = self.retired.iter().map(|id| id.0.as_str()).collect();
        ensure!(
            self.retired.contains(id),
            "only a root that a finished rotation has retired can be forgotten: [{}]",
            retired.join(", ")
        );
        self.retired.retain(|other| other != id);
        self.revision = self.revision.saturating_add(1);
        Ok(())
    }
}
