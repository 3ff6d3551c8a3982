//! Single histories, each with the outcome that it must have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::builds::{
    API_SERVER, APPS, BROKEN, DYING, ETCD, FULL, KUBELET_CONFIG, RUNTIME_CONFIG, Spec, peer_url,
};
use super::history::plain_spec;
use super::network::{Fault, Network};
use super::number;
use super::random::Random;
use super::sets::{BAD_WEBHOOK, INVALID, set_of};
use super::site::Site;
use crate::change::{HazardName, Waiver};
use crate::fleet::Deployed;
use crate::fleet::operator::deploy::roll_out;
use crate::fleet::operator::goal::Goal;
use crate::fleet::operator::report::{State, Steps};
use crate::fleet::operator::step::StepKind;

/// Returns a site that runs `before`, and the changed spec.
pub fn site(before: &Spec, change: impl FnOnce(&mut Spec)) -> (Site, Spec) {
    let mut after = before.clone();
    change(&mut after);
    let mut site = Site::new(Random(1), [before, &after], false);
    site.world.get_mut().taints_servers = true;
    site.world.get_mut().install(before);
    site.world.get_mut().list_objects();
    (site, after)
}

fn setting(path: &'static str, value: &'static str) -> impl FnOnce(&mut Spec) {
    move |spec| spec.settings.extend([(path, value)])
}

#[track_caller]
pub fn deploy(site: &Site, goal: &Goal) -> Deployed {
    let report = site.deploy(goal, BTreeMap::new());
    assert_eq!(site.world.borrow().violation, None);
    report
}

pub fn states(report: &Deployed) -> Vec<State> {
    report.nodes.iter().map(|node| node.state).collect()
}

/// The dry run must list the very steps that the run then takes.
#[track_caller]
fn assert_steps(site: &Site, spec: &Spec, expected: &str) {
    let dry_run = Goal {
        holder: None,
        ..site.goal(&spec.build())
    };
    for goal in [dry_run, site.goal(&spec.build())] {
        let report = deploy(site, &goal);
        assert_eq!(report.error, None);
        let steps = Steps(&report.steps).to_string();
        assert_eq!(
            Vec::from_iter(steps.lines().map(str::trim)).join("\n"),
            expected.trim(),
            "\n{steps}"
        );
    }
    site.check_converged(&spec.build()).unwrap();
}

#[test]
fn an_upgrade_goes_from_the_api_servers_through_the_kubelets_to_the_bootstrap_set() {
    let (site, spec) = site(&plain_spec(1, 2), |spec| spec.minor += 1);
    let expected = "
1. cp-1, w-1, w-2: copy
2. cp-1: back-up
3. cp-1: switch (restarts etcd, kube-apiserver)
4. cp-1: drain
5. cp-1: switch (restarts kubelet), uncordon
6. w-1: drain, switch (restarts kubelet), uncordon
7. w-2: drain, switch (restarts kubelet), uncordon
8. cp-1: switch (restarts kubebale-bootstrap)
9. cp-1: write-objects
10. cp-1, w-1, w-2: tidy";
    assert_steps(&site, &spec, expected);
}

#[test]
fn a_leaver_keeps_its_routes_until_its_pods_have_moved_to_its_successor() {
    let before = Spec {
        routes_pods: true,
        ..plain_spec(1, 1)
    };
    let (site, spec) = site(&before, |spec| spec.workers = vec!["w-2".into()]);
    let expected = "
1. cp-1, w-2: copy
2. cp-1: switch
3. w-2: unbar, install
4. w-1: drain
5. cp-1: switch
6. w-1: reset
7. w-1: delete-node
8. cp-1, w-2: tidy";
    assert_steps(&site, &spec, expected);
}

