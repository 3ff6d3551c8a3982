//! `support-bundle`: asks each host for its part, scrubs all parts with what all hosts know, and writes one archive.
//! It takes no lock and changes no node, so it works during a rollout and on a cluster that is down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::Compression;
use jiff::Timestamp;
use serde::Serialize;

use super::goal::Target;
use super::transport::{Attachment, Call, Transport};
use super::{Access, Operator, calls, ssh};
use crate::bundle::Bundle;
use crate::fleet::agent;
use crate::fleet::protocol::{Answer, Request};
use crate::node::support::GatherOptions;
use crate::pack::{Gzip, tar};
use crate::support::{Entry, Gathered, KnownSecrets, MOST_PER_HOST, Scrubber, shares, tail};
use crate::sys::scratch::Scratch;
use crate::sys::staging;

/// The archive's first file.
const SUMMARY: &str = "support-bundle/summary.json";
/// The room that is set aside for each host's lines in the summary, and once more for the rest of it.
const SUMMARY_SHARE: u64 = 8 << 10;
/// With [`brief`], this keeps a host's summary within its share.
const MOST_NOTES: usize = 7;
const LEAST_PER_HOST: u64 = 64 << 10;
const STAGED: &str = "bundle";

pub struct SupportOptions {
    pub access: Access,
    /// The node to read here, in place of the result's hosts.
    pub root: Option<PathBuf>,
    pub only: Vec<glob::Pattern>,
    pub namespaces: Vec<glob::Pattern>,
    /// The most bytes that the archive may have, both packed and unpacked.
    pub max_size: u64,
    pub out: PathBuf,
}

#[derive(Serialize)]
pub struct SupportBundle {
    pub file: PathBuf,
    pub size: u64,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Serialize)]
pub struct Summary {
    pub kubebale: &'static str,
    pub created: Timestamp,
    pub hosts: Vec<HostSummary>,
}

#[derive(Serialize)]
pub struct HostSummary {
    pub name: String,
    pub files: usize,
    /// Why the bundle has nothing of this host.
    pub error: Option<String>,
    pub notes: Vec<String>,
}

/// Each host's name, with its part or the error that prevented it.
type Parts = Vec<(String, Result<Gathered>)>;

pub fn support_bundle(options: &SupportOptions, operator: &dyn Operator) -> Result<SupportBundle> {
    let SupportOptions { access, out, .. } = options;
    let cannot_write = || format!("cannot write {}", out.display());
    let replaces = may_replace(out, operator).with_context(cannot_write)?;
    let scratch = Scratch::beside(out).with_context(cannot_write)?;
    let partial = scratch.create(STAGED).with_context(cannot_write)?;

    let mut known = KnownSecrets::default();
    let mut parts = match &options.root {
        Some(root) => of_this_node(root, options)?,
        None => {
            let targets = access.targets()?;
            learn_result(&targets, access, &mut known)?;
            of_hosts(&targets, options, operator)?
        }
    };
    for part in parts.iter_mut().flat_map(|(_, part)| part) {
        known.extend(std::mem::take(&mut part.known));
    }
    let budget = budget(options.max_size, parts.len())?;
    let (hosts, files) = assemble(parts, &Scrubber::new(&known)?, budget)?;
    if hosts.iter().all(|host| host.error.is_some()) {
        let errors =
            (hosts.iter()).flat_map(|it| Some(format!("{}: {}", it.name, it.error.as_ref()?)));
        bail!(
            "nothing could be gathered from any host:\n{}",
            Vec::from_iter(errors).join("\n")
        );
    }
    let summary = Summary {
        kubebale: crate::VERSION,
        created: access.now,
        hosts,
    };
    let publish = || {
        write(&partial, &summary, &files)?;
        anyhow::Ok(match replaces {
            true => scratch.publish(STAGED, out),
            false => scratch.publish_new(STAGED, out),
        }?)
    };
    publish().with_context(cannot_write)?;
    Ok(SupportBundle {
        file: out.clone(),
        size: partial.metadata()?.len(),
        summary,
    })
}

