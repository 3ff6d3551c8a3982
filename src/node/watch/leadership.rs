//! Decides when a new controller manager has been tried for long enough. It starts its controllers, and may fail at
//! that, only once it holds the lease.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::api::Client;
use crate::model::layout;

const PATH: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
/// Kubernetes' default, which counts until the lease has been read.
const USUAL_DURATION: Duration = Duration::from_secs(15);
/// A candidate tries for the lease every 2 s by default.
const ELECTION: Duration = Duration::from_secs(2);
/// A leader that has kept the lease for this long has started its controllers.
const START: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    holder_identity: String,
    lease_duration_seconds: u32,
    acquire_time: Timestamp,
    renew_time: Timestamp,
}

impl Lease {
    pub fn read() -> Result<Self> {
        let client = Client::of(Path::new(&layout::kubeconfig("super-admin")))?;
        Ok(Self::deserialize(&client.get(PATH)?.json()?["spec"])?)
    }

    /// Only the holder's own times are compared, since its clock may differ from this host's.
    fn shows_working_leader_since(&self, earlier: &Self) -> bool {
        let term: SignedDuration = self.renew_time.duration_since(self.acquire_time);
        self.holder_identity == earlier.holder_identity
            && self.renew_time > earlier.renew_time
            && Duration::try_from(term).is_ok_and(|term| term >= START)
    }
}

/// What the lease has shown since the node's new controller manager began to run.
#[derive(Default)]
pub struct Leadership {
    last: Option<Lease>,
    has_working_leader: bool,
}

impl Leadership {
    pub fn see(&mut self, lease: Lease) {
        let last = self.last.as_ref();
        let is_same_holder = last.is_some_and(|last| last.holder_identity == lease.holder_identity);
        self.has_working_leader = (self.has_working_leader && is_same_holder)
            || last.is_some_and(|last| lease.shows_working_leader_since(last));
        self.last = Some(lease);
    }

    /// While another node's leader keeps the lease, waiting longer would show nothing more. Without a lease, as when
    /// there is no election, the time that an election would take must do.
    pub fn is_settled(&self, manager_age: Duration) -> bool {
        let duration = self.last.as_ref().map_or(USUAL_DURATION, |lease| {
            Duration::from_secs(lease.lease_duration_seconds.into())
        });
        self.has_working_leader || manager_age >= duration + ELECTION + START
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each sighting has a holder, and the seconds at which it took the lease and last renewed it.
    fn after(duration: u32, sightings: &[(&str, i64, i64)]) -> Leadership {
        let mut leadership = Leadership::default();
        for (holder, acquired, renewed) in sightings {
            let time = |second: &i64| Timestamp::from_second(*second).unwrap();
            let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": duration, "acquireTime": time(acquired), "renewTime": time(renewed) });
            leadership.see(Lease::deserialize(spec).unwrap());
        }
        leadership
    }

    #[test]
    fn only_a_leader_that_renews_and_has_had_time_to_start_ends_the_wait_early() {
        for (sightings, is_settled) in [
            (&[("other", 0, 100), ("other", 0, 102)][..], true),
            (
                &[("other", 0, 98), ("other", 0, 100), ("other", 0, 100)],
                true,
            ),
            (&[("old", 0, 100), ("old", 0, 100)], false),
            (&[("old", 0, 100), ("new", 116, 126)], false),
            (&[("new", 116, 120), ("new", 116, 122)], false),
            (&[("new", 116, 122), ("new", 116, 124)], true),
            (
                &[("other", 0, 98), ("other", 0, 100), ("new", 116, 116)],
                false,
            ),
        ] {
            let found = after(15, sightings).is_settled(Duration::from_secs(6));
            assert_eq!(found, is_settled, "{sightings:?}");
        }
    }

    #[test]
    fn without_a_leader_the_wait_follows_the_leases_duration() {
        let abandoned = [("old", 0, 100)];
        for (leadership, seconds) in [
            (Leadership::default(), 25),
            (after(15, &abandoned), 25),
            (after(60, &abandoned), 70),
        ] {
            assert!(!leadership.is_settled(Duration::from_secs(seconds - 1)));
            assert!(leadership.is_settled(Duration::from_secs(seconds)));
        }
    }
}
