//! The bytes of the push protocol's messages.

use fewsync_disk::codec::Decoder;

use super::history::MAX_TERMS;
use super::message::*;
use super::{History, Id, Term, TimelineId};
use crate::error::require;
use crate::{Error, Lsn, Result};

pub(super) const MAX_MEMBERS: u32 = 32;
pub(super) const MAX_TEXT_BYTES: usize = 255;
const UUID: [u8; 16] = [0; 16];

/// The fields of hot standby feedback, of which there is none.
const NO_FEEDBACK: [u8; 24] = [0; 24];

impl Request<'_> {
    /// The longest but for an append, which is an election with the longest history.
    pub const MAX_BYTES: usize = 64 + 16 * MAX_TERMS;
}

pub(super) struct Input<'a>(pub(super) Decoder<'a>, pub(super) Version);

impl<'a> Input<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.take(len).ok_or_else(|| Error::Protocol("a message ends too soon".into()))
    }

    fn number(&mut self, len: usize) -> Result<u64> {
        let (bytes, mut wide) = (self.take(len)?, [0; 8]);
        Ok(if self.1 == Version::Two {
            wide[..len].copy_from_slice(bytes);
            u64::from_le_bytes(wide)
        } else {
            wide[8 - len..].copy_from_slice(bytes);
            u64::from_be_bytes(wide)
        })
    }

    /// Tags and flags.
    fn small(&mut self) -> Result<u64> {
        self.number(if self.1 == Version::Two { 8 } else { 1 })
    }

    fn u32(&mut self) -> Result<u32> {
        self.number(4).map(|number| number as u32)
    }

    fn lsn(&mut self) -> Result<Lsn> {
        self.number(8).map(Lsn::new)
    }

    fn term(&mut self) -> Result<Term> {
        self.number(8).map(Term)
    }

    fn skip_in_version_two(&mut self, len: usize) -> Result<()> {
        self.take(if self.1 == Version::Two { len } else { 0 }).map(drop)
    }

    fn ballot(&mut self) -> Result<Ballot> {
        let generation = Generation(if self.1 == Version::Two { 0 } else { self.u32()? });
        Ok(Ballot { generation, term: self.term()? })
    }

    fn text(&mut self) -> Result<&'a str> {
        let len = self.0.rest().iter().position(|byte| *byte == 0).unwrap_or(self.0.rest().len());
        require!(len <= MAX_TEXT_BYTES, "a name is longer than {MAX_TEXT_BYTES} bytes");
        str::from_utf8(&self.take(len + 1)?[..len])
            .map_err(|_| Error::Protocol("a name is not UTF-8".into()))
    }

    fn raw_id(&mut self) -> Result<Id> {
        self.take(16).map(|bytes| Id(std::array::from_fn(|at| bytes[at])))
    }

    fn history(&mut self) -> Result<History> {
        let count = self.u32()? as usize;
        require!(count <= MAX_TERMS, "a history of {count} terms is over the limit of {MAX_TERMS}");
        (0..count).map(|_| Ok((self.term()?, self.lsn()?))).collect::<Result<_>>().map(History)
    }

    fn members(&mut self) -> Result<Vec<Member>> {
        let count = self.u32()?;
        require!(
            count <= MAX_MEMBERS,
            "a set of {count} acceptors is over the limit of {MAX_MEMBERS}"
        );
        let member = |_| {
            Ok(Member {
                node: NodeId(self.number(8)?),
                host: self.text()?.into(),
                port: self.number(2)? as u16,
            })
        };
        (0..count).map(member).collect()
    }

    pub(super) fn membership(&mut self) -> Result<Membership> {
        Ok(Membership {
            generation: Generation(self.u32()?),
            members: self.members()?,
            new_members: self.members()?,
        })
    }

    fn greeting(&mut self) -> Result<Greeting> {
        if self.1 == Version::Three {
            return Ok(Greeting {
                id: TimelineId {
                    tenant: Id::parse(self.text()?)?,
                    timeline: Id::parse(self.text()?)?,
                },
                membership: self.membership()?,
                pg_version: self.u32()?,
                system_id: self.number(8)?,
                segment_bytes: self.u32()?,
            });
        }
        let version = self.u32()?;
        require!(
            version == 2,
            "the greeting is of protocol version {version}, and the session of version 2"
        );
        let (pg_version, _uuid, system_id) = (self.u32()?, self.take(16)?, self.number(8)?);
        let id = TimelineId { timeline: self.raw_id()?, tenant: self.raw_id()? };
        let (_pg_timeline, segment_bytes) = (self.u32()?, self.u32()?);
        Ok(Greeting { id, membership: Membership::default(), pg_version, system_id, segment_bytes })
    }

    fn append(&mut self, most: usize) -> Result<Append<'a>> {
        let ballot = self.ballot()?;
        self.skip_in_version_two(8)?;
        let (begin, end, commit, horizon) = (self.lsn()?, self.lsn()?, self.lsn()?, self.lsn()?);
        self.skip_in_version_two(UUID.len())?;
        require!(begin <= end, "an append ends at {end}, before its beginning at {begin}");
        require!(
            end - begin <= most as u64,
            "an append of {} bytes is over the limit of {most}",
            end - begin
        );
        Ok(Append { ballot, begin, commit, horizon, wal: self.take((end - begin) as usize)? })
    }
}

pub(super) struct Output<'a>(pub(super) &'a mut Vec<u8>, pub(super) Version);