/// Whether a file is at `out`. That is an error unless it is empty, or a bundle that the operator gives up.
fn may_replace(out: &Path, operator: &dyn Operator) -> Result<bool> {
    if staging::start_of_earlier(out)?.is_none() {
        return Ok(out.exists());
    }
    let mut name = [0; SUMMARY.len()];
    let read = flate2::read::GzDecoder::new(File::open(out)?).read_exact(&mut name);
    ensure!(
        read.is_ok() && name == SUMMARY.as_bytes(),
        "it exists, and is no support bundle: name another file"
    );
    operator.confirm(&format!(
        "{} exists, and the new bundle would replace it. To keep it, name another file.",
        out.display()
    ))?;
    Ok(true)
}

/// Returns how many bytes each host's files may take.
fn budget(max_size: u64, hosts: usize) -> Result<u64> {
    let hosts = hosts.max(1) as u64;
    let least = SUMMARY_SHARE + hosts * LEAST_PER_HOST;
    ensure!(
        max_size >= least,
        "{hosts} host(s) need `--max-size {}KiB` or more: raise it, or choose fewer with --only",
        least >> 10
    );
    Ok(((max_size - SUMMARY_SHARE) / hosts - SUMMARY_SHARE).min(MOST_PER_HOST))
}

fn order(options: &SupportOptions, hosts: usize) -> Result<GatherOptions> {
    Ok(GatherOptions {
        budget: budget(options.max_size, hosts)?,
        namespaces: options.namespaces.iter().map(ToString::to_string).collect(),
    })
}

fn of_this_node(root: &Path, options: &SupportOptions) -> Result<Parts> {
    let installed = crate::node::installed(root, options.access.now)?;
    let manifest = installed.and_then(|installed| installed.node);
    let name = manifest.and_then(|node| node.contract.node.clone());
    let gathered = agent::gather(root, &order(options, 1)?, options.access.now)?;
    Ok(vec![(name.unwrap_or("host".into()), Ok(gathered))])
}

/// Learns the secrets in the result's archives. A worker's pods may print what only the control plane's archives hold,
/// and those hosts may not answer.
fn learn_result(targets: &[Target], access: &Access, known: &mut KnownSecrets) -> Result<()> {
    let mut seen = BTreeSet::new();
    for target in targets {
        known.add_name(&target.name);
        let mut files = target.node.contract.files.iter();
        if target.node.is_sealed || files.all(|file| seen.contains(&file.sha256)) {
            continue;
        }
        let bundle = Bundle::open_with(&target.node.path, &access.identities)?;
        for file in bundle.manifest.files {
            if let Some(bytes) = bundle.files.get(&file.path)
                && seen.insert(file.sha256.clone())
            {
                known.learn_file(&file.path, file.mode(), bytes);
            }
        }
    }
    Ok(())
}

fn of_hosts(
    targets: &[Target],
    options: &SupportOptions,
    operator: &dyn Operator,
) -> Result<Parts> {
    let is_chosen = |target: &&Target| {
        let manifest = &target.node.contract;
        let names = [&target.name, &manifest.output]
            .into_iter()
            .chain(&manifest.node);
        let matches = |name: &String| options.only.iter().any(|pattern| pattern.matches(name));
        options.only.is_empty() || names.into_iter().any(matches)
    };
    let chosen = Vec::from_iter(targets.iter().filter(is_chosen));
    ensure!(!chosen.is_empty(), "--only matches no node, pool or host");
    let order = order(options, chosen.len())?;
    let access = &options.access;
    ssh::with_hosts(access, operator, |hosts| {
        ask_each(hosts, &chosen, order, access)
    })
}

fn ask_each(
    hosts: &mut dyn Transport,
    targets: &[&Target],
    order: GatherOptions,
    access: &Access,
) -> Parts {
    let request = Request::Gather { order };
    let mut answers = BTreeMap::new();
    let mut sent = 0;
    while answers.len() < targets.len() {
        if let Some(target) = targets.get(sent)
            && sent - answers.len() < access.parallel
        {
            hosts.send(Call {
                id: sent as u32,
                host: target.name.clone(),
                destination: target.destination.clone(),
                deadline: calls::deadline(&request, access.timeout),
                request: request.clone(),
                purpose: "gather a support bundle",
                attachment: Attachment::None,
            });
            sent += 1;
        } else if let Some(reply) = hosts.receive(Duration::from_secs(1)) {
            answers.insert(reply.id, reply.answer);
        }
    }
    let part = |(target, answer): (&&Target, _)| {
        let part = match answer {
            Ok(Answer::Gather(part)) => match &part.cluster {
                Some(other) if part.cluster != target.node.contract.cluster => {
                    Err(anyhow!("it is a node of the cluster {other:?}"))
                }
                _ => Ok(*part),
            },
            Ok(_) => Err(anyhow!("it answers another question")),
            Err(failure) => Err(anyhow::Error::new(failure)),
        };
        (target.name.clone(), part)
    };
    targets
        .iter()
        .zip(answers.into_values())
        .map(part)
        .collect()
}

