//! An archive's compression. Each large file lies between two seams, so a later build can copy its bytes.

use std::io::{self, Read, Write};

use flate2::Compression;

use super::gzip::Gzip;

/// Archives' bytes depend on these two.
const LEVEL: Compression = Compression::new(4);
pub(super) const LARGE: u64 = 1 << 20;
const HEADER: usize = 512;

/// Compresses a tar. It finds the files by reading their headers, because `patch` has only the stream.
pub struct TarGzip<W> {
    gzip: Gzip<W>,
    position: Position,
}

/// Where in the tar the next byte belongs.
enum Position {
    /// In a header, of which these bytes have come.
    Header(Vec<u8>),
    LargeFile {
        left: u64,
        padding: u64,
    },
    /// In a small file, or in padding.
    Other {
        left: u64,
    },
}

impl Position {
    fn other(left: u64) -> Self {
        match left {
            0 => Self::Header(Vec::new()),
            _ => Self::Other { left },
        }
    }
}

impl<W: Write> TarGzip<W> {
    pub fn new(out: W) -> Self {
        Self {
            gzip: Gzip::new(out, LEVEL),
            position: Position::other(0),
        }
    }

    /// Copies the compressed bytes of the large file whose header has just been written.
    pub(super) fn splice(&mut self, deflated: impl Read, crc: u32) -> io::Result<()> {
        let Position::LargeFile { left, .. } = self.position else {
            return Err(io::Error::other("no large file has begun"));
        };
        self.gzip.splice(deflated, left, crc)?;
        self.advance(left)
    }

    pub fn finish(self) -> io::Result<W> {
        self.gzip.finish()
    }

    fn advance(&mut self, count: u64) -> io::Result<()> {
        self.position = match &self.position {
            Position::Header(header) if header.len() < HEADER => return Ok(()),
            Position::Header(header) => {
                // The zeros at a tar's end have no size.
                let size = tar::Header::from_byte_slice(header).entry_size();
                let size = size.unwrap_or(0);
                let padding = super::tar::padding(size % HEADER as u64).len() as u64;
                if size < LARGE {
                    Position::other(size + padding)
                } else {
                    self.gzip.seam()?;
                    Position::LargeFile {
                        left: size,
                        padding,
                    }
                }
            }
            &Position::LargeFile { left, padding } if left == count => {
                self.gzip.seam()?;
                Position::other(padding)
            }
            &Position::LargeFile { left, padding } => Position::LargeFile {
                left: left - count,
                padding,
            },
            Position::Other { left } => Position::other(left - count),
        };
        Ok(())
    }
}

impl<W: Write> Write for TarGzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = match &self.position {
            Position::Header(header) => (HEADER - header.len()) as u64,
            Position::LargeFile { left, .. } | Position::Other { left } => *left,
        };
        let taken = &bytes[..room.min(bytes.len() as u64) as usize];
        self.gzip.write_all(taken)?;
        if let Position::Header(header) = &mut self.position {
            header.extend_from_slice(taken);
        }
        self.advance(taken.len() as u64)?;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.gzip.flush()
    }
}
