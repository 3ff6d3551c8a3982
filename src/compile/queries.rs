//! `check` and `images`: questions about a spec that need no secret, and write nothing.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::payload::Demand;
use super::{Findings, Loaded, Observer, Refusal, SpecOptions};
use crate::model::ImageRef;
use crate::spec::Audience;

#[derive(Serialize)]
pub struct Passed {
    #[serde(skip)]
    pub spec: PathBuf,
    pub findings: Findings,
}

/// With `strict`, a warning is enough for a [`Refusal`].
pub fn check_spec(options: &SpecOptions, strict: bool, observer: &dyn Observer) -> Result<Passed> {
    let loaded = Loaded::read(options, Audience::Private)?;
    let locks = loaded.read_locks()?;
    let checked = loaded.check(&locks, Demand::Local, |_| true)?;
    let findings = checked.warnings().clone();
    if strict && !findings.is_empty() {
        return Err(Refusal { findings }.into());
    }
    observer.findings(&findings);
    checked.payload().warn_of_omissions(observer);
    Ok(Passed {
        spec: loaded.project.spec.clone(),
        findings,
    })
}

#[derive(Serialize)]
pub struct ImageList {
    pub images: Vec<ListedImage>,
    /// Guesses from containers' arguments and environment. No build packs them unasked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mentioned: Vec<String>,
}

#[derive(Serialize)]
pub struct ListedImage {
    pub upstream: String,
    /// The one that nodes use.
    pub name: String,
}

pub fn list_images(options: &SpecOptions, observer: &dyn Observer) -> Result<ImageList> {
    let loaded = Loaded::read(options, Audience::Private)?;
    let locks = loaded.read_locks()?;
    let checked = loaded.check_without_payload(&locks)?;
    observer.findings(checked.warnings());

    let mut images = Vec::new();
    for image in checked.plan.images() {
        images.push(ListedImage {
            upstream: image.names.upstream.to_string(),
            name: image.names.on_node.to_string(),
        });
    }
    let cluster = &loaded.cluster;
    for reference in &cluster.payload.references {
        for platform in cluster.platforms() {
            let expanded = reference.expand(platform.arch, *cluster.version);
            let name = expanded.parse::<ImageRef>()?.to_string();
            if !images.iter().any(|image| image.name == name) {
                let upstream = name.clone();
                images.push(ListedImage { upstream, name });
            }
        }
    }
    let guesses = checked.plan.mentioned_images();
    let mut mentioned: Vec<String> = guesses.iter().map(ImageRef::to_string).collect();
    mentioned.retain(|name| !images.iter().any(|image| image.name == *name));
    Ok(ImageList { images, mentioned })
}
