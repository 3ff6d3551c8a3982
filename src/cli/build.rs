use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indicatif::{HumanBytes, ProgressBar};
use rayon::prelude::*;

use super::console::{Console, Unit, table};
use super::fetch::CacheArgs;
use super::init::{Founding, backup_advice};
use super::spec::{Locks, SecretArgs, Spec, SpecArgs};
use crate::compile::issue::Keyring;
use crate::compile::outputs;
use crate::compile::payload::{Demand, Payloads};
use crate::compile::plan::{BasePlan, Plan};
use crate::model::{INDEX, Index, Listing, SUMS, limits};
use crate::pack::{Archive, OutputFolder, Scope};
use crate::pki::RootId;
use crate::spec::{Audience, parse_glob};
use crate::store::{Project, SecretPlace, Secrets};
use crate::sys::disk::{self, FolderLock};
use crate::sys::sha256_of_file;

#[derive(clap::Args, Default)]
pub struct Args {
    #[command(flatten)]
    pub spec: SpecArgs,
    /// The output folder [default: result/ beside cluster.toml, result-NAME/ beside NAME.toml]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Create the secret and the lock if this is a new cluster
    #[arg(long, conflicts_with_all = ["locked", "check", "public"])]
    pub init: bool,
    /// Fail if the lock would have to change
    #[arg(long)]
    pub locked: bool,
    /// Build only the base outputs, without opening the secret or any file that may hold one
    #[arg(long)]
    pub public: bool,
    /// Build only the outputs that match, as in 'node-cp-*'
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    pub only: Vec<glob::Pattern>,
    /// Build again and compare with the output folder, writing nothing
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub cache: CacheArgs,
    #[command(flatten)]
    pub secret: SecretArgs,
}

impl Args {
    fn wants(&self, output: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|pattern| pattern.matches(output))
    }
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let (index, folder, warnings) = build(args, console)?;
    let text = if args.check {
        format!("{} is what this spec builds\n", folder.display())
    } else {
        summary(&index, &folder)
    };
    let mut facts = serde_json::to_value(&index)?;
    (facts["folder"], facts["findings"]) = (folder.to_string_lossy().into(), warnings.into());
    console.verdict(true, &text, facts)
}

/// Returns the index, its folder and the warnings.
pub fn build(args: &Args, console: &Console) -> Result<(Index, PathBuf, Vec<serde_json::Value>)> {
    let held = FolderLock::wait_for(Project::existing(&args.spec.spec)?.folder())?;
    let spec = Spec::load(
        &args.spec,
        if args.public {
            Audience::Public
        } else {
            Audience::Private
        },
        console,
    )?;
    let (project, place) = (&spec.project, args.secret.place(&spec.project));
    let (locks, mut secrets) = match project.read_lock()? {
        None if args.init => match Founding::prepare(project, &place, false)? {
            Founding::New(secrets, root) => (spec.locks(None, root), Some(secrets)),
            Founding::Resumed(secrets, lock) => {
                (spec.locks(Some(*lock), RootId::default()), Some(secrets))
            }
        },
        recorded => (spec.locks(recorded, RootId::default()), None),
    };
    let context = spec.context(&locks);
    let plan = spec.plan(&context);
    let payload = Payloads::gather(&plan, Demand::Whole(&args.cache.open()), |platform| {
        args.wants(&platform.to_string())
    });
    let warnings = spec.judge(false)?;
    if !args.public && secrets.is_none() {
        secrets = Some(open_secret(args, &spec, &locks, console)?);
    }
    let keyring = secrets
        .as_ref()
        .map(|secrets| Keyring::new(&spec.cluster, &locks.current, secrets))
        .transpose()?;

    let path = args.out.clone().unwrap_or_else(|| project.result_folder());
    let folder = (!args.check)
        .then(|| OutputFolder::open(&path, &spec.cluster.name, &held))
        .transpose()?;
    let pack = |archive: &Archive, progress: &ProgressBar| match &folder {
        Some(folder) => folder.stage(archive, progress),
        None => Ok(Listing::of(archive, archive.write(io::sink(), progress)?)),
    };
    let (sbom, sbom_bytes) = args
        .public
        .then(|| payload.sbom(&spec.cluster))
        .transpose()?
        .unzip();
    let index = Index {
        format: Index::FORMAT,
        kubebale: crate::VERSION.into(),
        cluster: spec.cluster.name.to_string(),
        kubernetes: spec.cluster.version.to_string(),
        set: super::recorded::assignments(&args.spec.set, args.public),
        outputs: pack_all(args, &plan, &payload, keyring.as_ref(), &pack, console)?,
        sbom,
    };
    let Some(folder) = folder else {
        compare(&index, &path, args.only.is_empty())?;
        return Ok((index, path, warnings));
    };
    index
        .sbom
        .iter()
        .zip(&sbom_bytes)
        .try_for_each(|(sbom, bytes)| folder.stage_public(&sbom.file, bytes))?;
    folder.stage_index(&index)?;
    // The lock goes first: a result must never hold an issue time that the lock lacks.
    if let Some(secrets) = &secrets {
        save_lock(project, &locks, secrets, &place, console)?;
    }
    let scope = match (args.only.is_empty(), args.public) {
        (false, _) => Scope::Chosen,
        (true, true) => Scope::Public,
        (true, false) => Scope::Everything,
    };
    if args.public
        && folder
            .previous()
            .is_some_and(|old| old.listings().any(|listing| listing.secret))
    {
        console.warn(format!(
            "{} still holds secret archives: publish only what {SUMS} lists",
            path.display()
        ));
    }
    folder.publish(&index, scope)?;
    let strays = if scope == Scope::Everything {
        index.unlisted_archives(&path)
    } else {
        Vec::new()
    };
    if !strays.is_empty() {
        console.warn(format!(
            "{} also holds older archives, which a glob may match: delete {}",
            path.display(),
            listed(&strays)
        ));
    }
    crate::bundle::signature::stale_warning(&path).inspect(|warning| console.warn(warning));
    Ok((index, path, warnings))
}

