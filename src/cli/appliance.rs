//! `firstboot` and `update`.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::apply;
use super::console::{Console, Outcome};
use super::flags::IdentityArgs;
use super::flags::{NodeArgs, WaiverArgs};
use super::printable::{harmless, printable};
use crate::bundle::signature::Signers;
use crate::model::Period;
use crate::workspace::appliance::{
    self, FirstbootOptions, Outcome as Fate, Receipt, ReleaseTrust, UpdateOptions, Updates,
};

#[derive(clap::Args)]
pub struct FirstbootArgs {
    /// The appliance's spec, which the image holds
    spec: PathBuf,
    /// Use this as the host's address, and do not detect one. Repeat it for several
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    /// Do nothing if the last run was within this hour, and nothing has changed since
    #[arg(long)]
    if_changed: bool,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    waiver: WaiverArgs,
}

pub fn firstboot(args: &FirstbootArgs, console: &Console) -> Result<()> {
    let options = FirstbootOptions {
        spec: args.spec.clone(),
        addresses: args.address.clone(),
        root: args.node.root.clone(),
        is_lazy: args.if_changed,
        waiver: args.waiver.waiver(),
        now: args.node.clock.now(),
    };
    let switched = appliance::firstboot(&options, console)?;
    if args.if_changed && switched.written.is_empty() && !console.json {
        return Ok(());
    }
    apply::show(&switched, console)
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    /// A folder that `build --public` wrote, or a delta from the installed release [default: the new files in /var/lib/kubebale/inbox]
    #[arg(value_name = "FILE|DIR")]
    release: Option<PathBuf>,
    /// Require a signature by a key in this OpenSSH allowed_signers file [default: the installed release's]
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Install the release without checking a signature
    #[arg(long, conflicts_with = "signers", requires = "release")]
    unsigned: bool,
    #[command(flatten)]
    identity: IdentityArgs,
    /// How long the node and the application may take to become healthy [default: the release's `appliance.timeout`]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    waiver: WaiverArgs,
}

pub fn update(args: &UpdateArgs, console: &Console) -> Result<()> {
    let options = UpdateOptions {
        release: args.release.clone(),
        root: args.node.root.clone(),
        trust: match &args.signers {
            Some(path) => ReleaseTrust::Signers(Signers::read(path)?),
            None if args.unsigned => ReleaseTrust::Unsigned,
            None => ReleaseTrust::Installed,
        },
        identities: args.identity.read()?.with_host_keys(&args.node.root),
        timeout: args.timeout.map(Period::duration),
        waiver: args.waiver.waiver(),
        now: args.node.clock.now(),
    };
    let updates = appliance::update(&options, console)?;
    for reason in updates.updates.iter().filter_map(|it| it.reason.as_ref()) {
        let lines = Vec::from_iter(reason.lines().map(harmless));
        console.tell(format!("error: {}", lines.join("\n")));
    }
    console.show(&updates)
}

fn line(receipt: &Receipt) -> String {
    let file = printable(&receipt.file.to_string_lossy());
    let release = receipt.release.as_ref();
    let release = release.map_or("It".into(), |release| format!("Release {release}"));
    let fate = match receipt.outcome {
        Fate::Installed => "is installed",
        Fate::Current => "was installed already",
        Fate::Refused => "is refused",
        Fate::Undone => "has failed, and is undone",
        Fate::Failed => "has failed, and the appliance is not well",
    };
    format!("{file}: {release} {fate}\n")
}

impl Outcome for Updates {
    fn text(&self) -> String {
        self.updates.iter().map(line).collect()
    }

    fn is_ok(&self) -> bool {
        self.updates.iter().all(|receipt| receipt.reason.is_none())
    }
}

pub fn stage(spec: &OsStr, now: &OsStr, console: &Console) -> Result<()> {
    console.print(appliance::stage_for_parent(
        Path::new(spec),
        &now.to_string_lossy(),
        console,
    )?)
}
