//! `START_WAL_PUSH`: feeds a session from the wire, and decides when it flushes.

use std::time::Duration;

use super::connection::Connection;
use crate::acceptor::push::message::{Elected, Request, Version};
use crate::acceptor::push::{Session, TimelineId};
use crate::net::{COPY_DATA, Pace, Wire};
use crate::{Error, Lsn, Result};

/// The fields of an append, with room to spare.
const APPEND_OVERHEAD: usize = 128;

impl Connection<'_> {
    pub(super) fn push(
        &mut self,
        id: TimelineId,
        version: Version,
        may_create: bool,
    ) -> Result<()> {
        self.wire.begin_copy()?;
        self.wire.limit = Request::MAX_BYTES.max(self.most_wal + APPEND_OVERHEAD);
        let mut session = Session::new(self.acceptor, id, may_create);
        let outcome = self.converse_with(&mut session, id, version);
        // What came before the end is good WAL, and must not linger in a buffer.
        if session.owes_reply()
            && session.flush().is_ok()
            && matches!(outcome, Ok(()) | Err(Error::Disconnected))
        {
            self.reply(&mut session, version)?;
        }
        outcome
    }

    fn converse_with(
        &mut self,
        session: &mut Session,
        id: TimelineId,
        version: Version,
    ) -> Result<()> {
        let (mut pace, mut hurried) = (Pace::new(), Lsn::ZERO);
        while !session.is_deposed() {
            if !session.owes_reply() || self.wire.has_message() {
                match self.wire.expect(self.wire.timeout)? {
                    (COPY_DATA, body) => {
                        pace.received(body.len());
                        let request = Request::decode(version, body, self.most_wal)?;
                        session.handle(&request)?;
                        if let Request::Elected(Elected { ballot, stream_from, .. }) = request
                            && session.was_elected()
                        {
                            self.events.tell(format_args!(
                                "{id}: the leader of term {} streams from {stream_from}",
                                ballot.term
                            ));
                        }
                    }
                    (b'c' | b'f' | b'X', _) => return Ok(()),
                    (tag, _) => return Err(Wire::not_in_copy(tag)),
                }
            } else if self
                .wire
                .await_message(session.awaited().map_or(pace.linger(), |_| Duration::ZERO))?
            {
                // The input goes on, and nobody should wait for it to pause.
                let commit = session.awaited().filter(|end| *end > hurried && pace.is_bulk());
                let is_overdue = pace.is_overdue();
                if is_overdue || commit.is_some() {
                    session.flush_soon()?;
                    hurried = commit.unwrap_or(hurried);
                }
                if session.report(is_overdue)? || is_overdue {
                    pace.replied();
                }
            } else {
                let was_large = session.flush()? && pace.is_large();
                pace.flushed(was_large && self.wire.await_message(Duration::ZERO).unwrap_or(true));
            }
            self.reply(session, version)?;
        }
        self.events.tell(format_args!("{id}: a later term has deposed this proposer"));
        Ok(())
    }

    #[inline]
    fn reply(&mut self, session: &mut Session, version: Version) -> Result<()> {
        for reply in session.replies.drain(..) {
            self.wire.put(COPY_DATA, |out| reply.encode(version, out));
        }
        self.wire.send()
    }
}
