//! `renew` and `rotate`: each changes the lock, and the next build does the rest.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use glob::Pattern;
use serde::Serialize;

use super::conflicts::{Conflicts, Intent};
use crate::compile::{Loaded, Observer, SpecOptions};
use crate::pki::seal::Identities;
use crate::pki::{RootId, RootSecret};
use crate::spec::{Audience, Pki};
use crate::store::{Lock, Project, SecretPlace, Secrets, certifying, tidying};
use crate::sys::disk::FolderLock;

/// No rule runs here: an expired certificate must not stand in the way of its renewal.
fn open(spec: &SpecOptions, observer: &dyn Observer) -> Result<(FolderLock, Loaded, Lock)> {
    let (folder_lock, loaded) = super::open(spec, Audience::Private)?;
    let lock = loaded.project.need_lock()?;
    loaded.check_owner(&lock);
    observer.findings(&loaded.warnings()?);
    ensure!(
        !lock.is_unused(),
        "nothing has been issued yet: run `kubebale build`"
    );
    Ok((folder_lock, loaded, lock))
}

pub struct RenewRun {
    /// The subjects to renew. Without a pattern, all are.
    only: Vec<Pattern>,
    conflicts: Conflicts,
}

impl RenewRun {
    pub fn new(only: Vec<Pattern>, specs: &[SpecOptions]) -> Self {
        let conflicts = Conflicts::among(specs, &Intent::default());
        Self { only, conflicts }
    }

    pub fn renew(&self, spec: &SpecOptions, observer: &dyn Observer) -> Result<Renewed> {
        self.conflicts.refuse(spec)?;
        renew(spec, &self.only, observer)
    }
}

#[derive(Serialize)]
pub struct Renewed {
    pub renewed: Vec<String>,
    pub revision: u32,
    /// What the user has to do now.
    #[serde(skip)]
    pub next: String,
}

fn renew(spec: &SpecOptions, only: &[Pattern], observer: &dyn Observer) -> Result<Renewed> {
    let (_folder_lock, loaded, mut lock) = open(spec, observer)?;
    for pattern in only {
        ensure!(
            lock.issued.keys().any(|subject| matches(pattern, subject)),
            "--only {pattern} matches nothing: the names are under [issued] in {}",
            loaded.project.lock_path().display()
        );
    }
    let is_chosen =
        |subject: &str| only.is_empty() || only.iter().any(|pattern| matches(pattern, subject));
    let renewed = lock.renew(&loaded.cluster, is_chosen, loaded.now);
    loaded.project.write_lock(&lock)?;

    let mut next = String::from("Commit the lock, build, and roll out node by node.\n");
    let is_on_control_plane =
        |subject: &String| subject.starts_with("pool-") || subject.starts_with("api-service-");
    if renewed.iter().any(is_on_control_plane) {
        next += "Start with the control plane: it holds the new pool tokens and API services' certificates.\n";
    }
    let is_revocable = |subject: &&String| {
        let user = subject.strip_prefix("user-");
        user.is_some_and(|user| lock.revocable.contains_key(user))
    };
    let revoked: Vec<String> = renewed.iter().filter(is_revocable).cloned().collect();
    if !revoked.is_empty() {
        next += &format!(
            "Once the control plane has this, the old certificates of {} stop working: hand out the new ones.\n",
            super::listed(&revoked)
        );
    }
    if revoked.len() < renewed.len() {
        let which = if revoked.is_empty() {
            "old"
        } else {
            "other old"
        };
        next += &format!(
            "The {which} certificates stay valid until they expire. To end trust in them, run `kubebale rotate`.\n"
        );
        next.extend(imported_note(&lock, &loaded.cluster.pki));
    }
    Ok(Renewed {
        renewed,
        revision: lock.revision,
        next,
    })
}

/// Users' kubeconfigs are part of the admin output.
fn matches(pattern: &Pattern, subject: &str) -> bool {
    pattern.matches(subject) || (subject.starts_with("user-") && pattern.matches("admin"))
}

