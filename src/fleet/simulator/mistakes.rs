//! For each hazard, a way to cause it. A run must then refuse, and change nothing.

use std::time::Duration;

use super::builds::{APPS, ETCD, Spec};
use super::host::today;
use super::sets::{NO_SECRET, OTHER_SELECTOR, set_of};
use super::world::World;
use crate::change::HazardName;
use crate::fleet::operator::goal::Target;
use crate::model::{Arch, EtcdPlace, Identity, Invariants, Kind, Manifest, PodNetwork, Trust};
use crate::node::admission::ForeignNode;

/// Lists the hazards that a rollout can meet. Only an appliance's `update` knows of a failed release, and `restore` of
/// a stale member.
pub fn hazards() -> Vec<HazardName> {
    let all = <HazardName as strum::VariantArray>::VARIANTS
        .iter()
        .copied();
    all.filter(|name| ![HazardName::FailedRelease, HazardName::StaleMember].contains(name))
        .collect()
}

/// Causes a hazard, and returns the result to deploy. `running` is installed, on three servers with stacked etcd and on
/// two workers.
pub fn commit(hazard: HazardName, running: &Spec, world: &mut World) -> Vec<Target> {
    let mut spec = running.clone();
    spec.settings.insert(ETCD, "other");
    let [server, worker] =
        [&running.servers[1], &running.workers[0]].map(|name| world.indices[name]);
    spec.revision += 1;
    match hazard {
        HazardName::LowerVersion => spec.minor -= 1,
        HazardName::SkippedVersion => spec.minor += 2,
        HazardName::OlderRevision | HazardName::RevivedUser => spec.revision = 0,
        HazardName::OtherCa => spec.cas = vec!["unrelated"],
        HazardName::OtherLayout => spec.layout = crate::model::Layout::Usr,
        HazardName::OtherEtcd => spec.has_stacked_etcd = false,
        HazardName::EtcdFounders => spec.founders = vec![spec.servers[1].clone()],
        HazardName::DeletesData => drop(spec.settings.insert(APPS, NO_SECRET)),
        HazardName::ReplacesObject => drop(spec.settings.insert(APPS, OTHER_SELECTOR)),
        HazardName::EarlierBuild => {
            let mut later = spec.clone();
            later.settings.insert(APPS, "other");
            world.objects.seed(&set_of(&later.build()[0].node.contract));
        }
        HazardName::RemoveNode => drop(spec.workers.pop()),
        HazardName::DamagedState => world.hosts[worker].facts.is_state_damaged = true,
        HazardName::OtherHost => {
            world.hosts[worker].facts.missing_address = Some([10, 0, 0, 1].into())
        }
        HazardName::TakeOver => {
            world.hosts[worker].facts.foreign_node = Some(ForeignNode { ca: None })
        }
        HazardName::OtherArchitecture => world.hosts[worker].facts.arch = Some(Arch::Arm64),
        // The host suits the version that it runs, and not the next.
        HazardName::Unfit => {
            spec.minor += 1;
            world.hosts[worker]
                .facts
                .capabilities
                .as_mut()
                .unwrap()
                .has_cgroup_v2 = false;
        }
        HazardName::Unreachable | HazardName::Quorum => {
            world.hosts[server].reboot(world.now, Duration::MAX / 2)
        }
        HazardName::EmptyCluster => running
            .servers
            .iter()
            .for_each(|name| world.wipe(world.indices[name], world.now)),
        HazardName::Skew => {
            spec.minor += 1;
            world.wipe(server, world.now);
        }
        // A worker still lacks the step in which the new CA is only trusted.
        HazardName::RotationBehind => spec.cas = vec!["next", "first"],
        _ => {}
    }
    spec.build_with(&|manifest| edit(hazard, manifest))
}

fn edit(hazard: HazardName, manifest: &mut Manifest) {
    match hazard {
        HazardName::OtherCluster => manifest.cluster = Some("other".into()),
        HazardName::OtherNode if manifest.kind == Kind::Node => manifest.output += "-other",
        HazardName::OtherBase if manifest.kind == Kind::Base => manifest.kubernetes += "1",
        _ => manifest
            .identity
            .iter_mut()
            .for_each(|identity| edit_identity(hazard, identity)),
    }
}

fn edit_identity(hazard: HazardName, identity: &mut Identity) {
    let mut keys = identity
        .encryption
        .iter_mut()
        .flat_map(|keys| keys.0.values_mut());
    let trust = |ids: &[&str]| Trust::new(ids.iter().map(|id| (*id).to_owned()).collect());
    match hazard {
        HazardName::Expired => identity.expires = Some(today()),
        HazardName::NotYetValid => {
            identity.starts = today().checked_add(Duration::from_secs(60)).ok()
        }
        HazardName::RevivedUser => {
            drop(identity.users.insert("revoked".into(), trust(&["its-ca"])))
        }
        HazardName::DroppedKey => keys.next().into_iter().for_each(|keys| *keys = trust(&[])),
        HazardName::UnreadableKey => {
            keys.for_each(|keys| *keys = trust(&["secretbox/new", "secretbox/first"]))
        }
        HazardName::EtcdFolder => identity
            .etcd_data
            .iter_mut()
            .for_each(|folder| *folder += "-moved"),
        _ => identity
            .invariants
            .iter_mut()
            .for_each(|invariants| edit_invariants(hazard, invariants)),
    }
}

fn edit_invariants(hazard: HazardName, invariants: &mut Invariants) {
    match (hazard, &mut invariants.etcd) {
        (HazardName::ServiceRange, _) => invariants.service_ranges = vec!["10.1.0.0/16".into()],
        (HazardName::PodRange, _) => invariants.pod_ranges = vec!["10.2.0.0/16".into()],
        (HazardName::Issuer, _) => invariants.issuers = vec!["https://other".into()],
        (HazardName::EtcdPrefix, _) => invariants.etcd_prefix = "/other".into(),
        (HazardName::PodNetwork, _) => {
            invariants.pod_network = Some(PodNetwork {
                cni: "vxlan".into(),
                nodes: Default::default(),
            });
        }
        (HazardName::EtcdAddress, EtcdPlace::Stacked(etcd)) => {
            etcd.members.values_mut().for_each(|url| *url += "1")
        }
        (HazardName::EtcdVersion, EtcdPlace::Stacked(etcd)) => etcd.version.minor += 2,
        _ => {}
    }
}