impl Output<'_> {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn number(&mut self, number: u64, len: usize) -> &mut Self {
        match self.1 {
            Version::Two => self.bytes(&number.to_le_bytes()[..len]),
            Version::Three => self.bytes(&number.to_be_bytes()[8 - len..]),
        }
    }

    fn small(&mut self, small: u8) -> &mut Self {
        self.number(small.into(), if self.1 == Version::Two { 8 } else { 1 })
    }

    fn u32(&mut self, number: u32) -> &mut Self {
        self.number(number.into(), 4)
    }

    fn lsn(&mut self, at: Lsn) -> &mut Self {
        self.number(at.get(), 8)
    }

    fn in_version_two(&mut self, bytes: &[u8]) -> &mut Self {
        if self.1 == Version::Two { self.bytes(bytes) } else { self }
    }

    fn ballot(&mut self, ballot: Ballot) -> &mut Self {
        if self.1 == Version::Three {
            self.u32(ballot.generation.0);
        }
        self.number(ballot.term.0, 8)
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes()).bytes(&[0])
    }

    fn history(&mut self, history: &History) -> &mut Self {
        let counted = self.u32(history.0.len() as u32);
        history.0.iter().fold(counted, |out, (term, start)| out.number(term.0, 8).lsn(*start))
    }

    pub(super) fn membership(&mut self, membership: &Membership) -> &mut Self {
        self.u32(membership.generation.0);
        for set in [&membership.members, &membership.new_members] {
            self.u32(set.len() as u32);
            for member in set {
                self.number(member.node.0, 8).text(&member.host).number(member.port.into(), 2);
            }
        }
        self
    }

    fn greeting(&mut self, greeting: &Greeting) -> &mut Self {
        let Greeting { id, pg_version, system_id, .. } = *greeting;
        if self.1 == Version::Two {
            self.u32(2).u32(pg_version).bytes(&UUID).number(system_id, 8);
            self.bytes(&id.timeline.0).bytes(&id.tenant.0).u32(1);
        } else {
            self.text(&id.tenant.to_string()).text(&id.timeline.to_string());
            self.membership(&greeting.membership).u32(pg_version).number(system_id, 8);
        }
        self.u32(greeting.segment_bytes)
    }
}

fn unknown(tag: u64) -> Error {
    Error::Protocol(format!("a message has the unknown tag {tag:#x}"))
}

impl<'a> Request<'a> {
    /// Bytes after the last field are ignored. An append may carry `most_wal`.
    pub fn decode(version: Version, bytes: &'a [u8], most_wal: usize) -> Result<Self> {
        let mut input = Input(Decoder::new(bytes), version);
        let tag = input.small()?;
        Ok(match u8::try_from(tag) {
            Ok(b'a') => Self::Append(input.append(most_wal)?),
            Ok(b'g') => Self::Greeting(input.greeting()?),
            Ok(b'v') => Self::Vote(input.ballot()?),
            Ok(b'e') => Self::Elected(Elected {
                ballot: input.ballot()?,
                stream_from: input.lsn()?,
                history: input.history()?,
            }),
            _ => return Err(unknown(tag)),
        })
    }

    /// Adds its bytes to `out`.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let mut out = Output(out, version);
        match self {
            Self::Greeting(greeting) => out.small(b'g').greeting(greeting),
            Self::Vote(ballot) => out.small(b'v').ballot(*ballot).in_version_two(&UUID),
            Self::Elected(Elected { ballot, stream_from, history }) => {
                out.small(b'e').ballot(*ballot).lsn(*stream_from).history(history);
                out.in_version_two(&history.first_start().get().to_le_bytes())
            }
            Self::Append(Append { ballot, begin, commit, horizon, wal }) => {
                out.small(b'a').ballot(*ballot).in_version_two(&[0; 8]);
                out.lsn(*begin).lsn(*begin + wal.len() as u64).lsn(*commit).lsn(*horizon);
                out.in_version_two(&UUID).bytes(wal)
            }
        };
    }
}

impl Reply {
    /// Feedback from standbys and pageservers is ignored.
    pub fn decode(version: Version, bytes: &[u8]) -> Result<Self> {
        let mut input = Input(Decoder::new(bytes), version);
        let tag = input.small()?;
        Ok(match (u8::try_from(tag), version) {
            (Ok(b'a'), _) => Self::Progress {
                ballot: input.ballot()?,
                flush: input.lsn()?,
                commit: input.lsn()?,
            },
            (Ok(b'g'), Version::Two) => Self::Greeting {
                term: input.term()?,
                node: NodeId(input.number(8)?),
                membership: Membership::default(),
            },
            (Ok(b'g'), Version::Three) => Self::Greeting {
                node: NodeId(input.number(8)?),
                membership: input.membership()?,
                term: input.term()?,
            },
            (Ok(b'v'), _) => Self::Vote(Vote {
                ballot: input.ballot()?,
                is_given: input.small()? != 0,
                flush: input.lsn()?,
                horizon: input.lsn()?,
                history: input.history()?,
                timeline_start: if version == Version::Two { input.lsn()? } else { Lsn::ZERO },
            }),
            _ => return Err(unknown(tag)),
        })
    }

    /// Adds its bytes to `out`.
    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let mut out = Output(out, version);
        match self {
            Self::Greeting { node, term, .. } if version == Version::Two => {
                out.small(b'g').number(term.0, 8).number(node.0, 8)
            }
            Self::Greeting { node, membership, term } => {
                out.small(b'g').number(node.0, 8).membership(membership).number(term.0, 8)
            }
            Self::Vote(vote) => {
                out.small(b'v').ballot(vote.ballot).small(vote.is_given.into());
                out.lsn(vote.flush).lsn(vote.horizon).history(&vote.history);
                out.in_version_two(&vote.timeline_start.get().to_le_bytes())
            }
            Self::Progress { ballot, flush, commit } => {
                out.small(b'a').ballot(*ballot).lsn(*flush).lsn(*commit).bytes(&NO_FEEDBACK)
            }
        };
    }
}
