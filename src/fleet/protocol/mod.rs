//! What an operator can ask of a host's agent, and what each request is answered with.

pub mod frame;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::nodes::{Absence, Node};
use crate::api::workloads::Workloads;
use crate::bundle::Bundle;
use crate::bundle::outline::Outline;
use crate::change::{Contract, Waiver};
use crate::model::{Deferred, Manifest, Needs};
use crate::node::admission::Facts;
use crate::node::etcd::Member;
use crate::node::etcd::defrag::Shrinkage;
use crate::node::etcd::restore::Founding;
use crate::node::etcd::salvage::MemberData;
use crate::node::fitness::NodeSettings;
use crate::node::support::GatherOptions;
use crate::node::{Health, Installed, Verdict, WaitOptions, Watched};
use crate::objects::{Approval, Plan};
use crate::ship::pieces::Piece;
use crate::ship::recipe::Recipe;
use crate::support::Gathered;
use crate::sys::{disk, sha256};

/// The hidden command that runs the agent.
pub const AGENT_COMMAND: &str = "agent";
/// The agent prints this line before its first frame, since a login script may have printed others.
pub const GREETING: &str = "kubebale-agent";

/// The agent pings this often, and the operator answers each ping.
pub const PING: Duration = Duration::from_secs(5);
/// An operator that has heard nothing for this long takes the connection, and its lock, for lost.
pub const SILENCE: Duration = Duration::from_secs(30);
/// An agent that has heard nothing for this long ends, which frees its lock. The operator has stopped by then.
pub const LAPSE: Duration = Duration::from_secs(45);
/// After the connection has ended, work that is under way gets this long. All such work is safe to interrupt.
pub const LINGER: Duration = Duration::from_secs(5);

/// Each line gives a variant of [`Request`], one of [`Answer`] and a method of [`Agent`].
macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident = $method:ident($($field:ident: $type:ty),*) -> $answer:ty;)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Request {
            $($(#[$doc])* $name { $($field: $type),* }),*
        }

        #[derive(Serialize, Deserialize)]
        pub enum Answer {
            $($name($answer)),*
        }

        /// A host, real or simulated.
        pub trait Agent {
            $(fn $method(&mut self, $($field: $type),*) -> Result<$answer>;)*
        }

        impl Request {
            pub fn put_to(self, agent: &mut impl Agent) -> Result<Answer> {
                match self {
                    $(Self::$name { $($field),* } => agent.$method($($field),*).map(Answer::$name)),*
                }
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => stringify!($method)),*
                }
            }
        }
    };
}

requests! {
    /// Keeps every other run off the host, for as long as this connection lives.
    Lock = lock(holder: String) -> ();
    Look = look(address: Option<IpAddr>, etcd_data: Option<String>, needs: Option<Needs>) -> Box<Look>;
    Health = health() -> Health;
    /// Gathers the host's part of a support bundle. It needs no lock.
    Gather = gather(order: GatherOptions) -> Box<Gathered>;
    /// Opens the sealed archive that follows, and keeps nothing of it.
    Describe = describe(sha256: String) -> Box<Description>;

    /// Keeps the file that follows, opened if it is sealed.
    Receive = receive(sha256: String, size: u64) -> ();
    /// Lists the pieces of the installed base, from which a delta can be made.
    ListPieces = list_pieces() -> BasePieces;
    /// Makes an archive from the delta that follows.
    Rebuild = rebuild(size: u64) -> ();
    /// Removes the files that were received or staged, the journal of the last set, and the agents of other versions.
    Tidy = tidy() -> ();

    Apply = apply(order: Box<ApplyOrder>) -> Applied;
    /// Keeps archives that the host has received, for the boot into its next OS image.
    Hold = hold(archives: Vec<String>, waiver: Waiver) -> ();
    /// Keeps the generation that awaits its confirmation. Fails if the node is then on any other generation than the
    /// given one.
    Confirm = confirm(generation: Option<u32>) -> ();
    TakeBack = take_back(generation: u32, timeout: Duration) -> Applied;
    /// Takes this node off the host, and kubebale with it. Answers with the folders that it has kept, or with
    /// `None` if the host is not that node.
    Reset = reset(cluster: String, node: String) -> Option<Vec<String>>;

    /// Records whether the host may start etcd on an empty disk, as it may during the first install.
    MarkFounder = mark_founder(is_founder: bool) -> ();
    Members = members() -> Vec<Member>;
    StepDown = step_down() -> ();
    RemoveMember = remove_member(peer_url: String) -> ();
    UpdateMember = update_member(name: String, peer_url: String) -> ();
    /// Keeps etcd from starting on the empty disk, so the host is no founder any more.
    Fence = fence(data_dir: String) -> ();
    Join = join(peer_urls: Vec<String>, timeout: Duration) -> ();

    /// Sends a snapshot of a healthy member, and answers with etcd's version.
    Snapshot = snapshot() -> String;
    /// Writes a backup to the host's own disk, and answers with its path.
    KeepBackup = keep_backup() -> String;
    /// Reads the member's files, whether or not it runs.
    ReadData = read_data(data_dir: String) -> Option<MemberData>;
    /// Stops the control plane until the kubelet starts again.
    Halt = halt() -> ();
    /// Sends a snapshot that is made from the member's files.
    Salvage = salvage(data_dir: String, timeout: Duration) -> ();
    /// Makes a data folder from a snapshot that was received.
    StageRestore = stage_restore(sha256: String, founding: Founding, timeout: Duration) -> ();
    /// Answers with the place of the old data, if there was any.
    StopControlPlane = stop_control_plane(data_dir: String, label: String) -> Option<String>;
    StartRestored = start_restored() -> ();
    RestartKubelet = restart_kubelet() -> ();

    Compact = compact(timeout: Duration) -> ();
    Defragment = defragment(timeout: Duration) -> Shrinkage;
    /// Answers whether there was an alarm to clear. Fails if the member is still too full.
    ClearAlarms = clear_alarms() -> bool;

    RunCommand = run_command(command: String, timeout: Duration) -> ();
    /// Keeps the mark, and begins the reboot. That ends the connection and its lock.
    Reboot = reboot(mark: RebootMark) -> ();
    ReadBoot = read_boot() -> Boot;
    UnmarkReboot = unmark_reboot() -> ();

    /// Plans the set in the node's archive that follows, and changes nothing.
    PlanObjects = plan_objects(sha256: String) -> Box<Plan>;
    /// Creates what a pool's host needs to join, from the node's archive that follows.
    CreateTokens = create_tokens(sha256: String) -> ();
    /// Writes the set in the node's archive that follows, and undoes that unless the cluster is then well.
    WriteObjects = write_objects(sha256: String, approval: Approval, timeout: Duration) -> Verdict;
    /// Deletes what has left the set that this host has written, and undoes both unless the cluster is then well.
    DeleteObjects = delete_objects(timeout: Duration) -> Verdict;
    UndoObjects = undo_objects(timeout: Duration) -> Verdict;
    Workloads = workloads() -> Workloads;

    Nodes = nodes() -> Vec<Node>;
    /// Cordons a Node and asks its pods to leave. Answers with the reason why each of the rest is still there.
    Evict = evict(node: String, absence: Absence) -> Vec<String>;
    Uncordon = uncordon(node: String) -> ();
    DeleteNode = delete_node(node: String) -> ();
    /// Answers whether the cluster is able to keep the node from registering again.
    Bar = bar(node: String) -> bool;
    Unbar = unbar(node: String) -> ();
}

