//! The examples in `bundles/`, from which `init` starts a spec.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::spec::reference;
use crate::store::Project;
use crate::sys::disk;

struct Template {
    name: &'static str,
    spec: &'static str,
    /// The names and texts of the files beside the spec.
    others: &'static [(&'static str, &'static str)],
    /// Its result goes into a machine image, so it is built with `--public`.
    is_baked: bool,
}

impl Template {
    const fn baked(self) -> Self {
        Self {
            is_baked: true,
            ..self
        }
    }
}

macro_rules! template {
    ($name:literal $(, $file:literal)*) => {
        Template {
            name: $name,
            spec: include_str!(concat!("../../bundles/", $name, "/cluster.toml")),
            others: &[$(($file, include_str!(concat!("../../bundles/", $name, "/", $file)))),*],
            is_baked: false,
        }
    };
}

const PACKER: Template = template!("packer", "image.pkr.hcl").baked();

const TEMPLATES: &[Template] = &[
    template!("single-node"),
    template!("ha"),
    template!("airgap"),
    template!("cilium"),
    template!("openstack", "cloud.conf"),
    Template {
        others: PACKER.others,
        ..template!("edge")
    },
    PACKER,
];

const FLEET: &str = "fleet";
const FLEET_FILES: [(&str, &str); 2] = [
    (
        "common.toml",
        include_str!("../../bundles/fleet/common.toml"),
    ),
    ("review.sh", include_str!("../../bundles/fleet/review.sh")),
];
const FLEET_SITES: [(&str, &str); 3] = [
    (
        "berlin",
        include_str!("../../bundles/fleet/sites/berlin/cluster.toml"),
    ),
    (
        "lisbon",
        include_str!("../../bundles/fleet/sites/lisbon/cluster.toml"),
    ),
    (
        "oslo",
        include_str!("../../bundles/fleet/sites/oslo/cluster.toml"),
    ),
];

pub fn template_names() -> impl Iterator<Item = &'static str> {
    let single = TEMPLATES.iter().map(|template| template.name);
    single.chain([FLEET])
}

/// Whether this is the one template that writes a folder of spec folders.
pub fn is_fleet(name: &str) -> bool {
    name.eq_ignore_ascii_case(FLEET)
}

pub fn site_names() -> impl Iterator<Item = &'static str> {
    FLEET_SITES.iter().map(|(name, _)| *name)
}

fn find(name: &str) -> Option<&'static Template> {
    TEMPLATES
        .iter()
        .find(|template| template.name.eq_ignore_ascii_case(name))
}

pub fn is_baked(name: &str) -> bool {
    find(name).is_some_and(|template| template.is_baked)
}

/// Writes the files that do not exist yet, and returns their paths. The folder's name chooses a fleet's site.
pub fn write(project: &Project, name: &str) -> Result<Vec<PathBuf>> {
    let (mut written, spec) = if is_fleet(name) {
        let mut sites = FLEET_SITES.iter();
        let site = sites.find(|(site, _)| project.folder().ends_with(site));
        (Vec::new(), site.context("no such site")?.1)
    } else {
        let template = find(name).context("no such template")?;
        let folder = project.spec.with_file_name("");
        (write_with_schema(&folder, template.others)?, template.spec)
    };
    written.extend(write_if_absent(project.spec.clone(), spec)?);
    Ok(written)
}

/// Writes those of a fleet's shared files that do not exist yet, and returns their paths.
pub fn write_shared(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    write_with_schema(folder, &FLEET_FILES)
}

fn write_with_schema(folder: &Path, files: &[(&str, &str)]) -> Result<Vec<PathBuf>> {
    let mut written = Vec::new();
    for (name, text) in files {
        written.extend(write_if_absent(folder.join(name), text)?);
    }
    let schema = format!("{:#}\n", reference::json_schema());
    written.extend(write_if_absent(
        folder.join("cluster.schema.json"),
        &schema,
    )?);
    Ok(written)
}

/// An example names the repository's schema, and its copy names the one in the template's top folder.
fn write_if_absent(path: PathBuf, text: &str) -> Result<Option<PathBuf>> {
    if path.exists() {
        return Ok(None);
    }
    let text = text.replacen("../../schema/", "", 1);
    disk::write_atomic(&path, text.as_bytes(), 0o644)?;
    Ok(Some(path))
}
