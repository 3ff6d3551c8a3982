use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::console::Console;
use super::spec::{SecretArgs, Spec, SpecArgs};
use crate::model::{Manifest, limits};
use crate::pki::{RootId, RootSecret};
use crate::spec::{Audience, reference};
use crate::store::{Lock, Project, SecretPlace, Secrets};
use crate::sys::disk::{self, FolderLock};

macro_rules! bundle {
    ($name:literal $(, $file:literal)*) => {
        ($name, include_str!(concat!("../../bundles/", $name, "/cluster.toml")),
         &[$(($file, include_str!(concat!("../../bundles/", $name, "/", $file)))),*])
    };
}

type Bundle = (
    &'static str,
    &'static str,
    &'static [(&'static str, &'static str)],
);

const BUNDLES: &[Bundle] = &[
    bundle!("single-node"),
    bundle!("ha"),
    bundle!("airgap"),
    bundle!("openstack", "cloud.conf"),
    bundle!("edge"),
    bundle!("packer", "image.pkr.hcl"),
];

const SCHEMA: &str = "cluster.schema.json";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// The example to start from, if there is no spec yet [default: single-node]
    #[arg(long, value_name = "NAME", ignore_case = true,
          value_parser = clap::builder::PossibleValuesParser::new(BUNDLES.iter().map(|bundle| bundle.0)))]
    template: Option<String>,
    #[command(flatten)]
    secret: SecretArgs,
    /// Where to write a new secret, if not beside the spec; - is standard output
    #[arg(long, value_name = "PATH")]
    secret_out: Option<PathBuf>,
    /// Restore a lost lock from a control-plane node's /etc/kubebale/node.json
    #[arg(long, value_name = "NODE_JSON", conflicts_with = "secret_out")]
    recover: Option<PathBuf>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    if let Some(manifest) = &args.recover {
        return recover(args, manifest, console);
    }
    let project = Project::at(&args.spec.spec);
    fs::create_dir_all(project.folder())
        .with_context(|| format!("cannot create {}", project.folder().display()))?;
    let _held = FolderLock::wait_for(project.folder())?;
    let is_new = !project.spec.exists();
    let template = args.template.as_deref().unwrap_or("single-node");
    let mut written = if is_new {
        write_template(&project, template)?
    } else {
        Vec::new()
    };
    if is_new && !args.spec.set.is_empty() {
        console.warn("--set is not written into the new spec: edit it, or pass the same --set to each command");
    } else if !is_new && args.template.is_some() {
        console.warn(format!(
            "{} exists, so the template is not used",
            project.spec.display()
        ));
    }
    let place = project.secret_place(
        args.secret_out
            .as_deref()
            .or(args.secret.secret_file.as_deref()),
    );
    match project.read_lock()? {
        Some(_) if args.secret_out.is_some() => {
            bail!("this cluster has a secret already, and init makes no second one")
        }
        Some(lock) => drop(args.secret.read_for(&project, &lock, console)?),
        None => {
            let founding = Founding::prepare(&project, &place, args.secret_out.is_some())?;
            if let Founding::New(secrets, root) = founding {
                // A fresh template is yet to be edited, so the lock records nothing of it, and its files may be missing.
                let spec = Spec::load(
                    &args.spec,
                    if is_new {
                        Audience::Public
                    } else {
                        Audience::Private
                    },
                    console,
                )?;
                let mut locks = spec.locks(None, root.clone());
                if is_new {
                    locks.current = Lock::new(&spec.cluster, root, spec.now);
                } else {
                    spec.plan(&spec.context(&locks));
                }
                spec.judge(false)?;
                written.extend(
                    project
                        .ignore_in_git(&place)?
                        .then(|| project.spec.with_file_name(".gitignore")),
                );
                project.found(&locks.current, &secrets, &place)?;
                if let SecretPlace::File(path) = &place {
                    written.push(path.clone());
                    console.tell(backup_advice(path));
                }
            }
            written.push(project.lock_path());
        }
    }
    written.extend(
        project
            .ignore_in_git(&place)?
            .then(|| project.spec.with_file_name(".gitignore")),
    );
    let mut text: String = written
        .iter()
        .map(|path| format!("wrote {}\n", path.display()))
        .collect();
    text += &format!(
        "Edit {0} as you need, then run: kubebale build {0}\n",
        project.spec.display()
    );
    if place == SecretPlace::Stream && args.secret_out.is_some() {
        console.tell(text.trim_end());
        return Ok(());
    }
    console.verdict(
        true,
        &text,
        json!({ "written": written.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>() }),
    )
}

