//! WAL in PostgreSQL's own segment files.
//!
//! Appends are checked and copied into buffers. A lone commit writes and syncs on its own thread.
//! Under a stream, one helper writes while another syncs each segment as it fills.

mod control;
pub(crate) mod copy;
mod folder;
mod helpers;
pub(crate) mod inspect;
mod listing;
mod packing;
mod reader;
mod recovery;
mod scan;
mod spares;
mod state;
mod writer;

use std::sync::Arc;

use fewsync_disk::SyncSite;
use fewsync_disk::sync::{Condvar, FairMutex, Mutex, MutexGuard};
use fewsync_log::segments::{MAX_PENDING_BYTES, Pending, Pool};

pub(crate) use control::{CONTROL_NAME, Control, NODE_NAME, Role};
pub(crate) use folder::{DELETING, FileName, Folder, PULLING, Place, SPARE};
pub use packing::Compression;
pub(crate) use packing::{FileReader, Packing};
pub(crate) use reader::Reader;
pub(crate) use scan::Scanner;
pub(crate) use state::Shared;

use crate::error::require;
use crate::wal::{Boundary, Layout, Parser};
use crate::{Lsn, Result};
use control::ControlFile;
use helpers::Helper;
use listing::Listing;
use state::State;

/// Writes are whole pages of this size, whatever the size of the WAL's own.
const IO_PAGE: u64 = fewsync_disk::PAGE_BYTES as u64;

/// An appender waits while this many full segments await their sync.
const MAX_UNSYNCED_SEGMENTS: usize = 8;
const PIECE_BYTES: usize = 256 << 10;

/// What the stores of one process have in common.
#[derive(Clone, Debug)]
pub(crate) struct Resources {
    pub(crate) pool: Arc<Pool>,
    /// Without threads, all I/O is done in the caller's calls.
    pub(crate) has_threads: bool,
}

/// The appending side of a store. Dropping it stops the store, and saves nothing.
#[derive(Debug)]
pub(crate) struct Store {
    shared: Arc<Shared>,
    parser: Parser,
}

impl Store {
    pub(crate) fn create(place: &Place, resources: &Resources, control: Control) -> Result<Self> {
        let place = &place.hold()?;
        let parser = control.folder(place).parser(control.confirmed);
        Ok(Self::with(place, resources, ControlFile::create(place, control)?, parser, &[]))
    }

    /// Recovers a store. All the WAL that it then has is durable.
    pub(crate) fn open(place: &Place, resources: &Resources) -> Result<Self> {
        let place = &place.hold()?;
        let mut control = ControlFile::open(place)?;
        let (parser, last_page) = recovery::recover(&control.current.folder(place), &mut control)?;
        Ok(Self::with(place, resources, control, parser, &last_page))
    }

    fn with(
        place: &Place,
        resources: &Resources,
        control: ControlFile,
        parser: Parser,
        last_page: &[u8],
    ) -> Self {
        let Control { start, confirmed, .. } = control.current;
        let pending = Pending::new(&resources.pool, parser.at().position(), last_page);
        let shared = Shared {
            folder: control.current.folder(place),
            has_threads: resources.has_threads,
            control: Mutex::new(control),
            syncing: FairMutex::default(),
            tail: FairMutex::default(),
            naming: Mutex::default(),
            state: Mutex::new(State::new(start, confirmed, pending)),
            room: Condvar::new(),
            due: Default::default(),
        };
        Self { shared: Arc::new(shared), parser }
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Where the next append must begin.
    pub(crate) fn received(&self) -> Lsn {
        self.parser.at()
    }

    /// The store has added the padding of the last record itself, so a new stream need not send that.
    pub(crate) fn skip_padding(&mut self) {
        self.parser.skip_padding();
    }

    pub(crate) fn last_commit(&self) -> Lsn {
        self.parser.last_commit()
    }

    /// Takes the next bytes of the WAL, or none of them if they are not that. Gives the durable position.
    pub(crate) fn append(&mut self, wal: &[u8]) -> Result<Lsn> {
        let (layout, begin) = (self.shared.layout(), self.parser.at());
        let (mut parser, mut segment_ends, mut rest) = (self.parser, Vec::new(), wal);
        while !rest.is_empty() {
            let segment_end = layout.segment_end(parser.at());
            let (now, later) = rest.split_at(rest.len().min((segment_end - parser.at()) as usize));
            let was_stored = stored_end(&parser) >= segment_end;
            feed(&mut parser, now)?;
            if stored_end(&parser) >= segment_end && !was_stored {
                segment_ends.push(parser.whole());
            }
            rest = later;
        }

        let mut state = self.shared.state.lock();
        // The end of a record that began before the store did cannot be checked, and so is no end.
        let checked =
            |whole: Boundary, before: Boundary| if whole.last.is_some() { whole } else { before };
        let before = state.whole;
        state.segment_ends.extend(segment_ends.into_iter().map(|whole| checked(whole, before)));
        let fresh = wal.get((stored_end(&self.parser) - begin) as usize..).unwrap_or_default();
        fresh.chunks(PIECE_BYTES).try_for_each(|piece| self.shared.push(&mut state, piece))?;
        while let padding @ 1.. = stored_end(&parser) - Lsn::of(state.pending.end()) {
            self.shared
                .push(&mut state, &[0; IO_PAGE as usize][..padding.min(IO_PAGE) as usize])?;
        }
        state.whole = checked(parser.whole(), before);
        self.parser = parser;
        self.shared.delegate(Helper::Writer, &mut state)?;
        self.shared.delegate(Helper::Syncer, &mut state)?;
        Ok(state.check().map(|()| state.durable.end)?)
    }

    /// Durably drops all that follows the record that ends at `end`, and then saves `annex`.
    pub(crate) fn cut(&mut self, end: Lsn, annex: Vec<u8>) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        shared.flush()?;
        let mut control = shared.control.lock();
        let (start, durable) = (control.current.start, shared.state.lock().durable);
        if end == durable.end && end == stored_end(&self.parser) {
            self.parser = shared.folder.parser(durable);
            return Ok(Saver { shared: &shared, control }.save(annex, start)?);
        }
        require!(
            (start..=durable.end).contains(&end),
            "{end} is outside the WAL from {start} to {}",
            durable.end
        );
        let confirmed = if end == durable.end {
            durable
        } else {
            Scanner::new(&shared.folder, Default::default())
                .parser_at(Boundary::first(start), end)?
                .whole()
        };
        require!(confirmed.end == end, "no record ends at {end}");
        let next = Control { confirmed, annex, ..control.current.clone() };
        self.end_at(&mut control, next)
    }

