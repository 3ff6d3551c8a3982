//! `apply` and `rollback`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::console::Console;
use super::spec::Clock;
use crate::bundle::{Bundle, signature};
use crate::model::Kind;
use crate::node::generations::{Generation, Generations};
use crate::node::root::Root;
use crate::node::switch::Switch;
use crate::sys::disk::{self, FolderLock};

#[derive(clap::Args, Clone)]
pub struct NodeArgs {
    /// Work on the node whose / is this folder. Nothing is restarted there
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
    #[command(flatten)]
    pub clock: Clock,
}

#[derive(clap::Args)]
pub struct Args {
    /// A base archive, a node or pool archive, or one of each
    #[arg(value_name = "ARCHIVE", required = true)]
    pub archives: Vec<PathBuf>,
    #[command(flatten)]
    pub trust: Trust,
    /// Save and replace files that kubebale does not own
    #[arg(long)]
    pub take_over: bool,
    #[command(flatten)]
    pub switch: SwitchArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Trust {
    /// An allowed_signers file. SHA256SUMS and its signature must lie beside each archive
    #[arg(long, value_name = "FILE")]
    pub signers: Option<PathBuf>,
    /// An archive's SHA-256. Give it once for each
    #[arg(long, value_name = "HASH")]
    pub sha256: Vec<String>,
    /// Trust the archives as they are
    #[arg(long)]
    pub unsigned: bool,
}

#[derive(clap::Args)]
pub struct SwitchArgs {
    #[command(flatten)]
    pub node: NodeArgs,
    /// Go on despite another cluster, node, CA or version, a dropped key, or expiry
    #[arg(long)]
    pub force: bool,
}

pub fn apply(args: &Args, console: &Console) -> Result<()> {
    let root = Root::at(&args.switch.node.root)?;
    let _held = FolderLock::wait_for(root.folder())?;
    let bundles = args
        .archives
        .iter()
        .map(|path| verified(path, args))
        .collect::<Result<Vec<_>>>()?;
    let generations = Generations::read(&root)?;
    let (current, mut at_hand) = (generations.current(), BTreeSet::new());
    let unfinished = generations
        .pending
        .as_ref()
        .filter(|pending| !pending.is_rollback);
    let mut target = unfinished.map_or(current.clone(), |pending| pending.target.clone());
    for bundle in &bundles {
        let kind = bundle.manifest.kind;
        ensure!(
            kind != Kind::Admin,
            "the admin archive is not for nodes: unpack it with tar"
        );
        ensure!(
            at_hand.insert(kind.path().to_owned()),
            "give at most one base archive, and one node or pool archive"
        );
        *(if kind == Kind::Base {
            &mut target.base
        } else {
            &mut target.node
        }) = Some(String::from_utf8(bundle.manifest_bytes.clone())?);
        at_hand.extend(bundle.manifest.files.iter().map(|file| file.path.clone()));
    }
    target.number = current
        .number
        .saturating_add((!target.has_same_content(&current)).into());

    let switch = Switch::plan(&root, generations, target, Some(&at_hand))?;
    guard(&switch, &args.switch, args.take_over)?;
    if switch.target.base.is_none() {
        console.warn("no base archive is installed, so nothing starts until one is applied");
    }
    switch.generations.create()?;
    let files = switch.target.files()?;
    for (path, bundle) in args.archives.iter().zip(&bundles) {
        // Read again, and trusted only where it has the hashes of the manifest that was verified.
        let mut keep = |file: &_, content: &mut dyn io::Read| {
            switch
                .generations
                .keep(file, content)
                .map_err(|error| io::Error::other(format!("{error:#}")))
        };
        keep(
            &files[bundle.manifest.kind.path()],
            &mut &bundle.manifest_bytes[..],
        )?;
        let again = Bundle::read(File::open(path)?, &mut keep)?;
        ensure!(
            again.sha256 == bundle.sha256,
            "{} changed while it was being read",
            path.display()
        );
    }
    finish(switch, &root, console)
}

fn verified(path: &Path, args: &Args) -> Result<Bundle> {
    let bundle = Bundle::open(path)?;
    if let Some(signers) = &args.trust.signers {
        let signer = signature::signer_of(
            disk::folder_of(path),
            signers,
            &bundle.sha256,
            args.switch.node.clock.now(),
        );
        signer.with_context(|| format!("cannot trust {}", path.display()))?;
    } else if !args.trust.unsigned
        && !args.trust.sha256.iter().any(|line| {
            line.split_whitespace()
                .any(|hash| hash.eq_ignore_ascii_case(&bundle.sha256))
        })
    {
        bail!(
            "{} has the SHA-256 {}, which is not among those given",
            path.display(),
            bundle.sha256
        );
    }
    Ok(bundle)
}

pub fn rollback(args: &SwitchArgs, console: &Console) -> Result<()> {
    let root = Root::at(&args.node.root)?;
    let _held = FolderLock::wait_for(root.folder())?;
    let generations = Generations::read(&root)?;
    let target: Generation = match (&generations.pending, &generations.history[..]) {
        (Some(pending), _) if pending.is_rollback => pending.target.clone(),
        // An unfinished apply is undone.
        (Some(_), _) => generations.current(),
        (None, [.., previous, _]) => previous.clone(),
        (None, _) => bail!("there is no earlier generation to go back to"),
    };
    let switch = Switch::plan(&root, generations, target, None)?;
    guard(&switch, args, false)?;
    switch.generations.create()?;
    finish(switch, &root, console)
}

fn guard(switch: &Switch<'_>, args: &SwitchArgs, take_over: bool) -> Result<()> {
    let mut objections = switch.objections(args.node.clock.now())?;
    let foreign = switch.foreign.iter().filter(|_| !take_over);
    objections.extend(
        foreign.map(|path| {
            format!("kubebale does not own /{path}: `apply --take-over` saves it first")
        }),
    );
    ensure!(
        args.force || objections.is_empty(),
        "nothing was changed, because of:\n  {}\nIf this is meant, add --force",
        objections.join("\n  ")
    );
    Ok(())
}

fn finish(switch: Switch<'_>, root: &Root, console: &Console) -> Result<()> {
    let number = switch.target.number;
    let done = switch.run().context(
        "the switch is unfinished: run `apply` again to complete it, or `rollback` to undo it",
    )?;
    let saved: Vec<String> = done
        .saved
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    let restarts: Vec<String> = done.restarts.iter().map(ToString::to_string).collect();
    let mut text = format!(
        "Generation {number}: {} file(s) written, {} removed\n",
        done.written.len(),
        done.removed.len()
    );
    text.extend(saved.iter().map(|path| format!("Saved {path}\n")));
    if !restarts.is_empty() {
        text += &format!(
            "{}: {}\n",
            if root.is_live() {
                "Restarted"
            } else {
                "To restart"
            },
            restarts.join(", ")
        );
    }
    let facts = json!({ "generation": number, "written": done.written, "removed": done.removed, "saved": saved, "restarts": restarts });
    console.verdict(true, &text, facts)
}
