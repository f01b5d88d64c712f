//! The acceptor, on a simulated disk and on the real one.

mod backups;
mod control;
mod crashes;
mod damage;
mod directory;
mod fixtures;
mod handover;
mod panics;
mod parser;
mod postgres;
mod rules;
mod server;
mod simulation;
mod syncs;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fewsync_acceptor::rig::*;
use fewsync_acceptor::{Lsn, Result};
use fewsync_disk::{SimDisk, Volume, seeds};

const SEGMENT: u64 = 1 << 20;

/// In mid-page, and near the end of a segment.
const ORIGIN: Lsn = Lsn::new(6 * SEGMENT - 20_000);
const ROOT: &str = "/node";

fn id() -> TimelineId {
    TimelineId::new(0xA, 0xB)
}

fn timeline_dir() -> PathBuf {
    id().dir(Path::new(ROOT))
}

fn layout() -> Layout {
    Layout::of_version(170_005, SEGMENT).unwrap()
}

fn greeting() -> Greeting {
    Greeting {
        id: id(),
        membership: Membership::default(),
        pg_version: 170_005,
        system_id: 7,
        segment_bytes: SEGMENT as u32,
    }
}

fn ballot(term: u64) -> Ballot {
    Ballot { generation: Generation(0), term: Term(term) }
}

fn open_with(disk: &SimDisk, options: AcceptorOptions) -> Result<Arc<Acceptor>> {
    let options =
        AcceptorOptions { volume: Volume::new(disk.clone()), without_threads: true, ..options };
    Acceptor::open(Path::new(ROOT), options).map(Arc::new)
}

fn open(disk: &SimDisk) -> Arc<Acceptor> {
    open_with(disk, AcceptorOptions::default()).unwrap()
}

/// The WAL of one leader, from its origin on.
#[derive(Clone)]
struct Wal {
    origin: Lsn,
    bytes: Vec<u8>,
    /// The start of the record that ends at each position.
    ends: BTreeMap<Lsn, Option<Lsn>>,
}

impl Wal {
    fn new(origin: Lsn) -> Self {
        Self { origin, bytes: Vec::new(), ends: [(origin, None)].into() }
    }

    fn end(&self) -> Lsn {
        self.origin + self.bytes.len() as u64
    }

    fn between(&self, from: Lsn, to: Lsn) -> &[u8] {
        &self.bytes[(from - self.origin) as usize..(to - self.origin) as usize]
    }

    fn add(&mut self, record: impl FnOnce(&mut Records, &mut Vec<u8>)) -> Lsn {
        let mut records =
            Records::new(layout(), 7, Boundary { end: self.end(), last: self.ends[&self.end()] });
        record(&mut records, &mut self.bytes);
        self.ends.insert(self.end(), records.whole().last);
        self.end()
    }

    fn message(&mut self, fill: u8, len: usize) -> Lsn {
        self.add(|records, out| records.message(out, &vec![fill; len]))
    }

    /// Most have one of a few sizes, so that a stale record often lies where a new one would.
    fn add_random(&mut self, rng: &mut fastrand::Rng) -> Lsn {
        match rng.u8(..40) {
            0 => self.add(Records::switch),
            1 => self.message(rng.u8(..), rng.usize(..5 * SEGMENT as usize / 2)),
            2..6 => self.message(rng.u8(..), rng.usize(..20_000)),
            6..14 => self.message(rng.u8(..), 200_000),
            _ => self.message(rng.u8(..), 1000),
        }
    }

    /// What another leader who begins at `end` inherits, if a record ends there.
    fn up_to(&self, end: Lsn) -> Option<Self> {
        self.ends.contains_key(&end).then(|| Self {
            origin: self.origin,
            bytes: self.between(self.origin, end).to_vec(),
            ends: self.ends.range(..=end).map(|(end, last)| (*end, *last)).collect(),
        })
    }
}

/// A proposer that calls one acceptor, and says what the test tells it to.
struct Caller {
    session: Session,
    term: u64,
    sent: Lsn,
}

impl Caller {
    fn greet(acceptor: &Arc<Acceptor>) -> Result<Self> {
        let mut caller =
            Self { session: Session::new(acceptor, id(), true), term: 0, sent: Lsn::default() };
        let Some(Reply::Greeting { term, .. }) = caller.ask(&Request::Greeting(greeting()))? else {
            panic!()
        };
        caller.term = term.0;
        Ok(caller)
    }

    /// Wins the next term, and goes on from the acceptor's end.
    fn lead(acceptor: &Arc<Acceptor>) -> Self {
        let mut caller = Self::greet(acceptor).unwrap();
        let vote = caller.vote(caller.term + 1).unwrap();
        caller.elect(&vote.history, vote.flush.max(ORIGIN)).unwrap();
        caller
    }

    fn ask(&mut self, request: &Request<'_>) -> Result<Option<Reply>> {
        self.session.handle(request).map(|()| self.session.replies.drain(..).next())
    }

    fn vote(&mut self, term: u64) -> Result<Vote> {
        self.term = term;
        let Some(Reply::Vote(vote)) = self.ask(&Request::Vote(ballot(term)))? else { panic!() };
        Ok(vote)
    }

    /// Leads from `start`, with the terms of `inherited` that begin by then.
    fn elect(&mut self, inherited: &History, start: Lsn) -> Result<()> {
        let earlier = inherited.0.iter().copied().filter(|(_, begins)| *begins <= start);
        let history = History(earlier.chain([(Term(self.term), start)]).collect());
        self.sent = start;
        self.ask(&Request::Elected(Elected {
            ballot: ballot(self.term),
            stream_from: start,
            history,
        }))
        .map(drop)
    }

    fn append(&mut self, wal: &[u8], commit: Lsn) -> Result<Option<Reply>> {
        let append =
            Append { ballot: ballot(self.term), begin: self.sent, commit, horizon: commit, wal };
        self.ask(&Request::Append(append)).inspect(|_| self.sent = self.sent + wal.len() as u64)
    }

    fn send(&mut self, wal: &Wal, to: Lsn, commit: Lsn) -> Result<()> {
        wal.between(self.sent, to)
            .chunks(MAX_APPEND_BYTES)
            .try_for_each(|piece| self.append(piece, commit).map(drop))
    }

    /// The durable position, and the saved commit position.
    fn flush(&mut self) -> Result<(Lsn, Lsn)> {
        self.session.flush()?;
        let Some(Reply::Progress { flush, commit, .. }) = self.session.replies.pop() else {
            panic!()
        };
        Ok((flush, commit))
    }

    /// Sends the rest of `wal`, and commits all of it.
    fn commit(&mut self, wal: &Wal) {
        self.send(wal, wal.end(), Lsn::default()).unwrap();
        assert_eq!(self.flush().unwrap().0, wal.end());
        self.append(&[], wal.end()).unwrap();
    }
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no error with {words:?}")).to_string();
    assert!(error.contains(words), "{error:?} lacks {words:?}");
}

/// Gives an error unless the condition holds, for checks that a test may expect to fail.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err(format!($($message)+)),
        }
    };
}
use ensure;