/// All that a plan needs to know of one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    pub hostname: String,
    pub machine_id: Option<String>,
    pub facts: Facts,
    pub installed: Option<Installed>,
    /// Only a node has a health: a baked image has no more than a base.
    pub health: Option<Health>,
    pub has_etcd_data: bool,
    pub is_fenced: bool,
    /// The node was installed on an empty disk, and its own fence stands until it has asked the others.
    pub is_asking: bool,
    /// The first install has marked the host, and its disk has not been lost since.
    pub is_founder: bool,
    /// The hashes of the files that it has received.
    pub received: BTreeSet<String>,
    pub boot: Boot,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Boot {
    /// The kernel's id of the present boot.
    pub id: String,
    pub mark: Option<RebootMark>,
}

/// What a run of `reboot` leaves on a host, until it has finished with all of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RebootMark {
    /// The id of the boot that the run has ended.
    pub boot: String,
    /// The SHA-256 of the run's command.
    pub command: Option<String>,
    pub began: Timestamp,
}

/// What a sealed archive holds.
#[derive(Serialize, Deserialize)]
pub struct Description {
    /// The SHA-256 of its manifest.
    pub identity: String,
    pub outline: Outline,
    pub settings: NodeSettings,
}

impl From<Watched> for Applied {
    fn from(watched: Watched) -> Self {
        Self {
            generation: watched.switched.map(|switched| switched.generation),
            verdict: watched.verdict,
        }
    }
}

impl Description {
    pub fn of(bundle: &Bundle) -> Self {
        let text = |path: &str| disk::text(bundle.files.get(&path[1..])?).ok();
        Self {
            identity: sha256(&bundle.manifest_bytes),
            outline: Outline::of(bundle, Manifest::clone(&Contract::of(bundle))),
            settings: NodeSettings::read(&text),
        }
    }
}

/// The files of a host's base, as they are on its disk.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BasePieces(pub Vec<(PathBuf, Vec<Piece>)>);

/// The start of a delta: the host's files that it refers to, and how to make the archive from them.
#[derive(Serialize, Deserialize)]
pub struct DeltaHeader {
    pub sources: Vec<PathBuf>,
    pub recipe: Recipe,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplyOrder {
    /// The hashes of archives that the host has received.
    pub archives: Vec<String>,
    pub waiver: Waiver,
    pub take_over: bool,
    /// The base has a kubebale of its own, to which the agent's copy on the PATH gives way.
    pub ships_command: bool,
    pub deferred: BTreeSet<Deferred>,
    /// The options of the watch. Without one, the host answers once the files are in place.
    pub watch: Option<WaitOptions>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Applied {
    /// The generation that the node switched to, unless the switch itself failed.
    pub generation: Option<u32>,
    pub verdict: Verdict,
}
