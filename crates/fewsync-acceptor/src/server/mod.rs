//! The acceptor on a network: a thread for each connection, and one for upkeep.

mod command;
mod connection;
mod options;
mod pushing;
mod streaming;

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use connection::serve_trusted;
pub use options::ServerOptions;

use crate::net::{Socket, Wire};
use crate::push::Acceptor;
use crate::push::message::MAX_APPEND_BYTES;
use crate::{Error, Result};
use connection::Connection;

/// How soon the listener notices a stop, and how long it rests after an error.
const ACCEPT_PERIOD: Duration = Duration::from_millis(100);
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
const UPKEEPS_PER_SAVE: u64 = 5;

/// A running acceptor. Dropping it stops it.
#[derive(Debug)]
pub struct Server {
    shared: Arc<Shared>,
    address: SocketAddr,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    acceptor: Arc<Acceptor>,
    options: ServerOptions,
    peers: Mutex<Peers>,
    /// It is stopping, or a connection has ended since then.
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Peers {
    open: HashMap<u64, Arc<TcpStream>>,
    count: u64,
    is_stopping: bool,
}

impl Server {
    fn start(
        acceptor: Arc<Acceptor>,
        listener: TcpListener,
        options: ServerOptions,
    ) -> Result<Self> {
        let cannot = |cause| Error::Network(format!("cannot start the server: {cause}"));
        let address =
            listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(cannot)?;
        let shared = Arc::new(Shared {
            acceptor,
            options,
            peers: Mutex::default(),
            changed: Condvar::new(),
        });
        let (listening, keeping) = (Arc::clone(&shared), Arc::clone(&shared));
        let mut server = Self { shared, address, threads: Vec::new() };
        server
            .threads
            .push(spawn("fewsync-listen", move || listening.listen(&listener)).map_err(cannot)?);
        server.threads.push(spawn("fewsync-upkeep", move || keeping.keep_up()).map_err(cannot)?);
        Ok(server)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its node's id.
    pub fn node_id(&self) -> u64 {
        self.shared.acceptor.node().0
    }

    /// Ends every connection, and makes all the WAL and the positions that it has durable.
    pub fn stop(mut self) -> Result<()> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<()> {
        self.shared.peers.lock().is_stopping = true;
        self.shared.changed.notify_all();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        let mut peers = self.shared.peers.lock();
        peers.open.values().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        self.shared.changed.wait_while(&mut peers, |peers| !peers.open.is_empty());
        self.shared.acceptor.close()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.shut_down();
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(work)
}

/// Frees a connection's place, even if its thread panics or never starts.
struct Seat(Arc<Shared>, u64);

impl Drop for Seat {
    fn drop(&mut self) {
        let mut peers = self.0.peers.lock();
        peers.open.remove(&self.1);
        if peers.is_stopping {
            self.0.changed.notify_all();
        }
    }
}

impl Shared {
    fn listen(self: &Arc<Self>, listener: &TcpListener) {
        let period = Timespec::try_from(ACCEPT_PERIOD).ok();
        while !self.peers.lock().is_stopping {
            match listener
                .accept()
                .and_then(|(stream, address)| self.seat(Arc::new(stream), address))
            {
                Ok(()) => {}
                Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(listener, PollFlags::IN)], period.as_ref());
                }
                Err(cause) => {
                    self.options.tell(format_args!("cannot take a connection: {cause}"));
                    std::thread::sleep(ACCEPT_PERIOD);
                }
            }
        }
    }

    fn seat(self: &Arc<Self>, stream: Arc<TcpStream>, address: SocketAddr) -> std::io::Result<()> {
        let mut wire = Wire::new(Box::new(Socket::new(Arc::clone(&stream))?), self.options.timeout);
        let (mut peers, most) = (self.peers.lock(), self.options.max_connections);
        if peers.open.len() >= most {
            drop(peers);
            let message = format!("too many connections: the limit is {most}");
            wire.put_error("FATAL", "53300", &message);
            let _ = wire.send();
            self.options.tell(format_args!("{address}: {message}"));
            return Ok(());
        }
        peers.count += 1;
        let seat = Seat(Arc::clone(self), peers.count);
        peers.open.insert(seat.1, stream);
        drop(peers);
        let serve = move || {
            let Self { acceptor, options, .. } = &*seat.0;
            let tell = |message: std::fmt::Arguments<'_>| {
                options.tell(format_args!("{address}: {message}"))
            };
            Connection { wire, acceptor, most_wal: MAX_APPEND_BYTES, tell: &tell }
                .serve(options.verifier.as_ref());
        };
        spawn("fewsync-peer", serve).map(drop)
    }

    fn keep_up(&self) {
        let report = |error| self.options.tell(format_args!("{error}"));
        let sweep = self.acceptor.sweep().map_err(report).into_iter().flatten();
        sweep
            .take_while(|_| !self.peers.lock().is_stopping)
            .filter_map(Result::err)
            .for_each(report);
        let mut peers = self.peers.lock();
        for round in 1.. {
            if !self
                .changed
                .wait_while_for(&mut peers, |peers| !peers.is_stopping, UPKEEP_PERIOD)
                .timed_out()
            {
                return;
            }
            let thoroughly = round % UPKEEPS_PER_SAVE == 0;
            MutexGuard::unlocked(&mut peers, || {
                self.acceptor.maintain(thoroughly).into_iter().for_each(report)
            });
        }
    }
}
