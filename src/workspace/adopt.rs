//! `adopt`: reads a kubeadm cluster's files, and writes a spec folder with copies of its keys.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use crate::adopt::{self, Adoption, Known, Source};
use crate::compile::{Findings, Loaded, Observer, Refusal, SpecOptions};
use crate::model::limits;
use crate::report::holds_private_key;
use crate::spec::Audience;
use crate::store::gitignore;
use crate::sys::scratch::Scratch;
use crate::sys::{disk, interrupt};

pub struct AdoptOptions {
    pub kubeadm_config: PathBuf,
    pub pki: PathBuf,
    pub out: PathBuf,
    /// The control-plane nodes that the user names.
    pub nodes: Vec<(String, IpAddr)>,
    pub now: Timestamp,
}

/// The spec is written even if its findings hold errors.
#[derive(Serialize)]
pub struct Adopted {
    #[serde(serialize_with = "super::lossy")]
    pub spec: PathBuf,
    pub not_carried: Vec<String>,
    pub changes: Vec<String>,
    pub findings: Findings,
    /// `not_carried` and `changes`, as text for the terminal.
    #[serde(skip)]
    pub notes: String,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl AdoptOptions {
    fn path(&self, source: &Source) -> PathBuf {
        match source {
            Source::Pki(path) => self.pki.join(path),
            Source::Host(path) => path.clone(),
        }
    }

    fn optional_pem(&self, name: &str) -> Result<Option<String>> {
        let path = self.pki.join(name);
        disk::optional(disk::read_text(&path, limits::FILE_BYTES))
            .with_context(|| cannot_read(&path))
    }
}

pub fn adopt(options: &AdoptOptions, observer: &dyn Observer) -> Result<Adopted> {
    let config = options.kubeadm_config.display();
    let text = disk::read_text(&options.kubeadm_config, limits::FILE_BYTES)
        .with_context(|| format!("cannot read {config}"))?;
    let known = Known {
        nodes: options.nodes.clone(),
        api_server_certificate: options.optional_pem("apiserver.crt")?,
        etcd_peer_certificate: options.optional_pem("etcd/peer.crt")?,
    };
    let adoption = adopt::translate(&text, &known, &|source| options.path(source).is_file())
        .with_context(|| format!("cannot adopt {config}"))?;
    let public_keys = options.optional_pem("sa.pub")?;
    if public_keys.is_some_and(|pem| pem.matches("BEGIN").count() > 1) {
        observer.warning("sa.pub holds several keys, and only sa.key's is carried over: tokens that the others signed will stop working");
    }
    write(options, &adoption)?;

    let spec = SpecOptions {
        path: options.out.join("cluster.toml"),
        set: Vec::new(),
        now: options.now,
    };
    let findings = match check(&spec) {
        Ok(warnings) => warnings,
        Err(error) => error.downcast::<Refusal>()?.findings,
    };
    observer.findings(&findings);
    Ok(Adopted {
        spec: spec.path,
        notes: adoption.notes(),
        not_carried: adoption.not_carried,
        changes: adoption.changes,
        findings,
        folder: options.out.clone(),
    })
}

fn check(spec: &SpecOptions) -> Result<Findings> {
    let loaded = Loaded::read(spec, Audience::Private)?;
    let secret = loaded.project.secret_place(None);
    loaded
        .project
        .ignore_in_git(&secret, &loaded.secret_files)?;
    let locks = loaded.read_locks()?;
    Ok(loaded.check_without_payload(&locks)?.warnings().clone())
}

fn cannot_read(path: &Path) -> String {
    format!(
        "cannot read {} (run this as root on a control-plane node that has every key)",
        path.display()
    )
}

/// Fills a folder beside the target, and renames it.
fn write(options: &AdoptOptions, adoption: &Adoption) -> Result<()> {
    let cannot = || format!("cannot write {}", options.out.display());
    let out = disk::optional(fs::canonicalize(&options.out))
        .with_context(cannot)?
        .unwrap_or(options.out.clone());
    if disk::optional(fs::read_dir(&out))
        .with_context(cannot)?
        .is_some_and(|mut entries| entries.next().is_some())
    {
        bail!("{} is not empty: name a new folder", options.out.display());
    }
    let ignored = format!(
        "*.key\n/encryption.yaml\n{}\n",
        gitignore::standard_lines().join("\n")
    );
    let mut files = vec![
        (".gitignore", ignored.into_bytes(), 0o644),
        ("cluster.toml", adoption.spec.clone().into(), 0o644),
    ];
    for (source, name) in &adoption.files {
        let path = options.path(source);
        let bytes = disk::read(&path, limits::FILE_BYTES).with_context(|| cannot_read(&path))?;
        if holds_private_key(&bytes) || name == "encryption.yaml" {
            // The copy is ignored in any case, and the original may be read-only.
            drop(gitignore::ignore_input(&path));
        }
        files.push((
            name,
            bytes,
            if name.ends_with(".crt") { 0o644 } else { 0o600 },
        ));
    }
    let parent = disk::folder_of(&out);
    fs::create_dir_all(parent).with_context(cannot)?;
    let scratch = Scratch::within(parent).with_context(cannot)?;
    for (name, bytes, mode) in files {
        let path = scratch.path().join("spec").join(name);
        interrupt::deferred(|| fs::create_dir_all(disk::folder_of(&path))).with_context(cannot)?;
        disk::write_atomic(&path, &bytes, mode)?;
    }
    scratch.publish("spec", &out).with_context(cannot)
}
