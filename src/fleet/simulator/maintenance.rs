//! Histories of `reboot` and `defrag`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::builds::Spec;
use super::history::plain_spec;
use super::host::Database;
use super::network::{Fault, Network};
use super::random::Random;
use super::site::Site;
use super::world::SECOND;
use crate::fleet::Maintained;
use crate::fleet::operator::goal::{Aim, Goal, Reboot};
use crate::fleet::operator::maintenance::maintain;
use crate::fleet::operator::report::Steps;

const SEEDS: u64 = 36;

pub fn running(seed: u64, spec: &Spec) -> Site {
    let mut site = Site::new(Random(seed), [spec, spec], true);
    site.tell(&format!("seed {seed}"));
    site.world.get_mut().install(spec);
    site.world.get_mut().list_objects();
    site
}

fn rebooting(site: &Site, spec: &Spec, command: &str) -> Goal {
    let aim = Aim::Reboot(Reboot {
        only: Vec::new(),
        command: Some(command.into()),
    });
    let goal = site.goal(&spec.build());
    Goal { aim, ..goal }
}

fn defragmenting(site: &Site, spec: &Spec) -> Goal {
    let goal = site.goal(&spec.build()[..spec.servers.len()]);
    let aim = Aim::Defrag;
    Goal { aim, ..goal }
}

fn run(site: &Site, goal: &Goal, faults: BTreeMap<usize, Fault>) -> Maintained {
    let second = || drop(run(site, goal, BTreeMap::new()));
    let mut network = Network::new(&site.world, goal, faults, &second);
    let operator = network.operator();
    let report = maintain(goal, &mut network, &operator);
    drop(network);
    site.tell(&format!("the run ends: {:?}", report.error));
    report
}

fn error(site: &Site, goal: &Goal) -> String {
    run(site, goal, BTreeMap::new()).error.unwrap_or_default()
}

fn boots(site: &Site) -> Vec<u32> {
    Vec::from_iter(site.world.borrow().hosts.iter().map(|host| host.boots))
}

/// The dry run must list the very steps that the run then takes.
#[track_caller]
fn assert_steps(site: &Site, goal: impl Fn() -> Goal, expected: &str) {
    let holder = None;
    for goal in [Goal { holder, ..goal() }, goal()] {
        let report = run(site, &goal, BTreeMap::new());
        assert_eq!(report.error, None);
        let steps = Steps(&report.steps).to_string();
        let lines = steps.lines().map(|line| line.split_once(". ").unwrap().1);
        assert_eq!(Vec::from_iter(lines).join("; "), expected);
    }
}

fn converge(site: &Site, spec: &Spec, goal: &Goal) -> Result<(), String> {
    run(site, goal, site.draw_passing_faults());
    site.end_faults();
    let report = run(site, goal, BTreeMap::new());
    report.error.map_or(Ok(()), Err)?;
    site.check_converged(&spec.build())
}

pub fn reboot_with_faults(seed: u64) -> BTreeSet<&'static str> {
    let spec = plain_spec([3, 1, 2, 5][seed as usize % 4], seed as usize % 3);
    let site = running(seed, &spec);
    let outcome = converge(&site, &spec, &rebooting(&site, &spec, "patch")).and_then(|()| {
        let world = site.world.borrow();
        let mut hosts = world.hosts.iter();
        let missed = hosts.find(|it| it.boots == 0 || it.patches == 0 || it.reboot_mark.is_some());
        missed.map_or(Ok(()), |host| Err(format!("{} is not done", host.name)))
    });
    site.end(outcome)
}

pub fn defrag_with_faults(seed: u64) -> BTreeSet<&'static str> {
    let spec = plain_spec([3, 1, 2, 5][seed as usize % 4], 1);
    let site = running(seed, &spec);
    for host in &mut site.world.borrow_mut().hosts[..spec.servers.len()] {
        host.database = Database::Full;
    }
    let outcome = converge(&site, &spec, &defragmenting(&site, &spec));
    site.end(outcome)
}

