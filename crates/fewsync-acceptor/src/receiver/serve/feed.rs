//! The WAL of one timeline, from whichever files hold it.

use std::time::Duration;

use super::slots::Held;
use crate::net::{Fed, Feed};
use crate::receiver::directory::SharedDir;
use crate::store::copy::Cursor;
use crate::wal::Tli;
use crate::{Lsn, Result};

pub(super) struct DirectoryFeed<'a> {
    shared: &'a SharedDir,
    timeline: Tli,
    position: Lsn,
    /// With the timeline whose files it reads.
    cursor: Option<(Tli, Cursor)>,
    slot: Option<Held<'a>>,
}

impl<'a> DirectoryFeed<'a> {
    pub(super) fn new(
        shared: &'a SharedDir,
        timeline: Tli,
        position: Lsn,
        slot: Option<Held<'a>>,
    ) -> Self {
        Self { shared, timeline, position, cursor: None, slot }
    }
}

impl Feed for DirectoryFeed<'_> {
    fn next(&mut self, wait: Duration, out: &mut Vec<u8>) -> Result<Fed> {
        let start = self.position;
        let files = self
            .shared
            .files_of(self.shared.catalog_beyond(start, wait).ok_or_else(SharedDir::no_wal_yet)?);
        let (catalog, removed) =
            (&files.catalog, |oldest| files.folder(self.timeline).removed(start, oldest).into());
        let limit = match catalog.lineage.fork_from(self.timeline) {
            Some((fork, _)) if start < fork => fork,
            None if self.timeline == catalog.lineage.timeline => catalog.end(),
            _ => return Ok(Fed::End),
        };
        if start >= limit {
            return Ok(Fed::Wal { start, limit: start });
        }
        // The current timeline repeats the last of its parent's WAL, so its files may serve too.
        let Some(held) = catalog.holding(catalog.lineage.timeline, start) else {
            return Err(removed(
                catalog
                    .stretches
                    .iter()
                    .map(|held| held.wal.start)
                    .filter(|next| *next > start)
                    .min()
                    .unwrap_or(limit),
            ));
        };
        let kept = self.cursor.take().filter(|(timeline, _)| *timeline == held.tli());
        let (_, cursor) = self.cursor.insert(kept.unwrap_or_else(|| {
            (held.tli(), Cursor::new(files.scanner(held.tli()), held.wal.start, start))
        }));
        let read = cursor.read(limit.min(held.wal.end)).map(|bytes| out.extend_from_slice(bytes));
        // The file may have been reused meanwhile.
        match self.shared.files()?.catalog.start() {
            oldest if oldest > start => return Err(removed(oldest)),
            _ => read?,
        }
        self.position = cursor.position();
        Ok(Fed::Wal { start, limit })
    }

    fn flushed(&mut self, position: Lsn) {
        self.slot.iter().filter(|_| position > Lsn::ZERO).for_each(|slot| slot.advance(position));
    }
}
