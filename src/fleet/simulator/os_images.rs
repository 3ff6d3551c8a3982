//! Fleets whose bases come with their OS images. A host that boots makes the real choice among its archives.

use std::collections::BTreeSet;

use super::builds::{APPS, IMAGE_LIST, KUBELET_CONFIG, RUNTIME_CONFIG, Spec};
use super::history::plain_spec;
use super::host::Generation;
use super::random::Random;
use super::scenarios::{deploy, site, states};
use super::site::Site;
use super::world::SECOND;
use crate::change::Waiver;
use crate::fleet::Deployed;
use crate::fleet::operator::report::{State, Steps};
use crate::model::Layout;
use crate::node::Installed;
use crate::node::boot::choice::{Candidate, Choice, Past, choose};

fn usr_spec(servers: usize, workers: usize) -> Spec {
    Spec {
        layout: Layout::Usr,
        ..plain_spec(servers, workers)
    }
}

/// Boots a host into the OS image of a spec, and lets the cluster settle.
#[track_caller]
fn boot_into(site: &Site, name: &str, spec: &Spec) {
    let targets = spec.build();
    let base = &targets.iter().find(|it| it.name == name).unwrap().base;
    let mut world = site.world.borrow_mut();
    let (now, index) = (world.now, world.indices[name]);
    let host = &mut world.hosts[index];
    let Generation { number, archives } = host.current();
    let waiver = Waiver::default();
    let candidates = Vec::from_iter(host.held.iter().map(|(held, is_due)| Candidate {
        node: &held.node.as_ref().unwrap().contract,
        is_due: *is_due,
        waiver: &waiver,
    }));
    let node = archives.node.as_ref();
    let choice = node.map(|node| {
        let past = Past {
            current: &node.contract,
            unfinished: None,
            etcd_data: None,
        };
        choose(&base.contract, &past, &candidates)
    });
    let (number, mut archives): (u32, Installed) = match choice {
        None | Some(Choice::Stay) => (number, archives),
        Some(Choice::Take(position)) => {
            let (taken, _) = host.held.remove(position);
            host.held.insert(0, (archives, false));
            (number + 1, taken)
        }
        Some(Choice::NoneFits(why)) => panic!("{name}: {why}"),
    };
    archives.take(&base.identity, &base.contract, &BTreeSet::new());
    host.switch(Generation { number, archives });
    host.reboot(now, now + 5 * SECOND);
    world.pass(60 * SECOND);
}

fn run(site: &Site, spec: &Spec) -> Deployed {
    let report = deploy(site, &site.goal(&spec.build()));
    assert_eq!(report.error, None);
    report
}

/// The hosts that a run's notes allow to boot now.
fn may_boot(report: &Deployed) -> Vec<String> {
    let notes = report
        .notes
        .iter()
        .filter(|note| note.starts_with("drain and boot"));
    let names = notes.flat_map(|note| note.rsplit(": ").next().unwrap().split(", "));
    names.map(str::to_owned).collect()
}

/// Follows each run's advice, one host at a time. Every run may suffer faults before one that does not.
pub fn upgrade_with_faults(seed: u64) -> BTreeSet<&'static str> {
    let mut random = Random(seed);
    let before = usr_spec(random.pick(&[1, 3]), random.pick(&[0, 1, 3]));
    let mut after = before.clone();
    after.minor += 1;
    after
        .settings
        .extend(random.one_in(2).then_some((IMAGE_LIST, "other")));
    let mut site = Site::new(random, [&before, &after], false);
    site.is_sealed = site.draw(|random| random.one_in(4));
    site.world.get_mut().install(&before);
    for booted in 0.. {
        let mut faults = site.draw_faults();
        // A new disk has no OS image, which is no run's to bring.
        faults.retain(|_, fault| !matches!(fault, super::network::Fault::WipeAny));
        site.deploy(&site.goal(&after.build()), faults);
        site.pass(600 * SECOND);
        let report = run(&site, &after);
        let free = may_boot(&report);
        if free.is_empty() {
            assert_eq!(booted, after.hosts().count(), "seed {seed}: {report}");
            break;
        }
        let name = &free[site.draw(|random| random.below(free.len()))];
        boot_into(&site, name, &after);
        // A server's kubelet comes with its API server, and so is ahead of the other servers for a while.
        let world = site.world.borrow();
        let is_old = |server: &String| {
            world.hosts[world.indices[server]].files.api_minor < Some(after.minor)
        };
        assert!(
            after.servers.contains(name) || !after.servers.iter().any(is_old),
            "seed {seed}"
        );
        assert_eq!(
            world.objects.proxy_minor(),
            Some(before.minor),
            "seed {seed}"
        );
    }
    site.check_converged(&after.build()).unwrap();
    site.world.into_inner().reached
}

