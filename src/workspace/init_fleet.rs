//! `init --template fleet`: writes the files that the sites share, and then gives each site what it lacks.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::init::{InitOptions, InitRun};
use super::templates;
use crate::compile::{Observer, SpecOptions};
use crate::store::{Project, find_specs, gitignore};

#[derive(Serialize)]
pub struct InitialisedFleet {
    pub written: Vec<String>,
    #[serde(skip)]
    pub folder: PathBuf,
}

pub fn init_fleet(
    top: &SpecOptions,
    mut options: InitOptions,
    observer: &dyn Observer,
) -> Result<InitialisedFleet> {
    let project = Project::at(&top.path);
    ensure!(
        !project.spec.exists() && project.spec.ends_with("cluster.toml"),
        "a fleet is a folder of spec folders, and {} is one spec: name a new folder",
        project.spec.display()
    );
    let folder = project.spec.with_file_name("");
    let sites = folder.join("sites");
    let mut specs = Vec::new();
    if sites.is_dir() {
        specs.extend(find_specs(&sites, None)?.into_iter().map(|it| it.spec));
    }
    let mut written = Vec::new();
    if specs.is_empty() {
        let shared = templates::write_shared(&folder)?;
        written.extend(shared.iter().map(|path| path.display().to_string()));
        specs.extend(templates::site_names().map(|name| sites.join(name)));
    } else {
        let sites = sites.display();
        observer.warning(&format!("{sites} has specs, so the template is not used"));
        options.template = None;
    }

    let ignored = gitignore::ignore_in_sites(project.folder())?;
    written.extend(ignored.map(|path| path.display().to_string()));

    let spec_at = |path| SpecOptions {
        path,
        set: top.set.clone(),
        now: top.now,
    };
    let specs: Vec<SpecOptions> = specs.into_iter().map(spec_at).collect();
    let run = InitRun::new(options, &specs);
    for spec in &specs {
        written.extend(run.init(spec, observer)?.written);
    }
    Ok(InitialisedFleet { written, folder })
}
