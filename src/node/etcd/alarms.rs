//! Reads and clears etcd's alarms. An alarm outlasts its cause and any restart, and stops every write until it is
//! disarmed.

use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;

use super::members::local;
use crate::api::etcd::{Alarm, ListedMember};
use crate::model::layout;

/// A database that fills more of its quota than this would soon raise the alarm again.
const MOST_FILLED: f64 = 0.9;

/// Returns a sentence for each alarm in the cluster, with what mends it.
pub fn describe_alarms() -> Result<Vec<String>> {
    let etcd = local()?;
    if !etcd.status()?.has_alarm {
        return Ok(Vec::new());
    }
    let members = etcd.members()?;
    let alarms = etcd.alarms()?;
    Ok(Vec::from_iter(
        alarms.iter().map(|alarm| describe(alarm, &members)),
    ))
}

fn describe(alarm: &Alarm, members: &[ListedMember]) -> String {
    let member = members.iter().find(|member| member.id == alarm.member);
    let name = member.map_or("a member that has left", |member| &member.name);
    let fix = if alarm.is_for_space() {
        "Run `kubebale defrag`, or raise `etcd.args.quota-backend-bytes` and deploy"
    } else {
        "Replace that member, or restore a backup"
    };
    format!(
        "etcd takes no writes, since {name} has raised the alarm {}. {fix}",
        alarm.kind
    )
}

/// Disarms the space alarms of this host's member and of members that have left, if the running member has room
/// again. Returns whether it has disarmed any. A host without a member has none.
pub fn clear_own_alarm() -> Result<bool> {
    if !Path::new(&layout::static_pod("etcd")).exists() {
        return Ok(false);
    }
    let etcd = local()?;
    let status = etcd.status()?;
    if !status.has_alarm || !has_room(status.database_bytes, etcd.quota()?) {
        return Ok(false);
    }
    let (mut alarms, members) = (etcd.alarms()?, etcd.members()?);
    alarms.retain(|alarm| may_disarm(alarm, status.id, &members));
    alarms.iter().try_for_each(|alarm| etcd.disarm(alarm))?;
    Ok(!alarms.is_empty())
}

/// Fails if this host's member is still too full for [`clear_own_alarm`].
pub fn require_no_own_alarm() -> Result<()> {
    let etcd = local()?;
    let status = etcd.status()?;
    let is_own = |alarm: &Alarm| alarm.is_for_space() && alarm.member == status.id;
    ensure!(
        !status.has_alarm || !etcd.alarms()?.iter().any(is_own),
        "the objects themselves fill {} of etcd's quota of {}, so it still takes no writes. Delete some, which \
         works even now, and run defrag again. Or raise `etcd.args.quota-backend-bytes`, and deploy",
        HumanBytes(status.database_bytes),
        HumanBytes(etcd.quota()? as u64)
    );
    Ok(())
}

fn has_room(database_bytes: u64, quota: f64) -> bool {
    quota < 0.0 || database_bytes as f64 <= quota * MOST_FILLED
}

/// Another member has a database and a quota of its own, which only its host can judge.
fn may_disarm(alarm: &Alarm, local_id: u64, members: &[ListedMember]) -> bool {
    let has_left = members.iter().all(|member| member.id != alarm.member);
    alarm.is_for_space() && (alarm.member == local_id || has_left)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_database_well_below_its_quota_has_room() {
        assert!(!has_room(20_480, 8192.0));
        assert!(!has_room(16_000_000, 16_777_216.0));
        assert!(has_room(16_800_000, 33_554_432.0));
        assert!(has_room(u64::MAX, -1.0));
    }

    #[test]
    fn a_corruption_and_another_members_alarm_stay() {
        let members = [1, 2].map(|id| ListedMember {
            id,
            name: format!("cp-{id}"),
            peer_urls: Vec::new(),
            client_urls: Vec::new(),
            is_learner: false,
        });
        for (member, kind, is_disarmed, words) in [
            (1, "NOSPACE", true, "cp-1 has raised the alarm NOSPACE. Run"),
            (2, "NOSPACE", false, "cp-2 has raised"),
            (3, "NOSPACE", true, "a member that has left"),
            (1, "CORRUPT", false, "CORRUPT. Replace"),
            (3, "CORRUPT", false, "CORRUPT. Replace"),
        ] {
            let kind = kind.to_owned();
            let alarm = Alarm { member, kind };
            assert_eq!(may_disarm(&alarm, 1, &members), is_disarmed, "{alarm:?}");
            assert!(describe(&alarm, &members).contains(words), "{alarm:?}");
        }
    }
}
