//! An acceptor in a scratch folder, and the proposers that feed it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fewsync_acceptor::rig::*;
use fewsync_acceptor::{Lsn, Server, ServerOptions};

use super::Transport;
use super::pipe::Pipe;
use crate::cases::MAX_SIZE;
use crate::{EngineCounts, Error, Result, scratch_dir};

pub(super) const PG_VERSION: u32 = 170_005;
pub(super) const SEGMENT_BYTES: u64 = 16 << 20;
pub(super) const ORIGIN: Lsn = Lsn::new(SEGMENT_BYTES);

/// Room for the largest record, with its page headers.
const MAX_MEMORY_APPEND: usize = 2 * MAX_SIZE;
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) fn layout() -> Result<Layout> {
    Ok(Layout::of_version(PG_VERSION, SEGMENT_BYTES)?)
}

pub(super) struct Node {
    /// Its upkeep runs under either transport.
    server: Server,
    acceptor: Arc<Acceptor>,
    transport: Transport,
    dir: tempfile::TempDir,
}

enum Way {
    Call(Session),
    Link(Link),
}

/// The leader of one timeline.
pub(super) struct Feeder {
    way: Way,
    id: TimelineId,
    ballot: Ballot,
    most_wal: usize,
    pub(super) records: Records,
    /// Where the next append begins, and how far the acceptor has answered.
    sent: Lsn,
    flushed: Lsn,
}

impl Node {
    pub(super) fn start(dir: &Path, transport: Transport, fsync: bool) -> Result<Self> {
        let dir = scratch_dir(dir)?;
        let acceptor = Arc::new(Acceptor::open(
            dir.path(),
            AcceptorOptions { without_syncs: !fsync, ..Default::default() },
        )?);
        let server = ServerOptions::new().start_with(Arc::clone(&acceptor), "127.0.0.1:0")?;
        Ok(Self { server, acceptor, transport, dir })
    }

    pub(super) fn counts(&self) -> EngineCounts {
        let io = self.acceptor.counts();
        EngineCounts {
            syncs: Some(io.syncs),
            bytes_written: Some(io.bytes_written),
            bytes_read: Some(io.bytes_read),
            peak_resident_bytes: crate::machine::peak_resident_bytes(std::process::id()),
            ..EngineCounts::default()
        }
    }

    /// Makes a timeline and wins its election. In memory, the feeder makes calls if `by_call`.
    pub(super) fn lead(&self, number: usize, by_call: bool) -> Result<Feeder> {
        let (id, transport) = (TimelineId::new(1, number as u128), self.transport);
        let greeting = Greeting {
            id,
            membership: Membership::default(),
            pg_version: PG_VERSION,
            system_id: 1,
            segment_bytes: SEGMENT_BYTES as u32,
        };
        let (acceptor, address) = (Arc::clone(&self.acceptor), self.server.address());
        let connect = move |_| match transport {
            Transport::Tcp => Client::connect(address, id, None),
            Transport::Memory => {
                let ((near, far), acceptor) = (Pipe::pair(), Arc::clone(&acceptor));
                std::thread::spawn(move || {
                    serve_trusted(&acceptor, Box::new(far), MAX_MEMORY_APPEND)
                });
                Client::over(Box::new(near), id, None)
            }
        };
        let quorum =
            Quorum::elect(Proposer::new(greeting.clone(), ORIGIN, 1), Version::Three, connect)?;
        let ballot = quorum.proposer().ballot().unwrap_or_default();
        let way = if by_call && transport == Transport::Memory {
            let mut session = Session::new(&self.acceptor, id, false);
            let history = quorum.proposer().history().cloned().unwrap_or_default();
            session.handle(&Request::Greeting(greeting))?;
            session.handle(&Request::Elected(Elected { ballot, stream_from: ORIGIN, history }))?;
            Way::Call(session)
        } else {
            Way::Link(quorum.into_link(0)?)
        };
        let most_wal =
            if transport == Transport::Tcp { MAX_APPEND_BYTES } else { MAX_MEMORY_APPEND };
        let records = Records::new(layout()?, 1, Boundary::first(ORIGIN));
        Ok(Feeder { way, id, ballot, most_wal, records, sent: ORIGIN, flushed: ORIGIN })
    }

    /// Stops the acceptor, and reads all of the feeder's records back.
    pub(super) fn verify(self, feeder: Feeder, records: u64) -> Result<()> {
        let (dir, end) = (feeder.id.dir(self.dir.path()), feeder.sent);
        drop(feeder);
        self.server.stop()?;
        match fewsync_acceptor::verify(dir)? {
            found if (found.records, found.wal.end) == (records, end) => Ok(()),
            found => Err(Error::Wrong(format!(
                "the acceptor has {} of {records} records",
                found.records
            ))),
        }
    }
}

impl Feeder {
    /// Hands over WAL, which may be none. With `commit`, each append commits all before it.
    pub(super) fn append(&mut self, mut wal: &[u8], commit: bool) -> Result<()> {
        let commit = if commit { self.sent } else { Lsn::default() };
        loop {
            let (now, later) = wal.split_at(wal.len().min(self.most_wal));
            let (ballot, begin) = (self.ballot, self.sent);
            let request = Request::Append(Append {
                ballot,
                begin,
                commit,
                horizon: Lsn::default(),
                wal: now,
            });
            match &mut self.way {
                Way::Call(session) => session.handle(&request),
                Way::Link(link) => link.queue(&request),
            }?;
            (self.sent, wal) = (begin + now.len() as u64, later);
            if wal.is_empty() {
                return Ok(());
            }
        }
    }

    /// Takes in the replies that have come. With `all`, it waits until everything is acknowledged.
    pub(super) fn listen(&mut self, all: bool) -> Result<()> {
        match &mut self.way {
            Way::Call(session) => session.flush().map(drop),
            Way::Link(link) => link.send(),
        }?;
        loop {
            let waits = all && self.flushed < self.sent;
            let reply = match &mut self.way {
                Way::Call(session) => session.replies.drain(..).next_back(),
                Way::Link(_) if all && !waits => None,
                Way::Link(link) => link.receive(if waits { PATIENCE } else { Duration::ZERO })?,
            };
            match reply {
                Some(Reply::Progress { ballot, flush, .. }) if ballot == self.ballot => {
                    self.flushed = flush
                }
                None if !waits => return Ok(()),
                other => {
                    return Err(Error::Wrong(format!(
                        "the acceptor's answer to an append was {other:?}"
                    )));
                }
            }
        }
    }
}
