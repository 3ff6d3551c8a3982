//! What a run is to bring about, as plain data.

use std::fs::File;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};

use crate::bundle::outline::SEALED;
use crate::change::{Contract, Waiver};
use crate::fleet::backup::Section;
use crate::fleet::protocol::{Boot, Description, RebootMark};
use crate::model::{Destination, Identity, Invariants, Kind, Role};
use crate::node::etcd::Member;
use crate::node::etcd::restore::Founding;
use crate::node::fitness::NodeSettings;
use crate::report::Invalid;
use crate::sys::sha256;

pub struct Goal {
    /// The hosts, with the control plane first.
    pub targets: Vec<Target>,
    pub aim: Aim,
    pub waiver: Waiver,
    /// How long each node, drain or member is waited for.
    pub timeout: Duration,
    /// How many hosts are worked on at once.
    pub parallel: usize,
    /// The name under which the run holds its locks. A dry run takes none.
    pub holder: Option<String>,
    pub now: Timestamp,
}

pub enum Aim {
    Deploy(Rollout),
    /// Takes a snapshot from a member's own data, from which a restore then follows.
    Salvage(Salvage),
    Restore(Restoration),
    Reboot(Reboot),
    Defrag,
}

impl Aim {
    pub fn replaces_data(&self) -> bool {
        matches!(self, Self::Salvage(_) | Self::Restore(_))
    }
}

pub struct Salvage {
    /// The node whose data is taken. Without a name, it is the member that has the most.
    pub node: Option<String>,
    /// The snapshot is written here.
    pub file: File,
}

pub struct Reboot {
    pub only: Vec<glob::Pattern>,
    pub command: Option<String>,
}

impl Reboot {
    /// An older run is not continued, since its command would now find other patches.
    const CONTINUES_WITHIN: SignedDuration = SignedDuration::from_hours(24);
}

#[derive(Clone)]
pub struct Rollout {
    pub only: Vec<glob::Pattern>,
    pub batch: Batch,
    /// How long a changed node must stay well before the run goes on.
    pub soak: Duration,
}

pub struct Restoration {
    pub snapshot: Arc<Section>,
    pub sha256: String,
    pub founding: Founding,
    /// The time, for the names of the folders that keep the old data.
    pub label: String,
    /// The cluster has new addresses, so no worker works until it has its new files too.
    pub has_moved: bool,
}

/// One host, and the archives that it should have.
#[derive(Clone)]
pub struct Target {
    /// The node's name, or for a pool's host its destination.
    pub name: String,
    pub destination: Destination,
    pub node: Arc<Archive>,
    pub base: Arc<Archive>,
    pub image_sets: Vec<Arc<Archive>>,
}

/// An archive that has been verified.
#[derive(Clone)]
pub struct Archive {
    pub path: PathBuf,
    pub sha256: String,
    pub size: u64,
    /// The SHA-256 of its manifest.
    pub identity: String,
    pub contract: Arc<Contract>,
    /// A named node's first address.
    pub address: Option<IpAddr>,
    pub settings: NodeSettings,
    /// Until its host has opened a sealed archive, only what `sealed.json` says of it is known.
    pub is_sealed: bool,
}

impl Goal {
    /// Whether `--only` includes something that goes by any of these names.
    pub fn chooses(&self, names: &[&str]) -> bool {
        let (Aim::Deploy(Rollout { only, .. }) | Aim::Reboot(Reboot { only, .. })) = &self.aim
        else {
            return true;
        };
        let matches = |pattern: &glob::Pattern| names.iter().any(|name| pattern.matches(name));
        only.is_empty() || only.iter().any(matches)
    }

    pub fn chooses_target(&self, target: &Target) -> bool {
        let manifest = &target.node.contract;
        let machine = manifest.node.as_ref().unwrap_or(&manifest.output);
        self.chooses(&[&target.name, &manifest.output, machine])
    }

    pub fn servers(&self) -> impl Iterator<Item = &Target> {
        self.targets
            .iter()
            .take_while(|target| target.is_control_plane())
    }

    /// The mark that this run leaves on a host before it ends `boot`. Only `reboot` has one.
    pub fn reboot_mark(&self, boot: &Boot) -> Option<RebootMark> {
        let Aim::Reboot(reboot) = &self.aim else {
            return None;
        };
        Some(RebootMark {
            boot: boot.id.clone(),
            command: reboot.command.as_ref().map(|text| sha256(text.as_bytes())),
            began: self.now,
        })
    }

