//! Tells other processes how much of a hosted log is durable.
//!
//! The writer holds a read lock on the directory whose length is that position. So publishing costs
//! one system call and no write, and the position vanishes with the writer.

use std::path::Path;

use fewsync_disk::{RangeLocks, Result};

use crate::state::Shared;
use crate::{LogOptions, Position};

/// The lock covers this byte and one more for each durable one. Those before it are the host's.
const FIRST_BYTE: u64 = 4096;

#[derive(Debug)]
pub(crate) struct Publisher(RangeLocks);

impl Publisher {
    /// Publishes the end of a log that has been recovered, before anything is appended.
    pub(crate) fn start(dir: &Path, options: &LogOptions, end: Position) -> Result<Option<Self>> {
        if options.host.is_none() || options.read_only {
            return Ok(None);
        }
        let Some(locks) = options.volume.range_locks(dir)? else { return Ok(None) };
        let publisher = Self(locks);
        publisher.publish(end)?;
        Ok(Some(publisher))
    }

    fn publish(&self, durable: Position) -> Result<()> {
        self.0.lock(FIRST_BYTE..(FIRST_BYTE + 1).saturating_add(durable.get()))
    }
}

impl Shared {
    /// Comes after a sync, and before any commit that it covers is acknowledged. Those commits are
    /// durable even if this fails; other processes then see them only after the next sync.
    pub(crate) fn publish(&self, durable: Position) {
        let published = self.publisher.lock().as_ref().map(|it| it.publish(durable));
        if let Some(Err(error)) = published {
            self.errors.note(&error);
        }
    }
}

/// How much of the log in the directory of `locks` is durable, if a writer has it open.
pub fn published_end(locks: &RangeLocks) -> Result<Option<Position>> {
    let lock = locks.find(FIRST_BYTE..FIRST_BYTE + 1)?;
    Ok(lock.map(|lock| Position::new(lock.end - (FIRST_BYTE + 1))))
}
