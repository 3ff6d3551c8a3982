//! `delta`, `patch` and `seal`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;

use super::console::{Console, Outcome};
use super::flags::{IdentityArgs, RecipientArgs};
use crate::ship::{self, DeltaOptions, DeltaWritten, Patched, Sealed};

#[derive(clap::Args)]
pub struct DeltaArgs {
    /// The result that the receiver has already
    old: PathBuf,
    /// The result that the receiver is to get
    new: PathBuf,
    /// The file to write. It replaces an earlier delta of that name, with all its parts
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Split the delta into FILE.001, FILE.002 and so on, each of at most this size, as in 2GiB
    #[arg(long, value_name = "SIZE", value_parser = super::flags::parse_size)]
    split: Option<usize>,
    /// Replace FILE even if it is encrypted, so that kubebale cannot see whether it is a delta
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    recipients: RecipientArgs,
}

#[derive(clap::Args)]
pub struct PatchArgs {
    /// The result that the delta was made from. It stays as it is
    old: PathBuf,
    /// The delta. If it was split, name any part, or leave the number out
    #[arg(value_name = "FILE")]
    delta: PathBuf,
    /// The folder to create
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(clap::Args)]
pub struct SealArgs {
    /// The folder that `build` wrote
    #[arg(default_value = "result")]
    result: PathBuf,
    /// The folder to create
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    recipients: RecipientArgs,
}

pub fn delta(args: &DeltaArgs, console: &Console) -> Result<()> {
    console.show(&ship::delta(&DeltaOptions {
        old: args.old.clone(),
        new: args.new.clone(),
        out: args.out.clone(),
        split: args.split.map(|size| size as u64),
        replaces_sealed: args.yes,
        recipients: args.recipients.read()?,
    })?)
}

pub fn patch(args: &PatchArgs, console: &Console) -> Result<()> {
    console.show(&ship::patch(
        &args.old,
        &args.delta,
        &args.out,
        &args.identity.read()?,
    )?)
}

pub fn seal(args: &SealArgs, console: &Console) -> Result<()> {
    console.show(&ship::seal(
        &args.result,
        &args.out,
        &args.recipients.read()?,
    )?)
}

impl Outcome for DeltaWritten {
    fn text(&self) -> String {
        let files = match &self.files[..] {
            [first, .., last] => format!("{first} to {last}"),
            one => one.concat(),
        };
        let mut text = format!(
            "Wrote {files}: {} for {} changed file(s)\n",
            HumanBytes(self.size),
            self.changed.len()
        );
        if self.secret {
            text += "It holds keys: if somebody else carries it, seal it with --to \"$(cat KEY.pub)\"\n";
        }
        text
    }
}

impl Outcome for Patched {
    fn text(&self) -> String {
        format!(
            "Wrote {}: {} file(s) made, {} kept\n",
            self.folder,
            self.made.len(),
            self.kept
        )
    }
}

impl Outcome for Sealed {
    fn text(&self) -> String {
        format!(
            "Wrote {}: {} archive(s) sealed\n",
            self.folder,
            self.recipients.len()
        )
    }
}
