//! Builds the call that carries out each step.

use std::time::Duration;

use anyhow::{Context, Result};

use super::goal::{Aim, Goal, Reboot, Restoration};
use super::inventory::{Host, Inventory};
use super::planner;
use super::step::{Change, GRACE, Step, StepKind, Task};
use super::transport::{Attachment, Call};
use crate::change::HazardName;
use crate::fleet::protocol::{ApplyOrder, Request};
use crate::node::WaitOptions;

/// A node that is well waits this long for a new connection, before it takes the network for broken.
const CONFIRM_WITHIN: Duration = Duration::from_secs(90);
/// A mended node gets this long to be well alone, before the next is mended too.
const MEND_ALONE: Duration = Duration::from_secs(40);
/// The operator's command gets this many timeouts, since an OS's patches take longer than anything else that is waited
/// for.
const COMMAND_TIMEOUTS: u32 = 12;

/// `attempt` counts the tries before this one, each of which goes to another control-plane host if any will do.
pub fn call(
    goal: &Goal,
    inventory: &Inventory,
    task: &Task,
    step: &Step,
    id: u32,
    attempt: usize,
) -> Result<Call> {
    let host = inventory.hosts.get(&task.host).context("it is unknown")?;
    let (name, destination, host) = if step.kind().is_for_cluster() {
        let gateways = inventory.gateways(goal);
        let gateway = gateways.iter().cycle().nth(attempt);
        let (target, gateway) = gateway.context("no control-plane host answers")?;
        (&target.name, &target.destination, *gateway)
    } else {
        let destination = host.destination.as_ref();
        (
            &task.host,
            destination.context("its address is unknown")?,
            host,
        )
    };
    let (request, attachment) = match with_file(goal, inventory, host, step) {
        Some(both) => both,
        None => {
            let request = request(goal, inventory, host, task, step);
            (
                request.context("the step does not suit it")?,
                Attachment::None,
            )
        }
    };
    Ok(Call {
        id,
        host: name.clone(),
        destination: destination.clone(),
        deadline: deadline(&request, goal.timeout),
        request,
        purpose: step.kind().into(),
        attachment,
    })
}

/// A host keeps to its own limits, which follow `--timeout`. The deadline is for one that has stopped doing so.
pub fn deadline(request: &Request, timeout: Duration) -> Duration {
    match request {
        Request::Lock { .. } | Request::Health {} | Request::Members {} | Request::ReadBoot {} => {
            GRACE
        }
        // An earlier run's command may have to end first.
        Request::RunCommand { timeout, .. } => timeout.saturating_mul(2).saturating_add(GRACE),
        Request::Nodes {}
        | Request::Workloads {}
        | Request::Evict { .. }
        | Request::Confirm { .. } => 2 * GRACE,
        // A switch, its watch and the way back each get one timeout.
        Request::Apply { .. } | Request::TakeBack { .. } => {
            timeout.saturating_mul(3).saturating_add(10 * GRACE)
        }
        // A rolling update gets the timeout anew whenever it has replaced a pod.
        Request::WriteObjects { .. }
        | Request::DeleteObjects { .. }
        | Request::UndoObjects { .. } => timeout.saturating_mul(24).saturating_add(10 * GRACE),
        _ => timeout.saturating_add(2 * GRACE),
    }
}

fn restoration(goal: &Goal) -> Option<&Restoration> {
    match &goal.aim {
        Aim::Restore(restoration) => Some(restoration),
        _ => None,
    }
}

fn reboot(goal: &Goal) -> Option<&Reboot> {
    match &goal.aim {
        Aim::Reboot(reboot) => Some(reboot),
        _ => None,
    }
}

fn with_file(
    goal: &Goal,
    inventory: &Inventory,
    host: &Host,
    step: &Step,
) -> Option<(Request, Attachment)> {
    let target = host.target.as_ref()?;
    Some(match step {
        Step::Open => {
            let sha256 = target.node.sha256.clone();
            (
                Request::Describe { sha256 },
                Attachment::Sealed(target.node.clone()),
            )
        }
        Step::Copy(output) => {
            let archive = target.archive(output)?;
            let request = Request::Receive {
                sha256: archive.sha256.clone(),
                size: archive.size,
            };
            let attachment = Attachment::Archive {
                archive: archive.clone(),
                has_base: host
                    .installed()
                    .is_some_and(|installed| installed.base.is_some()),
            };
            (request, attachment)
        }
        Step::PlanObjects | Step::CreateTokens | Step::WriteObjects => {
            let sha256 = target.node.sha256.clone();
            let request = match step {
                Step::PlanObjects => Request::PlanObjects { sha256 },
                Step::CreateTokens => Request::CreateTokens { sha256 },
                _ => Request::WriteObjects {
                    sha256,
                    approval: inventory.set.approval.clone().unwrap_or_default(),
                    timeout: goal.timeout,
                },
            };
            let attachment = Attachment::Archive {
                archive: target.node.clone(),
                has_base: false,
            };
            (request, attachment)
        }
        Step::CopySnapshot => {
            let restoration = restoration(goal)?;
            let request = Request::Receive {
                sha256: restoration.sha256.clone(),
                size: restoration.snapshot.size,
            };
            (request, Attachment::Snapshot(restoration.snapshot.clone()))
        }
        Step::Salvage => {
            let Aim::Salvage(salvage) = &goal.aim else {
                return None;
            };
            let request = Request::Salvage {
                data_dir: target.etcd_data()?.to_owned(),
                timeout: goal.timeout,
            };
            (
                request,
                Attachment::Download(salvage.file.try_clone().ok()?),
            )
        }
        _ => return None,
    })
}

