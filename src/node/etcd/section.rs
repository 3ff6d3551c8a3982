//! Reads a part of a file in place, since a snapshot may be larger than memory.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

use crate::sys::Hashing;

/// A file, or a part of one.
pub struct Section {
    pub file: File,
    pub start: u64,
    pub size: u64,
}

impl Section {
    pub fn whole(file: File) -> Result<Self> {
        Ok(Self {
            size: file.metadata()?.len(),
            start: 0,
            file,
        })
    }

    pub fn read_at(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        ensure!(offset.saturating_add(size) <= self.size, "it is cut short");
        let mut bytes = vec![0; usize::try_from(size)?];
        self.file.read_exact_at(&mut bytes, self.start + offset)?;
        Ok(bytes)
    }

    pub fn reader(&self) -> impl Read + Send {
        let from_start = Position {
            file: &self.file,
            offset: self.start,
        };
        BufReader::with_capacity(128 << 10, from_start).take(self.size)
    }

    pub fn sha256_of_first(&self, size: u64) -> Result<String> {
        let mut hashing = Hashing::new(io::sink());
        io::copy(&mut self.reader().take(size), &mut hashing)?;
        Ok(hashing.finish().0)
    }

    /// Copies a database and appends its SHA-256, which makes it a snapshot.
    pub fn copy_with_checksum(&self, out: &mut impl Write) -> Result<()> {
        io::copy(&mut self.reader(), out)?;
        Ok(out.write_all(&hex::decode(self.sha256()?)?)?)
    }

    pub fn sha256(&self) -> Result<String> {
        self.sha256_of_first(self.size)
    }
}

/// A reader with an offset of its own, so that several threads can read one file.
struct Position<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Position<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        Ok(read)
    }
}