/// Returns a site on kubebale's own pod network, whose DNS pods are on the worker `w-1`.
fn site_with_dns(servers: usize, change: impl FnOnce(&mut Spec)) -> (Site, Spec) {
    let before = Spec {
        routes_pods: true,
        ..plain_spec(servers, 1)
    };
    let (mut site, spec) = site(&before, change);
    let world = site.world.get_mut();
    world.dns_host = Some(world.indices["w-1"]);
    (site, spec)
}

#[test]
fn a_node_is_not_awaited_for_dns_until_the_others_have_their_routes_to_it() {
    let changes: [fn(&mut Spec); 3] = [
        |spec| spec.moved.push("cp-3".into()),
        |spec| spec.servers.push("cp-4".into()),
        |spec| {
            spec.workers.push("w-2".into());
            spec.settings.insert(KUBELET_CONFIG, "other");
        },
    ];
    let outcomes = changes.map(|change| {
        let (mut site, spec) = site_with_dns(3, change);
        let world = site.world.get_mut();
        for name in &spec.moved {
            world.hosts[world.indices[name]].peer_url = peer_url(name, true);
        }
        let goal = Goal {
            waiver: Waiver::of([HazardName::EtcdAddress]),
            ..site.goal(&spec.build())
        };
        let error = deploy(&site, &goal).error;
        (error, site.check_converged(&spec.build()))
    });
    assert_eq!(outcomes, [const { (None, Ok(())) }; 3]);
}

#[test]
fn a_new_node_that_has_no_dns_when_all_routes_are_there_fails_the_run() {
    let (mut site, spec) = site_with_dns(1, |spec| spec.workers.push("w-2".into()));
    let world = site.world.get_mut();
    world.hosts[world.indices["w-2"]].peer_url = peer_url("w-2", true);
    let spec = Spec {
        settings: [(KUBELET_CONFIG, "other")].into(),
        ..spec
    };
    let error = deploy(&site, &site.goal(&spec.build())).error.unwrap();
    assert!(error.contains("w-2") && error.contains("Dns"), "{error}");
}

#[test]
fn the_only_worker_is_drained_onto_the_one_that_the_same_run_adds() {
    let (site, spec) = site(&plain_spec(1, 1), |spec| {
        spec.workers.push("w-2".into());
        spec.settings.insert(RUNTIME_CONFIG, "other");
    });
    let expected = "
1. cp-1, w-1, w-2: copy
2. cp-1: drain
3. cp-1: switch (restarts containerd), uncordon
4. w-2: unbar, install
5. w-1: drain, switch (restarts containerd), uncordon
6. cp-1, w-1, w-2: tidy";
    assert_steps(&site, &spec, expected);
}

#[test]
fn kubelets_that_die_after_their_own_watch_are_all_taken_back() {
    for (servers, workers) in [(1, 0), (3, 1), (3, 20)] {
        let before = plain_spec(servers, workers);
        let (site, spec) = site(&before, setting(KUBELET_CONFIG, DYING));
        let report = deploy(&site, &site.goal(&spec.build()));
        assert!(report.error.as_ref().unwrap().contains("cp-"), "{report}");
        assert!(states(&report).contains(&State::Reverted), "{report}");
        site.check_converged(&before.build()).unwrap();
    }
}

#[test]
fn the_only_member_is_taken_back_when_it_dies_after_its_own_watch() {
    let before = plain_spec(1, 1);
    let (site, spec) = site(&before, setting(ETCD, DYING));
    let report = deploy(&site, &site.goal(&spec.build()));
    assert_eq!(states(&report), [State::Reverted, State::Current]);
    site.check_converged(&before.build()).unwrap();
}

#[test]
fn an_upgrade_whose_members_all_die_late_is_taken_back_without_a_quorum() {
    let before = plain_spec(3, 0);
    let (site, spec) = site(&before, |spec| {
        spec.minor += 1;
        spec.settings.insert(ETCD, DYING);
    });
    assert!(deploy(&site, &site.goal(&spec.build())).error.is_some());
    site.world.borrow_mut().pass(Duration::from_secs(60));
    site.check_converged(&before.build()).unwrap();
}

