//! One seed's history: a fleet, a change, runs that meet faults, and then runs that must converge.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use super::builds::{
    API_SERVER, APPS, BROKEN, DYING, ETCD, FULL, IMAGE_LIST, KUBELET_CONFIG, RUNTIME_CONFIG, Spec,
};
use super::mistakes;
use super::random::Random;
use super::sets::{BAD_WEBHOOK, INVALID, NO_SECRET, OTHER_SELECTOR, set_of};
use super::site::Site;
use super::world::SECOND;
use crate::change::{HazardName, Waiver};
use crate::fleet::Deployed;

pub fn names(prefix: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers
        .map(|number| format!("{prefix}-{}", number + 1))
        .collect()
}

/// A spec with stacked etcd and no pod network of kubebale's.
pub fn plain_spec(servers: usize, workers: usize) -> Spec {
    Spec {
        servers: names("cp", 0..servers),
        founders: names("cp", 0..servers),
        workers: names("w", 0..workers),
        pool_hosts: Vec::new(),
        has_stacked_etcd: true,
        routes_pods: false,
        layout: crate::model::Layout::Etc,
        minor: 34,
        revision: 1,
        cas: vec!["first"],
        settings: BTreeMap::new(),
        has_ballast: false,
        moved: Vec::new(),
    }
}

/// Plays one seed's history, and returns the names of the hazards and steps that it reached. With `tells_story`, a
/// failure has the whole history.
pub fn live(seed: u64, tells_story: bool) -> Result<BTreeSet<&'static str>, String> {
    let mut random = Random(seed);
    let mistake = random.one_in(8).then(|| random.pick(&mistakes::hazards()));
    let before = if mistake.is_some() {
        plain_spec(3, 2)
    } else {
        draw_fleet(&mut random)
    };
    let is_new = mistake.is_none() && random.one_in(5);
    let after = draw_change(&mut random, &before, is_new);
    let mut site = Site::new(random, [&before, &after], tells_story);
    site.rollout.batch = site
        .draw(|random| random.pick(&["1", "2", "50%", "100%"]))
        .parse()
        .unwrap();
    site.rollout.soak = site.draw(|random| random.pick(&[0, 0, 0, 15])) * SECOND;
    site.parallel = site.draw(|random| random.pick(&[1, 2, 32, 32]));
    site.is_sealed = site.draw(|random| random.one_in(10));
    site.world.get_mut().taints_servers = site.draw(|random| !random.one_in(3));
    if tells_story {
        site.tell(&format!(
            "{}: {before:?}",
            if is_new { "to install" } else { "running" }
        ));
        site.tell(&format!(
            "wanted: {after:?}\nbatch {:?}, parallel {}",
            site.rollout.batch, site.parallel
        ));
    }
    if !is_new {
        site.world.get_mut().install(&before);
    }
    let outcome = match mistake {
        Some(hazard) => refuse(&site, hazard, &before),
        None => converge_after_faults(&site, &before, &after, is_new),
    };
    let world = site.world.into_inner();
    match world.violation.or(outcome.err()) {
        None => Ok(world.reached),
        Some(why) => Err(world
            .story
            .into_iter()
            .flatten()
            .chain([why])
            .collect::<Vec<_>>()
            .join("\n")),
    }
}

fn draw_fleet(random: &mut Random) -> Spec {
    let mut spec = plain_spec(
        random.pick(&[1, 2, 3, 3, 3, 5]),
        random.pick(&[0, 1, 1, 2, 3, 4]),
    );
    spec.has_stacked_etcd = !random.one_in(5);
    spec.routes_pods = random.one_in(2);
    if !spec.routes_pods && random.one_in(3) {
        spec.pool_hosts = names("pooled", 0..1);
    }
    if random.below(3) == 0 {
        spec.settings.insert(IMAGE_LIST, "first");
    }
    spec
}

