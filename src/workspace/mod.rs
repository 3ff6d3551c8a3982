//! The commands that work on a spec's folder. Each is one function, from its options to its report. One that takes
//! several specs is a method of its run, which holds what they share.

mod addons;
mod adopt;
pub mod appliance;
mod build;
mod conflicts;
mod csr;
mod day_two;
mod diff;
mod fetch;
mod founding;
mod imports;
mod init;
mod init_fleet;
mod out;
mod push;
mod remote;
mod render;
mod review;
mod secret;
mod templates;

use std::path::Path;

use anyhow::Result;

pub use addons::addon_names;
pub use adopt::{AdoptOptions, Adopted, adopt};
pub use build::{BuildOptions, BuildReport, BuildRun};
pub use csr::{CsrOptions, SigningRequest, csr};
pub use day_two::{Forgotten, RenewRun, Renewed, RotateOptions, Rotated, forget, rotate};
pub use diff::{DiffOptions, diff};
pub use fetch::{FetchOptions, FetchRun, Fetched};
pub use init::{InitOptions, InitRun, Initialised, Recovered, recover};
pub use init_fleet::{InitialisedFleet, init_fleet};
pub use out::Out;
pub use push::{PushOptions, PushStatus, Pushed, push};
#[cfg(any(test, fuzzing))]
pub use remote::read_headers;
pub use render::{RenderOptions, Rendered, render};
pub use review::review;
pub use secret::SecretSource;
pub use templates::{is_fleet, template_names};

use crate::compile::{Loaded, Observer, SpecOptions};
use crate::pki::seal::Identities;
use crate::spec::Audience;
use crate::store::{Lock, Project, SecretPlace, Secrets, gitignore};
use crate::sys::disk::FolderLock;
use crate::sys::scratch;

/// Reads a spec, keeps other commands out of its folder, and keeps the secret files that it names out of git.
fn open(spec: &SpecOptions, audience: Audience) -> Result<(FolderLock, Loaded)> {
    let folder_lock = FolderLock::wait_for(Project::existing(&spec.path)?.folder())?;
    let loaded = Loaded::read(spec, audience)?;
    scratch::remove_abandoned(loaded.project.folder());
    if loaded
        .secret_files
        .iter()
        .any(|file| gitignore::is_exposed(file))
        && audience == Audience::Private
    {
        // A checkout may be read-only. The commands that write secrets warn of that.
        let place = loaded.project.secret_place(None);
        drop(loaded.project.ignore_in_git(&place, &loaded.secret_files));
    }
    Ok((folder_lock, loaded))
}

fn read_secret(
    place: &SecretPlace,
    identities: &Identities,
    lock: &Lock,
    observer: &dyn Observer,
) -> Result<Secrets> {
    secret::warn_if_readable(place, observer);
    place.read_for(lock, identities)
}

/// Makes git ignore the secrets. A failure is only a warning, since a checkout may be read-only.
fn ignore_secrets(loaded: &Loaded, place: &SecretPlace, observer: &dyn Observer) {
    if let Err(error) = loaded.project.ignore_in_git(place, &loaded.secret_files) {
        observer.warning(&format!(
            "git may not ignore this cluster's secrets: {error:#}"
        ));
    }
}

/// Lists the first few items, and counts the rest, which may be thousands.
pub fn listed(items: &[String]) -> String {
    const MAX_SHOWN: usize = 12;
    match items.split_at_checked(MAX_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{}, and {} more", shown.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}

fn commit_advice(project: &Project, changes: &str) -> String {
    let path = project.lock_path();
    format!("Commit {}, which has changed: {changes}", path.display())
}

/// Serialises a path lossily, since a path need not be UTF-8 and JSON must be.
fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
