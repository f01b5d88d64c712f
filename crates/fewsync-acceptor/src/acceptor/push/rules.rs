//! The acceptor's rules, with no I/O.
//!
//! Each is given the end of the durable WAL as `flush`. A rule that gives a new [`State`] takes
//! effect, and may be answered, only once that state is durable.

use super::codec::{MAX_MEMBERS, MAX_TEXT_BYTES};
use super::message::{Append, Ballot, Elected, Greeting, Member, Membership, NodeId, Vote};
use super::state::State;
use crate::error::require;
use crate::{Lsn, Result};

/// What becomes of the WAL at an election. The new history must not be durable sooner, or a
/// crash would leave old bytes under the new term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Truncation {
    After(Lsn),
    /// All of it goes, and it begins again here.
    Restart(Lsn),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Write,
    /// A history that begins at zero lets the first WAL begin anywhere.
    Begin,
    /// The sender's term is over.
    Deposed,
}

impl Membership {
    pub(super) fn check(&self) -> Result<()> {
        for set in [&self.members, &self.new_members] {
            let fits = |member: &Member| {
                member.host.len() <= MAX_TEXT_BYTES && !member.host.contains('\0')
            };
            require!(
                set.len() <= MAX_MEMBERS as usize && set.iter().all(fits),
                "a set has at most {MAX_MEMBERS} acceptors, each with a host name of at most {MAX_TEXT_BYTES} bytes"
            );
        }
        let generation = self.generation.0;
        require!(
            (generation == 0) == self.members.is_empty()
                && (generation > 0 || self.new_members.is_empty()),
            "generation {generation} cannot have {} members",
            self.members.len()
        );
        require!(!self.includes(NodeId(0)), "a member has the node id 0");
        Ok(())
    }

    pub(crate) fn includes(&self, node: NodeId) -> bool {
        self.members.iter().chain(&self.new_members).any(|member| member.node == node)
    }
}

impl State {
    pub(super) fn ballot(&self) -> Ballot {
        Ballot { generation: self.membership.generation, term: self.term }
    }

    pub(super) fn greeted(&self, node: NodeId, greeting: &Greeting) -> Result<Self> {
        let (major, own_major) = (greeting.pg_version / 10_000, self.pg_version / 10_000);
        require!(major == own_major, "the timeline is for PostgreSQL {own_major}, not {major}");
        let (size, own_size) = (greeting.segment_bytes, self.segment_bytes);
        require!(size == own_size, "the timeline has segments of {own_size} bytes, not {size}");
        greeting.membership.check()?;
        let mut next = self.clone();
        if greeting.system_id != 0 {
            next.system_id = greeting.system_id;
        }
        if greeting.membership.generation > self.membership.generation {
            let generation = greeting.membership.generation.0;
            require!(
                greeting.membership.includes(node),
                "node {} is not in generation {generation}",
                node.0
            );
            next.membership = greeting.membership.clone();
        }
        Ok(next)
    }

    fn check_generation(&self, ballot: Ballot) -> Result<()> {
        let (given, own) = (ballot.generation.0, self.membership.generation.0);
        require!(
            given == own,
            "the message is of generation {given}, and this acceptor is at {own}"
        );
        Ok(())
    }

    /// The state in the ballot's term, if that is higher. Only such a term gets a vote, so no term gets two.
    pub(super) fn raised_to(&self, ballot: Ballot) -> Result<Option<Self>> {
        self.check_generation(ballot)?;
        Ok((ballot.term > self.term).then(|| Self { term: ballot.term, ..self.clone() }))
    }

    pub(super) fn vote(&self, is_given: bool, flush: Lsn) -> Vote {
        Vote {
            ballot: self.ballot(),
            is_given,
            flush,
            horizon: self.horizon,
            history: self.history.up_to(flush),
            timeline_start: self.history.first_start(),
        }
    }

    /// Follows the leader of this acceptor's term. A leader of an older one is ignored.
    pub(super) fn following(
        &self,
        elected: &Elected,
        flush: Lsn,
    ) -> Result<Option<(Truncation, Self)>> {
        let Elected { ballot, stream_from, ref history } = *elected;
        if ballot.term != self.term {
            return Ok(None);
        }
        history.check(ballot.term)?;
        let common_end = history.common_end(&self.history.up_to(flush), flush)?;
        let point = common_end.unwrap_or(history.first_start());
        require!(point == stream_from, "the two WALs part at {point}, not at {stream_from}");
        let mut next = Self { history: history.clone(), ..self.clone() };
        if common_end.is_none() && self.commit == self.history.first_start() {
            (next.commit, next.horizon) = (point, point);
            return Ok(Some((Truncation::Restart(point), next)));
        }
        require!(
            common_end.is_some() && point >= self.commit,
            "following it from {point} would undo WAL that is committed up to {}",
            self.commit
        );
        Ok(Some((Truncation::After(point), next)))
    }

    /// `received` is where the WAL's bytes end. `leads` says that the sender's election was the last.
    pub(super) fn admit(
        &self,
        append: &Append<'_>,
        received: Lsn,
        leads: bool,
    ) -> Result<Admission> {
        let Append { ballot: Ballot { term, .. }, begin, .. } = *append;
        self.check_generation(append.ballot)?;
        if term < self.term {
            return Ok(Admission::Deposed);
        }
        require!(
            leads && term == self.history.last_term(),
            "an append of term {term} came on a connection that is not the one last elected"
        );
        if received == Lsn::ZERO && begin != received {
            return Ok(if append.wal.is_empty() { Admission::Write } else { Admission::Begin });
        }
        require!(
            begin <= received,
            "an append at {begin} leaves a gap in the WAL, which ends at {received}"
        );
        require!(
            begin == received,
            "an append at {begin} overlaps the WAL, which ends at {received}"
        );
        Ok(Admission::Write)
    }

    /// Takes in the positions of an admitted append. They may be saved later, unless this says
    /// that the commit position has just reached the term's start: a proposer waits for that.
    pub(super) fn advance(&mut self, commit: Lsn, horizon: Lsn, flush: Lsn) -> bool {
        let (before, term_start) = (self.commit, self.history.last_start());
        self.commit = self.commit.max(commit.min(flush));
        self.horizon = self.horizon.max(horizon);
        before < term_start && self.commit >= term_start
    }

    /// No acceptor needs the WAL before this from another, and no leader can take it back.
    pub(super) fn settled(&self) -> Lsn {
        self.commit.min(self.horizon)
    }
}