    /// Whether a host has booted anew since a run like this one marked it.
    pub fn accepts_boot(&self, boot: &Boot) -> bool {
        let marks = boot.mark.as_ref().zip(self.reboot_mark(boot));
        marks.is_some_and(|(found, wanted)| {
            found.boot != boot.id
                && found.command == wanted.command
                && self.now.duration_since(found.began).abs() < Reboot::CONTINUES_WITHIN
        })
    }

    /// The Kubernetes minor version of the result.
    pub fn minor(&self) -> Option<u16> {
        self.targets.first()?.node.contract.minor()
    }

    pub fn has_stacked_etcd(&self) -> bool {
        self.servers().any(|server| server.etcd_data().is_some())
    }

    /// Whether kubebale's own network carries the pods' traffic between nodes.
    pub fn routes_pods(&self) -> bool {
        let mut invariants = self.servers().filter_map(Target::invariants);
        invariants.any(|invariants| invariants.pod_network.is_some())
    }
}

impl Target {
    pub fn archives(&self) -> impl Iterator<Item = &Arc<Archive>> {
        [&self.base, &self.node].into_iter().chain(&self.image_sets)
    }

    /// Whether the host's OS image brings its base.
    pub fn has_os_base(&self) -> bool {
        self.base.contract.is_os_base()
    }

    /// The archives that a run may send to the host.
    pub fn applied(&self) -> impl Iterator<Item = &Arc<Archive>> {
        self.archives().filter(|it| !it.contract.is_os_base())
    }

    pub fn archive(&self, output: &str) -> Option<&Arc<Archive>> {
        self.archives().find(|it| it.contract.output == output)
    }

    pub fn is_control_plane(&self) -> bool {
        self.node.contract.role == Some(Role::ControlPlane)
    }

    pub fn is_of_pool(&self) -> bool {
        self.node.contract.kind == Kind::Pool
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.node.contract.identity.as_ref()
    }

    fn invariants(&self) -> Option<&Invariants> {
        self.identity()?.invariants.as_ref()
    }

    /// Where the node keeps etcd's data, if it runs a member.
    pub fn etcd_data(&self) -> Option<&str> {
        self.identity()?.etcd_data.as_deref()
    }

    pub fn peer_url(&self) -> Option<&String> {
        self.node.contract.etcd()?.members.get(&self.name)
    }

    /// Whether `member` is this node's. One that has never started has no name yet, and is known by its peer URL.
    pub fn is_member(&self, member: &Member) -> bool {
        member.name == self.name || self.peer_url() == Some(&member.peer_url)
    }
}

impl Archive {
    pub fn new(path: PathBuf, sha256: String, size: u64, description: Description) -> Self {
        Self {
            path,
            sha256,
            size,
            identity: description.identity,
            contract: Contract::new(&description.outline.manifest, &|_| None).into(),
            address: description.outline.address,
            settings: description.settings,
            is_sealed: false,
        }
    }

    /// Adds what the host has found in a sealed archive. The hosts were chosen by the outline, so that must have been
    /// true.
    pub fn opened(&self, description: Description) -> Result<Self> {
        let found = description.outline.clone().without_files();
        ensure!(
            found.address == self.address
                && serde_json::to_value(found.manifest)? == serde_json::to_value(&self.contract)?,
            "{SEALED} does not say what {} holds: seal the result again",
            self.path.display()
        );
        Ok(Self::new(
            self.path.clone(),
            self.sha256.clone(),
            self.size,
            description,
        ))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Batch {
    Count(NonZeroUsize),
    Percent(NonZeroUsize),
}

impl Batch {
    pub fn of(self, workers: usize) -> usize {
        match self {
            Self::Count(count) => count.get(),
            Self::Percent(percent) => (workers.saturating_mul(percent.get()) / 100).max(1),
        }
    }
}

impl std::str::FromStr for Batch {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let batch = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().map(Self::Percent),
            None => text.trim().parse().map(Self::Count),
        };
        batch.map_err(|_| {
            Invalid::new(
                "it is no size of a batch",
                "write a number above 0, as in 5 or 20%",
            )
        })
    }
}