/// A first install keeps its control plane, since its founders are fixed.
fn draw_change(random: &mut Random, before: &Spec, is_new: bool) -> Spec {
    let mut spec = before.clone();
    spec.revision += 2;
    match random.below(8) {
        0 => drop(spec.settings.remove(IMAGE_LIST)),
        1 | 2 => drop(spec.settings.insert(IMAGE_LIST, "other")),
        _ => {}
    }
    for _ in 0..random.pick(&[1, 1, 2, 3]) {
        let (servers, workers) = (before.servers.len(), before.workers.len());
        match random.below(if is_new { 7 } else { 12 }) {
            0..=2 => drop(
                spec.settings
                    .insert(random.pick(&[API_SERVER, ETCD, KUBELET_CONFIG]), "other"),
            ),
            3 => drop(spec.settings.insert(RUNTIME_CONFIG, "other")),
            4 => spec.workers.extend(
                names("w", workers..workers + 1)
                    .into_iter()
                    .filter(|name| !spec.workers.contains(name))
                    .collect::<Vec<_>>(),
            ),
            5 => spec.cas = vec!["first", "next"],
            6 => drop(
                spec.settings
                    .insert(APPS, random.pick(&["other", NO_SECRET, OTHER_SELECTOR])),
            ),
            7 | 8 => spec.minor = before.minor + 1,
            9 => spec.workers.retain(|name| name != "w-1"),
            10 if servers > 1 => spec.servers.retain(|name| name != "cp-1"),
            _ if spec.servers.len() <= servers => spec
                .servers
                .extend(names("cp", servers..servers + random.pick(&[1, 2]))),
            _ => {}
        }
        spec.servers.sort();
        spec.servers.dedup();
    }
    spec
}

fn refuse(site: &Site, hazard: HazardName, running: &Spec) -> Result<(), String> {
    let targets = mistakes::commit(hazard, running, &mut site.world.borrow_mut());
    site.pass(SECOND);
    let mut goal = site.goal(&targets);
    // Every other hazard is waived, by `--force` too where that does not waive this one.
    goal.waiver = Waiver::of(
        HazardName::VARIANTS
            .iter()
            .copied()
            .filter(|other| *other != hazard),
    );
    goal.waiver.is_forced = [
        HazardName::EmptyCluster,
        HazardName::DroppedKey,
        HazardName::DeletesData,
    ]
    .contains(&hazard);
    let report = site.deploy(&goal, BTreeMap::new());
    match report.error {
        Some(error) if error.contains(&format!("[{hazard}]")) && report.steps.is_empty() => Ok(()),
        other => Err(format!("{hazard} is not refused: {other:?}")),
    }
}

fn converge_after_faults(
    site: &Site,
    before: &Spec,
    after: &Spec,
    is_new: bool,
) -> Result<(), String> {
    let (old, wanted) = (before.build(), after.build());
    let mut is_being_restored = false;
    if is_new {
        site.deploy(&site.goal(&old), site.draw_faults());
    } else {
        inject_beforehand(site, before, after);
    }
    if site.draw(|random| random.one_in(4)) {
        let mut bad = after.clone();
        let breakers = [
            (API_SERVER, BROKEN),
            (ETCD, BROKEN),
            (KUBELET_CONFIG, BROKEN),
            (RUNTIME_CONFIG, BROKEN),
            (KUBELET_CONFIG, DYING),
            (ETCD, DYING),
            (KUBELET_CONFIG, FULL),
            (APPS, BROKEN),
            (APPS, BAD_WEBHOOK),
            (APPS, INVALID),
        ];
        let (path, setting) = site.draw(|random| random.pick(&breakers));
        bad.settings.insert(path, setting);
        bad.revision -= 1;
        site.tell(&format!("a bad build: {path} is {setting}"));
        site.deploy(&site.goal(&bad.build()), site.draw_faults());
    }
    for _ in 0..site.draw(|random| random.pick(&[1, 1, 2])) {
        site.pass(site.draw(|random| random.millis(0..30_000)));
        if after.has_stacked_etcd
            && !is_new
            && (is_being_restored || site.draw(|random| random.one_in(12)))
        {
            is_being_restored = site.restore(&wanted, site.draw_faults()).is_err();
        } else if site.draw(|random| random.one_in(8)) {
            let pattern = site.draw(|random| random.pick(&["cp-*", "cp-2", "w-*"]));
            site.deploy(&site.only(&wanted, pattern), site.draw_faults());
        } else {
            site.deploy(&site.goal(&wanted), site.draw_faults());
        }
    }

    site.end_faults();
    site.world.borrow_mut().check_one_set();
    converge(site, before, after, is_being_restored)?;
    site.check_converged(&wanted)?;
    match site.deploy(&site.goal(&wanted), BTreeMap::new()) {
        Deployed {
            error: None, steps, ..
        } if steps.is_empty() => Ok(()),
        _ => Err("a run after the one that converged has more to do".into()),
    }
}