fn recover(args: &Args, manifest: &Path, console: &Console) -> Result<()> {
    let project = Project::existing(&args.spec.spec)?;
    let _held = FolderLock::wait_for(project.folder())?;
    let path = project.lock_path();
    ensure!(
        !path.exists(),
        "{} exists: if it is damaged, move it away first",
        path.display()
    );
    let read = || {
        let bytes = disk::read(manifest, limits::FILE_BYTES)?;
        // The parser's own message would quote the file, which might be a secret.
        let parsed = disk::text(&bytes)
            .ok()
            .and_then(|text| Manifest::parse(text.as_bytes()).ok());
        let parsed = parsed.context(
            "name a node's /etc/kubebale/node.json, or unpack it from the node's archive",
        )?;
        let lock = parsed.identity.and_then(|identity| identity.lock);
        anyhow::Ok(serde_json::from_value::<Lock>(
            lock.context("only a control-plane node's holds the lock")?,
        )?)
    };
    let lock = read().with_context(|| format!("cannot recover from {}", manifest.display()))?;
    args.secret.read_for(&project, &lock, console)?;
    project.write_lock(&lock)?;
    let text = format!(
        "wrote {} at revision {}. If another node.json has a higher one, use that\n",
        path.display(),
        lock.revision
    );
    console.verdict(
        true,
        &text,
        json!({ "written": [path.to_string_lossy()], "revision": lock.revision }),
    )
}

pub fn backup_advice(secret: &Path) -> String {
    format!(
        "Back up {}, and keep it out of git: every key of the cluster derives from it.",
        secret.display()
    )
}

/// How a cluster without a lock gets one.
pub enum Founding {
    /// Nothing is written yet.
    New(Secrets, RootId),
    /// A killed `init` had written the secret, and its lock is now in place.
    Resumed(Secrets, Box<Lock>),
}

impl Founding {
    /// `is_output` tells standard output from standard input.
    pub fn prepare(project: &Project, place: &SecretPlace, is_output: bool) -> Result<Self> {
        let beside = project.secret_place(None);
        let places = [
            Some(&beside),
            Some(place).filter(|place| **place != SecretPlace::Stream || !is_output),
        ];
        for place in places.into_iter().flatten() {
            let Some(secrets) = place.read()? else {
                continue;
            };
            return match project.finish_founding(&secrets)? {
                Some(lock) => Ok(Self::Resumed(secrets, lock.into())),
                None => bail!(
                    "there is a secret in {place}, but {} is missing. Restore the lock from git, or with \
                     `kubebale init --recover NODE_JSON`. To start another cluster, move the secret away",
                    project.lock_path().display()
                ),
            };
        }
        let mut secrets = Secrets::default();
        let root = secrets.add(RootSecret::random()?);
        Ok(Self::New(secrets, root))
    }
}

fn write_template(project: &Project, name: &str) -> Result<Vec<PathBuf>> {
    let (_, spec, others) = BUNDLES
        .iter()
        .find(|bundle| bundle.0.eq_ignore_ascii_case(name))
        .context("no such template")?;
    let schema = format!("{:#}\n", reference::json_schema());
    let spec = spec.replacen("../../schema/", "", 1);
    let beside = others
        .iter()
        .copied()
        .chain([(SCHEMA, &*schema)])
        .map(|(name, text)| (project.spec.with_file_name(name), text));
    let mut written = Vec::new();
    for (path, text) in beside
        .chain([(project.spec.clone(), &*spec)])
        .filter(|(path, _)| !path.exists())
    {
        disk::write_atomic(&path, text.as_bytes(), 0o644)?;
        written.push(path);
    }
    Ok(written)
}
