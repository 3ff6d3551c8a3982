//! `backup`: takes a snapshot from the first member that gives one, and writes it to a file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::goal::Target;
use super::transport::{Attachment, Call, Transport};
use super::{Access, Operator, calls, ssh};
use crate::fleet::backup::file::{self, Backup, Record};
use crate::fleet::backup::fit::{self, Reader};
use crate::fleet::backup::{Section, Snapshot};
use crate::fleet::protocol::{Answer, Request};
use crate::pki::seal::{self, Recipient};
use crate::store::gitignore;
use crate::sys::scratch::Scratch;
use crate::sys::{disk, environment, staging};

const STAGED: &str = "backup";

#[derive(Serialize)]
pub struct BackedUp {
    pub file: PathBuf,
    pub size: u64,
    pub revision: u64,
    #[serde(flatten)]
    pub record: Record,
}

pub fn backup(
    access: &Access,
    out: &Path,
    recipients: &[Recipient],
    operator: &dyn Operator,
) -> Result<BackedUp> {
    let cannot_write = || format!("cannot write {}", out.display());
    let replaces = may_replace(out, operator).with_context(cannot_write)?;
    let scratch = Scratch::beside(out).with_context(cannot_write)?;
    let partial = scratch.create(STAGED).with_context(cannot_write)?;
    if recipients.is_empty() {
        gitignore::ignore_file(out)?;
    }
    let mut servers = access.targets()?;
    servers.retain(Target::is_control_plane);
    for server in &servers {
        Reader::of(&server.node.contract)?;
    }
    let (record, snapshot) = ssh::with_hosts(access, operator, |hosts| {
        let mut failures = Vec::new();
        for server in &servers {
            match take(hosts, server, access.timeout, disk::folder_of(out)) {
                Ok(taken) => return Ok(taken),
                Err(error) => failures.push(format!("{}: {error:#}", server.name)),
            }
        }
        bail!("no member gives a snapshot:\n{}", failures.join("\n"))
    })??;

    let write = || {
        let mut plain = tempfile::tempfile_in(disk::folder_of(out))?;
        file::write(&plain, &record, &snapshot)?;
        Backup::read(plain.try_clone()?)?;
        plain.rewind()?;
        seal::copy(&mut plain, &partial, recipients)?;
        partial.sync_all()?;
        anyhow::Ok(match replaces {
            true => scratch.publish(STAGED, out),
            false => scratch.publish_new(STAGED, out),
        }?)
    };
    write().with_context(cannot_write)?;
    File::open(disk::folder_of(out))?.sync_all()?;
    Ok(BackedUp {
        file: out.to_owned(),
        size: partial.metadata()?.len(),
        revision: snapshot.revision,
        record,
    })
}

/// Whether a file is at `out`. That is an error unless it is empty, or a backup that the operator gives up.
fn may_replace(out: &Path, operator: &dyn Operator) -> Result<bool> {
    let Some(start) = staging::start_of_earlier(out)? else {
        return Ok(out.exists());
    };
    ensure!(
        file::may_be_backup(&start, out.metadata()?.len()),
        "it exists, and is no backup: name another file"
    );
    operator.confirm(&format!(
        "{} exists, and the new backup would replace it. To keep it, name another file.",
        out.display()
    ))?;
    Ok(true)
}

fn take(
    hosts: &mut dyn Transport,
    server: &Target,
    timeout: Duration,
    folder: &Path,
) -> Result<(Record, Snapshot)> {
    let mut ask = |request: Request, attachment: Attachment| {
        hosts.send(Call {
            id: 0,
            host: server.name.clone(),
            destination: server.destination.clone(),
            deadline: calls::deadline(&request, timeout),
            request,
            purpose: "backup",
            attachment,
        });
        loop {
            if let Some(reply) = hosts.receive(Duration::from_secs(1)) {
                break reply.answer;
            }
        }
    };
    let (address, etcd_data, needs) = (None, None, None);
    let Answer::Look(look) = ask(
        Request::Look {
            address,
            etcd_data,
            needs,
        },
        Attachment::None,
    )?
    else {
        bail!("it answers another question");
    };
    let node = look.installed.and_then(|installed| installed.node);
    let manifest = node.context("it is not a node")?.contract;
    ensure!(
        manifest.cluster == server.node.contract.cluster,
        "it is a node of the cluster {:?}",
        manifest.cluster.as_deref().unwrap_or_default()
    );
    let created = environment::now();
    let download = tempfile::tempfile_in(folder)?;
    let into = Attachment::Download(download.try_clone()?);
    let Answer::Snapshot(etcd) = ask(Request::Snapshot {}, into)? else {
        bail!("it answers another question");
    };
    let snapshot = Snapshot::read(Section::whole(download)?).context("its snapshot is unsound")?;

    let in_use: BTreeSet<&String> = snapshot.objects.values().flatten().collect();
    let encryption = manifest.identity.iter().flat_map(|keys| &keys.encryption);
    let known: BTreeSet<&String> = encryption
        .flat_map(|by_resource| by_resource.0.values())
        .flat_map(|keys| &keys.accepted)
        .collect();
    let mut encryption_keys = Vec::new();
    for key in in_use {
        let ids = known.iter().filter(|id| fit::is_id_of(id, key));
        let ids: Vec<String> = ids.map(ToString::to_string).collect();
        // A key that the node has lost is needed all the same.
        encryption_keys.extend(if ids.is_empty() {
            vec![key.clone()]
        } else {
            ids
        });
    }
    let record = Record {
        format: Record::FORMAT,
        cluster: manifest.cluster.clone().unwrap_or_default(),
        node: server.name.clone(),
        created,
        etcd,
        encryption_keys,
    };
    Ok((record, snapshot))
}
