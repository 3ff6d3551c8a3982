//! Reads etcd's write-ahead log, which says whose data a folder holds, and how much, while etcd is down.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::protobuf::{self, Message};
use crate::sys::disk;

const METADATA_RECORD: u64 = 1;
const ENTRY_RECORD: u64 = 2;
const STATE_RECORD: u64 = 3;
const CHECKSUM_RECORD: u64 = 4;
/// etcd starts a new segment after 64 MB, and no batch of entries is large enough to take one near this limit.
const LARGEST_SEGMENT: u64 = 1 << 30;
const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub member: u64,
    pub cluster: u64,
}

/// An entry's place in the Raft log. Of two members, the one whose last entry is greater has more.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

/// What one file of the log holds.
#[derive(Default)]
struct Segment {
    ids: Option<Ids>,
    last_entry: Option<Position>,
    /// The member's term, with the last index that it knows to be committed.
    committed: Position,
    vote: u64,
    /// Each record's checksum continues the one before.
    checksum: u32,
    /// Where the whole records end.
    end: usize,
}

/// The end of a member's log.
pub struct Tail {
    pub ids: Ids,
    pub last: Position,
    path: PathBuf,
    segment: Segment,
}

/// The segments of the log in the folder `member`, the oldest first.
pub fn segments(member: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(member.join("wal"))?;
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.retain(|path| path.extension().is_some_and(|end| end == "wal"));
    paths.sort();
    Ok(paths)
}

/// Reads the ids of the member and its cluster. Every segment of the log repeats the ids, so any readable one will do.
pub fn ids(data_dir: &str) -> Option<Ids> {
    let segments = segments(&Path::new(data_dir).join("member")).ok()?;
    segments.iter().find_map(|path| {
        let mut head = Vec::new();
        let file = disk::open(path).ok()?;
        file.take(SECTOR as u64).read_to_end(&mut head).ok()?;
        let mut segment = Segment::default();
        while segment.ids.is_none() {
            segment.take_record(&head)?;
        }
        segment.ids
    })
}

impl Tail {
    pub fn read(member: &Path) -> Result<Self> {
        let read = |path: &Path| {
            let parse = || Segment::parse(&disk::read(path, LARGEST_SEGMENT)?);
            parse().with_context(|| format!("cannot read {}", path.display()))
        };
        let mut paths = segments(member).context("it has no log")?;
        let path = paths.pop().context("it has no log")?;
        let segment = read(&path)?;
        let mut last_entry = segment.last_entry;
        while let Some(earlier) = paths.pop().filter(|_| last_entry.is_none()) {
            last_entry = read(&earlier)?.last_entry;
        }
        // A member that has caught up from a snapshot has committed entries that are not in its log.
        let last = last_entry.filter(|entry| entry.index >= segment.committed.index);
        Ok(Self {
            ids: segment.ids.context("its log does not name its cluster")?,
            last: last.unwrap_or(segment.committed),
            path,
            segment,
        })
    }

    /// Marks every entry as committed, as the member's election would. etcd flushes that mark later than the entry, so
    /// without this a new cluster would drop the last writes that were acknowledged.
    pub fn commit_all(&self) -> Result<()> {
        let segment = &self.segment;
        let term = segment.committed.term.max(self.last.term);
        let state = protobuf::encode(&[term, segment.vote, self.last.index], None);
        let file = File::options().write(true).open(&self.path)?;
        file.set_len(segment.end as u64)?;
        let frame = frame(STATE_RECORD, segment.checksum, &state);
        Ok(file.write_all_at(&frame, segment.end as u64)?)
    }
}

/// A frame has seven bytes of length, one byte that counts the padding, the record, and the padding.
fn frame(kind: u64, checksum_before: u32, data: &[u8]) -> Vec<u8> {
    let checksum = crc32c::crc32c_append(checksum_before, data);
    let record = protobuf::encode(&[kind, checksum.into()], Some(data));
    let padding = record.len().next_multiple_of(8) - record.len();
    let mut header = (record.len() as u64).to_le_bytes();
    if padding > 0 {
        header[7] = 0x80 | padding as u8;
    }
    [&header[..], &record, &vec![0; padding]].concat()
}

/// The length of the record in the frame at the start of `bytes`, and that of the whole frame.
fn frame_lengths(bytes: &[u8]) -> Option<(usize, usize)> {
    let header = bytes.first_chunk::<8>()?;
    let record = usize::try_from(u64::from_le_bytes(*header) & (u64::MAX >> 8)).ok()?;
    let whole = record.checked_add(8 + usize::from(header[7] & 0x07))?;
    (record > 0).then_some((record, whole))
}

