//! An archive's way to a host, from both ends. A host that has a base gets only the files and layers that it
//! lacks, and packs the archive again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::Operator;
use super::agent::{self, INCOMING, Request};
use super::host::Host;
use super::release::Archive;
use crate::bundle::Bundle;
use crate::bundle::outline::Outline;
use crate::change::Contract;
use crate::model::{Kind, Manifest, is_sha256, limits};
use crate::pki::seal::{Identities, Locked};
use crate::ship::pieces::{self, Piece};
use crate::ship::recipe::{Planner, Recipe, SourceStore, Wanted};
use crate::sys::{Hashing, disk, sha256};

/// The files of a host's base, as they are on its disk.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stock(Vec<(PathBuf, Vec<Piece>)>);

#[derive(Serialize, Deserialize)]
struct Order {
    sources: Vec<PathBuf>,
    recipe: Recipe,
}

pub struct Courier<'a> {
    identities: &'a Identities,
    operator: &'a dyn Operator,
    /// By the archive's hash and a host's stock: hosts that are alike get the same.
    deltas: Mutex<BTreeMap<(String, Stock), Arc<NamedTempFile>>>,
}

impl<'a> Courier<'a> {
    pub fn new(identities: &'a Identities, operator: &'a dyn Operator) -> Self {
        Self {
            identities,
            operator,
            deltas: Mutex::default(),
        }
    }

    /// Sends each archive that the host lacks, unless an earlier run has.
    pub fn supply(&self, host: &Host) -> Result<()> {
        let name = &host.target.name;
        let mut sent = 0;
        for archive in host.lacking() {
            if !host.look()?.received.contains(&archive.sha256) {
                let size = self.send(host, archive);
                sent += size
                    .with_context(|| format!("cannot copy {} to {name}", archive.path.display()))?;
            }
        }
        if sent > 0 {
            self.operator
                .note(&format!("{name}: sent {}", HumanBytes(sent)));
        }
        Ok(())
    }

    fn send(&self, host: &Host, archive: &Archive) -> Result<u64> {
        let has_base = host.holding().is_some_and(|holding| holding.base.is_some());
        if archive.contract.kind == Kind::Base && has_base {
            match self.send_delta(host, archive) {
                Ok(size) => return Ok(size),
                Err(why) => self
                    .operator
                    .warning(&format!("{why:#}. It gets the whole base")),
            }
        }
        let content = match self.identities.open(File::open(&archive.path)?) {
            Err(error) if error.is::<Locked>() => Box::new(File::open(&archive.path)?),
            opened => opened?,
        };
        let request = Request::Receive {
            sha256: archive.sha256.clone(),
        };
        host.link()?.ask_with::<PathBuf>(&request, content)?;
        Ok(archive.path.metadata()?.len())
    }

    fn send_delta(&self, host: &Host, archive: &Archive) -> Result<u64> {
        let key = (archive.sha256.clone(), host.ask(&Request::Stock)?);
        let mut deltas = self.deltas.lock().unwrap_or_else(PoisonError::into_inner);
        let delta = match deltas.get(&key) {
            Some(known) => known.clone(),
            None => Arc::new(delta_for(archive, &key.1)?),
        };
        deltas.insert(key, delta.clone());
        drop(deltas);
        let rebuilt = host
            .link()?
            .ask_with::<PathBuf>(&Request::Rebuild, delta.reopen()?);
        rebuilt
            .with_context(|| format!("{} cannot make its base from a delta", host.target.name))?;
        Ok(delta.as_file().metadata()?.len())
    }
}

fn delta_for(archive: &Archive, stock: &Stock) -> Result<NamedTempFile> {
    let mut planner = Planner::default();
    for (_, pieces) in &stock.0 {
        planner.add_source(pieces);
    }
    let order = Order {
        sources: stock.0.iter().map(|(path, _)| path.clone()).collect(),
        recipe: planner.plan(Wanted::archive(&archive.path, &archive.sha256)?),
    };
    let delta = NamedTempFile::with_prefix("kubebale-delta-")?;
    planner.write(&order, delta.as_file())?;
    Ok(delta)
}

/// On the host.
pub fn stock() -> Result<Stock> {
    let root = Path::new("/");
    let manifest = Manifest::parse(&disk::read(
        &root.join(Kind::Base.path()),
        limits::FILE_BYTES,
    )?)?;
    let mut files = Vec::new();
    for path in manifest.files.iter().map(|file| root.join(&file.path)) {
        if let Some(file) = disk::optional(disk::open(&path))? {
            files.push((
                path,
                pieces::of(&mut io::BufReader::new(file), pieces::FILE)?,
            ));
        }
    }
    Ok(Stock(files))
}

/// On the host: makes an archive from the delta on the standard input.
pub fn rebuild() -> Result<PathBuf> {
    // The node is serving.
    rustix::process::nice(10)?;
    agent::private_folder(INCOMING)?;
    let (order, mut store): (Order, _) = SourceStore::receive(io::stdin(), Path::new(INCOMING))?;
    store.add_in_place(order.sources);
    keep(&order.recipe.sha256, |file| store.make(&order.recipe, file))
}

/// On the host: keeps the file on the standard input, opened if it is sealed.
pub fn receive(sha256: &str) -> Result<PathBuf> {
    keep(sha256, |mut file| {
        let mut input = Hashing::new(opened_input()?);
        io::copy(&mut input, &mut file).with_context(|| format!("cannot write into {INCOMING}"))?;
        ensure!(
            input.finish().0 == sha256,
            "a file came damaged or cut short"
        );
        Ok(())
    })
}

/// On the host: tells what is in the sealed archive on the standard input, and keeps nothing.
pub fn describe(expected: &str) -> Result<(String, Outline)> {
    let bundle = Bundle::read(opened_input()?, &mut |_, _| Ok(()))?;
    ensure!(
        bundle.sha256 == expected,
        "it is not what the result lists: seal it again"
    );
    let manifest = Manifest::clone(&Contract::of(&bundle));
    Ok((
        sha256(&bundle.manifest_bytes),
        Outline::of(&bundle, manifest),
    ))
}

fn opened_input() -> Result<Box<dyn Read + Send>> {
    match Identities::default()
        .with_host_keys(Path::new("/"))
        .open(io::stdin())
    {
        Err(error) if error.is::<Locked>() => anyhow::bail!(
            "its archive is sealed to none of its SSH host keys: correct its `recipient`, or open it here with --identity"
        ),
        opened => opened,
    }
}

fn keep(sha256: &str, write: impl FnOnce(&File) -> Result<()>) -> Result<PathBuf> {
    ensure!(is_sha256(sha256), "{sha256:?} is no SHA-256");
    agent::private_folder(INCOMING)?;
    let file = NamedTempFile::new_in(INCOMING)?;
    write(file.as_file())?;
    file.as_file().sync_all()?;
    file.persist(agent::incoming(sha256))?;
    Ok(agent::incoming(sha256))
}
