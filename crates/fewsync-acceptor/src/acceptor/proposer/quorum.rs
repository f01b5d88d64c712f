//! Drives a [`Proposer`] over real connections, on the caller's thread.

use std::time::{Duration, Instant};

use super::{Fetch, Link, Proposer, Step, WalStream};
use crate::acceptor::push::message::{MAX_APPEND_BYTES, Version};
use crate::net::Client;
use crate::{Error, Lsn, Result};

const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PERIOD: Duration = Duration::from_millis(100);
const POLL_PERIOD: Duration = Duration::from_millis(1);

/// Connects to the acceptor with an index.
type Connect = Box<dyn FnMut(usize) -> Result<Client> + Send>;

/// A leader with its connections.
pub struct Quorum {
    proposer: Proposer,
    version: Version,
    connect: Connect,
    links: Vec<Option<Link>>,
    last_retry: Option<Instant>,
    last_error: Option<Error>,
}

impl Quorum {
    /// Campaigns, and returns once a quorum has reached the start of the new term.
    pub fn elect(
        proposer: Proposer,
        version: Version,
        connect: impl FnMut(usize) -> Result<Client> + Send + 'static,
    ) -> Result<Self> {
        let links = (0..proposer.acceptors()).map(|_| None).collect();
        let mut quorum = Self {
            proposer,
            version,
            connect: Box::new(connect),
            links,
            last_retry: None,
            last_error: None,
        };
        quorum.run_until(|proposer| proposer.commit() > Lsn::ZERO)?;
        Ok(quorum)
    }

    /// Its state.
    pub fn proposer(&self) -> &Proposer {
        &self.proposer
    }

    /// Appends WAL, and returns once all up to `end` is committed and the followers are told so.
    pub fn commit(&mut self, wal: &[u8], end: Lsn) -> Result<()> {
        self.proposer.append(wal);
        self.run_until(|proposer| proposer.commit() >= end)
    }

    /// The connection to one acceptor, for a caller who goes on without the rules.
    pub fn into_link(mut self, acceptor: usize) -> Result<Link> {
        self.links.swap_remove(acceptor).ok_or(Error::Disconnected)
    }

    /// Connects, sends and receives until `is_done`.
    pub fn run_until(&mut self, is_done: impl Fn(&Proposer) -> bool) -> Result<()> {
        let began = Instant::now();
        loop {
            if self.last_retry.is_none_or(|last| last.elapsed() >= RETRY_PERIOD) {
                self.reconnect();
            }
            for acceptor in 0..self.links.len() {
                let sent = self.send(acceptor);
                self.note(acceptor, sent);
            }
            if is_done(&self.proposer) {
                return Ok(());
            }
            if began.elapsed() > PATIENCE {
                let cause = self
                    .last_error
                    .as_ref()
                    .map_or(String::new(), |error| format!("; the last error: {error}"));
                return Err(Error::Network(format!(
                    "the acceptors did not get there in {PATIENCE:?}{cause}"
                )));
            }
            self.receive()?;
        }
    }

    fn reconnect(&mut self) {
        self.last_retry = Some(Instant::now());
        self.proposer.heartbeat();
        for acceptor in 0..self.links.len() {
            if self.links[acceptor].is_none() {
                let link =
                    (self.connect)(acceptor).and_then(|client| Link::start(client, self.version));
                self.links[acceptor] = self.note(acceptor, link);
                self.proposer.set_connected(acceptor, self.links[acceptor].is_some());
            }
        }
    }

    /// Drops the connection on an error.
    fn note<T>(&mut self, acceptor: usize, outcome: Result<T>) -> Option<T> {
        let failed = |error| {
            (self.links[acceptor], self.last_error) = (None, Some(error));
            self.proposer.set_connected(acceptor, false);
        };
        outcome.map_err(failed).ok()
    }

    fn send(&mut self, acceptor: usize) -> Result<()> {
        let Some(link) = &mut self.links[acceptor] else { return Ok(()) };
        while let Some(step) = self.proposer.next(acceptor, MAX_APPEND_BYTES)? {
            match step {
                Step::Send(request) => link.queue(&request)?,
                Step::Fetch(Fetch { wal, source, term }) => {
                    let mut stream =
                        WalStream::start((self.connect)(source)?, wal.start, Some(term))?;
                    while let lacking @ 1.. = wal.end - stream.position() {
                        let bytes = stream.receive(PATIENCE)?;
                        if bytes.is_empty() {
                            return Err(Error::Network(format!(
                                "acceptor {source} sent no WAL at {}",
                                stream.position()
                            )));
                        }
                        link.queue(
                            &self
                                .proposer
                                .relay(acceptor, &bytes[..bytes.len().min(lacking as usize)]),
                        )?;
                    }
                }
            }
        }
        link.send()
    }

    fn receive(&mut self) -> Result<()> {
        if self.links.iter().all(Option::is_none) {
            std::thread::sleep(POLL_PERIOD);
        }
        for acceptor in 0..self.links.len() {
            let mut wait = POLL_PERIOD;
            while let Some(received) = self.links[acceptor].as_mut().map(|link| link.receive(wait))
                && let Some(Some(reply)) = self.note(acceptor, received)
            {
                self.proposer.receive(acceptor, reply)?;
                wait = Duration::ZERO;
            }
        }
        Ok(())
    }
}
