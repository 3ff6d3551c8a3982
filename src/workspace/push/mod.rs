//! `push`: puts a result's images into a registry, under the names that its nodes will ask for.

mod blobs;
mod contents;
mod graph;
mod manifests;
mod mirrors;
mod names;
mod target;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::listed;
use super::remote::client::Client;
use super::remote::registry::Repository;
use crate::bundle::result::ResultFolder;
use crate::compile::{Observer, Unit};
use crate::model::{ImageRef, Prefix};
use crate::pki::seal::Identities;
use blobs::{BlobCounts, Repositories, Survey};
use contents::Contents;
pub use manifests::Status as PushStatus;
use manifests::{PublishOptions, PushedImage};
use names::{Destination, Naming};
use target::Target;

pub struct PushOptions {
    pub result: PathBuf,
    pub to: Prefix,
    /// Ask the registry what it lacks, and send nothing.
    pub dry_run: bool,
    pub identities: Identities,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Pushed {
    pub to: String,
    pub dry_run: bool,
    pub images: Vec<PushedImage>,
    pub blobs: BlobCounts,
    /// The images that no node is known to ask this registry for, by the names that pods use.
    pub unasked: Vec<String>,
    /// The references that nodes ask this registry for outside the prefix.
    pub skipped: Vec<String>,
}

pub fn push(options: &PushOptions, observer: &dyn Observer) -> Result<Pushed> {
    let result = ResultFolder::open(&options.result)?;
    let contents = Contents::read(&result, observer)?;
    if contents.images.is_empty() {
        let shown = options.result.display();
        observer.warning(&format!(
            "{shown} holds no image: set `payload.airgap`, or list images in [payload.images]"
        ));
    }
    let mirrors = mirrors::read(&result, &options.identities)?;
    let knows_mirrors = mirrors.is_some();
    let to = Destination::of(&options.to);
    let naming = names::assign(&contents.images, &to, &mirrors.unwrap_or_default());
    let places = naming.places.iter();
    let targets =
        places.map(|(reference, images)| Target::new(reference.clone(), images, &contents.graph));
    let targets: Vec<Target<'_>> = targets.collect::<Result<_>>()?;
    let skipped = Vec::from_iter(naming.outside.iter().map(ImageRef::to_string));
    if !skipped.is_empty() {
        let (Prefix(prefix), host) = (&options.to, &to.host);
        let outside = format!(
            "nodes ask for {} outside {prefix}: use `--to {host}`",
            listed(&skipped)
        );
        ensure!(!targets.is_empty(), "nothing was sent, since {outside}");
        observer.warning(&format!("some images are left out, since {outside}"));
    }
    if !naming.unasked.is_empty() {
        observer.warning(&unasked_warning(&naming, &to, knows_mirrors));
    }

    let client = Client::new()?;
    let mut repositories = Repositories::new();
    for Target { reference, .. } in &targets {
        repositories.insert(&reference.path, Repository::to_push(&client, reference));
    }
    let mut survey = Survey::take(&targets, &mut repositories, observer)?;
    let blobs = if options.dry_run {
        survey.predict(&contents)
    } else {
        survey.send(&result, &contents, &mut repositories, observer)?
    };
    let mut images = Vec::new();
    let progress = observer.progress("Pushing the manifests", targets.len() as u64, Unit::Items);
    for (path, repository) in &mut repositories {
        for target in targets
            .iter()
            .filter(|target| target.reference.path == *path)
        {
            let publish_options = PublishOptions {
                dry_run: options.dry_run,
                may_move_tag: !naming.guessed.contains(&target.reference) || !to.prefix.is_empty(),
            };
            let mut image = match survey.refusals.of(path) {
                Some(why) => PushedImage::refused(target, why),
                None => manifests::publish(repository, target, publish_options),
            };
            if image.status == PushStatus::Present && survey.lacks_a_blob_of(target) {
                image.status = PushStatus::Pushed;
            }
            images.push(image);
            progress.inc(1);
        }
    }
    Ok(Pushed {
        to: options.to.0.clone(),
        dry_run: options.dry_run,
        images,
        blobs,
        unasked: naming.unasked.iter().map(ToString::to_string).collect(),
        skipped,
    })
}

fn unasked_warning(naming: &Naming<'_>, to: &Destination, knows_mirrors: bool) -> String {
    let Destination { host, prefix } = to;
    let images = listed(&Vec::from_iter(
        naming.unasked.iter().map(ToString::to_string),
    ));
    let place = format!("{host}/{prefix}");
    let outcome = format!("Each keeps its path, below {}", place.trim_end_matches('/'));
    if !knows_mirrors {
        return format!(
            "an earlier release built this result, so only a node's archive tells where nodes ask for {images}. {outcome}. \
             If the spec's `mirrors` give other paths, open a sealed archive with --identity, or build again"
        );
    }
    let hosts = BTreeSet::from_iter(naming.unasked.iter().map(|image| &image.host));
    let entries = Vec::from_iter(hosts.iter().map(|host| format!("{host:?} = {prefix:?}")));
    format!(
        "no node asks {host} for {images}. {outcome}. For nodes to find them there, add `mirrors = {{ {} }}` to \
         [registries.{host:?}], then build and deploy",
        entries.join(", ")
    )
}
