//! Messages over a [`Transport`], in memory that grows only with what has really come.

use std::io;
use std::time::{Duration, Instant};

use super::Transport;
use crate::error::require;
use crate::{Error, Result};

pub(crate) const COPY_DATA: u8 = b'd';

/// PostgreSQL's limit for a start-up packet. It serves for passwords and commands too.
const FIRST_LIMIT: usize = 10_000;

/// An idle connection has the small buffer, and a stream the large one.
const SMALL_BUFFER: usize = 512;
const LARGE_BUFFER: usize = 512 << 10;
const SHRINK_AFTER: Duration = Duration::from_secs(1);

/// A message that has begun must be whole within this, or within the timeout if that is shorter.
const MESSAGE_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Wire {
    transport: Box<dyn Transport>,
    input: Vec<u8>,
    /// The part of `input` that has come and was not yet given out.
    from: usize,
    to: usize,
    opened: Instant,
    last_large_read: Instant,
    /// How long it has waited for the rest of the next message.
    waited: Duration,
    output: Vec<u8>,
    /// The longest message that the peer may send.
    pub(crate) limit: usize,
    /// How long the peer may be silent, or take nothing.
    pub(crate) timeout: Duration,
}

impl Wire {
    pub(crate) fn new(transport: Box<dyn Transport>, timeout: Duration) -> Self {
        Self {
            transport,
            input: vec![0; SMALL_BUFFER],
            from: 0,
            to: 0,
            opened: Instant::now(),
            last_large_read: Instant::now(),
            waited: Duration::ZERO,
            output: Vec::new(),
            limit: FIRST_LIMIT,
            timeout,
        }
    }

    fn message_time(&self) -> Duration {
        MESSAGE_TIME.min(self.timeout)
    }

    pub(crate) fn silence(wait: Duration) -> Error {
        Error::Network(format!("the peer sent no message for {wait:?}"))
    }

    pub(crate) fn not_in_copy(tag: u8) -> Error {
        Error::Protocol(format!("the message {:?} is not part of a copy", tag as char))
    }

    /// The size of the next message, if its length has come. A start-up packet has no tag.
    fn next_size(&self, tag_bytes: usize) -> Result<Option<usize>> {
        let length = self.input[self.from..self.to].get(tag_bytes..).and_then(<[u8]>::first_chunk);
        let Some(length) = length.map(|length| u32::from_be_bytes(*length) as usize) else {
            return Ok(None);
        };
        require!(length >= 4, "a message's length cannot be {length}");
        require!(
            length - 4 <= self.limit,
            "a message of {length} bytes is over the limit of {}",
            self.limit
        );
        Ok(Some(tag_bytes + length))
    }

    /// Whether the next message has come whole, or at least far enough to be refused.
    pub(crate) fn has_message(&self) -> bool {
        self.next_size(1).map_or(true, |size| size.is_some_and(|size| size <= self.to - self.from))
    }

    /// Whether the next message is whole within `wait`.
    pub(crate) fn await_message(&mut self, wait: Duration) -> Result<bool> {
        self.await_size(1, wait).map(|size| size.is_some())
    }

    /// The next message's tag and body, or `None` if it does not come within `wait`.
    pub(crate) fn poll(&mut self, wait: Duration) -> Result<Option<(u8, &[u8])>> {
        Ok(self.take(1, wait)?.map(|message| (message[0], &message[5..])))
    }

    /// The next message, which must come within `wait`.
    pub(crate) fn expect(&mut self, wait: Duration) -> Result<(u8, &[u8])> {
        self.poll(wait)?.ok_or_else(|| Self::silence(wait))
    }

    /// A whole message of the start-up, all of which has the time of one.
    pub(super) fn in_startup(&mut self, tag_bytes: usize) -> Result<&[u8]> {
        let time = self.message_time();
        let message = self.take(tag_bytes, time.saturating_sub(self.opened.elapsed()))?;
        message.ok_or_else(|| Error::Network(format!("the peer did not start up within {time:?}")))
    }

    #[inline]
    fn take(&mut self, tag_bytes: usize, wait: Duration) -> Result<Option<&[u8]>> {
        let Some(size) = self.await_size(tag_bytes, wait)? else { return Ok(None) };
        (self.from, self.waited) = (self.from + size, Duration::ZERO);
        Ok(Some(&self.input[self.from - size..self.from]))
    }

    #[inline]
    fn await_size(&mut self, tag_bytes: usize, mut wait: Duration) -> Result<Option<usize>> {
        loop {
            let size = self.next_size(tag_bytes)?;
            if size.is_some_and(|size| size <= self.to - self.from) {
                return Ok(size);
            }
            let Some(spent) = self.fill(size.unwrap_or(0), wait)? else { return Ok(None) };
            wait = wait.saturating_sub(spent);
        }
    }

