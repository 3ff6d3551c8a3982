//! The host's side: the hidden command that answers an operator's requests, for as long as it hears from it.

mod backup;
mod command;
mod incoming;
mod lock;
mod look;
mod output;
mod reboot;
mod requests;
mod support;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::protocol::frame::{self, Frame, Pieces};
use super::protocol::{GREETING, LAPSE, LINGER, PING};
use output::{ToOperator, send};
use requests::Call;
pub use support::gather;

pub fn serve() -> Result<()> {
    writeln!(io::stdout(), "\n{GREETING}")?;
    thread::spawn(|| {
        while send(&Frame::Ping, &[]).is_ok() {
            thread::sleep(PING);
        }
    });
    // The reader can hang on a dead connection, so this thread keeps the time.
    let (heard, frames) = mpsc::channel();
    thread::spawn(move || read_requests(&heard));
    let mut calls: Vec<JoinHandle<()>> = Vec::new();
    while let Ok(call) = frames.recv_timeout(LAPSE) {
        calls.retain(|call| !call.is_finished());
        calls.extend(call);
    }
    let deadline = Instant::now() + LINGER;
    while Instant::now() < deadline && !calls.iter().all(JoinHandle::is_finished) {
        thread::sleep(Duration::from_millis(50));
    }
    command::leave_if_bare()
}

/// Reports each frame to `heard`, with the thread that answers it if it is a request.
fn read_requests(heard: &Sender<Option<JoinHandle<()>>>) -> Result<()> {
    let mut input = io::stdin().lock();
    let mut files: BTreeMap<u32, SyncSender<Vec<u8>>> = BTreeMap::new();
    loop {
        let mut call = None;
        match frame::read(&mut input)? {
            (Frame::Request(id, request), _) => {
                let (pieces, receiver) = mpsc::sync_channel(8);
                files.insert(id, pieces);
                let mut agent = Call::new(id, Pieces::new(receiver));
                call = Some(thread::spawn(move || {
                    let answer = request.put_to(&mut agent);
                    drop(agent);
                    let answer = answer.map_err(|error| format!("{error:#}"));
                    drop(send(&Frame::Answer(id, answer), &[]));
                }));
            }
            (Frame::Piece(id), piece) if piece.is_empty() => drop(files.remove(&id)),
            // A call that has stopped reading gives its reason in its answer.
            (Frame::Piece(id), piece) => drop(files.get(&id).map(|file| file.send(piece))),
            (Frame::Verbose, _) => {
                drop(log::set_logger(&ToOperator));
                log::set_max_level(log::LevelFilter::Debug);
            }
            (Frame::Ping | Frame::Answer(..) | Frame::Log(_), _) => {}
        }
        ensure!(heard.send(call).is_ok(), "the agent is ending");
    }
}
