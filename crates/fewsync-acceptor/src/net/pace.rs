//! When to flush a stream that holds both bulk loads and small commits.

use std::time::{Duration, Instant};

/// With less than this unflushed, a pause in the input is never waited out.
const BULK_BYTES: u64 = 256 << 10;

/// With this much it always is, since nobody seems to be waiting.
const STREAM_BYTES: u64 = 4 << 20;

const LINGER_PER_MIB: Duration = Duration::from_micros(500);
const LONGEST_LINGER: Duration = Duration::from_millis(10);

/// Input that never pauses is flushed at least this often.
const LONGEST_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Pace {
    /// Since the last flush that a pause caused.
    unflushed: u64,
    /// More had come by the end of that flush, so the sender did not wait for it.
    runs_ahead: bool,
    /// Since when the sender has had reason to expect a reply.
    waiting_since: Option<Instant>,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self { unflushed: 0, runs_ahead: false, waiting_since: None }
    }

    pub(crate) fn received(&mut self, bytes: usize) {
        self.unflushed += bytes as u64;
    }

    /// Whether it is worth a call to learn if the sender runs ahead.
    pub(crate) fn is_large(&self) -> bool {
        self.unflushed >= BULK_BYTES / 8
    }

    pub(crate) fn is_bulk(&self) -> bool {
        self.unflushed >= BULK_BYTES
    }

    /// How long to wait for more input before flushing.
    pub(crate) fn linger(&self) -> Duration {
        if self.unflushed < if self.runs_ahead { BULK_BYTES } else { STREAM_BYTES } {
            return Duration::ZERO;
        }
        (LINGER_PER_MIB * (1 + (self.unflushed >> 20).min(1000) as u32)).min(LONGEST_LINGER)
    }

    pub(crate) fn flushed(&mut self, runs_ahead: bool) {
        *self = Self { runs_ahead, ..Self::new() };
    }

    pub(crate) fn replied(&mut self) {
        self.waiting_since = None;
    }

    /// Whether the sender has gone without a reply for too long.
    pub(crate) fn is_overdue(&mut self) -> bool {
        self.waiting_since.get_or_insert_with(Instant::now).elapsed() >= LONGEST_DELAY
    }
}