    /// Reads more of a message of `size`, and says how long that took.
    fn fill(&mut self, size: usize, wait: Duration) -> Result<Option<Duration>> {
        let (began, was_full, held) =
            (Instant::now(), self.to == self.input.len(), self.to - self.from);
        if self.from > 0 {
            self.input.copy_within(self.from..self.to, 0);
            (self.from, self.to) = (0, held);
        }
        if was_full {
            self.input.resize((4 * self.input.len()).min(size.max(LARGE_BUFFER)), 0);
        } else if held == 0
            && self.input.len() > SMALL_BUFFER
            && began - self.last_large_read > SHRINK_AFTER
        {
            self.input = vec![0; SMALL_BUFFER];
        }
        let patience =
            if held == 0 { Duration::MAX } else { self.message_time().saturating_sub(self.waited) };
        let read =
            self.transport.receive(&mut self.input[held..], wait.min(patience)).map_err(broken)?;
        let spent = began.elapsed();
        if held > 0 {
            self.waited += spent;
        }
        match read {
            Some(0) => Err(Error::Disconnected),
            Some(count) => {
                self.to += count;
                if count >= SMALL_BUFFER / 2 {
                    self.last_large_read = began + spent;
                }
                Ok(Some(spent))
            }
            None if wait < patience => Ok(None),
            None => Err(Error::Network(format!(
                "the peer left a message unfinished for {:?}",
                self.message_time()
            ))),
        }
    }

    /// Queues a message. A start-up packet has no tag.
    pub(crate) fn put(&mut self, tag: impl Into<Option<u8>>, body: impl FnOnce(&mut Vec<u8>)) {
        self.output.extend(tag.into());
        let at = self.output.len();
        self.output.extend([0; 4]);
        body(&mut self.output);
        let length = (self.output.len() - at) as u32;
        self.output[at..at + 4].copy_from_slice(&length.to_be_bytes());
    }

    /// The one byte that answers a request for TLS. Nothing unencrypted is read beyond it.
    pub(super) fn expect_byte(&mut self) -> Result<u8> {
        let mut byte = [0];
        match self.transport.receive(&mut byte, self.timeout).map_err(broken)? {
            Some(0) => Err(Error::Disconnected),
            read => read.map(|_| byte[0]).ok_or_else(|| Self::silence(self.timeout)),
        }
    }

    /// Shakes hands, and from then on encrypts. Gives the certificate that the peer showed.
    pub(super) fn encrypt(&mut self, connection: rustls::Connection) -> Result<Option<Vec<u8>>> {
        require!(self.from == self.to, "the peer sent unencrypted data after it asked for TLS");
        self.shake_hands(connection)
    }

    /// Whether the peer opens with a TLS handshake, as libpq does under `sslnegotiation=direct`.
    pub(super) fn opens_with_tls(&mut self) -> Result<bool> {
        const HANDSHAKE_RECORD: u8 = 0x16;
        let has_begun = self.fill(0, self.message_time())?.is_some();
        Ok(has_begun && self.input[self.from] == HANDSHAKE_RECORD)
    }

    /// What has come and was not yet given out belongs to the handshake.
    pub(super) fn shake_hands(
        &mut self,
        connection: rustls::Connection,
    ) -> Result<Option<Vec<u8>>> {
        let plain = std::mem::replace(&mut self.transport, Box::new(super::transport::Closed));
        let received = &self.input[std::mem::replace(&mut self.from, self.to)..self.to];
        let tls = super::Tls::shake_hands(plain, received, connection, self.message_time())?;
        let certificate = tls.peer_certificate();
        self.transport = Box::new(tls);
        Ok(certificate)
    }

    pub(super) fn put_byte(&mut self, byte: u8) {
        self.output.push(byte);
    }

    pub(crate) fn queued(&self) -> usize {
        self.output.len()
    }

    /// Sends what is queued.
    pub(crate) fn send(&mut self) -> Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        let sent = self.transport.send(&self.output, self.timeout);
        self.output.clear();
        sent.map_err(|cause| match cause.kind() {
            io::ErrorKind::TimedOut => {
                Error::Network(format!("the peer took nothing for {:?}", self.timeout))
            }
            _ => broken(cause),
        })
    }

    /// Sends the last words. Closing over unread input would reset the connection, and could lose them.
    pub(crate) fn hang_up(mut self) {
        const LAST_WORDS_TIME: Duration = Duration::from_secs(1);
        self.timeout = LAST_WORDS_TIME;
        let _ = self.send();
        self.transport.finish();
        let began = Instant::now();
        while let Some(left) = LAST_WORDS_TIME.checked_sub(began.elapsed())
            && let Ok(Some(1..)) = self.transport.receive(&mut self.input, left)
        {}
    }
}

fn broken(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Error::Disconnected,
        _ => Error::Network(format!("the connection failed: {cause}")),
    }
}
