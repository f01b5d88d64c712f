//! Files for the segments to come.
//!
//! A spare's name is durable before any WAL goes into it, and one sync of the directory serves a
//! batch. So a segment costs no sync but that of its own bytes.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::{Access, Result, SyncSite};

use super::folder::SPARE;
use super::state::Shared;
use super::writer::Tail;
use crate::Lsn;

/// New spares are empty files, and so cost no space.
const BATCH: usize = 32;

/// A store that has written less since it rested gets one spare at a time, and sparse files.
const BUSY_BYTES: u64 = 256 << 10;

const MAX_REUSED_BYTES: u64 = 256 << 20;
const REST_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(super) struct Spare {
    number: u64,
    /// It was a segment, so its blocks are written.
    is_reused: bool,
}

impl Spare {
    fn next(count: &mut u64, is_reused: bool) -> Self {
        *count += 1;
        Self { number: *count, is_reused }
    }

    fn name(self) -> String {
        format!("{SPARE}{}", self.number)
    }
}

impl Shared {
    pub(super) fn begin_segment(&self, segment: Lsn) -> Result<Tail> {
        let (spare, is_busy) = loop {
            let mut state = self.state.lock();
            if let Some(spare) = state.spares.pop() {
                break (spare, state.busy_bytes >= BUSY_BYTES);
            }
            drop(state);
            self.make_spares()?;
        };
        let (size, partial) = (self.folder.layout.segment_bytes, self.folder.partial_name(segment));
        self.folder.rename(&spare.name(), &partial)?;
        let file = self.folder.open(&partial, Access::Write)?;
        if is_busy || spare.is_reused { file.reserve(size) } else { file.truncate(size) }?;
        Ok(Tail { file: Arc::new(file), written: segment + if spare.is_reused { size } else { 0 } })
    }

    /// Does nothing if there is a spare.
    pub(super) fn make_spares(&self) -> Result<()> {
        let mut count = self.naming.lock();
        let wanted = match &*self.state.lock() {
            state if !state.spares.is_empty() => return Ok(()),
            state => {
                state.check().map(|()| if state.busy_bytes >= BUSY_BYTES { BATCH } else { 1 })?
            }
        };
        let mut made = Vec::new();
        while made.len() < wanted {
            let spare = Spare::next(&mut count, false);
            match self.folder.open(&spare.name(), Access::CreateNew) {
                Ok(_) => made.push(spare),
                Err(error) if made.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        self.add_spares(made)
    }

    fn add_spares(&self, spares: Vec<Spare>) -> Result<()> {
        if !spares.is_empty() {
            self.folder.sync_names(SyncSite("wal.spares")).map_err(|error| self.fail(error))?;
            self.state.lock().spares.extend(spares);
        }
        Ok(())
    }

    /// Reuses or removes segments that lie before the store's durable start.
    pub(super) fn retire(&self, segments: impl Iterator<Item = Lsn>) -> Result<()> {
        let mut count = self.naming.lock();
        let state = self.state.lock();
        let most = (MAX_REUSED_BYTES / self.folder.layout.segment_bytes).max(1) as usize;
        let held = state.spares.iter().filter(|spare| spare.is_reused).count();
        let wanted = if state.busy_bytes > 0 { most.saturating_sub(held) } else { 0 };
        drop(state);
        let mut reused = Vec::new();
        for name in segments.map(|segment| self.folder.final_name(segment)) {
            let retired = if reused.len() < wanted {
                let spare = Spare::next(&mut count, true);
                self.folder.rename(&name, &spare.name()).map(|()| reused.push(spare))
            } else {
                self.folder.remove(&name)
            };
            match retired {
                Err(error) if error.kind() != fewsync_disk::ErrorKind::NotFound => {
                    return Err(self.fail(error));
                }
                _ => {}
            }
        }
        self.add_spares(reused)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.state.lock().last_write.elapsed() >= REST_AFTER
    }

    /// Gives up the spares.
    pub(crate) fn rest(&self) -> Result<()> {
        let _naming = self.naming.lock();
        let mut state = self.state.lock();
        state.check()?;
        state.busy_bytes = 0;
        let spares = std::mem::take(&mut state.spares);
        drop(state);
        spares.iter().try_for_each(|spare| self.folder.remove(&spare.name()))
    }
}
