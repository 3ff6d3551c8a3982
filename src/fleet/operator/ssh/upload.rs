//! Sends an archive to a host: as a delta if it has a base, and otherwise whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::HumanBytes;
use tempfile::NamedTempFile;

use super::connection::Connection;
use crate::fleet::operator::Operator;
use crate::fleet::operator::goal::Archive;
use crate::fleet::protocol::{Answer, BasePieces, DeltaHeader, Request};
use crate::pki::seal::{Identities, Locked};
use crate::ship::recipe::{Planner, Wanted};
use crate::sys::memo::locked;

pub struct Uploader<'a> {
    identities: &'a Identities,
    operator: &'a dyn Operator,
    /// Hosts that have the same base get the same delta, so each is kept by the archive's hash and that base.
    deltas: Mutex<BTreeMap<(String, BasePieces), Arc<NamedTempFile>>>,
}

/// One archive on its way to one host.
pub struct Upload<'a> {
    pub host: &'a str,
    pub connection: &'a Connection,
    pub archive: &'a Archive,
    pub has_base: bool,
    pub deadline: Duration,
}

impl<'a> Uploader<'a> {
    pub fn new(identities: &'a Identities, operator: &'a dyn Operator) -> Self {
        Self {
            identities,
            operator,
            deltas: Mutex::default(),
        }
    }

    pub fn send(&self, upload: &Upload<'_>, request: Request) -> Result<Answer> {
        let Upload { host, archive, .. } = upload;
        let is_public = archive.contract.kind.is_public();
        let note = |size: u64| {
            if is_public {
                self.operator
                    .note(&format!("{host}: sent {}", HumanBytes(size)));
            }
        };
        if is_public && upload.has_base {
            match self.send_delta(upload) {
                Ok(size) => {
                    note(size);
                    return Ok(Answer::Receive(()));
                }
                Err(why) => self.operator.warning(&format!(
                    "{host} cannot make {} from a delta, and gets all of it: {why:#}",
                    archive.contract.output
                )),
            }
        }
        let is_copy = matches!(request, Request::Receive { .. });
        let send = || {
            let mut content = match self.identities.open(File::open(&archive.path)?) {
                Err(error) if error.is::<Locked>() => Box::new(File::open(&archive.path)?),
                opened => opened?,
            };
            let connection = upload.connection;
            anyhow::Ok(connection.exchange(
                request,
                &mut content,
                &mut io::sink(),
                upload.deadline,
            )?)
        };
        let answer = match is_copy {
            true => send().with_context(|| format!("cannot copy {}", archive.path.display()))?,
            false => send()?,
        };
        note(archive.size);
        Ok(answer)
    }

    fn send_delta(&self, upload: &Upload<'_>) -> Result<u64> {
        let Upload {
            connection,
            archive,
            deadline,
            ..
        } = upload;
        let Answer::ListPieces(base) = connection.ask(Request::ListPieces {}, *deadline)? else {
            bail!("it answers another question");
        };
        let key = (archive.sha256.clone(), base);
        let mut deltas = locked(&self.deltas);
        let delta = match deltas.get(&key) {
            Some(known) => known.clone(),
            None => Arc::new(delta_for(archive, &key.1)?),
        };
        deltas.insert(key, delta.clone());
        drop(deltas);
        let size = delta.as_file().metadata()?.len();
        let request = Request::Rebuild {
            size: size.saturating_add(archive.size),
        };
        connection.exchange(request, &mut delta.reopen()?, &mut io::sink(), *deadline)?;
        Ok(size)
    }
}

fn delta_for(archive: &Archive, base: &BasePieces) -> Result<NamedTempFile> {
    let mut planner = Planner::default();
    for (_, pieces) in &base.0 {
        planner.add_source(pieces);
    }
    let header = DeltaHeader {
        sources: base.0.iter().map(|(path, _)| path.clone()).collect(),
        recipe: planner.plan(Wanted::archive(&archive.path, &archive.sha256)?),
    };
    let delta = NamedTempFile::with_prefix("kubebale-delta-")?;
    planner.write(&header, delta.as_file())?;
    Ok(delta)
}
