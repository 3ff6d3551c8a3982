//! How much of its quota this host's member has used.

use anyhow::Result;
use serde::Serialize;

use super::members::local;

/// A warning starts at this percentage, when there is still time to defragment before etcd refuses writes.
const NEARLY_FULL_PERCENT: u64 = 80;

#[derive(Clone, Copy, Serialize)]
pub struct Usage {
    /// The size of the database's file, which is what the quota limits.
    pub database_bytes: u64,
    /// A member may run without a quota.
    pub quota_bytes: Option<u64>,
}

impl Usage {
    pub fn of_local_member() -> Result<Self> {
        let etcd = local()?;
        let database_bytes = etcd.status()?.database_bytes;
        let quota = etcd.quota()?;
        Ok(Self {
            database_bytes,
            quota_bytes: (quota > 0.0).then_some(quota as u64),
        })
    }

    /// The percentage of the quota that is used, if that calls for a warning.
    pub fn nearly_full(self) -> Option<u64> {
        let percent = (self.database_bytes.saturating_mul(100)).checked_div(self.quota_bytes?)?;
        (percent >= NEARLY_FULL_PERCENT).then_some(percent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_is_nearly_full_from_four_fifths_of_its_quota() {
        for (database_bytes, quota_bytes, percent) in [
            (799, Some(1000), None),
            (800, Some(1000), Some(80)),
            (1200, Some(1000), Some(120)),
            (u64::MAX, None, None),
        ] {
            let usage = Usage {
                database_bytes,
                quota_bytes,
            };
            assert_eq!(usage.nearly_full(), percent, "{database_bytes}");
        }
    }
}
