//! Whether a host can take a build. `apply`, `rollback`, `deploy` and `restore` all ask [`admit`], which is pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::fitness::{self, Capabilities, Demands, NodeSettings};
use crate::change::{Contract, Hazard, HazardName, hazards};
use crate::model::{Arch, Kind, Role, date, layout};

/// What is known of a host, apart from what kubebale has installed on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facts {
    pub now: Timestamp,
    /// A folder that stands for a host has no architecture.
    pub arch: Option<Arch>,
    /// The capabilities are given only if the build is about to run on the host.
    pub capabilities: Option<Capabilities>,
    /// The node's address, if the host does not have it.
    pub missing_address: Option<IpAddr>,
    pub foreign_node: Option<ForeignNode>,
    pub is_state_damaged: bool,
    /// The base below `/usr` is not the one that the node's programs were started from.
    #[serde(default)]
    pub is_base_swapped: bool,
}

/// A node that another tool has set up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForeignNode {
    /// The SHA-256 of its CA file.
    pub ca: Option<String>,
}

impl Facts {
    /// Describes a host of which only the clock is known.
    pub fn at(now: Timestamp) -> Self {
        Self {
            now,
            arch: None,
            capabilities: None,
            missing_address: None,
            foreign_node: None,
            is_state_damaged: false,
            is_base_swapped: false,
        }
    }
}

/// The archives that a host would have after a switch.
pub struct Build<'a> {
    pub base: Option<&'a Contract>,
    pub node: Option<&'a Contract>,
    pub image_sets: Vec<&'a Contract>,
    pub settings: &'a NodeSettings,
}

impl<'a> Build<'a> {
    pub fn of(
        archives: impl IntoIterator<Item = &'a Contract>,
        settings: &'a NodeSettings,
    ) -> Self {
        let mut build = Self {
            base: None,
            node: None,
            image_sets: Vec::new(),
            settings,
        };
        for archive in archives {
            match archive.kind {
                Kind::Base => build.base = Some(archive),
                Kind::ImageSet => build.image_sets.push(archive),
                Kind::Node | Kind::Pool | Kind::Admin => build.node = Some(archive),
            }
        }
        build
    }
}

/// The hazards of switching a host from the manifests that are `installed` to a build.
pub fn admit(facts: &Facts, installed: &[&Contract], build: &Build<'_>) -> BTreeSet<Hazard> {
    let mut found = BTreeSet::new();
    for new in build.base.iter().chain(&build.node) {
        for old in installed {
            if old.path() == new.path() {
                found.extend(hazards(old, new));
            }
        }
    }
    found.extend(other_base(build));
    found.extend(other_nodes_sets(installed, build));
    found.extend(other_architecture(facts, build));
    found.extend(facts.missing_address.map(|address| {
        HazardName::OtherHost.because(format!("the host does not have the address {address}"))
    }));
    found.extend(facts.is_state_damaged.then(|| {
        HazardName::DamagedState
            .because("the record of generations is damaged, so there is no way back")
    }));
    found.extend(facts.is_base_swapped.then(|| {
        HazardName::OtherBase
            .because("the base below /usr has changed since the host booted: reboot it")
    }));
    if let Some(node) = build.node {
        let is_node = installed.iter().any(|old| old.node.is_some());
        found.extend(wrong_time(facts.now, node));
        found.extend(foreign_node(facts, node));
        found.extend(unfit(facts, is_node, node, build));
    }
    found
}

fn other_base(build: &Build<'_>) -> Option<Hazard> {
    let (base, node) = build.base.zip(build.node)?;
    let fix = match base.is_os_base() && node.layout.is_usr() {
        true => {
            "The OS image brings the base: boot the image of this result. `apply --hold` gives a node its archive in advance"
        }
        false => "Apply a base and a node's archive of one result together",
    };
    let what = misfit(base, node)?;
    Some(HazardName::OtherBase.because(format!("another base: {} {what}. {fix}", node.output)))
}

/// Gives a hazard if a node of the `usr` layout lacks a base, which only its OS image can bring.
pub fn no_os_base(node: &Contract, base: Option<&Contract>) -> Option<Hazard> {
    (node.layout.is_usr() && !base.is_some_and(|base| base.is_os_base())).then(|| {
        HazardName::OtherBase.because(format!(
            "the host's OS image has no base: boot one with {}, which `kubebale export --base` writes",
            node.base_title()
        ))
    })
}

