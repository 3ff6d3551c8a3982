//! What a planner can ask for. Each step is one request, which may be repeated until it gives the wanted answer.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use crate::api::nodes::Absence;
use crate::model::{Deferred, Destination, Restart, Stage};

/// How long a passing fault may last, such as an API server that is restarting.
pub const GRACE: Duration = Duration::from_secs(60);

/// Steps for one host, which are taken in order.
#[derive(Clone, Debug)]
pub struct Task {
    pub host: String,
    /// The name of the host's Node. A pool's host goes by its own name there.
    pub node: String,
    /// The address of a node that has left the spec, if it is known.
    pub destination: Option<Destination>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, strum::EnumDiscriminants)]
#[strum_discriminants(
    name(StepKind),
    derive(
        PartialOrd,
        Ord,
        Serialize,
        strum::Display,
        strum::IntoStaticStr,
        strum::VariantArray
    ),
    serde(rename_all = "kebab-case"),
    strum(serialize_all = "kebab-case")
)]
pub enum Step {
    Lock,
    /// Has the host open its sealed archive.
    Open,
    Look,
    CheckHealth,
    ListMembers,
    /// Reads how much the files of its member hold.
    ReadData,
    PlanObjects,
    ListWorkloads,
    ListNodes,
    /// Waits until a switch that an earlier run began has ended, or awaits its confirmation.
    AwaitEarlier,
    ConfirmEarlier,
    /// Waits until the host's etcd member and API server are well.
    AwaitServing,
    /// Waits until the node is well, for at most this long.
    AwaitWell(Duration),
    /// Waits until the host answers from another boot than the one that was seen.
    AwaitBoot,

    /// Sends the archive of this output.
    Copy(String),
    /// Has the host keep a backup on its own disk.
    BackUp,
    /// Has the host keep its archives for the boot into its next OS image.
    Hold,
    MarkFounder,
    UnmarkFounder,
    Fence,
    /// Applies with no watch, on a host that serves nothing.
    Install(Change),
    /// Applies with no way back, on a control-plane node that is down.
    Mend(Change),
    /// Applies under the host's own watch, which goes back unless the node is well and the switch is confirmed.
    Switch(Change),
    Confirm,
    /// Undoes this run's last switch of the host.
    TakeBack,
    /// Joins etcd through the members at these peer URLs.
    Join(Vec<String>),
    /// Has the member hand the leadership of etcd to another.
    MoveLeader,
    /// Removes the member at this peer URL.
    RemoveMember(String),
    /// Gives the host's member this peer URL.
    UpdateMember(String),
    Drain(Absence),
    Uncordon,
    Unbar,
    Bar,
    Reset,
    DeleteNode,
    CreateTokens,
    /// Creates, changes and replaces objects. The host undoes that unless the cluster is then well.
    WriteObjects,
    DeleteObjects,
    /// Undoes this run's set.
    UndoObjects,
    Tidy,

    /// Stops the control plane, and leaves its data in place.
    Halt,
    /// Fetches a snapshot that is made from the member's files.
    Salvage,
    CopySnapshot,
    StageRestore,
    StopControlPlane,
    StartRestored,
    RestartKubelet,

    RunCommand,
    Reboot,
    UnmarkReboot,

    Compact,
    Defragment,
    ClearAlarms,
}

/// What one `apply` does to a host.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// The outputs whose archives are applied.
    pub outputs: Vec<String>,
    pub deferred: BTreeSet<Deferred>,
    pub restarts: BTreeSet<Restart>,
    /// The kubelet goes up a minor version, or containerd gets other settings, so the pods should move first.
    pub disturbs_pods: bool,
}

impl Change {
    pub fn restarts_etcd(&self) -> bool {
        self.restarts.iter().any(|restart| restart.name == "etcd")
    }

    pub fn restarts_api_server(&self) -> bool {
        (self.restarts.iter()).any(|restart| restart.name == "kube-apiserver")
    }

    /// Whether it could stop one of the node's programs, were it a bad change.
    pub fn is_risky(&self) -> bool {
        let mut stages = self.restarts.iter().map(|restart| restart.stage);
        stages.any(|stage| ![Stage::Images, Stage::Bootstrap].contains(&stage))
    }
}