/// Scrubs the parts. Returns each host's summary, and the files by their paths in the archive.
fn assemble(
    parts: Parts,
    scrubber: &Scrubber,
    budget: u64,
) -> Result<(Vec<HostSummary>, Vec<Entry>)> {
    let knows_secrets =
        (parts.iter().flat_map(|(_, part)| part)).any(|it| it.knows_cluster_secrets);
    let (mut hosts, mut all) = (Vec::new(), Vec::new());
    for (name, part) in parts {
        let error = part.as_ref().err().map(|error| format!("{error:#}"));
        let mut part = part.unwrap_or_default();
        let mut leave_out = |files: &mut Vec<Entry>, why: &str, keep: &dyn Fn(&Entry) -> bool| {
            let before = files.len();
            files.retain(keep);
            if let count @ 1.. = before - files.len() {
                part.notes
                    .insert(0, format!("{count} log(s) are left out, since {why}"));
            }
        };
        let mut files = part.files;
        leave_out(&mut files, "their names are unfit for an archive", &|it| {
            is_plain(&it.path)
        });
        if !knows_secrets {
            let why = "neither their host nor an API server could say which Secrets their pods were given";
            leave_out(&mut files, why, &|file| !file.needs_cluster_secrets);
        }
        for file in &mut files {
            let pod = file.pod.as_ref().filter(|_| !knows_secrets);
            file.text = match pod.and_then(|pod| part.environments.get(pod)) {
                Some(environment) => scrubber.scrub_with(environment, &file.text)?,
                None => scrubber.scrub(&file.text),
            };
        }
        // Scrubbing may have made a file longer.
        let sizes = Vec::from_iter(files.iter().map(|file| file.text.len() as u64));
        let folder = name.replace(['/', ':'], "_");
        let before = all.len();
        all.extend(
            (files.iter().zip(shares(&sizes, budget))).map(|(file, share)| Entry {
                path: format!("support-bundle/{folder}/{}", file.path),
                text: tail(&file.text, share).to_owned(),
                pod: file.pod.clone(),
                ..*file
            }),
        );
        hosts.push(HostSummary {
            name,
            files: all.len() - before,
            error: error.map(|error| brief(&scrubber.scrub(&error))),
            notes: Vec::from_iter(
                part.notes
                    .iter()
                    .take(MOST_NOTES)
                    .map(|it| brief(&scrubber.scrub(it))),
            ),
        });
    }
    Ok((hosts, all))
}

fn brief(text: &str) -> String {
    const LONGEST: usize = 400;
    text[..text.floor_char_boundary(LONGEST)].replace(char::is_control, " ")
}

/// A host chooses its files' names, and must not reach outside its folder when the archive is unpacked.
fn is_plain(path: &str) -> bool {
    const LONGEST: usize = 600;
    let is_name = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(char::is_control);
    path.len() <= LONGEST && path.split('/').all(is_name)
}

fn write(out: &File, summary: &Summary, files: &[Entry]) -> Result<()> {
    let summary = serde_json::to_string_pretty(summary)? + "\n";
    let files = files.iter().map(|file| (file.path.as_str(), &file.text));
    let mut archive = Gzip::new(out, Compression::default());
    for (path, text) in [(SUMMARY, &summary)].into_iter().chain(files) {
        let size = text.len() as u64;
        archive.write_all(&tar::file_header(path, 0o600, size))?;
        archive.write_all(text.as_bytes())?;
        archive.write_all(tar::padding(size))?;
    }
    archive.write_all(&tar::END)?;
    Ok(archive.finish()?.sync_all()?)
}