#[test]
fn upgrades_converge_whatever_befalls_the_runs_between_the_boots() {
    (0..100).for_each(|seed| drop(upgrade_with_faults(seed)));
}

#[test]
fn an_upgrade_is_held_everywhere_and_the_servers_boot_first() {
    let (site, spec) = site(&usr_spec(3, 2), |spec| spec.minor += 1);
    // The next minor needs cgroup v2, which the next image may bring.
    let mut world = site.world.borrow_mut();
    world.hosts[0]
        .facts
        .capabilities
        .as_mut()
        .unwrap()
        .has_cgroup_v2 = false;
    drop(world);
    let report = run(&site, &spec);
    let all = "cp-1, cp-2, cp-3, w-1, w-2";
    let expected =
        format!("  1. {all}: copy\n  2. cp-1: back-up\n  3. {all}: hold\n  4. {all}: tidy\n");
    assert_eq!(Steps(&report.steps).to_string(), expected);
    assert_eq!(states(&report), [State::Waiting; 5]);
    assert_eq!(may_boot(&report), spec.servers);
    assert!(
        report
            .to_string()
            .contains("boot only after cp-1, cp-2, cp-3"),
        "{report}"
    );
    assert!(run(&site, &spec).steps.is_empty());

    spec.servers
        .iter()
        .for_each(|name| boot_into(&site, name, &spec));
    assert_eq!(may_boot(&run(&site, &spec)), spec.workers);
}

#[test]
fn an_os_rollback_brings_the_earlier_archives_back() {
    let before = usr_spec(1, 1);
    let (site, spec) = site(&before, |spec| spec.minor += 1);
    run(&site, &spec);
    boot_into(&site, "cp-1", &spec);
    boot_into(&site, "cp-1", &before);
    site.check_converged(&before.build()).unwrap();
}

#[test]
fn an_archive_that_fits_both_bases_is_applied_at_once_and_with_no_drain() {
    let (site, spec) = site(&usr_spec(1, 1), |spec| {
        let changed = [RUNTIME_CONFIG, KUBELET_CONFIG, APPS];
        spec.settings.extend(changed.map(|path| (path, "other")));
    });
    let report = run(&site, &spec);
    let steps = Steps(&report.steps).to_string();
    assert!(
        steps.contains("w-1: switch (restarts kubelet)\n"),
        "{steps}"
    );
    assert_eq!(states(&report), [State::Waiting; 2]);
    may_boot(&report)
        .iter()
        .for_each(|name| boot_into(&site, name, &spec));
    site.check_converged(&spec.build()).unwrap();
}

#[test]
fn a_new_host_needs_the_image_first_and_may_not_outrun_the_servers() {
    let (site, mut spec) = site(&usr_spec(1, 0), |spec| spec.workers.push("w-1".into()));
    let refusal = |spec: &Spec| deploy(&site, &site.goal(&spec.build())).error.unwrap();
    assert!(refusal(&spec).contains("w-1: the host's OS image has no base"));
    spec.minor += 1;
    boot_into(&site, "w-1", &spec);
    assert!(refusal(&spec).contains("newer than the API server of cp-1"));
    spec.minor -= 1;
    assert!(refusal(&spec).contains("[other-base]"));
    boot_into(&site, "w-1", &spec);
    run(&site, &spec);
    site.check_converged(&spec.build()).unwrap();
}
