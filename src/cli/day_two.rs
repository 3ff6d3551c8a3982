//! `renew` and `rotate`: each changes the lock, and the next build does the rest.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::console::Console;
use super::spec::{SecretArgs, Spec, SpecArgs};
use crate::pki::{RootId, RootSecret};
use crate::spec::{Audience, parse_glob};
use crate::store::{Lock, Project, SecretPlace};
use crate::sys::disk::FolderLock;

/// No rule runs here: an expired certificate must not stand in the way of its renewal.
fn open<'a>(args: &SpecArgs, console: &'a Console) -> Result<(FolderLock, Spec<'a>, Lock)> {
    let held = FolderLock::wait_for(Project::existing(&args.spec)?.folder())?;
    let spec = Spec::load(args, Audience::Private, console)?;
    let lock = spec.project.need_lock()?;
    spec.locks(Some(lock.clone()), RootId::default());
    spec.judge(false)?;
    ensure!(
        !lock.is_unused(),
        "nothing has been issued yet: run `kubebale build`"
    );
    Ok((held, spec, lock))
}

#[derive(clap::Args)]
pub struct RenewArgs {
    #[command(flatten)]
    spec: SpecArgs,
    /// Renew only what matches: an output such as 'node-cp-*' or admin, or one 'user-NAME'
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    only: Vec<glob::Pattern>,
}

pub fn renew(args: &RenewArgs, console: &Console) -> Result<()> {
    let (_held, spec, mut lock) = open(&args.spec, console)?;
    // Users' kubeconfigs are part of the admin output.
    let matches = |pattern: &glob::Pattern, subject: &str| {
        pattern.matches(subject) || (subject.starts_with("user-") && pattern.matches("admin"))
    };
    if let Some(idle) = args
        .only
        .iter()
        .find(|pattern| !lock.issued.keys().any(|subject| matches(pattern, subject)))
    {
        bail!(
            "--only {idle} matches nothing: the names are under [issued] in {}",
            spec.project.lock_path().display()
        );
    }
    let renewed = lock.renew(
        &spec.cluster,
        |subject| args.only.is_empty() || args.only.iter().any(|pattern| matches(pattern, subject)),
        spec.now,
    );
    spec.project.write_lock(&lock)?;
    let mut text = format!(
        "Renewed {} name(s). Commit the lock, build, and roll out node by node.\n",
        renewed.len()
    );
    if renewed
        .iter()
        .any(|subject| subject.starts_with("pool-") || subject.starts_with("api-service-"))
    {
        text += "Start with the control plane: it holds the new pool tokens and API services' certificates.\n";
    }
    text += "The old certificates stay valid until they expire. To end trust in them, run `kubebale rotate`.\n";
    text += &imported_note(&lock);
    console.verdict(
        true,
        &text,
        json!({ "renewed": renewed, "revision": lock.revision }),
    )
}

#[derive(clap::Args)]
pub struct RotateArgs {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    secret: SecretArgs,
    /// Where to write the secret, to which the first step adds a line, if not in place; - is standard output
    #[arg(long, value_name = "PATH")]
    secret_out: Option<PathBuf>,
    /// Drop a retired root's encryption key, once nothing is stored under it
    #[arg(long, value_name = "ID", conflicts_with = "secret_out")]
    forget: Option<String>,
}

const TRUST: &str = "Step 1 of 3: the new root's CAs and keys are trusted, and issue nothing yet.
Back up the secret, which has a new line. Commit the lock, build, and roll out to every node and pool node.
Then restart your pods that talk to the API, so that they load the new ca.crt, and hand out the admin archive.
Only then run `kubebale rotate` again.
";
const ISSUE: &str = "Step 2 of 3: everything is issued from the new root, and the old one is still trusted.
Commit the lock, build, and roll out: the control plane first, then every node and pool node. `apply` makes a pool
node ask for new certificates; after plain tar, delete its kubelet.conf and kubelet-*-current.pem and restart it.
Hand out the admin archive. Restart pods or wait an hour, so that all hold new tokens; restart extension API servers;
recreate long-lived service-account token Secrets and certificates from the CSR API.
Only then run `kubebale rotate` again.
";
const DROP: &str = "Step 3 of 3: the old root's CAs and service-account key are no longer trusted.
Commit the lock, build, roll out to every node and pool node, and hand out the admin archive.
Its encryption key still reads. To drop that too, rewrite every encrypted resource, as with
`kubectl get secrets -A -o json | kubectl replace -f -`, and run `kubebale rotate --forget ID`.
";

pub fn rotate(args: &RotateArgs, console: &Console) -> Result<()> {
    let (_held, spec, mut lock) = open(&args.spec, console)?;
    if let Some(id) = &args.forget {
        lock.forget(&RootId(id.trim().to_lowercase()))?;
        spec.project.write_lock(&lock)?;
        let text = "Commit the lock, build, and roll out to the control plane with `apply --force`.\nWhatever is still stored under that key can then no longer be read, backups included.\n";
        return console.verdict(
            true,
            text,
            json!({ "forgotten": id, "revision": lock.revision }),
        );
    }
    let mut secrets = args.secret.read_for(&spec.project, &lock, console)?;
    let place = match (&args.secret_out, &lock.rotation) {
        (Some(out), _) => Some(spec.project.secret_place(Some(out))),
        (None, None) => Some(args.secret.place(&spec.project)),
        (None, Some(_)) => None,
    };
    match &place {
        Some(SecretPlace::Stream) => {
            ensure!(
                args.secret_out.is_some(),
                "this step adds to the secret: say where it goes with --secret-out"
            );
        }
        Some(place @ SecretPlace::File(path)) if path.exists() => {
            ensure!(
                path.is_file(),
                "{place} is not a plain file: say where the secret goes with --secret-out"
            );
            let is_same = place
                .read()?
                .is_some_and(|other| secrets.text().starts_with(other.text()));
            ensure!(
                is_same,
                "{place} holds another secret, which would be lost: name a new file"
            );
        }
        _ => {}
    }
    let (step, mut text) = match &lock.rotation {
        None => {
            lock.trust(secrets.add(RootSecret::random()?), &spec.cluster, spec.now);
            (1, TRUST.to_owned())
        }
        Some(rotation) if rotation.step == 1 => {
            lock.issue_from_next(&spec.cluster, spec.now);
            (2, ISSUE.to_owned())
        }
        Some(rotation) => {
            let text = DROP.replace("ID", &rotation.other.id.0);
            lock.drop_previous();
            (3, text)
        }
    };
    if let Some(place) = &place {
        spec.project.ignore_in_git(place)?;
        // The secret goes first: a line that no lock names does no harm.
        place.write(&secrets)?;
    }
    spec.project.write_lock(&lock)?;
    text += &imported_note(&lock);
    if place == Some(SecretPlace::Stream) {
        console.tell(text.trim_end());
        return Ok(());
    }
    console.verdict(
        true,
        &text,
        json!({ "step": step, "root": lock.root.id, "retired": lock.retired, "revision": lock.revision, "next": text }),
    )
}

fn imported_note(lock: &Lock) -> String {
    if lock.imported.is_empty() {
        return String::new();
    }
    let names: Vec<&str> = lock.imported.keys().map(String::as_str).collect();
    format!(
        "Imported, and so not rotated: {}. What these have signed stays trusted.\n",
        names.join(", ")
    )
}