fn open_secret(args: &Args, spec: &Spec<'_>, locks: &Locks, console: &Console) -> Result<Secrets> {
    if locks.recorded.is_none() {
        // Each says what to do: the first if there is a secret, the second if there is none.
        Founding::prepare(&spec.project, &args.secret.place(&spec.project), false)?;
        spec.project.need_lock()?;
        bail!("an interrupted `init` has now been completed: run this again");
    }
    if (args.locked || args.check) && locks.recorded.as_ref() != Some(&locks.current) {
        bail!(
            "the lock would change ({}): build without --locked or --check, and commit it",
            listed(&locks.changes)
        );
    }
    args.secret.read_for(&spec.project, &locks.current, console)
}

fn listed(changes: &[String]) -> String {
    let more = if changes.len() > 12 {
        format!(", and {} more", changes.len() - 12)
    } else {
        String::new()
    };
    format!("{}{more}", changes[..changes.len().min(12)].join(", "))
}

fn save_lock(
    project: &Project,
    locks: &Locks,
    secrets: &Secrets,
    place: &SecretPlace,
    console: &Console,
) -> Result<()> {
    match (&locks.recorded, place) {
        (None, SecretPlace::File(path)) => {
            project.ignore_in_git(place)?;
            project.found(&locks.current, secrets, place)?;
            console.tell(backup_advice(path));
        }
        (recorded, _) if recorded.as_ref() != Some(&locks.current) => {
            project.write_lock(&locks.current)?;
            console.tell(format!(
                "Commit {}, which has changed: {}",
                project.lock_path().display(),
                listed(&locks.changes)
            ));
        }
        _ => {}
    }
    Ok(())
}

type Pack<'a> = dyn Fn(&Archive, &ProgressBar) -> Result<Listing> + Sync + 'a;

