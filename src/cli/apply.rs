//! `apply` and `rollback`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::console::{Console, Outcome};
use super::flags::{IdentityArgs, NodeArgs, WaiverArgs};
use super::printable::harmless;
use crate::bundle::signature::Signers;
use crate::model::Period;
use crate::node::objects::ObjectsBy;
use crate::node::{self, ApplyOptions, RollbackOptions, Switched, WaitOptions, Watched};
use crate::workspace::appliance;

#[derive(clap::Args)]
pub struct Args {
    /// A base archive, a node or pool archive, the node's image sets, or any of these together
    #[arg(value_name = "ARCHIVE", required = true)]
    pub archives: Vec<PathBuf>,
    #[command(flatten)]
    pub trust: Trust,
    #[command(flatten)]
    pub identity: IdentityArgs,
    /// Save and replace files that kubebale does not own
    #[arg(long)]
    pub take_over: bool,
    /// Wait until the node is healthy with the new files, and put the old ones back if it is not
    #[arg(long)]
    pub wait: bool,
    /// On an image-based host: change nothing now, and keep the archives for the boot into the next OS image
    #[arg(long, conflicts_with_all = ["wait", "take_over"])]
    pub hold: bool,
    /// With --wait: keep the new files even if the node is not healthy
    #[arg(long, requires = "wait")]
    pub no_revert: bool,
    #[command(flatten)]
    pub switch: SwitchArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Trust {
    /// Require a signature by a key in this OpenSSH allowed_signers file. SHA256SUMS and its signature must lie beside each archive
    #[arg(long, value_name = "FILE")]
    pub signers: Option<PathBuf>,
    /// Require this SHA-256. Repeat it for each archive
    #[arg(long, value_name = "HASH")]
    pub sha256: Vec<String>,
    /// Install the archives without checking who made them
    #[arg(long)]
    pub unsigned: bool,
}

#[derive(clap::Args)]
pub struct SwitchArgs {
    /// How long the node may take to become healthy, and the cluster too if its objects change
    #[arg(long, value_name = "TIME", default_value = "5m")]
    pub timeout: Period,
    #[command(flatten)]
    pub node: NodeArgs,
    #[command(flatten)]
    pub waiver: WaiverArgs,
}

pub fn apply(args: &Args, console: &Console) -> Result<()> {
    let trust = match &args.trust.signers {
        Some(signers) => node::Trust::Signers(Signers::read(signers)?),
        None if args.trust.unsigned => node::Trust::Unsigned,
        None => node::Trust::Hashes(args.trust.sha256.clone()),
    };
    let options = ApplyOptions {
        root: args.switch.node.root.clone(),
        archives: args.archives.clone(),
        trust,
        identities: args.identity.read()?.with_host_keys(&args.switch.node.root),
        take_over: args.take_over,
        deferred: BTreeSet::new(),
        objects: ObjectsBy::ThisCommand(args.switch.timeout.duration()),
        waiver: args.switch.waiver.waiver(),
        now: args.switch.node.clock.now(),
    };
    if args.hold {
        let holding = node::hold(&options)?;
        for set in &holding.missing_image_sets {
            console.warn(format!(
                "it also needs the image set {set}: give both archives to `apply --hold`"
            ));
        }
        return console.show(&holding);
    }
    if let Some(release) = appliance::takes_as_release(&options).filter(|_| !args.no_revert) {
        let timeout = args.switch.timeout.duration();
        return show_watched(
            &appliance::apply_base(&options, release, timeout, console)?,
            console,
        );
    }
    if !args.wait {
        let switched = node::apply(&options)?;
        warn_of_stale_archives(&options.root, console);
        return show(&switched, console);
    }

    let wait = WaitOptions {
        timeout: args.switch.timeout.duration(),
        may_revert: !args.no_revert,
        confirm_within: None,
    };
    let watched = node::apply_and_wait(&options, &wait)?;
    warn_of_stale_archives(&options.root, console);
    show_watched(&watched, console)
}

/// The switch is done by now, so a record that cannot be read is left for `status` to report.
fn warn_of_stale_archives(root: &Path, console: &Console) {
    for stale in node::stale_archives(root).unwrap_or_default() {
        console.warn(stale.message);
    }
}

fn show_watched(watched: &Watched, console: &Console) -> Result<()> {
    if let Some(error) = &watched.verdict.error {
        let lines: Vec<String> = error.lines().map(harmless).collect();
        console.tell(format!("error: {}", lines.join("\n")));
    }
    console.show(watched)
}

pub fn rollback(args: &SwitchArgs, console: &Console) -> Result<()> {
    let timeout = args.timeout.duration();
    let options = RollbackOptions {
        root: args.node.root.clone(),
        objects: ObjectsBy::ThisCommand(timeout),
        waiver: args.waiver.waiver(),
        now: args.node.clock.now(),
    };
    match appliance::is_appliance(&options.root) {
        true => show_watched(&appliance::rollback(&options, timeout, console)?, console),
        false => {
            let switched = node::rollback(&options)?;
            warn_of_stale_archives(&options.root, console);
            show(&switched, console)
        }
    }
}

pub fn show(switched: &Switched, console: &Console) -> Result<()> {
    if switched.lacks_base {
        console.warn("no base archive is installed, so nothing starts until one is applied");
    }
    for set in &switched.missing_image_sets {
        console.warn(format!(
            "this node also needs the image set {set}: apply its archive"
        ));
    }
    console.show(switched)
}

impl Outcome for Switched {
    fn text(&self) -> String {
        let mut text = format!(
            "Generation {}: {} file(s) written, {} removed\n",
            self.generation,
            self.written.len(),
            self.removed.len()
        );
        for (output, number) in &self.replayed {
            text += &format!(
                "{output} goes back to an earlier build: this node had it before, in generation {number}\n"
            );
        }
        for path in &self.edited {
            text += &format!("/{path} was edited by hand or left by tar, so a copy is saved\n");
        }
        for copy in &self.saved {
            text += &format!("Saved {copy}\n");
        }
        for path in &self.restored {
            text += &format!("Put back the host's own /{path}\n");
        }
        if !self.restarts.is_empty() {
            let what = if self.is_live {
                "Restarted"
            } else {
                "To restart"
            };
            text += &format!("{what}: {}\n", self.restarts.join(", "));
        }
        if !self.objects.is_empty() {
            text += "Objects:\n";
            let actions = String::from_iter(self.objects.iter().map(ToString::to_string));
            text.extend(actions.lines().map(|line| harmless(line) + "\n"));
        }
        text
    }
}

impl Outcome for Watched {
    fn text(&self) -> String {
        match &self.switched {
            // Nothing runs under --root, so no health was checked there.
            Some(switched) if !switched.is_live => switched.text(),
            Some(switched) if self.is_ok() => format!("{}The node is well\n", switched.text()),
            _ => String::new(),
        }
    }

    fn is_ok(&self) -> bool {
        self.verdict.error.is_none()
    }
}
