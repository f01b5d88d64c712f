//! Reads the WAL of a store that is in use, and checks it on the way.

use std::sync::Arc;

use fewsync_disk::{Error, ErrorKind, Result};

use super::copy::Cursor;
use super::scan::Scanner;
use super::state::Shared;
use crate::Lsn;

pub(crate) struct Reader {
    shared: Arc<Shared>,
    cursor: Cursor,
    cuts: u64,
    /// Whether it reads WAL that a cut might take back.
    reads_uncommitted: bool,
}

impl Reader {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        position: Lsn,
        reads_uncommitted: bool,
    ) -> Result<Self> {
        let (cursor, cuts) = Self::begin(shared, position);
        let reader = Self { shared: Arc::clone(shared), cursor, cuts, reads_uncommitted };
        reader.is_unchanged(position).map(|_| reader)
    }

    fn begin(shared: &Shared, position: Lsn) -> (Cursor, u64) {
        let (scanner, state) =
            (Scanner::new(&shared.folder, Default::default()), shared.state.lock());
        (Cursor::new(scanner, state.start, position), state.cuts)
    }

    pub(crate) fn position(&self) -> Lsn {
        self.cursor.position()
    }

    /// Puts the next bytes in `out`. They end at `limit`, which is durable, or with a page.
    pub(crate) fn read(&mut self, limit: Lsn, out: &mut Vec<u8>) -> Result<()> {
        let position = self.position();
        loop {
            let read = self.cursor.read(limit).map(|bytes| bytes.clone_into(out));
            if read.is_err() {
                // This waits for the end of any cut.
                drop(self.shared.naming.lock());
            }
            // The file may have been reused or replaced meanwhile, which explains any flaw.
            if self.is_unchanged(position)? {
                return read;
            }
            (self.cursor, self.cuts) = Self::begin(&self.shared, position);
        }
    }

    fn is_unchanged(&self, position: Lsn) -> Result<bool> {
        let (state, folder) = (self.shared.state.lock(), &self.shared.folder);
        state.check()?;
        if position < folder.layout.segment_of(state.start) {
            return Err(folder.removed(position, state.start));
        }
        if self.reads_uncommitted && state.cuts != self.cuts {
            return Err(Error::new(
                ErrorKind::Cut,
                &folder.place.dir,
                "the WAL was cut while it was read",
            ));
        }
        Ok(state.cuts == self.cuts)
    }
}
