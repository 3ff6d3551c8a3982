//! gzip in parallel. Blocks have a fixed size and are compressed apart, so that the bytes do not depend
//! on the number of threads. They are joined into one ordinary gzip member (RFC 1952).

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::thread::{self, JoinHandle};

use flate2::{Compress, Compression, FlushCompress};

const BLOCK: usize = 512 << 10;
/// This bounds the memory in use. It has no effect on the bytes.
const MOST_BLOCKS_AT_ONCE: usize = 12;
/// The header names deflate, and has no file name, no time and an unknown operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
/// An empty deflate block that is marked as the last.
const END: [u8; 2] = [3, 0];
/// Eight empty blocks of fixed codes and an empty stored one. They inflate to nothing, and a search finds them.
pub(super) const SEAM: [u8; 15] = [2, 8, 32, 128, 0, 2, 8, 32, 128, 0, 0, 0, 0, 255, 255];

pub struct Gzip<W> {
    out: W,
    level: Compression,
    /// The input that does not fill a block yet.
    pending: Vec<u8>,
    /// What comes next in `out`, in order.
    queue: VecDeque<Queued>,
    crc: crc32fast::Hasher,
    size: u32,
}

enum Queued {
    Fixed(&'static [u8]),
    /// Each block has a thread of its own, because the caller may be one of rayon's threads, which must not wait for
    /// the others.
    Compressing(JoinHandle<io::Result<Vec<u8>>>),
}

impl<W: Write> Gzip<W> {
    pub fn new(out: W, level: Compression) -> Self {
        Self {
            out,
            level,
            pending: Vec::new(),
            queue: [Queued::Fixed(&HEADER)].into(),
            crc: crc32fast::Hasher::new(),
            size: 0,
        }
    }

    /// Ends the block early and marks the place. The bytes between two seams depend on nothing outside them.
    pub(super) fn seam(&mut self) -> io::Result<()> {
        self.start_block()?;
        self.queue.push_back(Queued::Fixed(&SEAM));
        Ok(())
    }

    /// Copies what lay between two seams. `size` and `crc` are those of what it inflates to.
    pub(super) fn splice(
        &mut self,
        mut deflated: impl Read,
        size: u64,
        crc: u32,
    ) -> io::Result<()> {
        self.write_queue_down_to(0)?;
        io::copy(&mut deflated, &mut self.out)?;
        self.crc
            .combine(&crc32fast::Hasher::new_with_initial_len(crc, size));
        self.size = self.size.wrapping_add(size as u32);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        // Most archives are smaller than a block, and need no thread.
        let last = deflate(&self.take_pending(), self.level)?;
        let mut rest = Vec::new();
        for queued in self.queue {
            rest.extend(queued.into_bytes()?);
        }
        rest.extend(last);
        rest.extend(END);
        rest.extend(self.crc.finalize().to_le_bytes());
        rest.extend(self.size.to_le_bytes());
        self.out.write_all(&rest)?;
        Ok(self.out)
    }

    fn take_pending(&mut self) -> Vec<u8> {
        self.crc.update(&self.pending);
        self.size = self.size.wrapping_add(self.pending.len() as u32);
        std::mem::take(&mut self.pending)
    }

    fn start_block(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let (block, level) = (self.take_pending(), self.level);
        let work = thread::Builder::new().spawn(move || deflate(&block, level))?;
        self.queue.push_back(Queued::Compressing(work));
        self.pending.reserve_exact(BLOCK);
        self.write_queue_down_to(MOST_BLOCKS_AT_ONCE.min(rayon::current_num_threads() * 4))
    }

    fn write_queue_down_to(&mut self, length: usize) -> io::Result<()> {
        let due = self.queue.len().saturating_sub(length);
        for queued in self.queue.drain(..due) {
            self.out.write_all(&queued.into_bytes()?)?;
        }
        Ok(())
    }
}

impl Queued {
    fn into_bytes(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Fixed(bytes) => Ok(bytes.to_vec()),
            Self::Compressing(work) => work
                .join()
                .map_err(|_| io::Error::other("the compressor failed"))?,
        }
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(BLOCK - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        if self.pending.len() == BLOCK {
            self.start_block()?;
        }
        Ok(taken)
    }

    /// A flush would move the ends of blocks, so it does nothing.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Compresses a block into deflate blocks that end on a byte boundary, none of which is marked as the last.
fn deflate(block: &[u8], level: Compression) -> io::Result<Vec<u8>> {
    if block.is_empty() {
        return Ok(Vec::new());
    }
    let level = if looks_compressed(block) {
        Compression::none()
    } else {
        level
    };
    let mut compressor = Compress::new(level, false);
    let mut out = Vec::with_capacity(block.len() + block.len() / 8 + 1024);
    compressor.compress_vec(block, &mut out, FlushCompress::Sync)?;
    if compressor.total_in() != block.len() as u64 || out.len() == out.capacity() {
        return Err(io::Error::other("a block grew more than deflate allows"));
    }
    out.shrink_to_fit();
    Ok(out)
}

/// Whether a sample's bytes are spread almost evenly. It uses integers, since floats might differ between CPUs.
fn looks_compressed(block: &[u8]) -> bool {
    let mut counts = [0_u64; 256];
    block
        .iter()
        .step_by(31)
        .for_each(|byte| counts[usize::from(*byte)] += 1);
    let total: u64 = counts.iter().sum();
    counts.iter().map(|count| count * count).sum::<u64>() * 256 * 10 < total * total * 11
}
