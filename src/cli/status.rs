//! `status` and `preflight`: they look at a node, and change nothing.

use anyhow::{Result, ensure};
use indicatif::HumanBytes;

use super::console::{Console, Outcome, table};
use super::flags::NodeArgs;
use super::metrics;
use super::printable::printable;
use crate::model::{Period, Role, below, date, layout};
use crate::node::{self, Fitness, Health, Part, Status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: NodeArgs,
    /// Print metrics for node_exporter's textfile collector, and exit with 0 whatever they say
    #[arg(long, conflicts_with = "valid_for")]
    prometheus: bool,
    /// Also fail if a certificate expires within this time, as in 30d
    #[arg(long, value_name = "TIME")]
    valid_for: Option<Period>,
}

pub fn status(args: &Args, console: &Console) -> Result<()> {
    let now = args.node.clock.now();
    let status = node::status(&args.node.root, now);
    if args.prometheus {
        ensure!(!console.json, "give either --json or --prometheus");
        // A script keeps the last good metrics if the command fails, so bad news must not fail it.
        let status = status.inspect_err(|error| console.warn(format!("{error:#}")));
        return console.print(metrics::text(status.ok().as_ref(), now));
    }
    let mut status = status?;
    if let Some(period) = args.valid_for {
        status.require_validity_until(period.after(now));
    }
    console.show(&status)
}

impl Outcome for Status {
    fn text(&self) -> String {
        let mut text = format!("Generation {}: {}\n", self.generation, self.title);
        if let Some(release) = &self.release {
            text += &format!("Release: {release}\n");
        }
        if !self.image_sets.is_empty() {
            text += &format!("Image sets: {}\n", self.image_sets.join(", "));
        }
        if let Some(base) = &self.os_base {
            text += &format!("The OS image has {}\n", printable(base));
        }
        for base in &self.held_for {
            text += &format!("An archive is held for {}\n", printable(base));
        }
        if let Some(expires) = self.expires {
            let what = if self.is_pool {
                "The token's"
            } else {
                "The first certificate's"
            };
            let urgency = match (self.has_expired, self.expires_soon) {
                (true, _) => ": expired",
                _ if self.expires_too_soon => ": within --valid-for, so renew now",
                (false, true) => ": renew soon",
                (false, false) => "",
            };
            text += &format!("{what} expiry is {}{urgency}\n", date(expires));
        }
        if let Some(backups) = &self.backups {
            text += &match backups.last {
                Some(last) => format!("The timer's last backup is of {last}\n"),
                None => "The timer has no backup yet\n".to_owned(),
            };
        }
        if let Some(usage) = self.etcd
            && let Some(percent) = usage.nearly_full()
        {
            text += &format!(
                "warning: etcd's database has {}, which is {percent}% of its quota: run `kubebale defrag`, \
                 and if that frees too little, raise `etcd.args.quota-backend-bytes`\n",
                HumanBytes(usage.database_bytes)
            );
        }
        for hazard in &self.hazards {
            text += &format!("fault: {}\n", printable(&hazard.to_string()));
        }
        for stale in &self.stale_archives {
            let label = if stale.is_fault { "fault" } else { "note" };
            text += &format!("{label}: {}\n", printable(&stale.message));
        }
        for fault in &self.os_faults {
            text += &format!("fault: {}\n", printable(fault));
        }
        for set in &self.missing_image_sets {
            text += &format!(
                "fault: the image set {} is missing: apply its archive\n",
                printable(set)
            );
        }
        if self.unfinished {
            text += "A switch is unfinished: unless it is still running, run `apply` again, or `rollback`\n";
        }
        for part in &self.deferred {
            text += &format!("A rollout has yet to change the {part}: run `deploy` again\n");
        }
        for drift in &self.drift {
            text += &format!("drift: {}: {}\n", drift.path, drift.how);
        }
        for path in &self.stray {
            let effect = match below(path, layout::MANIFESTS) {
                Some(_) => "the kubelet runs as a pod",
                None => "the bootstrap unit would seed",
            };
            text += &format!("stray: {path}, which {effect}\n");
        }
        for left in &self.left_behind {
            text += &format!("left behind: {}: {}\n", printable(&left.object), left.why);
        }
        if let Some(why) = &self.left_behind_unknown {
            text += &format!(
                "note: cannot list what is left behind: {}\n",
                printable(why)
            );
        }
        text.extend(self.health.iter().map(health_text));
        text
    }

    fn is_ok(&self) -> bool {
        self.is_sound()
    }
}

fn health_text(health: &Health) -> String {
    let mut text = String::new();
    if health.is_switching {
        text += "An `apply --wait` is watching this node, and may take it back\n";
    }
    for problem in &health.problems {
        let label = match problem.part {
            Part::Network => "note",
            _ => "unwell",
        };
        text += &format!("{label}: {}\n", printable(&problem.words));
    }
    if health.is_well() {
        text += "The node is well\n";
    }
    text
}

#[derive(clap::Args)]
pub struct PreflightArgs {
    #[command(flatten)]
    node: NodeArgs,
    /// On a host that has no archive yet: check what a worker needs
    #[arg(long)]
    worker: bool,
}

pub fn preflight(args: &PreflightArgs, console: &Console) -> Result<()> {
    let role = if args.worker {
        Role::Worker
    } else {
        Role::ControlPlane
    };
    console.show(&node::preflight(
        &args.node.root,
        role,
        args.node.clock.now(),
    )?)
}

impl Outcome for Fitness {
    fn text(&self) -> String {
        table(self.checks.iter().map(|check| {
            let verdict = if check.ok { "ok" } else { "FAIL" };
            [verdict.into(), check.name.into(), check.message.clone()]
        }))
    }

    fn is_ok(&self) -> bool {
        self.checks.iter().all(|check| check.ok)
    }
}
