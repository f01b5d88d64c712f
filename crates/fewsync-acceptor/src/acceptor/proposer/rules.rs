//! A proposer's rules, with no I/O. Acceptors are known by their index.

use crate::acceptor::push::message::*;
use crate::acceptor::push::{History, Term};
use crate::error::require;
use crate::{Lsn, Result};

/// What to do next for one acceptor.
#[derive(Debug)]
pub enum Step<'a> {
    /// Send it this.
    Send(Request<'a>),
    /// Read the WAL that it lacks from another, and pass that to [`Proposer::relay`].
    Fetch(Fetch),
}

/// WAL that the proposer does not hold.
#[derive(Clone, Debug)]
pub struct Fetch {
    /// Its stretch.
    pub wal: std::ops::Range<Lsn>,
    /// An acceptor that has it.
    pub source: usize,
    /// The term in which that holds.
    pub term: Term,
}

#[derive(Clone, Debug, Default)]
enum Stage {
    #[default]
    Down,
    Connected,
    AwaitsGreeting,
    Greeted,
    AwaitsVote,
    Voted(Vote),
    Streaming {
        sent: Lsn,
        told_commit: Option<Lsn>,
    },
}

#[derive(Clone, Debug, Default)]
struct Peer {
    stage: Stage,
    node: Option<NodeId>,
    /// It has the leader's WAL up to here.
    flush: Lsn,
    /// It has acknowledged an append, and so has the leader's history too.
    follows: bool,
}

/// Campaigns once, and leads until it is deposed. Any error means that it is.
#[derive(Debug)]
pub struct Proposer {
    greeting: Greeting,
    /// Where a new timeline begins.
    origin: Lsn,
    peers: Vec<Peer>,
    highest_term: Term,
    ballot: Option<Ballot>,
    /// Empty until it is elected.
    history: History,
    /// The WAL from `held_from` to its end.
    held: Vec<u8>,
    held_from: Lsn,
    commit: Lsn,
    horizon: Lsn,
}

impl Proposer {
    /// For this many `acceptors`.
    pub fn new(greeting: Greeting, origin: Lsn, acceptors: usize) -> Self {
        Self {
            greeting,
            origin,
            peers: vec![Peer::default(); acceptors],
            highest_term: Term(0),
            ballot: None,
            history: History::default(),
            held: Vec::new(),
            held_from: Lsn::ZERO,
            commit: Lsn::ZERO,
            horizon: Lsn::ZERO,
        }
    }

    pub(super) fn acceptors(&self) -> usize {
        self.peers.len()
    }

    /// Its history, once it is elected. Its own WAL begins at the last entry.
    pub fn history(&self) -> Option<&History> {
        Some(&self.history).filter(|history| !history.0.is_empty())
    }

    /// What its messages carry, once it campaigns.
    pub fn ballot(&self) -> Option<Ballot> {
        self.ballot
    }

    /// How far a quorum has its WAL. It is zero until that is the start of its term.
    pub fn commit(&self) -> Lsn {
        self.commit
    }

    /// Where its WAL ends.
    pub fn end(&self) -> Lsn {
        self.held_from + self.held.len() as u64
    }

    /// How far one acceptor has acknowledged its WAL.
    pub fn flushed_by(&self, acceptor: usize) -> Lsn {
        Some(&self.peers[acceptor]).filter(|peer| peer.follows).map_or(Lsn::ZERO, |peer| peer.flush)
    }

    /// Adds WAL, which only a leader may.
    pub fn append(&mut self, wal: &[u8]) {
        assert!(self.history().is_some(), "only a leader has WAL");
        self.held.extend_from_slice(wal);
    }

    /// Begins or ends a connection.
    pub fn set_connected(&mut self, acceptor: usize, is_connected: bool) {
        self.peers[acceptor].stage = if is_connected { Stage::Connected } else { Stage::Down };
    }

    /// Makes the next step for each follower an append, even an empty one.
    pub fn heartbeat(&mut self) {
        for peer in &mut self.peers {
            if let Stage::Streaming { told_commit, .. } = &mut peer.stage {
                *told_commit = None;
            }
        }
    }

