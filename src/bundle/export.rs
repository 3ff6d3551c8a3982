//! `export`: a node's or a pool's archive as first-boot user data.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::result::{open_listed, read_index};
use super::validity::Credential;
use super::{Bundle, seed, user_data};
use crate::model::{Role, layout};
use crate::pki::seal::Identities;
use crate::store::gitignore;
use crate::sys::{disk, staging};

pub struct ExportOptions {
    pub result: PathBuf,
    /// The kind of output, which is `node` or `pool`.
    pub kind: &'static str,
    pub name: String,
    pub format: UserDataFormat,
    pub max_size: Option<usize>,
    pub out: Option<PathBuf>,
    pub identities: Identities,
    /// The time decides only whether the export is refused, and changes no byte of it.
    pub now: Timestamp,
}

pub enum UserDataFormat {
    CloudInit,
    Ignition,
    /// cloud-init's user data, in a seed folder.
    NoCloud,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Exported {
    pub output: String,
    pub base: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_sets: Vec<String>,
    pub size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<usize>,
    #[serde(flatten)]
    pub delivery: Delivery,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    UserData(String),
    /// The path of the file that was written.
    File(String),
    /// The path of the seed folder that was written.
    Folder(String),
}

pub fn export(options: &ExportOptions) -> Result<Exported> {
    let bundle = open(options)?;
    let issued = Credential::issued(&bundle.manifest);
    if let Some(fault) = issued.faults(options.now, options.now).next() {
        bail!("this user data could join no node. {}", fault.message);
    }
    let is_seed = matches!(options.format, UserDataFormat::NoCloud);
    // A seed lies on a disk, where no cloud platform limits its size.
    let max_size = (options.max_size).or((!is_seed).then(|| default_limit(&bundle)));
    let data = match options.format {
        UserDataFormat::CloudInit | UserDataFormat::NoCloud => user_data::cloud_init(&bundle)?,
        UserDataFormat::Ignition => user_data::ignition(&bundle, max_size)?,
    };
    let output = bundle.manifest.output.clone();
    let size = data.len();
    if let Some(limit) = max_size.filter(|limit| size > *limit) {
        bail!(
            "the user data of {output} is {size} bytes, over the limit of {limit}: pass `--max-size {}KiB` if your \
             platform takes that much, or install the archive with `kubebale apply`",
            size.div_ceil(1024)
        );
    }
    let delivery = match &options.out {
        Some(out) if is_seed => {
            seed::write(out, &seed::meta_data(&bundle.manifest)?, &data)?;
            Delivery::Folder(out.display().to_string())
        }
        Some(out) => {
            write(out, &data)?;
            Delivery::File(out.display().to_string())
        }
        None if is_seed => bail!("a seed is a folder: name it with `--out DIR`"),
        None => Delivery::UserData(data),
    };
    Ok(Exported {
        output,
        base: bundle.manifest.base,
        image_sets: bundle.manifest.image_sets,
        size,
        max_size,
        delivery,
    })
}

fn default_limit(bundle: &Bundle) -> usize {
    // OpenStack takes 65,535 bytes after base64, which turns every three bytes into four.
    const OPENSTACK: usize = 65_535 / 4 * 3;
    let openstack_only = layout::SHORT_HOSTNAME_DROP_IN.trim_start_matches('/');
    match bundle.manifest.role {
        _ if bundle.files.contains_key(openstack_only) => OPENSTACK,
        Some(Role::ControlPlane) => 64 << 10,
        _ => 16 << 10,
    }
}

fn write(out: &Path, data: &str) -> Result<()> {
    let earlier = staging::start_of_earlier(out)
        .with_context(|| format!("cannot write {}", out.display()))?;
    ensure!(
        earlier.is_none_or(|start| user_data::is_exported(&start)),
        "{} holds no user data of kubebale's, and would be lost: name another file",
        out.display()
    );
    gitignore::ignore_file(out)?;
    disk::write_atomic(out, data.as_bytes(), 0o600)
}

fn open(options: &ExportOptions) -> Result<Bundle> {
    let index = read_index(&options.result)?;
    let ExportOptions { kind, name, .. } = options;
    let prefix = format!("{kind}-");
    let listing = index.outputs.get(&format!("{prefix}{name}"));
    let listing = listing.with_context(|| {
        let known: Vec<&str> = index
            .outputs
            .keys()
            .filter_map(|name| name.strip_prefix(&prefix))
            .take(20)
            .collect();
        let fix = if known.is_empty() {
            "build one".into()
        } else {
            format!("name one such as {}", known.join(", "))
        };
        format!(
            "{} holds no {kind} {name:?}: {fix}",
            options.result.display()
        )
    })?;
    open_listed(&options.result, listing, &options.identities)
}
