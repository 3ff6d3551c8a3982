//! How requests, answers and files share one connection. A frame is two lengths, a header in JSON, and bytes.

use std::io::{self, Read, Write};
use std::sync::mpsc::Receiver;

use serde::{Deserialize, Serialize};

use super::{Answer, Request};

/// A file travels in pieces of this size, so that pings and other calls get through between them.
pub const PIECE: usize = 128 << 10;
const LARGEST_PART: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub enum Frame {
    Request(u32, Request),
    Answer(u32, Result<Answer, String>),
    /// The frame's bytes are a piece of this call's file. An empty piece ends the file.
    Piece(u32),
    Ping,
    /// The operator wants the agent's log.
    Verbose,
    Log(String),
}

pub fn write(mut out: impl Write, frame: &Frame, bytes: &[u8]) -> io::Result<()> {
    let header = serde_json::to_vec(frame)?;
    let length = |part: &[u8]| u32::try_from(part.len()).map_err(io::Error::other);
    let lengths = [length(&header)?.to_be_bytes(), length(bytes)?.to_be_bytes()];
    out.write_all(&[lengths.as_flattened(), &header, bytes].concat())?;
    out.flush()
}

pub fn read(input: &mut impl Read) -> io::Result<(Frame, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    input.read_exact(lengths.as_flattened_mut())?;
    let mut part = |length: [u8; 4]| {
        let length = u32::from_be_bytes(length) as usize;
        if length > LARGEST_PART {
            return Err(io::Error::other("something else writes to the connection"));
        }
        let mut bytes = vec![0; length];
        input.read_exact(&mut bytes).map(|()| bytes)
    };
    let [header, bytes] = lengths;
    Ok((serde_json::from_slice(&part(header)?)?, part(bytes)?))
}

/// Reads the file that follows a request.
pub struct Pieces {
    pieces: Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl Pieces {
    /// The file ends when the sender is dropped.
    pub fn new(pieces: Receiver<Vec<u8>>) -> Self {
        Self {
            pieces,
            current: io::Cursor::default(),
        }
    }
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            match self.pieces.recv() {
                Ok(piece) => self.current = io::Cursor::new(piece),
                Err(_) => return Ok(0),
            }
        }
    }
}
