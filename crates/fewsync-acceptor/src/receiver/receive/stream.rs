//! Takes in a stream of WAL, and decides when to flush and to report.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::session::Session;
use crate::error::require;
use crate::net::{COPY_DATA, Client, Pace, Wire};
use crate::receiver::directory::WalDir;
use crate::receiver::protection::StreamInfo;
use crate::{Error, Lsn, Result};

/// How often an idle stream looks at its clocks.
const TICK: Duration = Duration::from_millis(100);

/// The server takes a standby for synchronous only at a report that comes once it has caught up.
const EAGER_TIME: Duration = Duration::from_secs(2);

/// How long it waits for WAL that the server has said is coming, before it flushes what it has.
const EXPECTED_WAIT: Duration = Duration::from_millis(100);

/// This far behind, the syncs of full segments are the quickest way to the commits that wait.
const FAR_BEHIND_BYTES: u64 = 16 << 20;
const CATCH_UP_DELAY: Duration = Duration::from_secs(1);

/// With more than this still to come, the store writes on another thread anyway.
const LARGE_REST_BYTES: std::ops::Range<u64> = 128 << 10..2 << 20;
const WRITE_AHEAD_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// The receiver has stopped, or reached its end.
    Finished,
    /// The timeline is over.
    LookAgain,
}

/// Makes the store, given the first WAL.
type Prepare<'a> = &'a mut dyn FnMut(&mut WalDir, &[u8]) -> Result<()>;

struct Progress {
    received: Lsn,
    /// Stored bytes that the server has yet to repeat.
    overlap: VecDeque<u8>,
    reported: Lsn,
    /// The commit that a flush was last begun for.
    hurried: Lsn,
    server_end: Lsn,
    has_caught_up: bool,
    is_flushed: bool,
    pace: Pace,
    began: Instant,
    last_heard: Instant,
    last_report: Instant,
    has_asked: bool,
}

impl Progress {
    fn is_far_behind(&self) -> bool {
        !self.has_caught_up || self.server_end - self.received > FAR_BEHIND_BYTES
    }
}

fn diverged(cause: &str) -> Error {
    Error::Refused(format!("the server's WAL does not go on from what is stored here: {cause}"))
}

fn position(body: &[u8], at: usize) -> Lsn {
    Lsn::new(u64::from_be_bytes(std::array::from_fn(|index| body[at + index])))
}