#[test]
fn reboot_and_defrag_keep_every_invariant_through_faults() {
    for seed in 0..SEEDS {
        reboot_with_faults(seed);
        defrag_with_faults(seed);
    }
}

#[test]
fn the_control_plane_reboots_first_and_its_leader_last() {
    let spec = plain_spec(2, 1);
    let site = running(0, &spec);
    let expected = "cp-2: drain; cp-2: run-command; cp-2: reboot; cp-2: uncordon; \
        cp-1: drain; cp-1: run-command; cp-1: move-leader; cp-1: reboot; cp-1: uncordon; \
        w-1: drain; w-1: run-command; w-1: reboot; w-1: uncordon; cp-1, cp-2, w-1: unmark-reboot";
    assert_steps(&site, || rebooting(&site, &spec, "patch"), expected);
    assert_eq!(error(&site, &rebooting(&site, &spec, "patch")), "");
    assert_eq!(boots(&site), [2; 3]);
}

#[test]
fn a_killed_reboot_is_continued_at_once_and_reboots_no_host_twice() {
    let spec = plain_spec(3, 1);
    for call in (10..).step_by(7) {
        let site = running(0, &spec);
        let goal = rebooting(&site, &spec, "patch");
        let killed = run(&site, &goal, [(call, Fault::OperatorKilled)].into());
        if killed.error.is_none() || boots(&site) == [1; 4] {
            break;
        }
        assert_eq!(error(&site, &goal), "", "call {call}");
        assert_eq!(boots(&site), [1; 4], "call {call}");
        let outcome = site.check_converged(&spec.build());
        site.end(outcome);
    }
}

#[test]
fn a_reboot_stops_at_a_host_that_stays_off_and_is_not_continued_by_another() {
    let spec = plain_spec(3, 1);
    let site = running(0, &spec);
    site.world.borrow_mut().hosts[2].cannot_boot = true;
    for _ in 0..2 {
        let message = error(&site, &rebooting(&site, &spec, "patch"));
        assert!(message.starts_with("cp-3 has not come back"), "{message}");
        assert_eq!(boots(&site), [0, 1, 1, 0]);
    }
    site.pass(10_000 * SECOND);
    site.world.borrow_mut().hosts[2].cannot_boot = false;
    assert_eq!(error(&site, &rebooting(&site, &spec, "other patches")), "");
    assert_eq!(boots(&site), [1, 2, 2, 1]);
}

#[test]
fn a_failing_command_or_a_budget_leaves_every_host_up_and_uncordoned() {
    let spec = plain_spec(3, 1);
    let site = running(0, &spec);
    assert!(error(&site, &rebooting(&site, &spec, "false")).contains("the command has failed"));
    site.pass(SECOND);
    site.world.borrow_mut().budget_blocks_until = Duration::MAX;
    assert!(error(&site, &rebooting(&site, &spec, "patch")).contains("cannot be drained"));
    assert_eq!(boots(&site), [0; 4]);
    site.check_converged(&spec.build()).unwrap();
}

#[test]
fn no_member_pauses_while_another_is_down() {
    let spec = plain_spec(3, 0);
    let site = running(0, &spec);
    site.world.borrow_mut().hosts[1].files.is_etcd_dying = true;
    site.pass(60 * SECOND);
    assert!(error(&site, &defragmenting(&site, &spec)).contains("[quorum]"));
    // A reboot may be what mends it, so that one goes first.
    site.world.borrow_mut().hosts[1].files.is_etcd_broken = true;
    assert!(error(&site, &rebooting(&site, &spec, "patch")).starts_with("cp-2: it is not well"));
    assert_eq!(boots(&site), [0, 1, 0]);
    site.end(Ok(()));
}

#[test]
fn defrag_takes_the_leader_last_and_then_the_alarms() {
    let spec = plain_spec(2, 1);
    let site = running(0, &spec);
    site.world.borrow_mut().hosts[0].database = Database::Full;
    let expected = "cp-2: compact, defragment; cp-1: compact, move-leader, defragment; cp-1, cp-2: clear-alarms";
    assert_steps(&site, || defragmenting(&site, &spec), expected);
}
