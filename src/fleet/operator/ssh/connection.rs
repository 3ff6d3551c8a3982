//! The connection to one host's agent. Several calls can be under way on the connection at once.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TryRecvError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::login::Session;
use crate::fleet::operator::transport::Failure;
use crate::fleet::protocol::frame::{self, Frame, PIECE};
use crate::fleet::protocol::{Answer, Request, SILENCE};
use crate::sys::memo::locked;

type Received = (Frame, Vec<u8>);

pub struct Connection {
    pub session: Session,
    /// A frame is written whole while this is held.
    writing: Mutex<()>,
    next_id: AtomicU32,
    calls: Mutex<BTreeMap<u32, SyncSender<Received>>>,
    last_heard: Mutex<Instant>,
    /// Why the connection is no longer usable.
    broken: OnceLock<String>,
}

impl Connection {
    pub fn open(session: Session, output: BufReader<UnixStream>) -> Result<Arc<Self>> {
        session.socket.set_read_timeout(Some(SILENCE))?;
        let connection = Arc::new(Self {
            session,
            writing: Mutex::default(),
            next_id: AtomicU32::default(),
            calls: Mutex::default(),
            last_heard: Mutex::new(Instant::now()),
            broken: OnceLock::new(),
        });
        if log::log_enabled!(log::Level::Debug) {
            connection.write(&Frame::Verbose, &[])?;
        }
        let reader = connection.clone();
        std::thread::Builder::new().spawn(move || {
            let Err(error) = reader.read_frames(output);
            reader.break_off(&error);
        })?;
        Ok(connection)
    }

    /// Returns the reason if the connection is lost. A process that was paused for long has lost it too.
    pub fn fault(&self) -> Option<&String> {
        if locked(&self.last_heard).elapsed() > SILENCE {
            self.break_off(&io::ErrorKind::WouldBlock.into());
        }
        self.broken.get()
    }

    fn break_off(&self, error: &io::Error) -> Failure {
        let reason = self
            .broken
            .get_or_init(|| self.session.explain(error).to_string());
        locked(&self.calls).clear();
        Failure::NoAnswer(reason.clone())
    }

    fn read_frames(
        &self,
        mut output: BufReader<UnixStream>,
    ) -> io::Result<std::convert::Infallible> {
        loop {
            let (frame, bytes) = frame::read(&mut output)?;
            if self.fault().is_some() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            *locked(&self.last_heard) = Instant::now();
            match frame {
                Frame::Answer(id, _) | Frame::Piece(id) => {
                    // A call that has passed its deadline no longer listens.
                    let call = locked(&self.calls).get(&id).cloned();
                    if let Some(call) = call {
                        drop(call.send((frame, bytes)));
                    }
                }
                // The ping needs no answer while another frame is being written, which also shows that the operator is
                // alive.
                Frame::Ping => {
                    if let Ok(_writing) = self.writing.try_lock() {
                        // If the connection is broken, the next read says how.
                        drop(frame::write(&self.session.socket, &Frame::Ping, &[]));
                    }
                }
                Frame::Log(line) => log::debug!("{}: {line}", self.session.destination),
                Frame::Request(..) | Frame::Verbose => {}
            }
        }
    }

    fn write(&self, frame: &Frame, bytes: &[u8]) -> Result<(), Failure> {
        let _writing = locked(&self.writing);
        frame::write(&self.session.socket, frame, bytes).map_err(|error| self.break_off(&error))
    }

    pub fn ask(&self, request: Request, deadline: Duration) -> Result<Answer, Failure> {
        self.exchange(request, &mut io::empty(), &mut io::sink(), deadline)
    }

    /// Sends `upload` after the request, and writes what the agent sends before its answer to `download`.
    pub fn exchange(
        &self,
        request: Request,
        upload: &mut dyn Read,
        download: &mut dyn Write,
        deadline: Duration,
    ) -> Result<Answer, Failure> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, frames) = mpsc::sync_channel(8);
        locked(&self.calls).insert(id, sender);
        let exchange = || {
            self.write(&Frame::Request(id, request), &[])?;
            let early = self.upload(id, upload, &frames);
            self.write(&Frame::Piece(id), &[])?;
            self.await_answer(early?, &frames, download, deadline)
        };
        let answer = exchange();
        locked(&self.calls).remove(&id);
        answer
    }

    /// Sends a file. If the agent answers before it has all of it, this stops and returns that frame.
    fn upload(
        &self,
        id: u32,
        file: &mut dyn Read,
        frames: &Receiver<Received>,
    ) -> Result<Option<Received>, Failure> {
        loop {
            match frames.try_recv() {
                Err(TryRecvError::Empty) => {}
                early => return Ok(early.ok()),
            }
            let mut piece = Vec::new();
            let read = file.take(PIECE as u64).read_to_end(&mut piece);
            if read.map_err(|error| Failure::Failed(error.to_string()))? == 0 {
                return Ok(None);
            }
            self.write(&Frame::Piece(id), &piece)?;
        }
    }

    fn await_answer(
        &self,
        mut early: Option<Received>,
        frames: &Receiver<Received>,
        download: &mut dyn Write,
        deadline: Duration,
    ) -> Result<Answer, Failure> {
        loop {
            match early
                .take()
                .map_or_else(|| frames.recv_timeout(deadline), Ok)
            {
                Ok((Frame::Answer(_, answer), _)) => return answer.map_err(Failure::Failed),
                Ok((_, piece)) => (download.write_all(&piece))
                    .map_err(|error| Failure::Failed(format!("cannot keep its file: {error}")))?,
                Err(RecvTimeoutError::Timeout) => {
                    let seconds = deadline.as_secs();
                    return Err(Failure::NoAnswer(format!(
                        "it has not answered in {seconds}s"
                    )));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(self.break_off(&io::ErrorKind::BrokenPipe.into()));
                }
            }
        }
    }
}
