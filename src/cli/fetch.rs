use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::console::{Console, Unit, table};
use super::spec::{Spec, SpecArgs};
use crate::compile::payload::{Demand, Payloads, Reason, Want};
use crate::pki::RootId;
use crate::spec::Audience;
use crate::store::{Cache, Project};
use crate::sys::disk::FolderLock;
use crate::workspace::fetch::{Fetcher, carry_over};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Fetch what the lock pins, without opening any file that may hold a secret; fail if the pins would change
    #[arg(long)]
    locked: bool,
}

#[derive(clap::Args, Default)]
pub struct CacheArgs {
    /// Where fetched inputs are kept [default: $XDG_CACHE_HOME/kubebale or ~/.cache/kubebale]
    #[arg(long, value_name = "DIR", env = "KUBEBALE_CACHE")]
    pub cache: Option<PathBuf>,
}

impl CacheArgs {
    pub fn open(&self) -> Cache {
        let folder = |name| {
            crate::sys::environment::variable(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let shared = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        Cache::new(
            self.cache
                .clone()
                .or_else(|| Some(shared()?.join("kubebale"))),
        )
    }
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let _held = FolderLock::wait_for(Project::existing(&args.spec.spec)?.folder())?;
    let spec = Spec::load(
        &args.spec,
        if args.locked {
            Audience::Public
        } else {
            Audience::Private
        },
        console,
    )?;
    // Only the pins change here: issue times are for `build` to record.
    let mut lock = spec.project.need_lock()?;
    let locks = spec.locks(Some(lock.clone()), RootId::default());
    let context = spec.context(&locks);
    let payload = Payloads::gather(&spec.plan(&context), Demand::Local, |_| true);
    let warnings = spec.judge(false)?;

    // With the manifests open, what only the lock asks for is no longer needed.
    let is_needed = |want: &&Want| {
        args.locked
            || !matches!(
                want,
                Want::Image {
                    reason: Reason::Lock,
                    ..
                }
            )
    };
    let wants: Vec<&Want> = payload
        .all()
        .flat_map(|(_, contents)| &contents.wants)
        .filter(is_needed)
        .collect();
    let mut pins = carry_over(&wants, &lock.inputs);
    let is_whole = pins
        .binaries
        .values()
        .chain(pins.images.values().map(|pin| &pin.digest))
        .all(|pin| !pin.is_empty());
    ensure!(
        !args.locked || (is_whole && pins == lock.inputs),
        "the lock would change ({}): fetch without --locked, and commit it",
        lock.inputs.changes(&pins).join(", ")
    );
    let (cache, progress) = (args.cache.open(), |name: &str, size| {
        console.progress(name, size, Unit::Bytes)
    });
    let fetcher = Fetcher::new(&cache, &progress)?;
    wants
        .iter()
        .try_for_each(|want| fetcher.fetch(want, &mut pins))?;

    let changes = lock.inputs.changes(&pins);
    if !changes.is_empty() {
        (lock.inputs, lock.revision) = (pins, lock.revision.saturating_add(1));
        spec.project.write_lock(&lock)?;
        console.tell(format!(
            "Commit {}, which has changed: {}",
            spec.project.lock_path().display(),
            changes.join(", ")
        ));
    }
    let (inputs, folder) = (&lock.inputs, cache.folder()?.to_string_lossy());
    let rows = inputs
        .binaries
        .iter()
        .chain(inputs.images.iter().map(|(name, pin)| (name, &pin.digest)));
    let rows = table(rows.map(|(name, digest)| [format!("  {name}"), digest.clone()]));
    let text = if inputs.is_empty() {
        "Nothing to fetch\n".into()
    } else {
        format!("{folder} holds:\n{rows}")
    };
    console.verdict(
        true,
        &text,
        json!({ "cache": folder, "inputs": inputs, "changes": changes, "findings": warnings }),
    )
}
