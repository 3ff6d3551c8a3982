//! The files of an output, before they are packed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Files by absolute path, in the order in which they are archived.
#[derive(Clone, Default)]
pub struct FileTree(pub BTreeMap<String, Entry>);

#[derive(Clone)]
pub struct Entry {
    pub mode: u32,
    pub parts: Vec<Part>,
}

#[derive(Clone)]
pub enum Part {
    Bytes(Arc<[u8]>),
    /// A range of bytes in a file on the build machine. It is streamed, and never held in memory.
    File {
        path: PathBuf,
        offset: u64,
        size: u64,
    },
}

impl FileTree {
    pub fn put(&mut self, path: impl Into<String>, mode: u32, bytes: impl Into<Arc<[u8]>>) {
        self.0.insert(
            path.into(),
            Entry {
                mode,
                parts: vec![Part::Bytes(bytes.into())],
            },
        );
    }
}

impl Part {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { size, .. } => *size,
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Bytes(_) => None,
            Self::File { path, .. } => Some(path),
        }
    }

    pub fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        match self {
            Self::Bytes(bytes) => Ok(Box::new(&bytes[..])),
            Self::File { path, offset, size } => {
                let named = |error: io::Error| {
                    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
                };
                let mut file = File::open(path).map_err(named)?;
                file.seek(SeekFrom::Start(*offset))?;
                Ok(Box::new(file.take(*size)))
            }
        }
    }
}

impl Entry {
    pub fn size(&self) -> u64 {
        self.parts.iter().map(Part::size).sum()
    }

    /// Lists the files on the build machine that the entry is read from.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.parts.iter().filter_map(Part::file)
    }

    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream(|piece| io::Write::write_all(&mut bytes, piece))?;
        Ok(bytes)
    }

    /// Gives the content to `take`, a piece at a time.
    pub fn stream(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = Vec::new();
        for part in &self.parts {
            if let Part::Bytes(bytes) = part {
                take(bytes)?;
                continue;
            }
            buffer.resize(128 << 10, 0);
            let (mut reader, mut left) = (part.open()?, part.size());
            while left > 0 {
                let piece = &mut buffer[..left.min(128 << 10) as usize];
                reader.read_exact(piece)?;
                take(piece)?;
                left -= piece.len() as u64;
            }
        }
        Ok(())
    }
}
