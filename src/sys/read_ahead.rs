//! Reads a stream on a thread of its own, so that making its bytes and using them overlap.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

const CHUNK: usize = 256 << 10;
/// This bounds the memory in use, and how much is read in vain.
const MAX_CHUNKS: usize = 8;

/// A reader that yields the source's bytes, and then its error if it had one.
pub struct ReadAhead {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    has_failed: bool,
}

/// `source` is read to its end, unless `consume` returns first.
pub fn read_ahead<T>(
    source: &mut (impl Read + Send),
    consume: impl FnOnce(ReadAhead) -> T,
) -> io::Result<T> {
    let (sender, chunks) = mpsc::sync_channel(MAX_CHUNKS);
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || send_all(source, &sender))?;
        Ok(consume(ReadAhead {
            chunks,
            current: Cursor::default(),
            has_failed: false,
        }))
    })
}

fn send_all(source: &mut impl Read, sender: &SyncSender<io::Result<Vec<u8>>>) {
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        let outcome = source.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
        let is_wanted = chunk.is_empty() || sender.send(Ok(chunk)).is_ok();
        match outcome {
            Ok(CHUNK) if is_wanted => {}
            Ok(_) => return,
            Err(error) => return drop(sender.send(Err(error))),
        }
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A caller that ignores one error must not then see a clean end of the stream.
        if self.has_failed {
            return Err(io::Error::other("an earlier read has failed"));
        }
        let is_used_up = self.current.position() == self.current.get_ref().len() as u64;
        if is_used_up && let Ok(next) = self.chunks.recv() {
            self.has_failed = next.is_err();
            self.current = Cursor::new(next?);
        }
        self.current.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("broken"))
        }
    }

    #[test]
    fn gives_every_byte_and_then_the_end_or_the_error() {
        for size in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, CHUNK * (MAX_CHUNKS + 3)] {
            let bytes: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
            let all = |mut ahead: ReadAhead| {
                let mut got = Vec::new();
                let end = ahead.read_to_end(&mut got).map_err(|why| why.to_string());
                (got, end, ahead.read(&mut [0]).is_ok())
            };
            let whole = read_ahead(&mut &bytes[..], all).unwrap();
            assert!(whole == (bytes.clone(), Ok(size), true), "{size}");
            let cut = read_ahead(&mut bytes.chain(Broken), all).unwrap();
            assert!(cut == (bytes, Err("broken".into()), false), "{size}");
        }
    }

    #[test]
    fn leaves_an_endless_source_when_the_caller_does() {
        let mut source = io::repeat(7).take(u64::MAX);
        let first = read_ahead(&mut source, |mut ahead| ahead.read(&mut [0]).unwrap());
        assert_eq!(first.unwrap(), 1);
        assert!(u64::MAX - source.limit() <= (CHUNK * (MAX_CHUNKS + 2)) as u64);
    }
}