pub struct RotateOptions {
    pub spec: SpecOptions,
    pub secret_file: Option<PathBuf>,
    pub identities: Identities,
    pub secret_out: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Rotated {
    pub step: u8,
    /// The root from which certificates are issued.
    pub root: RootId,
    pub retired: Vec<RootId>,
    pub revision: u32,
    /// What the user has to do now.
    pub next: String,
    /// The secret went to standard output, so nothing else may be printed there.
    #[serde(skip)]
    pub printed_secret: bool,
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

pub fn rotate(options: &RotateOptions, observer: &dyn Observer) -> Result<Rotated> {
    let (_folder_lock, loaded, mut lock) = open(&options.spec, observer)?;
    let pki = &loaded.cluster.pki;
    lock.require_ready_to_rotate(pki)?;
    let project = &loaded.project;
    let source = project.secret_place(options.secret_file.as_deref());
    let target = secret_target(options, project, &lock, source.clone())?;
    // Several checkouts may share one secret.
    let secret_lock = match &target {
        Some(target) => target.hold()?,
        None => None,
    };
    let mut secrets = super::read_secret(&source, &options.identities, &lock, observer)?;
    if let Some(target) = &target {
        require_nothing_lost(target, &secrets)?;
    }

    let (step, mut next) = match &lock.rotation {
        None => {
            let root = secrets.add(RootSecret::random()?);
            lock.trust(root, &loaded.cluster, loaded.now);
            (1, TRUST.to_owned())
        }
        Some(rotation) if rotation.step == 1 => {
            lock.issue_from_next(&loaded.cluster, loaded.now);
            (2, ISSUE.to_owned())
        }
        Some(rotation) => {
            let next = DROP.replace("ID", &rotation.other.id.0);
            lock.drop_previous();
            (3, next)
        }
    };
    if let Some(target) = &target {
        project.ignore_in_git(target, &loaded.secret_files)?;
        // The secret goes first: a line that no lock names does no harm.
        match secret_lock {
            Some(_) => target.write(&secrets)?,
            None => target.create(&secrets)?,
        }
    }
    project.write_lock(&lock)?;
    next.extend(notes_on_next(&lock, pki));
    next.extend(imported_note(&lock, pki));
    Ok(Rotated {
        step,
        root: lock.root.id,
        retired: lock.retired,
        revision: lock.revision,
        next,
        printed_secret: target == Some(SecretPlace::Stream),
    })
}

/// Decides where the secret is written, if anywhere. Only the first step changes the secret.
fn secret_target(
    options: &RotateOptions,
    project: &Project,
    lock: &Lock,
    source: SecretPlace,
) -> Result<Option<SecretPlace>> {
    if let Some(out) = &options.secret_out {
        return Ok(Some(project.secret_place(Some(out))));
    }
    if lock.rotation.is_some() {
        return Ok(None);
    }
    ensure!(
        source != SecretPlace::Stream,
        "this step adds to the secret: say where it goes with --secret-out"
    );
    ensure!(
        !source.is_sealed(),
        "this step adds to the secret, and kubebale cannot know whom to seal it to: \
         add `--secret-out - | age -r RECIPIENT -o NEW`, and then move NEW over {source}"
    );
    Ok(Some(source))
}

fn require_nothing_lost(target: &SecretPlace, secrets: &Secrets) -> Result<()> {
    let SecretPlace::File(path) = target else {
        return Ok(());
    };
    ensure!(
        path.is_file() || !path.exists(),
        "{target} is not a plain file: say where the secret goes with --secret-out"
    );
    ensure!(
        !target.is_sealed(),
        "{target} is sealed, and would be left readable: name a new file"
    );
    if let Some(existing) = target.read(&Identities::default())? {
        ensure!(
            secrets.text().starts_with(existing.text()),
            "{target} holds another secret, which would be lost: name a new file"
        );
    }
    Ok(())
}

#[derive(Serialize)]
pub struct Forgotten {
    pub forgotten: String,
    pub revision: u32,
}

/// Drops a retired root's encryption key.
pub fn forget(spec: &SpecOptions, id: &str, observer: &dyn Observer) -> Result<Forgotten> {
    let (_folder_lock, loaded, mut lock) = open(spec, observer)?;
    lock.forget(&RootId(id.trim().to_lowercase()))?;
    loaded.project.write_lock(&lock)?;
    Ok(Forgotten {
        forgotten: id.to_owned(),
        revision: lock.revision,
    })
}

/// Says what the spec needs now, for each CA or key that does not simply follow the root.
fn notes_on_next(lock: &Lock, pki: &Pki) -> Vec<String> {
    let mut notes = Vec::new();
    let mut moving = Vec::new();
    for (name, signer) in &pki.signers {
        if lock.awaits_next(name, signer) {
            notes.push(format!("Before you build, {}.\n", certifying(name)));
        } else if lock.has_moved(name, signer) {
            notes.push(format!("Now {}.\n", tidying(name, signer)));
        } else if lock.is_moved_by_next(name) {
            moving.push(*name);
        }
    }
    if !moving.is_empty() {
        notes.push(format!(
            "These move to their `next`: {}. Keep the old and the new in the spec until the third step.\n",
            moving.join(", ")
        ));
    }
    notes
}

fn imported_note(lock: &Lock, pki: &Pki) -> Option<String> {
    let stays = |name: &&str| {
        let signer = pki.signers.get(name);
        signer.is_some_and(|signer| signer.next.is_none() && !signer.current.is_certified())
            && !lock.is_moved_by_next(name)
    };
    let names = lock.imported.keys().map(String::as_str);
    let names: Vec<&str> = names.filter(stays).collect();
    (!names.is_empty()).then(|| {
        format!(
            "Imported, and so not rotated: {}. What these have signed stays trusted.\n\
             To move them too, give each a `next` before a rotation's second step.\n",
            names.join(", ")
        )
    })
}
