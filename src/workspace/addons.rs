//! `init --addon`: copies files of `addons/` into a spec's folder, and imports them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::imports::with_import;
use crate::compile::{Loaded, Observer, SpecOptions};
use crate::model::limits;
use crate::spec::Audience;
use crate::store::Project;
use crate::sys::disk;

struct Addon {
    name: &'static str,
    text: &'static str,
}

macro_rules! addon {
    ($name:literal) => {
        Addon {
            name: $name,
            text: include_str!(concat!("../../addons/", $name, ".toml")),
        }
    };
}

const HARDENED: Addon = addon!("hardened");
const LOAD_BALANCER: Addon = addon!("load-balancer");
const NETWORK_POLICY: Addon = addon!("network-policy");
const ADDONS: [Addon; 4] = [
    NETWORK_POLICY,
    addon!("local-storage"),
    LOAD_BALANCER,
    HARDENED,
];

pub fn addon_names() -> impl Iterator<Item = &'static str> {
    ADDONS.iter().map(|addon| addon.name)
}

/// Returns the paths that it has written. An add-on's file that exists is the user's, and stays as it is.
pub fn add(spec: &SpecOptions, names: &[String], observer: &dyn Observer) -> Result<Vec<PathBuf>> {
    let project = Project::at(&spec.path);
    let is_named = |addon: &&Addon| {
        names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(addon.name))
    };
    let mut written = Vec::new();
    for addon in ADDONS.iter().filter(is_named) {
        written.extend(addon.add_to(&project)?);
    }
    // The network policy of `hardened` needs a program that enforces it. Faults in the spec are left for `check` to
    // report.
    let lacks_enforcer = || Loaded::read(spec, Audience::Review)?.lacks_policy_enforcer();
    if is_named(&&HARDENED) && lacks_enforcer().unwrap_or(false) {
        written.extend(NETWORK_POLICY.add_to(&project)?);
    }
    let pool = LOAD_BALANCER.path(&project);
    if written.contains(&pool) {
        let pool = pool.display();
        observer.warning(&format!(
            "the pool in {pool} has example addresses: give it free ones on the nodes' link"
        ));
    }
    Ok(written)
}

impl Addon {
    fn import(&self) -> String {
        format!("addons/{}.toml", self.name)
    }

    fn path(&self, project: &Project) -> PathBuf {
        project.spec.with_file_name(self.import())
    }

    /// The file comes first, so that the spec never imports one that is missing.
    fn add_to(&self, project: &Project) -> Result<Vec<PathBuf>> {
        let (spec, path) = (&project.spec, self.path(project));
        let edited = self.imported_by(project).with_context(|| {
            format!(
                "cannot add an import to {}, so correct it first",
                spec.display()
            )
        })?;
        let mut written = Vec::new();
        if !path.exists() {
            let folder = disk::folder_of(&path);
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            disk::write_new(&path, self.text.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", path.display()))?;
            written.push(path.clone());
        }
        ensure!(
            path.is_file(),
            "{} is no file: move it away",
            path.display()
        );
        if let Some(text) = edited {
            let mode = fs::metadata(spec)?.permissions().mode() & 0o777;
            disk::write_atomic(spec, text.as_bytes(), mode)?;
            written.push(spec.clone());
        }
        Ok(written)
    }

    /// Returns the spec's text with the import, or `None` if it has that already.
    fn imported_by(&self, project: &Project) -> Result<Option<String>> {
        let bytes = disk::read(&project.spec, limits::SPEC_BYTES)?;
        let text = String::from_utf8(bytes)
            .ok()
            .context("it is not UTF-8 text")?;
        let (path, real) = (self.path(project), self.path(project).canonicalize().ok());
        let is_same = |typed: &str| {
            let other = project.spec.with_file_name(typed.trim_start_matches("./"));
            other == path || (real.is_some() && other.canonicalize().ok() == real)
        };
        with_import(&text, &self.import(), is_same)
    }
}
