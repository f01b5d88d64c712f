//! Gives each connection to a port a thread of its own.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use fewsync_disk::sync::{Condvar, Mutex, join_unless_current};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Socket, Stream};
use crate::events::Events;
use crate::{Error, Result, Stopper};

/// How soon it notices a stop, and how long it rests after an error.
const ACCEPT_PERIOD: Duration = Duration::from_millis(100);

/// Dropping it ends every connection, and waits for their threads.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    seats: Arc<Seats>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Seats {
    taken: Mutex<HashMap<u64, Arc<Stream>>>,
    freed: Condvar,
    stopper: Stopper,
}

/// Frees a connection's place, even if its thread panics or never starts.
struct Seat(Arc<Seats>, u64);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.lock().remove(&self.1);
        self.0.freed.notify_all();
    }
}

impl Listener {
    pub(crate) fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
        let found = std::net::ToSocketAddrs::to_socket_addrs(address);
        Ok(found
            .map_err(|cause| Error::Settings(format!("{address:?} is not a HOST:PORT: {cause}")))?
            .collect())
    }

    pub(crate) fn bind(address: &str, resolved: &[SocketAddr]) -> Result<TcpListener> {
        let bound =
            TcpListener::bind(resolved).and_then(|port| port.set_nonblocking(true).map(|()| port));
        bound.map_err(|cause| Error::Network(format!("cannot listen on {address}: {cause}")))
    }

    /// Calls `serve` for up to `most` connections at once, and `turn_away` for any more.
    pub(crate) fn start(
        port: TcpListener,
        most: usize,
        events: Events,
        serve: impl Fn(Socket, &Events) + Send + Sync + 'static,
        turn_away: impl Fn(Socket, &Events) + Send + 'static,
    ) -> Result<Self> {
        let address =
            port.local_addr().map_err(|cause| Error::Network(format!("cannot listen: {cause}")))?;
        let (seats, serve) = (Arc::<Seats>::default(), Arc::new(serve));
        let own = Arc::clone(&seats);
        let take = move |port: &TcpListener, number: u64, events: &Events| -> io::Result<()> {
            let (stream, peer) = port.accept()?;
            let threads = events;
            let (stream, events) = (Arc::new(Stream::Tcp(stream)), events.about(peer));
            let socket = Socket::new(Arc::clone(&stream), None)?;
            if own.taken.lock().len() >= most {
                turn_away(socket, &events);
                return Ok(());
            }
            own.taken.lock().insert(number, stream);
            let (seat, serve) = (Seat(Arc::clone(&own), number), Arc::clone(&serve));
            // The seat goes last, so that a stop waits for whatever `serve` holds.
            let work = move || drop((serve(socket, &events), serve, seat));
            threads.spawn("fewsync-peer", work).map(drop).map_err(io::Error::other)
        };
        let (stopper, threads) = (seats.stopper.clone(), events.clone());
        let listen = move || {
            for number in (0..).take_while(|_| !stopper.is_stopped()) {
                match take(&port, number, &events) {
                    Ok(()) => {}
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                        let _ = poll(
                            &mut [PollFd::new(&port, PollFlags::IN)],
                            Timespec::try_from(ACCEPT_PERIOD).ok().as_ref(),
                        );
                    }
                    Err(cause) => {
                        events.warn(format_args!("cannot take a connection: {cause}"));
                        stopper.sleep(ACCEPT_PERIOD);
                    }
                }
            }
        };
        Ok(Self { address, seats, thread: Some(threads.spawn("fewsync-listen", listen)?) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.seats.stopper.stop();
        if let Some(thread) = self.thread.take() {
            join_unless_current(thread);
        }
        let mut taken = self.seats.taken.lock();
        taken.values().for_each(|stream| stream.shut_down(Shutdown::Both));
        while !taken.is_empty() {
            self.seats.freed.wait(&mut taken);
        }
    }
}
