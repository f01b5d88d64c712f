//! Moves pending bytes into segment files, and makes them durable.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use fewsync_disk::{Access, AlignedBuf, File, Result, SyncSite};
use fewsync_log::segments::{Chunk, write_chunks};

use super::IO_PAGE;
use super::helpers::Helper;
use super::state::{Full, Shared};
use crate::Lsn;
use crate::wal::Boundary;

/// A commit to blocks that were never written must also flush the file system's metadata. So a
/// small one writes zeros ahead for those that follow. A larger one would notice writing twice.
const SMALL_COMMIT_BYTES: u64 = 64 << 10;
const FEWEST_ZEROS: u64 = 16 << 10;
const MOST_ZEROS: u64 = 512 << 10;
static ZEROS: LazyLock<AlignedBuf> = LazyLock::new(AlignedBuf::huge);

/// The segment that is being filled.
#[derive(Debug)]
pub(super) struct Tail {
    pub(super) file: Arc<File>,
    /// Its blocks have been written up to here.
    pub(super) written: Lsn,
}

impl Shared {
    /// Writes the full chunks, or `all`. Gives the last record that was appended by then, and the
    /// file that is being filled.
    pub(super) fn write_out(self: &Arc<Self>, all: bool) -> Result<(Boundary, Option<Arc<File>>)> {
        let (mut tail, mut chunks) = (self.tail.lock(), Vec::new());
        let mut state = self.state.lock();
        state.check()?;
        state.pending.take(all, &mut chunks);
        let span = Chunk::span(&chunks);
        let (start, end, whole) = (Lsn::of(span.start), Lsn::of(span.end), state.whole);
        state.busy_bytes += end - start;
        if start < end {
            state.last_write = Instant::now();
        }
        let is_small = all && end - start < SMALL_COMMIT_BYTES;
        let zeros = if is_small { state.busy_bytes.clamp(FEWEST_ZEROS, MOST_ZEROS) } else { 0 };
        drop(state);
        self.room.notify_all();

        for segment in self.folder.layout.segments(start, end) {
            let from = start.max(segment);
            self.or_fail(|| self.write_segment(&mut tail, &chunks, from, end, zeros))?;
        }
        let file = tail.as_ref().map(|tail| Arc::clone(&tail.file));
        // A stream comes straight back for this lock, and would keep a flush out for ever.
        self.tail.unlock_fair(tail);
        Ok((whole, file))
    }

    fn write_segment(
        self: &Arc<Self>,
        slot: &mut Option<Tail>,
        chunks: &[Chunk],
        from: Lsn,
        end: Lsn,
        zeros: u64,
    ) -> Result<()> {
        let layout = self.folder.layout;
        let (segment, segment_end) = (layout.segment_of(from), layout.segment_end(from));
        let mut tail = match slot.take() {
            Some(tail) => tail,
            None if from == segment => self.begin_segment(segment)?,
            None => {
                let file = self.folder.open(&self.folder.partial_name(segment), Access::Write)?;
                Tail { file: Arc::new(file), written: from }
            }
        };
        let (low, high) = (from.round_down(IO_PAGE), end.round_up(IO_PAGE).min(segment_end));
        let padded = if high > tail.written {
            (high + zeros).round_down(IO_PAGE).min(segment_end)
        } else {
            high
        };
        let padding = &ZEROS[..(padded - high) as usize];
        write_chunks(&tail.file, low - segment, chunks, low.position()..high.position(), padding)?;
        tail.written = tail.written.max(padded);

        let mut state = self.state.lock();
        if end < segment_end {
            *slot = Some(tail);
        } else {
            let whole =
                state.segment_ends.pop_front().expect("each append noted the ends that it passed");
            state.full.push_back(Full { segment, file: tail.file, whole });
        }
        // Only a store that is likely to get there soon prepares for the next segment.
        state.wants_spares |= state.spares.is_empty() && state.busy_bytes >= segment_end - end;
        if state.wants_spares || !state.full.is_empty() {
            self.wake(Helper::Syncer, &mut state);
        }
        Ok(())
    }

    /// Makes every whole record that has been appended durable, on this thread.
    pub(crate) fn flush(self: &Arc<Self>) -> Result<()> {
        let _turn = self.syncing.lock();
        let (whole, tail) = self.write_out(true)?;
        self.sync_full_segments()?;
        if let Some(file) = tail.filter(|_| self.durable() < whole.end) {
            self.or_fail(|| file.sync(SyncSite("wal.flush")))?;
            self.state.lock().durable = whole;
        }
        Ok(())
    }

    /// Flushes an unfinished record too. Recovery may drop its last bytes, but then goes on in the
    /// same segment, since the names of the full ones are made durable.
    pub(crate) fn flush_unfinished(self: &Arc<Self>) -> Result<()> {
        let _turn = self.syncing.lock();
        let (whole, tail) = self.write_out(true)?;
        self.sync_full_segments()?;
        self.or_fail(|| {
            tail.iter().try_for_each(|file| file.sync(SyncSite("wal.flush")))?;
            self.folder.sync_names(SyncSite("wal.unfinished"))
        })?;
        let durable = &mut self.state.lock().durable;
        *durable = if durable.end < whole.end { whole } else { *durable };
        Ok(())
    }

    /// The caller holds `syncing`. The new names are left unsynced: any name leads to the segment.
    pub(super) fn sync_full_segments(&self) -> Result<()> {
        let count = self.state.lock().full.len();
        for _ in 0..count {
            let mut state = self.state.lock();
            state.check()?;
            let Some(Full { segment, file, whole }) = state.full.pop_front() else { break };
            drop(state);
            let (partial, done) =
                (self.folder.partial_name(segment), self.folder.final_name(segment));
            self.or_fail(|| {
                file.sync(SyncSite("wal.segment"))?;
                self.folder.rename(&partial, &done)
            })?;
            self.state.lock().durable = whole;
            self.room.notify_all();
        }
        Ok(())
    }
}