fn request(
    goal: &Goal,
    inventory: &Inventory,
    host: &Host,
    task: &Task,
    step: &Step,
) -> Option<Request> {
    let target = host.target.as_ref();
    let data_dir = || Some(target?.etcd_data()?.to_owned());
    let (node, timeout) = (task.node.clone(), goal.timeout);
    Some(match step {
        Step::Lock => Request::Lock {
            holder: goal.holder.clone()?,
        },
        Step::Look => Request::Look {
            address: target?.node.address,
            etcd_data: data_dir(),
            needs: target?.base.contract.needs.clone(),
        },
        Step::CheckHealth | Step::AwaitEarlier | Step::AwaitServing | Step::AwaitWell(_) => {
            Request::Health {}
        }
        Step::ListMembers => Request::Members {},
        Step::ListNodes => Request::Nodes {},
        Step::ConfirmEarlier => Request::Confirm { generation: None },
        Step::Confirm => Request::Confirm {
            generation: Some(host.installed()?.generation),
        },
        Step::MarkFounder | Step::UnmarkFounder => Request::MarkFounder {
            is_founder: step.kind() == StepKind::MarkFounder,
        },
        Step::Fence => Request::Fence {
            data_dir: data_dir()?,
        },
        Step::Install(change) | Step::Mend(change) | Step::Switch(change) => Request::Apply {
            order: order(goal, host, step, change)?.into(),
        },
        Step::Hold => Request::Hold {
            archives: target?.applied().map(|it| it.sha256.clone()).collect(),
            waiver: goal.waiver.clone(),
        },
        Step::TakeBack => {
            let switch = inventory
                .switches
                .iter()
                .rfind(|switch| switch.host == task.host)?;
            let generation = switch
                .before
                .installed
                .as_ref()
                .map_or(0, |installed| installed.generation);
            Request::TakeBack {
                generation,
                timeout,
            }
        }
        Step::Join(peer_urls) => Request::Join {
            peer_urls: peer_urls.clone(),
            timeout,
        },
        Step::MoveLeader => Request::StepDown {},
        Step::RemoveMember(peer_url) => Request::RemoveMember {
            peer_url: peer_url.clone(),
        },
        Step::Drain(absence) => Request::Evict {
            node,
            absence: *absence,
        },
        Step::Uncordon => Request::Uncordon { node },
        Step::Unbar => Request::Unbar { node },
        Step::Bar => Request::Bar { node },
        Step::DeleteNode => Request::DeleteNode { node },
        Step::Reset => Request::Reset {
            cluster: goal.targets.first()?.node.contract.cluster.clone()?,
            node,
        },
        Step::Tidy => Request::Tidy {},
        Step::StageRestore => Request::StageRestore {
            sha256: restoration(goal)?.sha256.clone(),
            founding: restoration(goal)?.founding.clone(),
            timeout,
        },
        Step::StopControlPlane => Request::StopControlPlane {
            data_dir: data_dir()?,
            label: restoration(goal)?.label.clone(),
        },
        Step::StartRestored => Request::StartRestored {},
        Step::RestartKubelet => Request::RestartKubelet {},
        Step::ListWorkloads => Request::Workloads {},
        Step::DeleteObjects => Request::DeleteObjects { timeout },
        Step::UndoObjects => Request::UndoObjects { timeout },
        Step::BackUp => Request::KeepBackup {},
        Step::UpdateMember(peer_url) => Request::UpdateMember {
            name: node,
            peer_url: peer_url.clone(),
        },
        Step::ReadData => Request::ReadData {
            data_dir: data_dir()?,
        },
        Step::Halt => Request::Halt {},
        Step::Compact => Request::Compact { timeout },
        Step::Defragment => Request::Defragment { timeout },
        Step::ClearAlarms => Request::ClearAlarms {},
        Step::RunCommand => Request::RunCommand {
            command: reboot(goal)?.command.clone()?,
            timeout: timeout.saturating_mul(COMMAND_TIMEOUTS),
        },
        Step::Reboot => Request::Reboot {
            mark: goal.reboot_mark(&host.look.seen()?.boot)?,
        },
        Step::AwaitBoot => Request::ReadBoot {},
        Step::UnmarkReboot => Request::UnmarkReboot {},
        // These steps come with a file, so `with_file` builds their requests.
        Step::Open
        | Step::Salvage
        | Step::Copy(_)
        | Step::CopySnapshot
        | Step::PlanObjects
        | Step::CreateTokens
        | Step::WriteObjects => return None,
    })
}

fn order(goal: &Goal, host: &Host, step: &Step, change: &Change) -> Option<ApplyOrder> {
    let target = host.target.as_ref()?;
    let archives = change.outputs.iter().filter_map(|it| target.archive(it));
    let mut waiver = goal.waiver.clone();
    let is_restore = restoration(goal).is_some();
    if is_restore {
        waiver.names.extend(planner::ABOUT_OLD_DATA);
    }
    Some(ApplyOrder {
        archives: archives.map(|archive| archive.sha256.clone()).collect(),
        // A bare host has files of its own, such as containerd's configuration.
        take_over: host.manifest().is_none() || waiver.covers(HazardName::TakeOver) || is_restore,
        waiver,
        ships_command: (target.base.contract.files.iter())
            .any(|file| file.path.ends_with("/kubebale")),
        deferred: change.deferred.clone(),
        watch: match step {
            Step::Switch(_) => Some(WaitOptions {
                timeout: goal.timeout,
                may_revert: true,
                confirm_within: Some(CONFIRM_WITHIN),
            }),
            Step::Mend(_) => Some(WaitOptions {
                timeout: MEND_ALONE.min(goal.timeout),
                may_revert: false,
                confirm_within: None,
            }),
            _ => None,
        },
    })
}
