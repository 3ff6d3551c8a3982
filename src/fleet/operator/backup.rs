//! `backup`: takes a snapshot from the first healthy member, or else from the fullest member's files, and writes it
//! to a file.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::goal::Target;
use super::transport::{Attachment, Call, Transport};
use super::{Access, Operator, calls, ssh};
use crate::change::Contract;
use crate::fleet::backup::file::{self, Backup, Record};
use crate::fleet::backup::fit::Reader;
use crate::fleet::backup::{Section, Snapshot};
use crate::fleet::protocol::{Answer, Request};
use crate::node::etcd::salvage::ranked;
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
        let folder = disk::folder_of(out);
        let mut source = SnapshotSource {
            hosts,
            access,
            folder,
        };
        source.take_from_any(&servers, replaces, operator)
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

struct SnapshotSource<'a> {
    hosts: &'a mut dyn Transport,
    access: &'a Access,
    /// Where a snapshot lies until it is checked.
    folder: &'a Path,
}

impl SnapshotSource<'_> {
    fn take_from_any(
        &mut self,
        servers: &[Target],
        replaces: bool,
        operator: &dyn Operator,
    ) -> Result<(Record, Snapshot)> {
        let (mut failures, mut nodes) = (Vec::new(), Vec::new());
        for server in servers {
            let taken = self.manifest(server).and_then(|manifest| {
                nodes.push((server, manifest.clone()));
                self.take(server, &manifest, Request::Snapshot {})
            });
            match taken {
                Ok(taken) => return Ok(taken),
                Err(error) => failures.push(format!("{}: {error:#}", server.name)),
            }
        }
        let unseen = servers.len() - nodes.len();
        let survivors = nodes.into_iter().filter_map(|(server, manifest)| {
            let data_dir = manifest.identity.as_ref()?.etcd_data.clone()?;
            let request = Request::ReadData {
                data_dir: data_dir.clone(),
            };
            match self.ask(server, request, Attachment::None) {
                Ok(Answer::ReadData(data)) => Some((data?, server, manifest, data_dir)),
                other => {
                    failures.extend(other.err().map(|why| format!("{}: {why}", server.name)));
                    None
                }
            }
        });
        let fullest = ranked(survivors.collect(), |it| &it.0).into_iter().next();
        let failures = || {
            format!(
                "no etcd member could give a snapshot:\n{}",
                failures.join("\n")
            )
        };
        let (data, server, manifest, data_dir) = fullest.with_context(failures)?;
        ensure!(
            !replaces || 2 * unseen <= servers.len(),
            "{}\nThe hosts that do not answer may have later data than {}, so its files replace no backup: name another file",
            failures(),
            server.name
        );
        // The host is locked, since a restore works in the same folder.
        let (holder, timeout) = (Access::holder(), self.access.timeout);
        let taken = (self.ask(server, Request::Lock { holder }, Attachment::None))
            .and_then(|_| self.take(server, &manifest, Request::Salvage { data_dir, timeout }));
        let name = &server.name;
        let (mut record, snapshot) =
            taken.with_context(|| format!("{}\nNor do the files of {name}", failures()))?;
        operator.warning(&format!(
            "no member that answers is healthy, so this backup is made from the files of {name}, which has the most: {data}"
        ));
        record.created = data.written.round(jiff::Unit::Second)?;
        Ok((record, snapshot))
    }

    fn ask(&mut self, server: &Target, request: Request, attachment: Attachment) -> Result<Answer> {
        self.hosts.send(Call {
            id: 0,
            host: server.name.clone(),
            destination: server.destination.clone(),
            deadline: calls::deadline(&request, self.access.timeout),
            request,
            purpose: "backup",
            attachment,
        });
        loop {
            if let Some(reply) = self.hosts.receive(Duration::from_secs(1)) {
                return Ok(reply.answer?);
            }
        }
    }

    /// The manifest that the host runs, if it is a node of this cluster.
    fn manifest(&mut self, server: &Target) -> Result<Arc<Contract>> {
        let look = Request::Look {
            address: None,
            etcd_data: None,
            needs: None,
        };
        let Answer::Look(look) = self.ask(server, look, Attachment::None)? else {
            bail!("it answers another question");
        };
        let node = look.installed.and_then(|installed| installed.node);
        let manifest = node.context("it is not a node")?.contract;
        ensure!(
            manifest.cluster == server.node.contract.cluster,
            "it is a node of the cluster {:?}",
            manifest.cluster.as_deref().unwrap_or_default()
        );
        Ok(manifest)
    }

    fn take(
        &mut self,
        server: &Target,
        manifest: &Contract,
        request: Request,
    ) -> Result<(Record, Snapshot)> {
        let created = environment::now();
        let download = tempfile::tempfile_in(self.folder)?;
        let etcd = match self.ask(server, request, Attachment::Download(download.try_clone()?))? {
            Answer::Snapshot(version) => version,
            _ => (manifest.etcd().context("it runs no member")?.version).to_string(),
        };
        let snapshot = Snapshot::read(Section::whole(download)?);
        let snapshot = snapshot.context("its snapshot is unsound")?;
        Ok((Record::of(manifest, created, etcd, &snapshot), snapshot))
    }
}