    /// The highest value that a majority of each set of members has reached.
    fn quorum_value<T: Ord + Copy + Default>(&self, value: impl Fn(&Peer) -> T) -> T {
        let of_majority = |mut values: Vec<T>| {
            values.sort_unstable();
            values.get(values.len().checked_sub(1)? / 2).copied()
        };
        let of_member = |member: &Member| {
            self.peers
                .iter()
                .find(|peer| peer.node == Some(member.node))
                .map(&value)
                .unwrap_or_default()
        };
        let Membership { members, new_members, .. } = &self.greeting.membership;
        let sets =
            [members, new_members].map(|set| of_majority(set.iter().map(of_member).collect()));
        let of_all = || of_majority(self.peers.iter().map(&value).collect());
        sets.into_iter().flatten().min().or_else(of_all).unwrap_or_default()
    }

    /// Takes in an acceptor's reply.
    pub fn receive(&mut self, acceptor: usize, reply: Reply) -> Result<()> {
        let term = match &reply {
            Reply::Greeting { term, .. } => *term,
            Reply::Vote(Vote { ballot, .. }) | Reply::Progress { ballot, .. } => ballot.term,
        };
        require!(
            self.ballot.is_none_or(|own| term <= own.term),
            "term {term} has deposed this proposer"
        );
        let peer = &mut self.peers[acceptor];
        match (&peer.stage, reply) {
            (Stage::AwaitsGreeting, Reply::Greeting { node, membership, .. }) => {
                (peer.node, peer.stage) = (Some(node), Stage::Greeted);
                self.greeted(acceptor, membership, term)?;
            }
            (Stage::AwaitsVote, Reply::Vote(vote)) => {
                require!(
                    vote.is_given || !self.history.0.is_empty(),
                    "term {term} went to another proposer"
                );
                peer.stage = Stage::Voted(vote);
                self.count_votes();
            }
            (Stage::Streaming { .. }, Reply::Progress { flush, .. }) => {
                (peer.flush, peer.follows) = (flush, true);
                self.advance();
            }
            (_, reply) => require!(false, "the reply {reply:?} is out of order"),
        }
        Ok(())
    }

    fn greeted(&mut self, acceptor: usize, membership: Membership, term: Term) -> Result<()> {
        let (offered, own) = (membership.generation, self.greeting.membership.generation);
        if offered > own {
            require!(self.ballot.is_none(), "generation {} has deposed this proposer", offered.0);
            self.greeting.membership = membership;
            // The others must hear of it.
            let others = self.peers.iter_mut().enumerate().filter(|(index, _)| *index != acceptor);
            others
                .filter(|(_, peer)| matches!(peer.stage, Stage::Greeted))
                .for_each(|(_, peer)| peer.stage = Stage::Connected);
        } else if offered < own {
            self.peers[acceptor].stage = Stage::Connected;
        }
        self.highest_term = self.highest_term.max(term);
        if self.ballot.is_none() && self.quorum_value(|peer| matches!(peer.stage, Stage::Greeted)) {
            let generation = self.greeting.membership.generation;
            self.ballot =
                Some(Ballot { generation, term: Term(self.highest_term.0.saturating_add(1)) });
        }
        Ok(())
    }

    fn count_votes(&mut self) {
        if self.history().is_some()
            || !self.quorum_value(|peer| matches!(peer.stage, Stage::Voted(_)))
        {
            return;
        }
        let votes = || {
            self.peers.iter().filter_map(|peer| {
                if let Stage::Voted(vote) = &peer.stage { Some(vote) } else { None }
            })
        };
        let Some(donor) = votes().max_by_key(|vote| (vote.history.last_term(), vote.flush)) else {
            return;
        };
        let (start, mut history) = (
            if donor.flush == Lsn::ZERO { self.origin } else { donor.flush },
            donor.history.clone(),
        );
        history.0.push((donor.ballot.term, start));
        self.horizon = votes().map(|vote| vote.horizon).max().unwrap_or_default();
        (self.history, self.held_from) = (history, start);
    }