/// Some runs begin on a cluster that is not well.
fn inject_beforehand(site: &Site, running: &Spec, wanted: &Spec) {
    let mut world = site.world.borrow_mut();
    let (now, hosts) = (world.now, world.hosts.len());
    let any = world.random.below(hosts);
    let name = world.hosts[any].name.clone();
    match world.random.below(12) {
        0 => {
            world.tell(format_args!("FAULT: the disk of {name} is lost"));
            world.wipe(any, now);
        }
        1 | 2 => {
            world.tell(format_args!(
                "FAULT: every API server fails, until it gets other flags"
            ));
            (0..hosts).for_each(|index| world.hosts[index].break_api_server());
        }
        // An upgrade refuses such a cluster, as a scenario shows.
        3 if running.minor == wanted.minor => {
            world.tell(format_args!(
                "FAULT: tar has brought a webhook that refuses every write"
            ));
            let mut bad = running.clone();
            bad.settings.insert(APPS, BAD_WEBHOOK);
            let set = set_of(&bad.build()[0].node.contract);
            world.objects.seed(&set);
            world.first_set = Some(set);
        }
        _ => {}
    }
    world.pass(2 * SECOND);
}

/// One rerun must do, except where the simulated cluster itself shows that it needs what the refusal advises.
fn converge(
    site: &Site,
    before: &Spec,
    after: &Spec,
    is_being_restored: bool,
) -> Result<(), String> {
    let wanted = after.build();
    let Some(error) = site.deploy(&site.goal(&wanted), BTreeMap::new()).error else {
        return Ok(());
    };
    let world = site.world.borrow();
    let is_wanted = |index: usize| after.servers.contains(&world.hosts[index].name);
    let with_data = world
        .voters()
        .filter(|member| world.has_data(member))
        .count();
    let has_lost_quorum = after.has_stacked_etcd
        && (2 * with_data <= world.voters().count()
            || !world
                .voters()
                .any(|member| world.has_data(member) && is_wanted(member.host)));
    let servers = world
        .members()
        .iter()
        .map(|member| &world.hosts[member.host]);
    let wiped = servers.filter(|host| !host.files.is_node && after.servers.contains(&host.name));
    let wiped: Vec<String> = wiped.map(|host| host.name.clone()).collect();
    drop(world);
    if has_lost_quorum || is_being_restored {
        // A worker that has a bad build stays unwell until the next `deploy`.
        let fault = site.restore(&wanted, BTreeMap::new()).err();
        fault
            .filter(|fault| !fault.starts_with("the data is restored"))
            .map_or(Ok(()), Err)?;
    } else if error.contains("from before the upgrade") && !wiped.is_empty() {
        for name in wiped {
            site.deploy(&site.only(&before.build(), &name), BTreeMap::new());
        }
    } else {
        return Err(format!("the rerun does not converge: {error}"));
    }
    let error = site.deploy(&site.goal(&wanted), BTreeMap::new()).error;
    error.map_or(Ok(()), |error| {
        Err(format!("the remedy does not help: {error}"))
    })
}
