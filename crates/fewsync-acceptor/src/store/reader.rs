//! Reads the WAL of a store that is in use, and checks it on the way.

use std::sync::Arc;

use fewsync_disk::{Error, ErrorKind, Result};

use super::scan::Scanner;
use super::state::Shared;
use crate::Lsn;
use crate::wal::{Boundary, Parser};

pub(crate) struct Reader {
    shared: Arc<Shared>,
    scanner: Scanner,
    position: Lsn,
    /// It begins with the segment, since only there is it sure to tell records from padding.
    parser: Parser,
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
        let (parser, cuts) = Self::begin(shared, position);
        let reader = Self {
            shared: Arc::clone(shared),
            scanner: Scanner::new(&shared.folder, Default::default()),
            position,
            parser,
            cuts,
            reads_uncommitted,
        };
        reader.is_unchanged().map(|_| reader)
    }

    fn begin(shared: &Shared, position: Lsn) -> (Parser, u64) {
        let (state, layout) = (shared.state.lock(), shared.folder.layout);
        (
            Parser::new(layout, Boundary::first(state.start.max(layout.segment_of(position)))),
            state.cuts,
        )
    }

    pub(crate) fn position(&self) -> Lsn {
        self.position
    }

    /// Puts the next bytes in `out`. They end at `limit`, which is durable, or with a page.
    pub(crate) fn read(&mut self, limit: Lsn, out: &mut Vec<u8>) -> Result<()> {
        loop {
            let mut parser = self.parser;
            let read = self.read_with(&mut parser, limit, out);
            if read.is_err() {
                // This waits for the end of any cut.
                drop(self.shared.naming.lock());
            }
            // The file may have been reused or replaced meanwhile, which explains any flaw.
            if self.is_unchanged()? {
                read?;
                (self.parser, self.position) = (parser, self.position + out.len() as u64);
                return Ok(());
            }
            (self.parser, self.cuts) = Self::begin(&self.shared, self.position);
            self.scanner.forget_file();
        }
    }

    fn read_with(&mut self, parser: &mut Parser, limit: Lsn, out: &mut Vec<u8>) -> Result<()> {
        self.scanner.follow(parser, self.position)?;
        out.clear();
        out.extend_from_slice(self.scanner.read_known(self.position, limit)?);
        let unchecked = out.get((parser.at() - self.position) as usize..).unwrap_or_default();
        parser.feed(unchecked).map_err(|flaw| self.shared.folder.damage(&flaw))
    }

    fn is_unchanged(&self) -> Result<bool> {
        let (state, folder) = (self.shared.state.lock(), &self.shared.folder);
        state.check()?;
        if self.position < folder.layout.segment_of(state.start) {
            let (name, start) = (folder.final_name(self.position), state.start);
            let message = format!(
                "requested WAL segment {name} has already been removed; the WAL here begins at {start}"
            );
            return Err(Error::new(ErrorKind::Dropped, &folder.place.dir, message));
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
