//! The examples in `bundles/`, from which `init` starts a spec.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::spec::reference;
use crate::store::Project;
use crate::sys::disk;

struct Template {
    name: &'static str,
    spec: &'static str,
    /// The names and texts of the files beside the spec.
    others: &'static [(&'static str, &'static str)],
    /// Its spec names downloads, so `fetch` must run before `build`.
    needs_fetch: bool,
}

impl Template {
    const fn with_downloads(self) -> Self {
        Self {
            needs_fetch: true,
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
            needs_fetch: false,
        }
    };
}

const TEMPLATES: &[Template] = &[
    template!("single-node"),
    template!("ha").with_downloads(),
    template!("airgap").with_downloads(),
    template!("cilium").with_downloads(),
    template!("openstack", "cloud.conf"),
    template!("edge"),
    template!("packer", "image.pkr.hcl").with_downloads(),
];

pub fn template_names() -> impl Iterator<Item = &'static str> {
    TEMPLATES.iter().map(|template| template.name)
}

fn find(name: &str) -> Option<&'static Template> {
    TEMPLATES
        .iter()
        .find(|template| template.name.eq_ignore_ascii_case(name))
}

pub fn needs_fetch(name: &str) -> bool {
    find(name).is_some_and(|template| template.needs_fetch)
}

/// Writes the files that do not exist yet, and returns their paths.
pub fn write(project: &Project, name: &str) -> Result<Vec<PathBuf>> {
    let template = find(name).context("no such template")?;
    let mut files = Vec::new();
    for (name, text) in template.others {
        files.push((project.spec.with_file_name(name), (*text).to_owned()));
    }
    let schema = format!("{:#}\n", reference::json_schema());
    files.push((project.spec.with_file_name("cluster.schema.json"), schema));
    let spec = template.spec.replacen("../../schema/", "", 1);
    files.push((project.spec.clone(), spec));

    let mut written = Vec::new();
    for (path, text) in files {
        if !path.exists() {
            disk::write_atomic(&path, text.as_bytes(), 0o644)?;
            written.push(path);
        }
    }
    Ok(written)
}
