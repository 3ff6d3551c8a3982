use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};

use super::console::Console;
use super::spec::{Spec, SpecArgs};
use crate::adopt::{self, Adoption, Known, Source};
use crate::model::limits;
use crate::pki::RootId;
use crate::report::{self, Report, Severity, Sources};
use crate::spec::{self, Attachments, Audience};
use crate::sys::disk;

const IGNORED: &str = "*.key\n/encryption.yaml\n*.secret\nresult/\nresult-*/\n";

#[derive(clap::Args)]
pub struct Args {
    /// kubeadm's configuration, or the kubeadm-config ConfigMap
    kubeadm_config: PathBuf,
    /// The PKI folder of a control-plane node, such as /etc/kubernetes/pki
    #[arg(long, value_name = "DIR")]
    pki: PathBuf,
    /// A new or empty folder for the spec and its keys
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A control-plane node; repeat it for each
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = node)]
    node: Vec<(String, IpAddr)>,
}

fn node(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parsed = text
        .split_once('=')
        .and_then(|(name, address)| Some((name.to_owned(), address.parse().ok()?)));
    parsed.ok_or("write NAME=ADDRESS, as in cp-2=10.0.0.12")
}

impl Args {
    fn path(&self, source: &Source) -> PathBuf {
        match source {
            Source::Pki(path) => self.pki.join(path),
            Source::Host(path) => path.clone(),
        }
    }
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let (config, out) = (args.kubeadm_config.display(), args.out.display());
    let text = disk::read_text(&args.kubeadm_config, limits::FILE_BYTES)
        .with_context(|| format!("cannot read {config}"))?;
    let certificate =
        |name: &str| disk::read_text(&args.pki.join(name), limits::FILE_BYTES).unwrap_or_default();
    let known = Known {
        nodes: args.node.clone(),
        api_server_certificate: certificate("apiserver.crt"),
        etcd_peer_certificate: certificate("etcd/peer.crt"),
    };
    let adoption = adopt::translate(&text, &known, &|source| args.path(source).is_file())
        .with_context(|| format!("cannot adopt {config}"))?;
    if certificate("sa.pub").matches("BEGIN").count() > 1 {
        console.warn("sa.pub holds several keys, and only sa.key's is carried over: tokens that the others signed will stop working");
    }
    write(args, &adoption)?;

    let (ok, findings) = check(&args.out, console)?;
    let spec = args.out.join("cluster.toml");
    let next = if ok {
        "Read it"
    } else {
        "It does not pass `check` yet. Correct it"
    };
    let text = format!(
        "{}wrote {}\n{next}, then run: kubebale init {out}\n",
        adoption.notes(),
        spec.display()
    );
    let facts = json!({
        "spec": spec.to_string_lossy(),
        "not_carried": adoption.not_carried,
        "changes": adoption.changes,
        "findings": findings,
    });
    console.verdict(ok, &text, facts)
}

/// Fills a folder beside the target, and renames it.
fn write(args: &Args, adoption: &Adoption) -> Result<()> {
    let cannot = || format!("cannot write {}", args.out.display());
    let out = disk::optional(fs::canonicalize(&args.out))
        .with_context(cannot)?
        .unwrap_or(args.out.clone());
    if disk::optional(fs::read_dir(&out))
        .with_context(cannot)?
        .is_some_and(|mut entries| entries.next().is_some())
    {
        bail!("{} is not empty: name a new folder", args.out.display());
    }
    let mut files = vec![
        (".gitignore", IGNORED.into(), 0o644),
        ("cluster.toml", adoption.spec.clone().into(), 0o644),
    ];
    for (source, name) in &adoption.files {
        let path = args.path(source);
        let bytes = disk::read(&path, limits::FILE_BYTES).with_context(|| {
            format!(
                "cannot read {} (run this as root on a control-plane node that has every key)",
                path.display()
            )
        })?;
        files.push((
            name,
            bytes,
            if name.ends_with(".crt") { 0o644 } else { 0o600 },
        ));
    }
    let parent = disk::folder_of(&out);
    fs::create_dir_all(parent).with_context(cannot)?;
    let staged = tempfile::Builder::new()
        .prefix(".")
        .suffix(".partial.secret")
        .tempdir_in(parent)
        .with_context(cannot)?;
    for (name, bytes, mode) in files {
        let path = staged.path().join(name);
        fs::create_dir_all(disk::folder_of(&path)).with_context(cannot)?;
        disk::write_atomic(&path, &bytes, mode)?;
    }
    fs::rename(staged.path(), &out).with_context(cannot)?;
    drop(staged.keep());
    Ok(())
}

/// Whether the spec passes, and the findings.
fn check(folder: &Path, console: &Console) -> Result<(bool, Vec<Json>)> {
    let show = |report: &Report, sources: &Sources| {
        let findings = report.take();
        if !findings.is_empty() && !console.json {
            console.tell(report::to_text(&findings, sources, console.has_colour()).trim_end());
        }
        (
            findings
                .iter()
                .all(|finding| finding.severity != Severity::Error),
            report::to_json(&findings, sources),
        )
    };
    // `Spec::load` would print its refusal as a second result.
    let (mut sources, report) = (Sources::default(), Report::default());
    let layers = spec::load(&folder.join("cluster.toml"), &[], &mut sources, &report)?;
    let attachments = Attachments::new(Audience::Private, &report);
    if layers
        .and_then(|layers| spec::resolve(&layers, &attachments, &report))
        .is_none()
    {
        return Ok(show(&report, &sources));
    }
    let spec = Spec::load(
        &SpecArgs {
            spec: folder.into(),
            ..SpecArgs::default()
        },
        Audience::Private,
        console,
    )?;
    let locks = spec.locks(None, RootId::default());
    spec.plan(&spec.context(&locks));
    Ok(show(&spec.report, &spec.sources))
}
