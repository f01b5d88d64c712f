//! Keeps a backup from taking the disk away from a writer in another process.

use std::time::{Duration, Instant};

use fewsync_disk::sync::now;
use fewsync_log::Position;

use crate::Result;
use crate::engine::Engine;

/// The backup rests this many times as long as it has worked. So even a writer that gets nothing
/// done meanwhile keeps three quarters of its time.
const REST_FACTOR: u32 = 3;

/// Shorter stretches of work are added up.
const MIN_WORK: Duration = Duration::from_millis(5);

/// A writer that has commits syncs at least once a second, so one that has not for this long is idle.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Pace<'a> {
    engine: &'a Engine,
    /// The writer's durable position, and when it was last seen to move.
    seen: Position,
    moved_at: Option<Instant>,
    worked: Duration,
}

impl<'a> Pace<'a> {
    pub(super) fn new(engine: &'a Engine) -> Self {
        Self { engine, seen: engine.log().stats().end, moved_at: None, worked: Duration::ZERO }
    }

    /// Does `work`, which uses the disk, and then rests if another process is committing.
    pub(super) fn run<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let began = now();
        let done = work()?;
        self.worked += now() - began;
        if self.worked >= MIN_WORK {
            let worked = std::mem::take(&mut self.worked);
            if self.is_writer_busy()? {
                std::thread::sleep(worked * REST_FACTOR);
            }
        }
        Ok(done)
    }

    fn is_writer_busy(&mut self) -> Result<bool> {
        let Some(end) = self.engine.other_writers_end()? else { return Ok(false) };
        if end > self.seen {
            (self.seen, self.moved_at) = (end, Some(now()));
        }
        Ok(self.moved_at.is_some_and(|moved_at| now() - moved_at < IDLE_AFTER))
    }
}