#[test]
fn a_set_is_written_after_the_hosts_have_changed_and_deleted_from_last() {
    let (site, spec) = site(&plain_spec(1, 1), |spec| {
        spec.settings
            .extend([(APPS, "other"), (KUBELET_CONFIG, "other")]);
    });
    let expected = "
1. cp-1, w-1: copy
2. cp-1: switch (restarts kubelet, kubebale-bootstrap)
3. w-1: switch (restarts kubelet)
4. cp-1: write-objects
5. cp-1: delete-objects
6. cp-1, w-1: tidy";
    assert_steps(&site, &spec, expected);
}

#[test]
fn a_build_that_harms_the_cluster_leaves_it_as_it_was() {
    let harms: [&[_]; 5] = [
        &[(APPS, BROKEN)],
        &[(APPS, BAD_WEBHOOK)],
        &[(APPS, INVALID)],
        &[(APPS, "other"), (KUBELET_CONFIG, FULL)],
        &[(APPS, "other"), (KUBELET_CONFIG, DYING)],
    ];
    for harm in harms {
        let before = plain_spec(1, 1);
        let (site, spec) = site(&before, |spec| spec.settings.extend(harm.iter().copied()));
        assert!(
            deploy(&site, &site.goal(&spec.build())).error.is_some(),
            "{harm:?}"
        );
        site.pass(Duration::from_secs(60));
        assert_eq!(site.check_converged(&before.build()), Ok(()), "{harm:?}");
        let again = deploy(&site, &site.goal(&before.build()));
        assert!(
            again.error.is_none() && again.steps.is_empty(),
            "{harm:?}: {:?}",
            again.error
        );
    }
}

#[test]
fn a_set_that_mends_the_cluster_comes_before_the_hosts() {
    let mut bad = plain_spec(1, 0);
    bad.settings.insert(APPS, BAD_WEBHOOK);
    let (site, spec) = site(&plain_spec(1, 0), setting(APPS, "other"));
    (site.world.borrow_mut().objects).seed(&set_of(&bad.build()[0].node.contract));
    let upgrade = Spec {
        minor: 35,
        ..spec.clone()
    };
    let refusal = deploy(&site, &site.goal(&upgrade.build())).error;
    assert!(refusal.unwrap().contains("First deploy these manifests"));
    let report = deploy(&site, &site.goal(&spec.build()));
    assert_eq!(
        (report.error, report.steps[1].step),
        (None, StepKind::WriteObjects)
    );
    site.check_converged(&spec.build()).unwrap();
}

#[test]
fn a_damaged_record_is_mended_once_if_that_is_allowed() {
    let (site, spec) = site(&plain_spec(1, 0), |_| {});
    site.world.borrow_mut().hosts[0].facts.is_state_damaged = true;
    let waiver = Waiver::of([HazardName::DamagedState]);
    let report = deploy(
        &site,
        &Goal {
            waiver,
            ..site.goal(&spec.build())
        },
    );
    assert_eq!(
        (states(&report), report.error),
        (vec![State::Changed], None)
    );
}

#[test]
fn the_bootstrap_set_waits_for_a_pools_host_that_only_leaves_out() {
    let before = Spec {
        pool_hosts: vec!["pooled".into()],
        ..plain_spec(1, 0)
    };
    let (site, spec) = site(&before, |spec| spec.minor += 1);
    assert_eq!(deploy(&site, &site.only(&spec.build(), "cp-1")).error, None);
    let world = site.world.borrow();
    let files = &world.hosts[world.indices["cp-1"]].files;
    assert_eq!(
        (files.kubelet_minor, files.proxy_minor),
        (Some(35), Some(34))
    );
}

