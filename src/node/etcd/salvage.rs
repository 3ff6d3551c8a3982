//! Makes a snapshot from a member's own files, which needs no quorum. The files themselves are only read.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::bolt::Database;
use super::containers::{Network, OneOff, systemctl, wait_for_image};
use super::data::{self, Staged};
use super::pod::Pod;
use super::restore::MARGIN_BYTES;
use super::section::Section;
use super::wal::{self, Position, Tail};
use crate::sys::disk;

const DATABASE: &str = "snap/db";

/// How much a member's files hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberData {
    pub cluster: u64,
    pub last: Position,
    /// The database's revision, by which the data of two clusters compares, as before and after a restore.
    pub revision: u64,
    /// How many members the database lists. Before 3.5.20, etcd keeps nothing else about them up to date there.
    pub members: usize,
    /// When the database was last written.
    pub written: Timestamp,
    /// A restore has moved the files away, and has not yet put others in their place.
    pub is_set_aside: bool,
}

impl MemberData {
    pub fn is_level_with(&self, other: &Self) -> bool {
        (self.cluster, self.last) == (other.cluster, other.last)
    }
}

impl std::fmt::Display for MemberData {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Position { term, index } = self.last;
        let written = self.written.strftime("%FT%TZ");
        write!(out, "entry {index} of term {term}, from {written}")?;
        match self.is_set_aside {
            true => write!(out, ", as an earlier restore has set it aside"),
            false => Ok(()),
        }
    }
}

/// Sorts the member with the most data first. A database may lag its log, so revisions decide only between clusters.
pub fn ranked<T>(mut all: Vec<T>, data: impl Fn(&T) -> &MemberData) -> Vec<T> {
    let mut revisions: BTreeMap<u64, u64> = BTreeMap::new();
    for member in all.iter().map(&data) {
        let highest = revisions.entry(member.cluster).or_default();
        *highest = member.revision.max(*highest);
    }
    all.sort_by_key(|it| std::cmp::Reverse((revisions.get(&data(it).cluster), data(it).last)));
    all
}

/// Reads how much a member's files hold. A host that has no data gives `None`.
pub fn read_data(data_dir: &str) -> Result<Option<MemberData>> {
    let read = |member: PathBuf| {
        let tail = Tail::read(&member)?;
        let bytes = database(&member)?;
        let database = Database::open(&bytes)?;
        Ok(MemberData {
            cluster: tail.ids.cluster,
            last: tail.last,
            revision: number(&database.last_key("key")?),
            members: count_members(&database)?,
            written: bytes.file.metadata()?.modified()?.try_into()?,
            is_set_aside: !data::has_data(data_dir),
        })
    };
    data::latest(data_dir).map(read).transpose()
}

/// Writes what `etcdctl snapshot save` would, once the member had applied all of its log.
pub fn salvage(data_dir: &str, timeout: Duration, out: &mut impl Write) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let member = data::latest(data_dir).context("it has no data")?;
    let staged = Staged::within(data_dir);
    let copy = Path::new(&staged.path).join("member");
    staged.fill_or_clear(|| {
        staged.clear()?;
        copy_files(&member, &copy)?;
        let tail = Tail::read(&copy)?;
        if applied_index(&copy)? < tail.last.index {
            tail.commit_all()?;
            replay(&copy, tail.last.index, deadline).context("cannot replay its log")?;
        }
        database(&copy)?.copy_with_checksum(out)
    })?;
    staged.clear()
}

fn database(member: &Path) -> Result<Section> {
    let path = member.join(DATABASE);
    Section::whole(disk::open(&path).with_context(|| format!("cannot read {}", path.display()))?)
}

/// Reads the big-endian eight bytes with which both a revision and an index start.
fn number(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |it| u64::from_be_bytes(*it))
}

fn count_members(database: &Database<'_>) -> Result<usize> {
    let mut count = 0;
    database.each("members", &mut |_, _| {
        count += 1;
        Ok(())
    })?;
    Ok(count)
}

/// The last entry of the log that the database holds.
fn applied_index(member: &Path) -> Result<u64> {
    let mut index = 0;
    Database::open(&database(member)?)?.each("meta", &mut |name, value| {
        if name == b"consistent_index" {
            index = number(value);
        }
        Ok(())
    })?;
    Ok(index)
}

/// Copies the database first, so that the copy of the log is no older than it. A member without a quorum writes to
/// neither.
fn copy_files(member: &Path, copy: &Path) -> Result<()> {
    let snapshots = fs::read_dir(member.join("snap"))?.flatten();
    let mut files = Vec::from_iter(snapshots.map(|entry| entry.path()));
    files.extend(wal::segments(member)?);
    let sizes = files.iter().filter_map(|path| path.metadata().ok());
    let size: u64 = sizes.map(|found| found.len()).sum();
    disk::require_room(copy, size.saturating_add(MARGIN_BYTES))
        .context("no room for a copy of etcd's data")?;
    let last_written = || member.join(DATABASE).metadata()?.modified();
    let before = last_written()?;
    for file in files {
        let to = copy.join(file.strip_prefix(member)?);
        disk::create_private_folder(disk::folder_of(&to))?;
        fs::copy(&file, to).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    ensure!(
        last_written()? == before,
        "its member has written meanwhile: try again"
    );
    Ok(())
}

/// Runs etcd on the copy until the database has this entry. The copy still has the member's id, so it gets no network.
fn replay(copy: &Path, index: u64, deadline: Instant) -> Result<()> {
    let mut pod = Pod::installed()?;
    // etcd refuses a flag beside its variable.
    pod.env.clear();
    systemctl(&["start", "containerd.service"])?;
    let image = wait_for_image(&pod, deadline)?;
    let mut command = Vec::from_iter(pod.command.first().cloned());
    command.push(format!(
        "--data-dir={}",
        Staged::within(&pod.data_dir_inside).path
    ));
    let flags = [
        "--force-new-cluster",
        "--quota-backend-bytes=-1",
        "--listen-client-urls=http://127.0.0.1:2379",
        "--advertise-client-urls=http://127.0.0.1:2379",
        "--listen-peer-urls=http://127.0.0.1:2380",
    ];
    command.extend(flags.map(str::to_owned));
    let mut etcd = OneOff::start(&pod, &image, &command, Network::None)?;
    // A read may fail while etcd writes.
    while !applied_index(copy).is_ok_and(|applied| applied >= index) {
        ensure!(!etcd.has_ended()?, "etcd has stopped");
        ensure!(Instant::now() < deadline, "it did not end in time");
        std::thread::sleep(Duration::from_millis(200));
    }
    OneOff::remove()?;
    ensure!(applied_index(copy)? >= index, "etcd has left entries out");
    Ok(())
}
