//! The messages of the push protocol.

use super::{History, Term, TimelineId};
use crate::Lsn;

/// The most WAL that one append may carry over a network.
pub const MAX_APPEND_BYTES: usize = 128 << 10;

/// The two encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Little-endian, and without generations.
    Two,
    /// Big-endian.
    Three,
}

/// Numbers the changes of a timeline's [`Membership`]. Zero means that it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u32);

/// Names an acceptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub u64);

/// An acceptor, and where to reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Member {
    pub node: NodeId,
    pub host: String,
    pub port: u16,
}

/// The acceptors of a timeline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Membership {
    pub generation: Generation,
    pub members: Vec<Member>,
    /// Empty except during a change, when a quorum is a majority of both sets.
    pub new_members: Vec<Member>,
}

/// Opens a session, and says which cluster it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Greeting {
    pub id: TimelineId,
    pub membership: Membership,
    /// Such as 170005.
    pub pg_version: u32,
    /// Zero if it is unknown.
    pub system_id: u64,
    pub segment_bytes: u32,
}

/// Whom a message is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Ballot {
    pub generation: Generation,
    pub term: Term,
}

/// Tells an acceptor where its WAL parts from the new leader's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Elected {
    pub ballot: Ballot,
    pub stream_from: Lsn,
    pub history: History,
}

/// WAL, or just a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Append<'a> {
    pub ballot: Ballot,
    pub begin: Lsn,
    pub commit: Lsn,
    /// Every acceptor has the WAL up to here.
    pub horizon: Lsn,
    pub wal: &'a [u8],
}

/// From a proposer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Request<'a> {
    Greeting(Greeting),
    Vote(Ballot),
    Elected(Elected),
    Append(Append<'a>),
}

/// An acceptor's answer to a request for its vote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Vote {
    pub ballot: Ballot,
    pub is_given: bool,
    pub flush: Lsn,
    pub horizon: Lsn,
    pub history: History,
    /// Only version 2 carries it.
    pub timeline_start: Lsn,
}

/// From an acceptor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Reply {
    Greeting { node: NodeId, membership: Membership, term: Term },
    Vote(Vote),
    Progress { ballot: Ballot, flush: Lsn, commit: Lsn },
}
