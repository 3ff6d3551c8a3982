//! Histories in which the quorum is lost for good, or members get new addresses.

use std::collections::{BTreeMap, BTreeSet};

use super::builds::{Spec, peer_url};
use super::history::plain_spec;
use super::maintenance::running;
use super::site::Site;
use super::world::SECOND;
use crate::change::HazardName;
use crate::fleet::operator::goal::Goal;

const SEEDS: u64 = 24;

fn wipe(site: &Site, hosts: impl IntoIterator<Item = usize>) {
    let mut world = site.world.borrow_mut();
    let now = world.now;
    hosts.into_iter().for_each(|host| world.wipe(host, now));
    world.pass(5 * SECOND);
}

fn moving(site: &Site, spec: &Spec) -> Goal {
    let mut goal = site.goal(&spec.build());
    goal.waiver.names.insert(HazardName::EtcdAddress);
    goal
}

/// `deploy` must refuse at once, and `restore --from-node` must then do it all.
fn rebuild_with_faults(site: &Site, spec: &Spec) -> Result<(), String> {
    let refused = site.deploy(&moving(site, spec), BTreeMap::new());
    let advice = refused.error.unwrap_or_default();
    if !refused.steps.is_empty() || !advice.contains("`kubebale restore --from-node cp-") {
        return Err(format!("deploy does not see the case: {advice}"));
    }
    drop(site.rebuild(&spec.build(), None, site.draw_passing_faults()));
    site.end_faults();
    site.rebuild(&spec.build(), None, BTreeMap::new())?;
    site.check_converged(&spec.build())
}

pub fn lose_quorum_with_faults(seed: u64) -> BTreeSet<&'static str> {
    let servers = [3, 2, 5][seed as usize % 3];
    let spec = plain_spec(servers, 1);
    let site = running(seed, &spec);
    let first = site.draw(|random| random.below(servers));
    wipe(
        &site,
        (0..servers.div_ceil(2)).map(|it| (first + it) % servers),
    );
    let outcome = rebuild_with_faults(&site, &spec);
    site.end(outcome)
}

/// The first `moved` control-plane hosts get new addresses.
pub fn move_with_faults(seed: u64, moved: usize) -> BTreeSet<&'static str> {
    let servers = [3, 1, 5][seed as usize % 3];
    let mut spec = plain_spec(servers, 1);
    let site = running(seed, &spec);
    spec.moved = spec.servers[..moved.min(servers)].to_vec();
    spec.revision += 1;
    for host in &mut site.world.borrow_mut().hosts[..spec.moved.len()] {
        host.peer_url = peer_url(&host.name, true);
    }
    site.pass(5 * SECOND);
    let outcome = if servers == 1 || 2 * moved < servers {
        site.deploy(&moving(&site, &spec), site.draw_passing_faults());
        site.end_faults();
        let error = site.deploy(&moving(&site, &spec), BTreeMap::new()).error;
        error.map_or_else(|| site.check_converged(&spec.build()), Err)
    } else {
        rebuild_with_faults(&site, &spec)
    };
    site.end(outcome)
}

#[test]
fn a_lost_quorum_and_new_addresses_lose_no_write_through_faults() {
    for seed in 0..SEEDS {
        lose_quorum_with_faults(seed);
        move_with_faults(seed, [1, 2, 5, 1][seed as usize % 4]);
    }
}

#[test]
fn a_survivor_that_has_less_than_another_is_refused() {
    let spec = plain_spec(3, 0);
    let site = running(0, &spec);
    let now = site.world.borrow().now;
    site.world.borrow_mut().hosts[0].reboot(now, now + 20 * SECOND);
    site.pass(10 * SECOND);
    wipe(&site, [2]);
    site.world.borrow_mut().hosts[0].files.is_etcd_broken = true;
    site.pass(20 * SECOND);
    for (node, words) in [("cp-1", "[stale-member]"), ("cp-3", "cp-3 has no data")] {
        let message = site.rebuild(&spec.build(), Some(node), BTreeMap::new());
        let message = message.unwrap_err();
        assert!(
            message.contains(words) && message.contains("`--from-node cp-2`"),
            "{message}"
        );
    }
    site.world.borrow_mut().hosts[0].files.is_etcd_broken = false;
    let taken = site.rebuild(&spec.build(), None, BTreeMap::new());
    assert_eq!(taken.as_deref(), Ok("cp-2"));
    site.end(Ok(()));
}

#[test]
fn deploy_sees_a_lost_quorum_also_if_the_lost_hosts_have_left_the_spec() {
    let site = running(0, &plain_spec(3, 0));
    wipe(&site, [1, 2]);
    let mut spec = plain_spec(1, 0);
    spec.revision += 1;
    let refused = site.deploy(&site.goal(&spec.build()), BTreeMap::new());
    assert!(refused.steps.is_empty());
    assert!(refused.error.unwrap().contains("--from-node cp-1"));
    site.rebuild(&spec.build(), Some("cp-1"), BTreeMap::new())
        .unwrap();
}
