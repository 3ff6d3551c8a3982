//! A simulated host's generations. It admits and stages archives with the real host's code.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::simulated::Simulated;
use crate::change::{Contract, staging};
use crate::fleet::protocol::{Applied, ApplyOrder, Look};
use crate::fleet::simulator::host::{Disk, Generation, Host, Job, Program};
use crate::fleet::simulator::invariants::Kind as SwitchKind;
use crate::model::{Deferred, Manifest, layout};
use crate::node::admission::{Build, admit};
use crate::node::{Installed, Verdict, WaitOptions};

pub fn look(agent: &mut Simulated<'_>, etcd_data: Option<String>) -> Result<Box<Look>> {
    let host = &agent.world.hosts[agent.index];
    let Generation { number, archives } = host.current();
    let manifests = host.generations.iter().flat_map(|kept| &kept.archives.node);
    let roster = manifests
        .flat_map(|node| node.contract.roster().unwrap())
        .collect();
    let installed = Installed {
        generation: number,
        roster,
        held: (host.held.iter().filter(|(_, is_ahead)| *is_ahead))
            .flat_map(|(held, _)| held.archives())
            .map(|archive| archive.identity.clone())
            .collect(),
        is_damaged: host.facts.is_state_damaged,
        ..archives
    };
    let is_asking = etcd_data.is_some() && agent.world.is_asking(agent.index);
    Ok(Box::new(Look {
        hostname: host.name.clone(),
        machine_id: Some(host.name.clone()),
        facts: host.facts.clone(),
        installed: (number > 0 || installed.base.is_some()).then_some(installed),
        health: host.files.is_node.then(|| agent.world.health(agent.index)),
        has_etcd_data: etcd_data.is_some() && matches!(host.disk, Disk::Data(_)),
        is_fenced: etcd_data.is_some() && (host.disk == Disk::Fenced || is_asking),
        is_asking,
        is_founder: host.is_founder,
        received: host.received.clone(),
        boot: host.boot(),
    }))
}

pub fn apply(agent: &mut Simulated<'_>, order: Box<ApplyOrder>) -> Result<Applied> {
    ensure!(
        agent.host().job.is_none(),
        "an earlier `apply --wait` is still watching this node"
    );
    ensure!(!order.archives.is_empty(), "name an archive");
    let (current, next) = (agent.host().current(), generation_for(agent, &order)?);
    let settings = Default::default();
    let build = Build::of(next.contracts(), &settings);
    let hazards = admit(
        &agent.host().facts,
        &Vec::from_iter(current.contracts()),
        &build,
    );
    if let Some(hazard) = hazards
        .iter()
        .find(|hazard| !order.waiver.covers(hazard.name))
    {
        bail!("nothing was changed, because of {hazard}");
    }
    let is_whole = next.archives.base.is_some() && next.archives.node.is_some();
    ensure!(
        is_whole,
        "nothing was changed: it needs a base archive and a node or pool archive"
    );
    let has_way_back =
        order.watch.as_ref().is_some_and(|wait| wait.may_revert) && current.number > 0;
    let kind = if has_way_back {
        SwitchKind::Watched
    } else {
        SwitchKind::Unwatched
    };
    agent
        .world
        .check_switch(agent.knowledge, agent.index, &next, kind);
    let generation = Some(next.number);
    agent.host().facts.is_state_damaged = false;
    agent.host().switch(next);
    agent.world.check_skew();
    if let Some(wait) = order.watch {
        watch(
            agent,
            WaitOptions {
                may_revert: has_way_back,
                ..wait
            },
        );
    }
    Ok(Applied {
        generation,
        verdict: Verdict::default(),
    })
}

pub fn hold(agent: &mut Simulated<'_>, archives: Vec<String>) -> Result<()> {
    let mut held = Installed::default();
    for sha256 in &archives {
        ensure!(
            agent.host().received.contains(sha256),
            "it has not received {sha256}"
        );
        let archive = &agent.world.archives[sha256];
        ensure!(!archive.contract.is_os_base(), "/usr is read-only");
        held.take(&archive.identity, &archive.contract, &Default::default());
    }
    agent.host().held.insert(0, (held, true));
    Ok(())
}

pub fn confirm(agent: &mut Simulated<'_>, generation: Option<u32>) -> Result<()> {
    let host = agent.host();
    host.job
        .take_if(|job| matches!(job, Job::AwaitConfirmation(_)));
    let is_kept = generation.is_none_or(|expected| expected == host.current().number);
    ensure!(is_kept, "it is too late to confirm");
    Ok(())
}

pub fn take_back(agent: &mut Simulated<'_>, generation: u32, timeout: Duration) -> Result<Applied> {
    ensure!(
        agent.host().job.is_none(),
        "an earlier `apply --wait` is still watching this node"
    );
    let kept = agent
        .host()
        .generations
        .iter()
        .find(|kept| kept.number == generation);
    let kept = kept
        .context("the generation before is no longer kept")?
        .clone();
    agent
        .world
        .check_switch(agent.knowledge, agent.index, &kept, SwitchKind::Back);
    agent.host().switch(kept);
    agent.world.check_skew();
    watch(
        agent,
        WaitOptions {
            timeout,
            may_revert: false,
            confirm_within: None,
        },
    );
    Ok(Applied {
        generation: Some(generation),
        verdict: Verdict::default(),
    })
}

pub fn reset(agent: &mut Simulated<'_>) -> Result<Option<Vec<String>>> {
    if !agent.host().files.is_node {
        return Ok(None);
    }
    agent.world.check_removal(agent.index);
    agent.world.check_last_copy(agent.index);
    let keeps_data = !agent.world.has_quorum();
    let host = agent.host();
    let disk = if keeps_data { host.disk } else { Disk::Empty };
    *host = Host {
        boots: host.boots,
        disk,
        ..Host::bare(&host.name)
    };
    Ok(Some(Vec::new()))
}

fn watch(agent: &mut Simulated<'_>, wait: WaitOptions) {
    let since = agent.world.now;
    let is_down = agent.host().files.api_minor.is_some() && !agent.world.serves(agent.index);
    let host = agent.host();
    if is_down {
        host.kubelet = Program::Stopped;
    }
    host.verdict = None;
    host.job = Some(Job::Watch {
        wait,
        since,
        well_since: None,
        failure: None,
    });
}

fn generation_for(agent: &mut Simulated<'_>, order: &ApplyOrder) -> Result<Generation> {
    let mut next = agent.host().current();
    next.number += 1;
    let routes = agent.host().files.routes.clone();
    for sha256 in &order.archives {
        ensure!(
            agent.host().received.contains(sha256),
            "it has not received {sha256}"
        );
        let archive = &agent.world.archives[sha256];
        ensure!(!archive.contract.is_os_base(), "/usr is read-only");
        let mut contract = archive.contract.clone();
        if order.deferred.contains(&Deferred::Routes) {
            let mut manifest = Manifest::clone(&contract);
            for file in manifest
                .files
                .iter_mut()
                .filter(|file| file.path == layout::PEERS[1..])
            {
                file.sha256 = staging::merged_routes(&routes, &file.sha256);
            }
            contract = Contract::new(&manifest, &|_| None).into();
        }
        (next.archives).take(&archive.identity, &contract, &order.deferred);
    }
    Ok(next)
}