#[test]
fn a_soak_holds_a_late_failure_to_one_node() {
    let (mut site, spec) = site(&plain_spec(3, 1), setting(KUBELET_CONFIG, DYING));
    site.rollout.soak = Duration::from_secs(60);
    let report = deploy(&site, &site.goal(&spec.build()));
    let switches = report
        .steps
        .iter()
        .filter(|taken| taken.step == StepKind::Switch);
    assert_eq!(switches.count(), 1, "{report}");
    assert!(states(&report).contains(&State::Reverted), "{report}");
}

#[test]
fn a_batch_has_the_size_that_was_asked_for_as_far_as_parallel_allows() {
    for (parallel, at_once) in [(64, 50), (32, 32)] {
        let (mut site, spec) = site(&plain_spec(1, 100), setting(KUBELET_CONFIG, "other"));
        (site.rollout.batch, site.parallel) = ("50%".parse().unwrap(), parallel);
        let goal = site.goal(&spec.build());
        let mut network = Network::new(&site.world, &goal, BTreeMap::new(), &|| {});
        let operator = network.operator();
        assert_eq!(roll_out(&goal, &mut network, &operator).error, None);
        assert_eq!(network.most_switching, at_once);
    }
}

#[test]
fn only_does_not_look_at_the_workers_that_it_leaves_out() {
    let (site, spec) = site(&plain_spec(1, 2), setting(API_SERVER, "other"));
    let mut world = site.world.borrow_mut();
    let (now, worker) = (world.now, world.indices["w-1"]);
    world.hosts[worker].reboot(now, Duration::MAX / 2);
    world.pass(Duration::from_secs(60));
    drop(world);
    let report = deploy(&site, &site.only(&spec.build(), "cp-1"));
    assert_eq!(report.error, None);
    assert_eq!(
        states(&report),
        [State::Changed, State::Skipped, State::Skipped]
    );
}

/// Few seeds draw a leaver that is off just when it is to be reset. Returns the names of the steps that were reached.
pub fn remove_a_host_that_is_off() -> BTreeSet<&'static str> {
    let (site, spec) = site(&plain_spec(3, 1), |spec| spec.servers.truncate(2));
    let mut world = site.world.borrow_mut();
    let (now, leaver) = (world.now, world.indices["cp-3"]);
    world.hosts[leaver].reboot(now, now + Duration::from_secs(600));
    drop(world);
    let report = deploy(&site, &site.goal(&spec.build()));
    assert_eq!(report.error, None);
    assert!(states(&report).contains(&State::Removed), "{report}");
    // It comes back with its keys, and may not register again.
    site.world.borrow_mut().pass(Duration::from_secs(700));
    site.check_converged(&spec.build()).unwrap();
    site.world.into_inner().reached
}

#[test]
fn a_host_that_hangs_at_any_call_ends_no_later_than_its_deadline() {
    for call in 1..40 {
        let (site, spec) = site(&plain_spec(1, 1), setting(KUBELET_CONFIG, "other"));
        site.deploy(&site.goal(&spec.build()), [(call, Fault::Hang)].into());
        let world = site.world.borrow();
        assert!(
            world.violation.is_none() && world.now < Duration::from_secs(20 * 60),
            "call {call}"
        );
    }
}

#[test]
fn deploy_and_restore_judge_a_hosts_containerd_by_the_version_that_comes() {
    let before = Spec {
        minor: 35,
        ..plain_spec(1, 0)
    };
    let (site, spec) = site(&before, |spec| spec.minor = 36);
    let mut world = site.world.borrow_mut();
    world.hosts[0]
        .facts
        .capabilities
        .as_mut()
        .unwrap()
        .containerd = Ok("1.7.24~ds1".into());
    drop(world);
    let dry_run = Goal {
        holder: None,
        ..site.goal(&spec.build())
    };
    let restored = site.restore(&spec.build(), BTreeMap::new());
    for refusal in [deploy(&site, &dry_run).error, restored.err()] {
        assert!(refusal.unwrap().contains("install 2.2 or later [unfit]"));
    }
    site.restore(&before.build(), BTreeMap::new()).unwrap();
}

