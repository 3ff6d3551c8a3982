//! Cuts a tar into the pieces that two builds may share: its files, and the layers of its image archives.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const BLOCK: u64 = 512;
/// A file below this size is one piece together with its header, and so is matched only under the same name.
const LARGE: u64 = 4 << 10;
/// This depth looks into an archive, and into the image archives in it.
pub const ARCHIVE: u8 = 2;
/// This depth looks into one file, which may be an image archive.
pub const FILE: u8 = 1;
/// This limit on pieces bounds the memory for one stream. The rest of the stream becomes one piece.
const MOST_PIECES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Piece {
    /// Half a SHA-256 is enough here, since a rebuilt file is checked by a whole one.
    hash: [u64; 2],
    pub size: u64,
}

/// Cuts all of `input` into pieces, in order. `depth` says how many levels of nested tars are looked into.
pub fn of(input: &mut dyn Read, depth: u8) -> io::Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    cut(input, depth, &mut pieces)?;
    Ok(pieces)
}

fn cut(input: &mut dyn Read, depth: u8, pieces: &mut Vec<Piece>) -> io::Result<()> {
    loop {
        let mut block = Vec::new();
        (&mut *input).take(BLOCK).read_to_end(&mut block)?;
        let size = entry_size(&block).filter(|_| depth > 0 && pieces.len() < MOST_PIECES);
        let Some(size) = size else {
            return add(&mut block.chain(input), pieces);
        };
        let padding = (BLOCK - size % BLOCK) % BLOCK;
        if size < LARGE {
            add(&mut block.chain((&mut *input).take(size + padding)), pieces)?;
            continue;
        }
        add(&mut &block[..], pieces)?;
        cut(&mut (&mut *input).take(size), depth - 1, pieces)?;
        add(&mut (&mut *input).take(padding), pieces)?;
    }
}

/// Returns the size of a tar entry, or `None` if the block is not a tar header.
fn entry_size(block: &[u8]) -> Option<u64> {
    let header = (block.len() as u64 == BLOCK).then(|| tar::Header::from_byte_slice(block))?;
    let mut sound = header.clone();
    sound.set_cksum();
    (header.cksum().ok()? == sound.cksum().ok()?).then(|| header.entry_size().ok())?
}

fn add(content: &mut dyn Read, pieces: &mut Vec<Piece>) -> io::Result<()> {
    let mut hash = Sha256::new();
    let mut size = 0;
    let mut buffer = [0; 32 << 10];
    loop {
        let read = content.read(&mut buffer)?;
        if read == 0 {
            break;
        }
        hash.update(&buffer[..read]);
        size += read as u64;
    }
    let digest = hash.finalize();
    let word =
        |start: usize| u64::from_le_bytes(std::array::from_fn(|index| digest[start + index]));
    if size > 0 {
        pieces.push(Piece {
            hash: [word(0), word(8)],
            size,
        });
    }
    Ok(())
}
