//! What an acceptor remembers of a timeline, and its stored form.

use fewsync_disk::codec::{Decoder, put_varint};

use super::codec::{Input, Output};
use super::message::{Greeting, Membership, Version};
use super::{History, Id, Term, TimelineId};
use crate::Lsn;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) id: TimelineId,
    pub(crate) pg_version: u32,
    pub(crate) segment_bytes: u32,
    pub(crate) system_id: u64,
    pub(crate) membership: Membership,
    /// The highest term that it has voted for or heard of.
    pub(crate) term: Term,
    /// That of the last leader, whose WAL this acceptor's is a prefix of.
    pub(crate) history: History,
    pub(crate) commit: Lsn,
    /// Every acceptor has the WAL up to here.
    pub(crate) horizon: Lsn,
}

impl State {
    /// Of a timeline that has yet to take in `greeting`.
    pub(super) fn new(greeting: &Greeting) -> Self {
        Self {
            id: greeting.id,
            pg_version: greeting.pg_version,
            segment_bytes: greeting.segment_bytes,
            system_id: 0,
            membership: Membership::default(),
            term: Term(0),
            history: History::default(),
            commit: Lsn::ZERO,
            horizon: Lsn::ZERO,
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = [self.id.tenant.0, self.id.timeline.0].concat();
        out.extend([self.pg_version, self.segment_bytes].map(u32::to_le_bytes).as_flattened());
        let wide = [self.system_id, self.term.0, self.commit.get(), self.horizon.get()];
        out.extend(wide.map(u64::to_le_bytes).as_flattened());
        put_varint(&mut out, self.history.0.len() as u64);
        let mut before = (Term(0), Lsn::ZERO);
        for &(term, start) in &self.history.0 {
            put_varint(&mut out, term.0 - before.0.0);
            put_varint(&mut out, start - before.1);
            before = (term, start);
        }
        Output(&mut out, Version::Three).membership(&self.membership);
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut fields, mut before) = (Decoder::new(bytes), (Term(0), Lsn::ZERO));
        Some(Self {
            id: TimelineId { tenant: Id(fields.array()?), timeline: Id(fields.array()?) },
            pg_version: fields.u32()?,
            segment_bytes: fields.u32()?,
            system_id: fields.u64()?,
            term: Term(fields.u64()?),
            commit: Lsn::new(fields.u64()?),
            horizon: Lsn::new(fields.u64()?),
            history: History(fields.list(|fields| {
                before =
                    (Term(before.0.0.checked_add(fields.varint()?)?), before.1 + fields.varint()?);
                Some(before)
            })?),
            membership: Input(fields, Version::Three).membership().ok()?,
        })
    }
}
