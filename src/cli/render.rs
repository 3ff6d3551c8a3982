use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::console::Console;
use super::fetch::CacheArgs;
use super::spec::{SecretArgs, Spec, SpecArgs};
use crate::compile::issue::Keyring;
use crate::compile::outputs;
use crate::compile::payload::{Demand, Payloads};
use crate::pack;
use crate::pki::RootId;
use crate::report::suggestion;
use crate::spec::Audience;
use crate::sys::disk;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// A node or pool
    #[arg(long, alias = "pool", value_name = "NAME")]
    node: String,
    /// A new or empty folder, which stands for the node's /
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    secret: SecretArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let _held =
        disk::FolderLock::wait_for(crate::store::Project::existing(&args.spec.spec)?.folder())?;
    let spec = Spec::load(&args.spec, Audience::Private, console)?;
    let locks = spec.locks(spec.project.read_lock()?, RootId::default());
    let context = spec.context(&locks);
    let plan = spec.plan(&context);
    let payload = Payloads::gather(&plan, Demand::Whole(&args.cache.open()), |_| true);
    spec.judge(false)?;
    let secrets = args
        .secret
        .read_for(&spec.project, &spec.project.need_lock()?, console)?;

    let machine = plan
        .machines
        .iter()
        .find(|plan| *plan.machine.name.value == args.node)
        .with_context(|| {
            let names = spec
                .cluster
                .machines
                .iter()
                .map(|machine| &*machine.name.value);
            format!(
                "the spec has no node or pool {:?}. {}",
                args.node,
                suggestion(&args.node, names).unwrap_or_default()
            )
        })?;
    let base = plan
        .bases
        .iter()
        .find(|base| base.platform == machine.machine.platform)
        .context("a node without a base")?;
    let keyring = Keyring::new(&spec.cluster, &locks.current, &secrets)?;
    let archives = [
        outputs::base(base, payload.of(base.platform))?,
        outputs::machine(machine, &keyring)?,
    ];

    let out = std::path::absolute(&args.out)?;
    let is_empty =
        disk::optional(fs::read_dir(&out))?.is_none_or(|mut entries| entries.next().is_none());
    ensure!(
        is_empty,
        "{} is not empty: remove it, or name a new folder",
        args.out.display()
    );
    fs::create_dir_all(disk::folder_of(&out))?;
    let staging = tempfile::tempdir_in(disk::folder_of(&out))?;
    archives
        .iter()
        .try_for_each(|archive| pack::unpack_into(archive, staging.path()))?;
    // These keys are as real as a build's, so their issue times must be kept.
    if locks.recorded.as_ref() != Some(&locks.current) {
        spec.project.write_lock(&locks.current)?;
    }
    fs::rename(staging.path(), &out)
        .with_context(|| format!("cannot create {}", args.out.display()))?;

    let files: Vec<&str> = archives
        .iter()
        .flat_map(|archive| &archive.manifest.files)
        .map(|file| &*file.path)
        .collect();
    let text = format!(
        "Wrote {} files to {}. They hold the node's keys.\n",
        files.len(),
        args.out.display()
    );
    console.verdict(
        true,
        &text,
        json!({ "folder": args.out.to_string_lossy(), "files": files }),
    )
}