    /// WAL of earlier terms is committed only once a quorum has reached this one.
    fn advance(&mut self) {
        let start = self.history.last_start();
        let reached = self.quorum_value(|peer| {
            if peer.follows && peer.flush >= start { peer.flush } else { Lsn::ZERO }
        });
        self.commit = self.commit.max(reached);
        let slowest = (0..self.peers.len()).map(|acceptor| self.flushed_by(acceptor)).min();
        self.horizon = self.horizon.max(self.commit.min(slowest.unwrap_or_default()));
        let sent = |peer: &Peer| {
            if let Stage::Streaming { sent, .. } = peer.stage { Some(sent) } else { None }
        };
        let needed = self
            .peers
            .iter()
            .filter_map(sent)
            .filter(|sent| *sent >= self.held_from)
            .fold(self.commit, Lsn::min);
        let dropped = needed - self.held_from;
        if dropped as usize > self.held.len() / 2 {
            self.held.drain(..dropped as usize);
            self.held_from = needed;
        }
    }

    /// The next thing to do for an acceptor. An append holds at most `most_wal`.
    pub fn next(&mut self, acceptor: usize, most_wal: usize) -> Result<Option<Step<'_>>> {
        let (end, peer) = (self.end(), &mut self.peers[acceptor]);
        let request = match (&peer.stage, self.ballot) {
            (Stage::Connected, _) => {
                peer.stage = Stage::AwaitsGreeting;
                Request::Greeting(self.greeting.clone())
            }
            (Stage::Greeted, Some(ballot)) => {
                peer.stage = Stage::AwaitsVote;
                Request::Vote(ballot)
            }
            (Stage::Voted(vote), Some(ballot)) if !self.history.0.is_empty() => {
                let stream_from = self
                    .history
                    .common_end(&vote.history, vote.flush)?
                    .unwrap_or(self.history.first_start());
                (peer.stage, peer.flush) =
                    (Stage::Streaming { sent: stream_from, told_commit: None }, stream_from);
                Request::Elected(Elected { ballot, stream_from, history: self.history.clone() })
            }
            (&Stage::Streaming { sent, .. }, Some(ballot)) if sent < self.held_from => {
                return Ok(self.fetch(sent, ballot.term).map(Step::Fetch));
            }
            (&Stage::Streaming { sent, told_commit }, _)
                if sent < end || told_commit != Some(self.commit) =>
            {
                let (from, len) =
                    ((sent - self.held_from) as usize, most_wal.min((end - sent) as usize));
                let append = self.relay_header(acceptor, len);
                Request::Append(Append { wal: &self.held[from..from + len], ..append })
            }
            _ => return Ok(None),
        };
        Ok(Some(Step::Send(request)))
    }

    fn fetch(&self, from: Lsn, term: Term) -> Option<Fetch> {
        let streaming = self
            .peers
            .iter()
            .enumerate()
            .filter(|(_, peer)| matches!(peer.stage, Stage::Streaming { .. }));
        let (source, peer) =
            streaming.max_by_key(|(_, peer)| peer.flush).filter(|(_, peer)| peer.flush > from)?;
        Some(Fetch { wal: from..peer.flush.min(self.held_from), source, term })
    }

    /// The append that brings an acceptor the next of the WAL that was fetched for it.
    pub fn relay<'a>(&mut self, acceptor: usize, wal: &'a [u8]) -> Request<'a> {
        Request::Append(Append { wal, ..self.relay_header(acceptor, wal.len()) })
    }

    fn relay_header(&mut self, acceptor: usize, len: usize) -> Append<'static> {
        let Stage::Streaming { sent, told_commit } = &mut self.peers[acceptor].stage else {
            panic!("only a follower gets appends");
        };
        let begin = std::mem::replace(sent, *sent + len as u64);
        *told_commit = Some(self.commit);
        Append {
            ballot: self.ballot.unwrap_or_default(),
            begin,
            commit: self.commit,
            horizon: self.horizon,
            wal: &[],
        }
    }
}