impl Segment {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut segment = Self::default();
        while segment.take_record(bytes).is_some() {}
        ensure!(
            is_unwritten(bytes, segment.end),
            "it is damaged at byte {}",
            segment.end
        );
        Ok(segment)
    }

    /// Reads the record after those so far, unless it is cut short or fails its checksum.
    fn take_record(&mut self, bytes: &[u8]) -> Option<()> {
        let rest = bytes.get(self.end..)?;
        let (length, whole) = frame_lengths(rest)?;
        let record = Message::parse(rest.get(..whole)?.get(8..8 + length)?)?;
        let (kind, data) = (record.number(1), record.bytes(3));
        let checksum = u32::try_from(record.number(2)).ok()?;
        if kind != CHECKSUM_RECORD && crc32c::crc32c_append(self.checksum, data) != checksum {
            return None;
        }
        let field = |number| Some(Message::parse(data)?.number(number));
        match kind {
            METADATA_RECORD => {
                let (member, cluster) = (field(1)?, field(2)?);
                self.ids = Some(Ids { member, cluster });
            }
            ENTRY_RECORD => {
                let (term, index) = (field(2)?, field(3)?);
                self.last_entry = Some(Position { term, index });
            }
            STATE_RECORD => {
                let (term, index) = (field(1)?, field(3)?);
                (self.committed, self.vote) = (Position { term, index }, field(2)?);
            }
            _ => {}
        }
        (self.checksum, self.end) = (checksum, self.end + whole);
        Some(())
    }
}

/// Whether the frame at `start` was never written whole. A segment starts as zeros, so a power cut leaves a sector of those.
fn is_unwritten(bytes: &[u8], start: usize) -> bool {
    let rest = bytes.get(start..).unwrap_or_default();
    let Some(frame) = frame_lengths(rest).and_then(|(_, whole)| rest.get(8..whole)) else {
        return true;
    };
    let to_next_sector = (start + 8).next_multiple_of(SECTOR) - (start + 8);
    let (first, others) = frame.split_at(to_next_sector.min(frame.len()));
    let mut sectors = others.chunks(SECTOR).chain([first]);
    sectors.any(|sector| !sector.is_empty() && sector.iter().all(|byte| *byte == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first bytes of a log that etcd 3.5 wrote with its default flags.
    const HEAD: &str = "040000000000008408041000000000002000000000000000080110bb81c7fc051a1608cdd2918bd2b881cf8e0110b298eaf1948386fccd01";

    fn append(log: &mut Vec<u8>, kind: u64, data: &[u8]) {
        let checksum = Segment::parse(log).unwrap().checksum;
        log.extend(frame(kind, checksum, data));
    }

    /// The member has the entries up to 9, and has flushed that those up to 8 are committed.
    fn log() -> Vec<u8> {
        let mut log = hex::decode(HEAD).unwrap();
        append(&mut log, STATE_RECORD, &protobuf::encode(&[2, 7, 8], None));
        let entry = protobuf::encode(&[0, 2, 9], Some(&[1; 2000]));
        append(&mut log, ENTRY_RECORD, &entry);
        log
    }

    #[test]
    fn the_ids_and_checksums_are_those_of_etcd() {
        let head = hex::decode(HEAD).unwrap();
        let reported = Ids {
            member: 10276657743932975437,
            cluster: 14841639068965178418,
        };
        assert_eq!(Segment::parse(&head).unwrap().ids, Some(reported));
        let metadata = protobuf::encode(&[reported.member, reported.cluster], None);
        assert_eq!(frame(METADATA_RECORD, 0, &metadata), head[16..]);
        for length in 0..head.len() {
            assert_eq!(Segment::parse(&head[..length]).unwrap().ids, None);
            let mut damaged = head.clone();
            damaged[length] = 0xff;
            drop(Segment::parse(&damaged));
        }
    }

    #[test]
    fn a_torn_last_write_is_left_out_and_other_damage_is_an_error() {
        let mut torn = log();
        torn[1024..1536].fill(0);
        assert_eq!(Segment::parse(&torn).unwrap().last_entry, None);
        let mut damaged = log();
        damaged[1024] = 2;
        assert!(Segment::parse(&damaged).is_err());
    }

    #[test]
    fn the_last_entry_is_committed_also_from_a_later_segment() {
        let member = tempfile::tempdir().unwrap();
        fs::create_dir(member.path().join("wal")).unwrap();
        let mut later = hex::decode(HEAD).unwrap();
        append(
            &mut later,
            STATE_RECORD,
            &protobuf::encode(&[3, 7, 8], None),
        );
        for (name, mut bytes, term) in [("0-0.wal", log(), 2), ("1-a.wal", later, 3)] {
            bytes.resize(8192, 0);
            fs::write(member.path().join("wal").join(name), bytes).unwrap();
            let tail = Tail::read(member.path()).unwrap();
            assert_eq!(tail.last, Position { term: 2, index: 9 });
            tail.commit_all().unwrap();
            let segment = Tail::read(member.path()).unwrap().segment;
            assert_eq!(segment.committed, Position { term, index: 9 });
            assert_eq!(segment.vote, 7);
        }
    }
}