impl Step {
    pub fn kind(&self) -> StepKind {
        self.into()
    }

    pub fn change(&self) -> Option<&Change> {
        match self {
            Self::Install(change) | Self::Mend(change) | Self::Switch(change) => Some(change),
            _ => None,
        }
    }

    /// How long the step is tried again, until it gives the wanted answer.
    pub fn patience(&self, timeout: Duration) -> Duration {
        match self {
            Self::AwaitWell(limit) => *limit,
            Self::AwaitServing | Self::Drain(_) => timeout,
            // A server's firmware alone can take minutes.
            Self::AwaitBoot => timeout.saturating_mul(3),
            // The switch may take one timeout to fail, and another to come back.
            Self::AwaitEarlier => timeout.saturating_mul(2).saturating_add(3 * GRACE),
            Self::Confirm | Self::ConfirmEarlier => GRACE,
            Self::ListNodes | Self::ListWorkloads | Self::PlanObjects => Duration::ZERO,
            _ if self.kind().is_for_cluster() => GRACE,
            _ => Duration::ZERO,
        }
    }

    /// The note that the operator sees when the step starts.
    pub fn note(&self) -> Option<String> {
        let words = match self {
            Self::Switch(change) => {
                let restarts = Vec::from_iter(change.restarts.iter().map(|restart| &*restart.name));
                let what = if restarts.is_empty() {
                    vec!["nothing"]
                } else {
                    restarts
                };
                return Some(format!("switching, which restarts {}", what.join(", ")));
            }
            Self::AwaitEarlier => "waiting for an earlier switch to end",
            Self::Hold => "keeping its archive for the next OS image",
            Self::Install(_) => "installing",
            Self::Mend(_) => "it is down, so it gets its change without an automatic rollback",
            Self::TakeBack => "going back",
            Self::Join(_) => "joining etcd",
            Self::RemoveMember(_) => "taking a member out of etcd",
            Self::Drain(_) => "draining",
            Self::Reset => "resetting",
            Self::WriteObjects => "writing the cluster's objects",
            Self::DeleteObjects => "deleting the objects that have left the set",
            Self::UndoObjects => "undoing the set",
            Self::CopySnapshot => "copying the snapshot",
            Self::StageRestore => "making a data folder",
            Self::Halt | Self::StopControlPlane => "stopping the control plane",
            Self::Salvage => "making a snapshot from its files",
            Self::BackUp => "taking a backup",
            Self::UpdateMember(_) => "telling etcd its new address",
            Self::RunCommand => "running the command",
            Self::Reboot => "rebooting",
            Self::AwaitBoot => "waiting for it to come back",
            Self::Defragment => "defragmenting",
            Self::StartRestored => "starting",
            _ => return None,
        };
        Some(words.to_owned())
    }
}

impl StepKind {
    /// Whether the step only learns how things are now. This method and [`Self::changes`] rely on the order of the
    /// variants.
    pub fn only_looks(self) -> bool {
        self <= Self::ListNodes
    }

    /// Whether the step needs the operator's consent, and is listed in a plan.
    pub fn changes(self) -> bool {
        self >= Self::Copy
    }

    /// Whether any control-plane host can carry the step out.
    pub fn is_for_cluster(self) -> bool {
        use StepKind::{Bar, CreateTokens, DeleteNode, Drain, RemoveMember, Unbar, Uncordon};
        let acts = [
            RemoveMember,
            Self::UpdateMember,
            Drain,
            Uncordon,
            Unbar,
            Bar,
            DeleteNode,
            CreateTokens,
        ];
        acts.contains(&self)
            || [Self::ListNodes, Self::ListWorkloads, Self::PlanObjects].contains(&self)
    }

    /// Whether the step may upset the other nodes for a moment.
    pub fn disrupts(self) -> bool {
        use StepKind::{Install, Join, Mend, Reboot, RemoveMember, Reset, Switch, TakeBack};
        [
            Install,
            Mend,
            Switch,
            TakeBack,
            Join,
            RemoveMember,
            Reset,
            Reboot,
        ]
        .contains(&self)
    }

    /// Whether the step completes what is under way, and so is still taken after another task has failed.
    pub fn completes(self) -> bool {
        !self.changes() || [Self::Confirm, Self::Uncordon].contains(&self)
    }
}