/// Says what a node needs and a base lacks. Any base will do that has it all, whichever spec it was built from.
pub fn misfit(base: &Contract, node: &Contract) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let needed = format!("{} of {}", node.base.as_deref()?, node.kubernetes);
    let given = format!("{} of {}", base.output, base.kubernetes);
    let mut lacking = Vec::new();
    if let Some(requires) = &node.requires {
        let has = |path: &&String| base.files.iter().any(|file| file.path == **path);
        let programs = requires.programs.iter().filter(|path| !has(path));
        lacking.extend(programs.map(|path| format!("the program /{path}")));
        let images = requires
            .images
            .iter()
            .filter(|it| !base.images.contains(it));
        lacking.extend(images.map(|name| format!("the image {name}")));
    }
    if !node.image_sets.is_empty() && base.cluster.is_some() {
        lacking.push("the import of image sets, since an earlier kubebale built it".into());
    }
    if lacking.len() > MOST_NAMED {
        let more = lacking.split_off(MOST_NAMED).len();
        lacking.push(format!("and {more} more"));
    }
    match &lacking[..] {
        _ if needed != given => Some(format!("needs {needed}, and not {given}")),
        [] => None,
        _ => Some(format!(
            "needs what this base lacks: {}",
            lacking.join(", ")
        )),
    }
}

/// Finds the image sets that the node's archive does not name. One that the host has already may stay, since the node's
/// next archive removes it.
fn other_nodes_sets(installed: &[&Contract], build: &Build<'_>) -> Vec<Hazard> {
    let Some(node) = build.node else {
        return Vec::new();
    };
    let is_expected = |set: &&&Contract| {
        node.image_sets.contains(&set.output) || installed.iter().any(|it| it.output == set.output)
    };
    let hazard = |set: &&Contract| {
        HazardName::OtherNode.because(format!(
            "another node's image set: {} does not name {}. If the spec gives it that set now, apply its new archive too",
            node.output, set.output
        ))
    };
    let others = build.image_sets.iter().filter(|set| !is_expected(set));
    others.map(hazard).collect()
}

fn other_architecture(facts: &Facts, build: &Build<'_>) -> Option<Hazard> {
    let host = facts.arch?;
    let parts = build
        .base
        .iter()
        .chain(&build.node)
        .chain(&build.image_sets);
    let other = parts
        .filter_map(|part| part.arch)
        .find(|arch| *arch != host)?;
    Some(HazardName::OtherArchitecture.because(format!("another architecture: {other} on {host}")))
}

fn wrong_time(now: Timestamp, node: &Contract) -> Option<Hazard> {
    let identity = node.identity.as_ref()?;
    if let Some(expires) = identity.expires.filter(|expires| *expires <= now) {
        return Some(HazardName::Expired.because(format!(
            "expired certificates or token, since {}: renew and build",
            date(expires)
        )));
    }
    let starts = identity.starts.filter(|starts| now < *starts)?;
    Some(HazardName::NotYetValid.because(format!(
        "certificates that are not valid before {}, while this host's clock says {}: set the time",
        date(starts),
        date(now)
    )))
}

fn foreign_node(facts: &Facts, node: &Contract) -> Vec<Hazard> {
    let Some(foreign) = &facts.foreign_node else {
        return Vec::new();
    };
    let taken = "another tool has made it a node. Its files are saved and replaced";
    let mut found = vec![HazardName::TakeOver.because(taken)];
    let ca = node.files.iter().find(|file| file.path == layout::CA[1..]);
    if foreign.ca.as_ref() != ca.map(|file| &file.sha256) {
        let message = "it trusts another CA, so it is another cluster's: see `kubebale adopt`";
        found.push(HazardName::OtherCa.because(message));
    }
    found
}

/// The host is judged by what the new build demands, whichever it runs now.
fn unfit(facts: &Facts, is_node: bool, node: &Contract, build: &Build<'_>) -> Vec<Hazard> {
    let Some(capabilities) = &facts.capabilities else {
        return Vec::new();
    };
    let ships = |ending: &str| {
        let mut files = build.base.iter().flat_map(|base| &base.files);
        files.any(|file| file.path.ends_with(ending))
    };
    let demands = Demands {
        role: node.role.unwrap_or(Role::Worker),
        minor: node.minor(),
        settings: build.settings,
        needs: build.base.and_then(|base| base.needs.as_ref()),
        program_folders: fitness::program_folders(build.base.map(|base| &**base)),
        runs_etcd: node.identity.iter().any(|keys| keys.etcd_data.is_some()),
        has_its_ports: is_node || capabilities.runs_kubelet,
        needs_containerd: ships("containerd/config.toml") && !ships("/containerd"),
    };
    let checks = fitness::judge(capabilities, &demands).into_iter();
    let faults = checks.filter(|check| !check.ok);
    faults
        .map(|check| HazardName::Unfit.because(format!("{}: {}", check.name, check.message)))
        .collect()
}
