//! `START_REPLICATION`: sends stored WAL, and follows its end.

use std::time::{Duration, Instant};

use super::connection::Connection;
use crate::net::{COPY_DATA, Wire, timestamp};
use crate::push::{Term, Timeline};
use crate::store::Reader;
use crate::{Error, Lsn, Result};

/// A multiple of every page size, so that a message ends with a page or with a record.
const MESSAGE_BYTES: u64 = 128 << 10;
const KEEPALIVE_PERIOD: Duration = Duration::from_secs(1);

/// How soon it notices the reader's messages while there is no WAL to send.
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// Where a status update says whether it wants a reply.
const REPLY_FLAG: usize = 33;

impl Connection<'_> {
    /// Sends committed WAL, or with a `term` all durable WAL for as long as that term lasts.
    pub(super) fn stream(
        &mut self,
        timeline: &Timeline,
        from: Lsn,
        term: Option<Term>,
    ) -> Result<&'static str> {
        let mut reader = Reader::new(&timeline.wal, from, term.is_some())?;
        timeline.readable(term, from, Duration::ZERO)?;
        self.wire.begin_copy()?;
        let (mut wal, mut last_sent, mut last_heard) = (Vec::new(), Instant::now(), Instant::now());
        loop {
            let mut owes_reply = false;
            while let Some(message) = self.wire.poll(Duration::ZERO)? {
                match message {
                    (COPY_DATA, body) => {
                        owes_reply |=
                            body.first() == Some(&b'r') && body.get(REPLY_FLAG) == Some(&1)
                    }
                    (b'c' | b'f', _) => {
                        self.wire.put(b'c', |_| {});
                        self.wire.put_complete("START_STREAMING");
                        return Ok("START_REPLICATION");
                    }
                    (b'X', _) => return Err(Error::Disconnected),
                    (tag, _) => return Err(Wire::not_in_copy(tag)),
                }
                last_heard = Instant::now();
            }
            let (start, wait) =
                (reader.position(), if owes_reply { Duration::ZERO } else { POLL_PERIOD });
            let limit = timeline.readable(term, start, wait)?;
            if start < limit {
                reader.read(limit, &mut wal)?;
                timeline.readable(term, start, Duration::ZERO)?;
                self.send_wal(start, limit, &wal)?;
                (last_sent, last_heard) = (Instant::now(), Instant::now());
            } else if last_heard.elapsed() > self.wire.timeout {
                return Err(Wire::silence(self.wire.timeout));
            }
            if owes_reply || last_sent.elapsed() >= KEEPALIVE_PERIOD.min(self.wire.timeout / 2) {
                let fields = [limit.get(), timestamp()].map(u64::to_be_bytes);
                self.wire.put(COPY_DATA, |out| {
                    out.extend([b"k", fields.as_flattened(), &[u8::from(!owes_reply)]].concat())
                });
                self.wire.send()?;
                last_sent = Instant::now();
            }
        }
    }

    fn send_wal(&mut self, mut start: Lsn, limit: Lsn, mut wal: &[u8]) -> Result<()> {
        while !wal.is_empty() {
            let room = MESSAGE_BYTES - start.offset_in(MESSAGE_BYTES);
            let (now, later) = wal.split_at(wal.len().min(room as usize));
            self.wire.put(COPY_DATA, |out| {
                out.push(b'w');
                out.extend(
                    [start.get(), limit.get(), timestamp()].map(u64::to_be_bytes).as_flattened(),
                );
                out.extend_from_slice(now);
            });
            self.wire.send()?;
            (start, wal) = (start + now.len() as u64, later);
        }
        Ok(())
    }
}
