//! `export --base`: turns a base that lies below `/usr` into a part of an OS image. The output holds no secret, and its
//! bytes depend on the base alone.

mod oci;
mod sysext;
mod unpacked;

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Bundle;
use super::result::read_index;
use crate::model::Listing;
use crate::sys::scratch::Scratch;
use crate::sys::staging::NewFolder;
use unpacked::{Unpacked, require_usr};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OsImageFormat {
    Oci,
    Sysext,
}

#[derive(Serialize)]
pub struct ExportedBase {
    pub output: String,
    pub format: OsImageFormat,
    pub path: String,
    /// An OCI image's digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// An OCI image's layers, the lowest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<oci::Layer>,
}

pub fn export_base(
    result: &Path,
    name: &str,
    format: OsImageFormat,
    out: &Path,
) -> Result<ExportedBase> {
    let (output, listing) = find_base(result, name)?;
    let extension = match format {
        OsImageFormat::Oci => None,
        OsImageFormat::Sysext => Some(sysext::name_of(out)?),
    };
    let archive = result.join(&listing.file);
    require_usr(&Bundle::skim(&archive)?.manifest)?;
    let folder = NewFolder::for_path(out)?;
    let base = Unpacked::of(&archive, &listing, Scratch::beside(out)?)?;
    let written = match extension {
        Some(name) => sysext::write(base, name, folder.path()).map(|()| (None, Vec::new())),
        None => oci::write(&base, folder.path()).map(|(digest, layers)| (Some(digest), layers)),
    };
    let (digest, layers) = written.with_context(|| format!("cannot write {}", out.display()))?;
    folder.publish()?;
    Ok(ExportedBase {
        output,
        format,
        path: out.display().to_string(),
        digest,
        layers,
    })
}

/// Finds a base in a result. `name` may lack the prefix `base-`, and also the architecture if the result has only one.
fn find_base(result: &Path, name: &str) -> Result<(String, Listing)> {
    let folder = result.display();
    let mut bases = read_index(result)?.outputs;
    bases.retain(|output, _| output.starts_with("base-"));
    let fix = match bases.is_empty() {
        true => "build one".to_owned(),
        false => format!(
            "name one of {}",
            Vec::from_iter(bases.keys().cloned()).join(", ")
        ),
    };
    let wanted = format!("base-{}", name.trim().trim_start_matches("base-"));
    bases.retain(|output, _| {
        *output == wanted
            || output
                .rsplit_once('-')
                .is_some_and(|(role, _)| role == wanted)
    });
    let only = bases.pop_first().filter(|_| bases.is_empty());
    only.with_context(|| format!("{folder} holds no single base {name:?}: {fix}"))
}