impl Session<'_> {
    pub(super) fn stream(
        &mut self,
        from: Lsn,
        overlap: VecDeque<u8>,
        prepare: Prepare<'_>,
    ) -> Result<Ending> {
        let (dialer, now) = (self.dialer, Instant::now());
        let mut progress = Progress {
            received: from,
            overlap,
            reported: Lsn::ZERO,
            hurried: Lsn::ZERO,
            server_end: from,
            has_caught_up: false,
            is_flushed: true,
            pace: Pace::new(),
            began: now,
            last_heard: now,
            last_report: now,
            has_asked: false,
        };
        self.flush(&mut progress, false)?;
        let from = from + progress.overlap.len() as u64;
        self.options.events.tell(format_args!(
            "streaming from {dialer} at {from}, as {:?}",
            dialer.application_name()
        ));
        let client = &self.primary.0;
        let stream = StreamInfo {
            host: dialer.to_string(),
            application_name: client
                .parameter("application_name")
                .unwrap_or(dialer.application_name())
                .into(),
            sender_pid: client.pid,
            is_from_standby: client.is_standby(),
            reports_apply: self.options.reports_apply,
        };
        self.metrics.set_streaming(from, stream);
        let outcome = self.follow(&mut progress, prepare);
        if self.stopper.is_stopped()
            && matches!(outcome, Ok(Ending::Finished) | Err(Error::Network(_)))
        {
            // Commits that are durable here need not wait for the next receiver.
            let _ = self.flush(&mut progress, false);
        }
        outcome
    }

    fn follow(&mut self, progress: &mut Progress, prepare: Prepare<'_>) -> Result<Ending> {
        while self.options.end.is_none_or(|end| progress.reported < end) {
            if self.primary.0.wire.has_message() {
                if !self.take_message(progress, prepare)? {
                    return Ok(Ending::LookAgain);
                }
            } else if self.stopper.is_stopped() {
                break;
            } else if progress.is_flushed
                && let Some(host) = self.metrics.take_better_host()
            {
                return Err(Error::Network(format!("{host} is the primary to stream from")));
            } else if progress.is_flushed {
                self.idle(progress)?;
            } else {
                self.flush_or_read_on(progress)?;
            }
        }
        Ok(Ending::Finished)
    }

    /// Says whether the stream goes on.
    fn take_message(&mut self, progress: &mut Progress, prepare: Prepare<'_>) -> Result<bool> {
        let was_caught_up = progress.has_caught_up;
        match self.primary.0.wire.expect(Duration::ZERO)? {
            (COPY_DATA, body @ [b'w', ..]) if body.len() >= 25 => {
                let (start, wal) = (position(body, 1), &body[25..]);
                require!(
                    start == progress.received,
                    "the server sent WAL at {start}, where {} was due",
                    progress.received
                );
                let (end, server_end) = (start + wal.len() as u64, position(body, 9));
                self.metrics.set_positions(end, server_end);
                if self.wal_dir.received().is_none() {
                    prepare(self.wal_dir, wal)?;
                }
                let (repeated, new) = wal.split_at(wal.len().min(progress.overlap.len()));
                if !progress.overlap.iter().take(repeated.len()).eq(repeated) {
                    return Err(diverged(&format!("it differs just after {start}")));
                }
                progress.overlap.drain(..repeated.len());
                self.wal_dir.append(new).map_err(|error| {
                    if let Error::Protocol(cause) = &error { diverged(cause) } else { error }
                })?;
                (progress.received, progress.server_end) = (end, server_end);
                progress.has_caught_up |= progress.received >= progress.server_end;
                progress.is_flushed = false;
                // The rest of a large commit is on its way, and need not wait for this part's write.
                if LARGE_REST_BYTES.contains(&(server_end - end)) {
                    self.wal_dir.write_ahead(WRITE_AHEAD_BYTES)?;
                }
                progress.pace.received(wal.len());
            }
            (COPY_DATA, body @ [b'k', ..]) if body.len() >= 18 => {
                progress.has_caught_up |=
                    progress.is_flushed && progress.received >= position(body, 1);
                if body[17] != 0 {
                    self.flush(progress, true)?;
                }
            }
            (b'c', _) => {
                self.flush(progress, false)?;
                self.primary.0.wire.put(b'c', |_| {});
                return self
                    .primary
                    .0
                    .wire
                    .send()
                    .and_then(|()| self.primary.0.read_result())
                    .map(|_| false);
            }
            (b'C', _) => return Err(Error::Network("the server has shut down".into())),
            (b'N' | b'S', _) => {}
            (tag, body) => {
                let error = Client::unexpected(tag, body);
                // After an error that is not fatal, the server goes on to take commands.
                if tag == b'E' {
                    let _ = self.primary.0.read_result();
                }
                return Err(error);
            }
        }
        if progress.has_caught_up && !was_caught_up {
            self.metrics.set_caught_up();
        }
        (progress.last_heard, progress.has_asked) = (Instant::now(), false);
        Ok(true)
    }

    fn flush_or_read_on(&mut self, progress: &mut Progress) -> Result<()> {
        let commit = Some(self.wal_dir.last_commit())
            .filter(|end| *end > progress.reported && !progress.is_far_behind());
        let is_at_end = self.options.end.is_some_and(|end| end <= progress.received);
        let wait = match commit {
            Some(_) => Duration::ZERO,
            None if progress.received < progress.server_end => EXPECTED_WAIT,
            None => progress.pace.linger(),
        };
        if is_at_end || !self.primary.0.wire.await_message(wait)? {
            return self.flush(progress, false);
        }
        // The input goes on, and nobody should wait for it to pause.
        let commit = commit.filter(|end| *end > progress.hurried && progress.pace.is_bulk());
        let is_overdue = if progress.has_caught_up {
            progress.pace.is_overdue()
        } else {
            progress.last_report.elapsed() >= CATCH_UP_DELAY
        };
        if is_overdue || commit.is_some() {
            self.wal_dir.flush_soon()?;
            progress.hurried = commit.unwrap_or(progress.hurried);
        }
        let durable = self.wal_dir.acknowledgeable()?;
        if durable > progress.reported || is_overdue {
            self.report(progress, durable, false)
        } else {
            Ok(())
        }
    }

    /// With `every_byte`, for a server that may be waiting to shut down, an unfinished record counts too.
    fn flush(&mut self, progress: &mut Progress, every_byte: bool) -> Result<()> {
        let began = Instant::now();
        let durable = match self.wal_dir.received() {
            None => progress.received,
            Some(_) if every_byte && progress.reported < progress.received => {
                self.wal_dir.flush_unfinished()?
            }
            Some(_) => self.wal_dir.flush()?,
        };
        if !std::mem::replace(&mut progress.is_flushed, true) {
            self.metrics.time_flush(began.elapsed());
        }
        progress.pace.flushed(false);
        self.report(progress, durable, false)
    }

    fn report(&mut self, progress: &mut Progress, durable: Lsn, wants_reply: bool) -> Result<()> {
        let durable = if progress.overlap.is_empty() { durable } else { Lsn::ZERO };
        (progress.reported, progress.last_report) =
            (progress.reported.max(durable), Instant::now());
        progress.pace.replied();
        let applied = if self.options.reports_apply { progress.reported } else { Lsn::ZERO };
        self.primary.0.report(progress.reported, applied, wants_reply)?;
        self.wal_dir.shared().announce();
        Ok(())
    }

    fn idle(&mut self, progress: &mut Progress) -> Result<()> {
        let (timeout, interval) = (self.options.timeout, self.options.status_interval);
        if self.primary.0.wire.await_message(TICK.min(timeout / 4))? {
            return Ok(());
        }
        // An idle server says nothing, so only one that does not answer is taken for dead.
        let silence = progress.last_heard.elapsed();
        if silence >= timeout && progress.has_asked {
            return Err(Wire::silence(timeout));
        }
        // With no WAL to send, the server says where its WAL ends only when it is asked.
        let wants_answer = silence >= timeout / 2 || !progress.has_caught_up;
        let asks = wants_answer && !std::mem::replace(&mut progress.has_asked, true);
        let is_due = progress.began.elapsed() < EAGER_TIME
            || (!interval.is_zero() && progress.last_report.elapsed() >= interval);
        if self.wal_dir.received().is_some() {
            // This finds a failure of the store's other threads.
            self.wal_dir.acknowledgeable()?;
        }
        if asks || is_due { self.report(progress, Lsn::ZERO, asks) } else { Ok(()) }
    }
}
