//! Reads a 64-bit little-endian ELF file by virtual address.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use object::LittleEndian;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::model::limits;
use crate::sys::disk;

struct Segment {
    address: u64,
    in_file: Range<usize>,
}

pub struct Elf {
    bytes: Vec<u8>,
    data: Vec<Segment>,
    code: Vec<Segment>,
}

impl Elf {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = disk::read(path, limits::ARCHIVE_BYTES)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let (data, code) = loaded_segments(&bytes).with_context(|| {
            format!("{} is not a 64-bit little-endian ELF file", path.display())
        })?;
        Ok(Self { bytes, data, code })
    }

    /// Gives each segment's address and bytes. A segment that reaches past the end of the file is skipped.
    fn contents<'a>(&'a self, segments: &'a [Segment]) -> impl Iterator<Item = (u64, &'a [u8])> {
        let segments = segments.iter();
        segments
            .filter_map(|segment| Some((segment.address, self.bytes.get(segment.in_file.clone())?)))
    }

    /// Returns the data from this address to the end of its segment.
    pub fn at(&self, address: u64) -> Option<&[u8]> {
        self.contents(&self.data).find_map(|(start, bytes)| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            bytes.get(offset..).filter(|rest| !rest.is_empty())
        })
    }

    pub fn code(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.contents(&self.code)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        number(self.at(address)?, 0)
    }

    pub fn text(&self, address: u64, length: u64) -> Option<&str> {
        str::from_utf8(self.at(address)?.get(..usize::try_from(length).ok()?)?).ok()
    }

    /// Finds the addresses of the aligned words for which `wanted(address, word)` holds.
    pub fn find(&self, wanted: impl Fn(u64, u64) -> bool) -> Vec<u64> {
        let mut found = Vec::new();
        for (start, bytes) in self.contents(&self.data) {
            let padding = start.wrapping_neg() % 8;
            let mut address = start.wrapping_add(padding);
            let aligned = bytes.get(padding as usize..);
            for word in aligned.unwrap_or_default().as_chunks().0 {
                if wanted(address, u64::from_le_bytes(*word)) {
                    found.push(address);
                }
                address = address.wrapping_add(8);
            }
        }
        found
    }
}

pub fn number(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Finds the segments that are loaded into memory, and returns those of data and those of code.
fn loaded_segments(bytes: &[u8]) -> Option<(Vec<Segment>, Vec<Segment>)> {
    let header = FileHeader64::<LittleEndian>::parse(bytes).ok()?;
    let endian = header.endian().ok()?;
    let (mut data, mut code) = (Vec::new(), Vec::new());
    let headers = header.program_headers(endian, bytes).ok()?.iter();
    for header in headers.filter(|header| header.p_type(endian) == PT_LOAD) {
        let (offset, size) = header.file_range(endian);
        let segment = Segment {
            address: header.p_vaddr(endian),
            in_file: usize::try_from(offset).ok()?
                ..usize::try_from(offset.checked_add(size)?).ok()?,
        };
        if header.p_flags(endian).contains(PF_X) {
            code.push(segment);
        } else {
            data.push(segment);
        }
    }
    Some((data, code))
}
