//! The transport to real hosts. Each host has one connection for the whole run, and each call a thread.

mod connection;
mod login;
mod upload;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::transport::{Attachment, Call, Clock, Failure, Reply, Transport};
use super::{Access, Operator};
use crate::fleet::protocol::{Answer, Request};
use crate::model::Destination;
use crate::sys::memo::locked;
use connection::Connection;
use login::Login;
use upload::{Upload, Uploader};

/// sshd starts to drop connections when more than ten are logging in, as they all are on a jump host.
const LOGINS_AT_ONCE: usize = 10;

/// Does `work` over SSH, and then closes every connection, which frees the locks.
pub fn with_hosts<T>(
    access: &Access,
    operator: &dyn Operator,
    work: impl FnOnce(&mut dyn Transport) -> T,
) -> Result<T> {
    // Each connection takes a few descriptors, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    let current = files.maximum.or(files.current);
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..files });
    let hosts = Hosts {
        login: Login::new(access, operator)?,
        uploader: Uploader::new(&access.identities, operator),
        connections: Mutex::new(Some(BTreeMap::new())),
        locks: Mutex::default(),
        logins: Default::default(),
    };
    Ok(std::thread::scope(|scope| {
        let (sender, replies) = mpsc::channel();
        let outcome = work(&mut Ssh {
            scope,
            hosts: &hosts,
            sender,
            replies,
            start: Instant::now(),
        });
        hosts.close();
        outcome
    }))
}

struct Ssh<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    hosts: &'a Hosts<'a>,
    sender: Sender<Reply>,
    replies: Receiver<Reply>,
    start: Instant,
}

impl Clock for Ssh<'_, '_> {
    fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }
}

impl Transport for Ssh<'_, '_> {
    fn send(&mut self, call: Call) {
        let (host, request) = (&call.host, call.request.name());
        log::debug!("{host}: asking for {request}, to {}", call.purpose);
        let (id, hosts, sender) = (call.id, self.hosts, self.sender.clone());
        let thread = std::thread::Builder::new().spawn_scoped(self.scope, move || {
            let answer = hosts.call(call).map_err(|error| {
                let words = format!("{error:#}");
                match error.downcast_ref() {
                    Some(Failure::Failed(_)) => Failure::Failed(words),
                    _ => Failure::NoAnswer(words),
                }
            });
            drop(sender.send(Reply { id, answer }));
        });
        if let Err(error) = thread {
            let answer = Err(Failure::Failed(format!("cannot start a thread: {error}")));
            drop(self.sender.send(Reply { id, answer }));
        }
    }

    fn receive(&mut self, limit: Duration) -> Option<Reply> {
        self.replies.recv_timeout(limit).ok()
    }

    fn lost_lock(&self) -> Option<String> {
        let locks = locked(&self.hosts.locks);
        locks
            .iter()
            .find_map(|connection| connection.fault().cloned())
    }
}

/// A host's connection. It is locked while the connection is made, so that no second one is.
type Slot = Arc<Mutex<Option<Arc<Connection>>>>;

struct Hosts<'a> {
    login: Login<'a>,
    uploader: Uploader<'a>,
    /// Each host's slot by its name, until the run is over.
    connections: Mutex<Option<BTreeMap<String, Slot>>>,
    /// The connections whose agents hold a lock.
    locks: Mutex<Vec<Arc<Connection>>>,
    /// How many hosts are being logged in to.
    logins: (Mutex<usize>, Condvar),
}

impl Hosts<'_> {
    fn call(&self, call: Call) -> Result<Answer> {
        let Call {
            request, deadline, ..
        } = call;
        // Only a new connection shows that a switch has not locked the operator out.
        if let Request::Confirm { .. } = request {
            let connection = self.connect(&call.destination)?;
            let answer = connection.ask(request, deadline);
            connection.session.hang_up();
            return Ok(answer?);
        }
        let connection = self.connection(&call.host, &call.destination)?;
        // A reboot ends this connection on purpose, so that does not count as a lost lock.
        if let Request::Reboot { .. } = request {
            locked(&self.locks).retain(|held| !Arc::ptr_eq(held, &connection));
            let answer = connection.ask(request, deadline);
            connection.session.end(Duration::from_secs(1));
            return Ok(answer?);
        }
        let is_lock = matches!(request, Request::Lock { .. });
        let (mut nothing, mut nowhere) = (io::empty(), io::sink());
        let answer = match call.attachment {
            Attachment::None => connection.ask(request, deadline)?,
            Attachment::Sealed(archive) => {
                let mut file = File::open(&archive.path)?;
                connection.exchange(request, &mut file, &mut nowhere, deadline)?
            }
            Attachment::Snapshot(bytes) => {
                connection.exchange(request, &mut bytes.reader(), &mut nowhere, deadline)?
            }
            Attachment::Download(mut file) => {
                connection.exchange(request, &mut nothing, &mut file, deadline)?
            }
            Attachment::Archive { archive, has_base } => {
                let upload = Upload {
                    host: &call.host,
                    connection: &connection,
                    archive: &archive,
                    has_base,
                    deadline,
                };
                self.uploader.send(&upload, request)?
            }
        };
        if is_lock {
            locked(&self.locks).push(connection);
        }
        Ok(answer)
    }

    /// The host's connection, which is made anew if it has broken.
    fn connection(&self, host: &str, destination: &Destination) -> Result<Arc<Connection>> {
        let slot = match &mut *locked(&self.connections) {
            Some(slots) => slots.entry(host.to_owned()).or_default().clone(),
            None => anyhow::bail!("the run is over"),
        };
        let mut slot = locked(&slot);
        match &*slot {
            Some(connection) if connection.fault().is_none() => Ok(connection.clone()),
            _ => Ok(slot.insert(self.connect(destination)?).clone()),
        }
    }

    fn connect(&self, destination: &Destination) -> Result<Arc<Connection>> {
        let (count, freed) = &self.logins;
        let free = freed.wait_while(locked(count), |count| *count >= LOGINS_AT_ONCE);
        *free.unwrap_or_else(PoisonError::into_inner) += 1;
        let shell = self.login.connect(destination);
        *locked(count) -= 1;
        freed.notify_one();
        let (session, output) = self.login.start_agent(shell?)?;
        Connection::open(session, output)
    }

    /// Waits a moment for the agents to end, so that the next command finds the locks free.
    fn close(&self) {
        let slots = locked(&self.connections).take().into_iter().flatten();
        let open: Vec<_> = slots.filter_map(|(_, slot)| locked(&slot).take()).collect();
        open.iter()
            .for_each(|connection| connection.session.hang_up());
        let deadline = Instant::now() + Duration::from_secs(3);
        for connection in open {
            let grace = deadline.saturating_duration_since(Instant::now());
            connection.session.end(grace);
        }
    }
}
