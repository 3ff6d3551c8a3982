//! Reads a 64-bit little-endian ELF file by virtual address.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};

/// The address of each, and its place in the file.
type Segments = Vec<(u64, Range<usize>)>;

pub struct Elf {
    bytes: Vec<u8>,
    /// Those that are not code.
    segments: Segments,
    code: Segments,
}

impl Elf {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = crate::sys::disk::read(path, crate::model::limits::ARCHIVE_BYTES)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let (segments, code) = segments(&bytes).with_context(|| {
            format!("{} is not a 64-bit little-endian ELF file", path.display())
        })?;
        Ok(Self {
            bytes,
            segments,
            code,
        })
    }

    /// From that address to the end of its segment.
    pub fn at(&self, address: u64) -> Option<&[u8]> {
        self.segments.iter().find_map(|(start, range)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            self.bytes
                .get(range.clone())?
                .get(offset..)
                .filter(|rest| !rest.is_empty())
        })
    }

    pub fn code(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.code
            .iter()
            .filter_map(|(start, range)| Some((*start, self.bytes.get(range.clone())?)))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        number(self.at(address)?, 0)
    }

    pub fn text(&self, address: u64, length: u64) -> Option<&str> {
        str::from_utf8(self.at(address)?.get(..usize::try_from(length).ok()?)?).ok()
    }

    /// The addresses of the aligned words for which `wanted(address, word)` holds.
    pub fn find(&self, wanted: impl Fn(u64, u64) -> bool) -> Vec<u64> {
        let mut found = Vec::new();
        for (start, range) in &self.segments {
            let padding = start.wrapping_neg() % 8;
            let mut address = start.wrapping_add(padding);
            let bytes = self
                .bytes
                .get(range.clone())
                .and_then(|bytes| bytes.get(padding as usize..));
            for word in bytes.unwrap_or_default().as_chunks().0 {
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

fn segments(bytes: &[u8]) -> Option<(Segments, Segments)> {
    const LOAD: u64 = 1;
    const EXECUTABLE: u64 = 1 << 32;
    bytes.strip_prefix(b"\x7fELF\x02\x01")?;
    let size = |bytes, offset| usize::try_from(number(bytes, offset)?).ok();
    let (mut data, mut code) = (Vec::new(), Vec::new());
    for header in bytes
        .get(size(bytes, 32)?..)?
        .chunks(56)
        .take(size(bytes, 56)? & 0xffff)
    {
        let kind_and_flags = number(header, 0)?;
        if kind_and_flags & 0xffff_ffff == LOAD {
            let segments = if kind_and_flags & EXECUTABLE == 0 {
                &mut data
            } else {
                &mut code
            };
            let start = size(header, 8)?;
            segments.push((
                number(header, 16)?,
                start..start.checked_add(size(header, 32)?)?,
            ));
        }
    }
    Some((data, code))
}
