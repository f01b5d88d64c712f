//! A server's side of `START_REPLICATION`: sends WAL, and follows its end.

use std::time::{Duration, Instant};

use super::{COPY_DATA, Wire, timestamp};
use crate::{Error, Lsn, Result};

/// A multiple of every page size, so that a message ends with a page or with a record.
const MESSAGE_BYTES: u64 = 128 << 10;
const KEEPALIVE_PERIOD: Duration = Duration::from_secs(1);

/// How soon it notices the reader's messages while there is no WAL to send.
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// Where a status update has its flush position, and says whether it wants a reply.
const FLUSH_FIELD: usize = 9;
const REPLY_FLAG: usize = 33;

/// What a [`Feed`] has.
pub(crate) enum Fed {
    /// The bytes from `start`, which may be none. The WAL goes on to `limit`.
    Wal { start: Lsn, limit: Lsn },
    /// The timeline is over.
    End,
}

pub(crate) trait Feed {
    /// Puts the next WAL in `out`, which is empty, if some comes within `wait`.
    fn next(&mut self, wait: Duration, out: &mut Vec<u8>) -> Result<Fed>;

    /// The reader has made the WAL durable up to here.
    fn flushed(&mut self, _position: Lsn) {}

    /// Whether the reader may take WAL without ever answering.
    fn may_be_mute(&self) -> bool {
        false
    }
}

/// Which side ended a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamEnd {
    Reader,
    Feed,
}

impl Wire {
    /// Returns once both sides have left the copy.
    pub(crate) fn stream(&mut self, feed: &mut dyn Feed) -> Result<StreamEnd> {
        self.begin_copy()?;
        let (mut wal, mut last_keepalive) = (Vec::new(), Instant::now());
        // Silence counts from a question, so that a stall on this side is not the reader's fault.
        let mut unanswered_since: Option<Instant> = None;
        loop {
            let mut owes_reply = false;
            while self.await_message(Duration::ZERO)? {
                let Some(asks) = self.hear_reader(feed)? else {
                    self.put(b'c', |_| {});
                    return Ok(StreamEnd::Reader);
                };
                (owes_reply, unanswered_since) = (owes_reply || asks, None);
            }
            if unanswered_since.is_some_and(|asked| asked.elapsed() > self.timeout) {
                return Err(Self::silence(self.timeout));
            }
            wal.clear();
            let Fed::Wal { start, limit } =
                feed.next(if owes_reply { Duration::ZERO } else { POLL_PERIOD }, &mut wal)?
            else {
                self.put(b'c', |_| {});
                self.send()?;
                while self.hear_reader(feed)?.is_some() {}
                return Ok(StreamEnd::Feed);
            };
            self.send_wal(start, limit, &wal)?;
            if !wal.is_empty() && feed.may_be_mute() {
                unanswered_since = None;
            }
            // Sends succeed long after a reader has gone, so it is asked while WAL flows too.
            if owes_reply || last_keepalive.elapsed() >= KEEPALIVE_PERIOD.min(self.timeout / 2) {
                let fields = [limit.get(), timestamp()].map(u64::to_be_bytes);
                self.put(COPY_DATA, |out| {
                    out.extend([b"k", fields.as_flattened(), &[u8::from(!owes_reply)]].concat())
                });
                self.send()?;
                last_keepalive = Instant::now();
                unanswered_since = unanswered_since.or((!owes_reply).then_some(last_keepalive));
            }
        }
    }

    /// Says whether the reader's next message asks for a reply, or gives `None` if it leaves the copy.
    fn hear_reader(&mut self, feed: &mut dyn Feed) -> Result<Option<bool>> {
        match self.expect(self.timeout)? {
            (COPY_DATA, body @ [b'r', ..]) if body.len() > REPLY_FLAG => {
                feed.flushed(Lsn::new(u64::from_be_bytes(std::array::from_fn(|at| {
                    body[FLUSH_FIELD + at]
                }))));
                Ok(Some(body[REPLY_FLAG] != 0))
            }
            (COPY_DATA, _) => Ok(Some(false)),
            (b'c' | b'f', _) => Ok(None),
            (b'X', _) => Err(Error::Disconnected),
            (tag, _) => Err(Self::not_in_copy(tag)),
        }
    }

    fn send_wal(&mut self, mut start: Lsn, limit: Lsn, mut wal: &[u8]) -> Result<()> {
        while !wal.is_empty() {
            let room = MESSAGE_BYTES - start.offset_in(MESSAGE_BYTES);
            let (now, later) = wal.split_at(wal.len().min(room as usize));
            self.put(COPY_DATA, |out| {
                out.push(b'w');
                out.extend(
                    [start.get(), limit.get(), timestamp()].map(u64::to_be_bytes).as_flattened(),
                );
                out.extend_from_slice(now);
            });
            self.send()?;
            (start, wal) = (start + now.len() as u64, later);
        }
        Ok(())
    }
}