    /// Durably drops all the WAL, so that it can begin at `start`, and then saves `annex`.
    pub(crate) fn begin_at(&mut self, start: Lsn, system_id: u64, annex: Vec<u8>) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        shared.layout().check_start(start)?;
        shared.flush()?;
        let mut control = shared.control.lock();
        let next = Control {
            start,
            system_id,
            confirmed: Boundary::first(start),
            annex,
            ..control.current.clone()
        };
        self.end_at(&mut control, next)
    }

    /// Whether it would take `wal` after [`begin_at`](Self::begin_at) `start`.
    pub(crate) fn check_first(&self, start: Lsn, wal: &[u8]) -> Result<()> {
        self.shared.layout().check_start(start)?;
        feed(&mut self.shared.folder.parser(Boundary::first(start)), wal)
    }

    fn end_at(&mut self, control: &mut ControlFile, next: Control) -> Result<()> {
        let (shared, start, end) = (&*self.shared, next.start, next.confirmed);
        let (_syncing, mut tail, _naming) =
            (shared.syncing.lock(), shared.tail.lock(), shared.naming.lock());
        shared.check()?;
        *tail = None;
        // Readers hear of it before any byte changes, and again once the files are settled.
        shared.state.lock().cuts += 1;
        let last_page = Listing::read(&shared.folder, &control.current)
            .and_then(|listing| recovery::end_at(&shared.folder, control, &listing, end.end, next))
            .map_err(|error| shared.fail(error))?;
        let mut state = shared.state.lock();
        let pending = Pending::new(state.pending.pool(), end.end.position(), &last_page);
        let (cuts, running, failure) = (state.cuts + 1, state.running, state.failure.take());
        *state = State { cuts, running, failure, ..State::new(start, end, pending) };
        self.parser = shared.folder.parser(end);
        Ok(())
    }
}

fn feed(parser: &mut Parser, wal: &[u8]) -> Result<()> {
    parser.feed(wal).map_err(|flaw| crate::Error::Protocol(format!("invalid WAL: {flaw}")))
}

/// The store adds a record's padding itself, so that a record is never whole without it.
fn stored_end(parser: &Parser) -> Lsn {
    parser.at().max(parser.whole().end)
}

impl Drop for Store {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

/// The turn to save the control file. Saves happen in the order in which turns were taken.
pub(crate) struct Saver<'a> {
    shared: &'a Shared,
    control: MutexGuard<'a, ControlFile>,
}

impl Saver<'_> {
    pub(crate) fn annex(&self) -> &[u8] {
        &self.control.current.annex
    }

    /// Whether it must be saved before anything is acknowledged.
    pub(crate) fn is_tentative(&self) -> bool {
        self.control.current.is_tentative
    }

    /// Saves `annex` and the durable position, and removes the segments before that of `keep_from`.
    pub(crate) fn save(&mut self, annex: Vec<u8>, keep_from: Lsn) -> fewsync_disk::Result<()> {
        let (shared, layout, old_start) =
            (self.shared, self.shared.layout(), self.control.current.start);
        let confirmed = {
            let state = shared.state.lock();
            state.check().map(|()| state.durable)?
        };
        let start = old_start.max(layout.segment_of(keep_from.min(confirmed.end)));
        let next = Control { start, confirmed, annex, ..self.control.current.clone() };
        shared.or_fail(|| self.control.save(next, SyncSite("wal.state")))?;
        if start == old_start {
            return Ok(());
        }
        shared.state.lock().start = start;
        shared.retire(layout.segments(old_start, start))
    }
}

impl Shared {
    pub(crate) fn layout(&self) -> Layout {
        self.folder.layout
    }

    pub(crate) fn saver(&self) -> Saver<'_> {
        Saver { shared: self, control: self.control.lock() }
    }

    /// Copies `bytes` in, once there is room for them.
    fn push(
        self: &Arc<Self>,
        state: &mut MutexGuard<'_, State>,
        bytes: &[u8],
    ) -> fewsync_disk::Result<()> {
        loop {
            state.check()?;
            let helper = if state.pending.is_starved() {
                MutexGuard::unlocked(state, || self.write_out(false))?;
                continue;
            } else if state.pending.bytes() >= MAX_PENDING_BYTES {
                Helper::Writer
            } else if state.full.len() >= MAX_UNSYNCED_SEGMENTS {
                Helper::Syncer
            } else {
                state.pending.push(bytes);
                return Ok(());
            };
            if self.wake(helper, state) {
                self.room.wait(state)
            } else {
                self.delegate(helper, state)?
            }
        }
    }
}