/// `just bench` runs this with 2,000 workers, and reads the last line.
#[test]
fn a_large_fleet_takes_little_more_than_its_batches_impose() {
    let workers = number("KUBEBALE_WORKERS").unwrap_or(200) as usize;
    let before = Spec {
        has_ballast: true,
        ..plain_spec(3, workers)
    };
    let (site, spec) = site(&before, setting(KUBELET_CONFIG, "other"));
    let goal = site.goal(&spec.build());
    let start = site.world.borrow().now;
    let mut network = Network::new(&site.world, &goal, BTreeMap::new(), &|| {});
    network.copies_answers = true;
    let operator = network.operator();
    assert_eq!(roll_out(&goal, &mut network, &operator).error, None);

    // Each host is looked at, sent its archive, switched, looked at once more and tidied, and nothing else takes time.
    let mean = |purpose: &str| {
        network.totals[purpose].1.as_secs_f64() / f64::from(network.totals[purpose].0)
    };
    let turns = |hosts: usize| hosts.div_ceil(goal.parallel) as f64;
    let size = site.rollout.batch.of(workers);
    let batches = (1..workers)
        .step_by(size)
        .map(|first| turns(size.min(workers - first)));
    let switches = 3.0 + 1.0 + batches.sum::<f64>();
    let for_all = ["look", "copy", "check-health", "tidy"]
        .map(mean)
        .iter()
        .sum::<f64>();
    let imposed = switches * (mean("switch") + mean("confirm")) + turns(workers + 3) * for_all;
    let taken = (site.world.borrow().now - start).as_secs_f64();
    println!("simulated seconds: {taken:.0} {imposed:.0}");
    assert!(
        taken <= 1.2 * imposed,
        "{taken:.0} s against {imposed:.0} s"
    );
}

#[test]
fn deploy_founds_with_a_founder_that_was_installed_by_hand_and_is_still_asking() {
    for founders in [1, 3] {
        let mut spec = plain_spec(3, 0);
        spec.founders.truncate(founders);
        let mut site = Site::new(Random(1), [&spec, &spec], false);
        let world = site.world.get_mut();
        world.unpack(&spec.build()[0]);
        world.pass(Duration::from_secs(120));
        assert!(world.etcd.is_none());
        assert_eq!(deploy(&site, &site.goal(&spec.build())).error, None);
        site.check_converged(&spec.build()).unwrap();
    }
}

#[test]
fn a_founder_that_was_made_again_by_hand_leaves_deploy_nothing_to_do() {
    let (mut site, spec) = site(&plain_spec(3, 0), |_| ());
    let world = site.world.get_mut();
    world.wipe(0, world.now);
    world.unpack(&spec.build()[0]);
    world.pass(Duration::from_secs(120));
    let report = deploy(&site, &site.goal(&spec.build()));
    assert_eq!(states(&report), [State::Current; 3]);
    site.check_converged(&spec.build()).unwrap();
}

#[test]
fn any_host_may_keep_the_backup_before_an_upgrade_and_none_is_taken_on_the_way_back() {
    let before = plain_spec(3, 0);
    let backups = |report: &Deployed| {
        let steps = report.steps.iter();
        steps.filter(|it| it.step == StepKind::BackUp).count()
    };
    let is_tried_twice = |call: usize| {
        let (site, spec) = site(&before, |spec| spec.minor += 1);
        let report = site.deploy(&site.goal(&spec.build()), [(call, Fault::Refusal)].into());
        report.error.is_none() && backups(&report) == 2
    };
    assert!((15..40).any(is_tried_twice));

    let (site, spec) = site(&before, |spec| spec.minor -= 1);
    let mut goal = site.goal(&spec.build());
    (goal.holder, goal.waiver.is_forced) = (None, true);
    let plan = deploy(&site, &goal);
    assert!(!plan.steps.is_empty() && backups(&plan) == 0);
}
