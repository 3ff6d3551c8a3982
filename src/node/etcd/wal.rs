//! Reads the ids at the start of etcd's write-ahead log, which say whose data a folder holds while etcd is down.

use std::fs;
use std::io::Read;
use std::path::Path;

use crate::sys::disk;

const METADATA_RECORD: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub member: u64,
    pub cluster: u64,
}

/// Every segment of the log repeats the ids, so any readable one will do.
pub fn ids(data_dir: &str) -> Option<Ids> {
    let entries = fs::read_dir(Path::new(data_dir).join("member/wal")).ok()?;
    let paths = entries.flatten().map(|entry| entry.path());
    let mut segments = paths.filter(|path| path.extension().is_some_and(|end| end == "wal"));
    segments.find_map(|path| {
        let mut head = Vec::new();
        let file = disk::open(&path).ok()?;
        file.take(512).read_to_end(&mut head).ok()?;
        parse(&head)
    })
}

/// A segment begins with a checksum record, and then a record that holds an `etcdserverpb.Metadata`.
fn parse(mut segment: &[u8]) -> Option<Ids> {
    take_record(&mut segment)?;
    let mut record = take_record(&mut segment)?;
    let kind = take_field(&mut record, 0x08)?;
    let _checksum = take_field(&mut record, 0x10)?;
    let length = take_field(&mut record, 0x1a)?;
    let mut metadata = record.get(..usize::try_from(length).ok()?)?;
    let ids = Ids {
        member: take_field(&mut metadata, 0x08)?,
        cluster: take_field(&mut metadata, 0x10)?,
    };
    (kind == METADATA_RECORD).then_some(ids)
}

/// A frame has seven bytes of length, one byte that counts the padding, the record, and the padding.
fn take_record<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (header, rest) = bytes.split_first_chunk::<8>()?;
    let length = usize::try_from(u64::from_le_bytes(*header) & (u64::MAX >> 8)).ok()?;
    let (record, rest) = rest.split_at_checked(length)?;
    *bytes = rest.get(usize::from(header[7] & 0x07)..)?;
    Some(record)
}

/// Takes a protobuf tag, and returns the varint that follows it.
fn take_field(bytes: &mut &[u8], tag: u8) -> Option<u64> {
    *bytes = bytes.strip_prefix(&[tag])?;
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first bytes of a log that etcd 3.5 wrote with its default flags.
    const HEAD: &str = "040000000000008408041000000000002000000000000000080110bb81c7fc051a1608cdd2918bd2b881cf8e0110b298eaf1948386fccd01";

    #[test]
    fn the_ids_are_those_that_etcd_reports() {
        let head = hex::decode(HEAD).unwrap();
        let reported = Ids {
            member: 10276657743932975437,
            cluster: 14841639068965178418,
        };
        assert_eq!(parse(&head), Some(reported));
        for length in 0..head.len() {
            assert!(parse(&head[..length]).is_none_or(|ids| ids == reported));
            let mut damaged = head.clone();
            damaged[length] = 0xff;
            parse(&damaged);
        }
        assert_eq!(parse(&[0; 512]), None);
    }
}