fn pack_all(
    args: &Args,
    plan: &Plan<'_>,
    payload: &Payloads,
    keyring: Option<&Keyring<'_>>,
    pack: &Pack<'_>,
    console: &Console,
) -> Result<BTreeMap<String, Listing>> {
    let secret_outputs = plan
        .machines
        .iter()
        .map(|plan| plan.machine.output())
        .chain(["admin".into()])
        .filter(|_| !args.public);
    let names: Vec<String> = plan
        .bases
        .iter()
        .map(|base| base.platform.to_string())
        .chain(secret_outputs)
        .collect();
    if let Some(idle) = args
        .only
        .iter()
        .find(|pattern| !names.iter().any(|name| pattern.matches(name)))
    {
        bail!(
            "--only {idle} matches no output. They are {}",
            listed(&names)
        );
    }
    let listing = |archive: Archive, progress: &ProgressBar| {
        Ok((archive.manifest.output.clone(), pack(&archive, progress)?))
    };

    // One at a time, since each uses every thread and a few blocks' worth of memory.
    let bases = || -> Result<BTreeMap<_, _>> {
        let pack_base = |base: &BasePlan<'_>| {
            let archive = outputs::base(base, payload.of(base.platform))?;
            let progress = console.progress(&archive.manifest.output, archive.size(), Unit::Bytes);
            listing(archive, &progress)
        };
        plan.bases
            .iter()
            .filter(|base| args.wants(&base.platform.to_string()))
            .map(pack_base)
            .collect()
    };
    let Some(keyring) = keyring else {
        return bases();
    };
    let (quiet, progress) = (
        ProgressBar::hidden(),
        console.progress("nodes", plan.machines.len() as u64, Unit::Items),
    );
    let machines = plan
        .machines
        .par_iter()
        .filter(|plan| args.wants(&plan.machine.output()))
        .map(|plan| {
            progress.inc(1);
            listing(outputs::machine(plan, keyring)?, &quiet)
        });
    let admin = args
        .wants("admin")
        .then_some(())
        .into_par_iter()
        .map(|()| listing(outputs::admin(plan, keyring)?, &quiet));
    let (secret, public) = rayon::join(
        || machines.chain(admin).collect::<Result<BTreeMap<_, _>>>(),
        bases,
    );
    Ok(secret?.into_iter().chain(public?).collect())
}

/// A `whole` build must also have the same index and sums.
fn compare(index: &Index, folder: &Path, whole: bool) -> Result<()> {
    let differs = |listing: &&Listing| {
        !sha256_of_file(&folder.join(&listing.file)).is_ok_and(|sha256| sha256 == listing.sha256)
    };
    let has_secrets = |index: &Index| index.listings().any(|listing| listing.secret);
    // The bases of a full result can be checked without its secret. It has another index, and no SBOM.
    let is_alike = has_secrets(index) || !Index::read(folder)?.as_ref().is_some_and(has_secrets);
    let listings = index
        .outputs
        .values()
        .chain(index.sbom.iter().filter(|_| is_alike));
    let mut different: Vec<String> = listings
        .filter(differs)
        .map(|listing| listing.file.clone())
        .collect();
    if whole && is_alike {
        for (name, bytes) in [
            (INDEX, index.to_bytes()?),
            (SUMS, index.sums()?.into_bytes()),
        ] {
            different.extend(
                (disk::read(&folder.join(name), limits::FILE_BYTES).ok() != Some(bytes))
                    .then(|| name.to_owned()),
            );
        }
    }
    if different.is_empty() {
        return Ok(());
    }
    bail!(
        "{} is not what this spec builds. Missing or different: {}",
        folder.display(),
        listed(&different)
    )
}

fn summary(index: &Index, folder: &Path) -> String {
    const MOST_ROWS: usize = 40;
    let mut text = format!(
        "Built {} (Kubernetes {}) in {}:\n",
        index.cluster,
        index.kubernetes,
        folder.display()
    );
    text += &table(index.listings().take(MOST_ROWS).map(|listing| {
        let audience = if listing.secret { "secret" } else { "public" };
        [
            format!("  {}", listing.file),
            HumanBytes(listing.size).to_string(),
            audience.into(),
        ]
    }));
    if index.outputs.len() > MOST_ROWS {
        text += &format!("  and more: {INDEX} lists all {}\n", index.outputs.len());
    }
    let node = index
        .outputs
        .iter()
        .find_map(|(name, node)| Some((name, node, index.outputs.get(node.base.as_ref()?)?)));
    if let Some((name, node, base)) = node {
        text += &format!(
            "\nTo install {name}, copy its two archives to the host, and run as root:\n  tar -xzf {} -C /\n  tar -xzf {} -C /\n  \
             systemctl daemon-reload && systemctl restart containerd kubebale.target\n",
            base.file, node.file
        );
    }
    text
}
