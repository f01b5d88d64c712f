//! Moves pending bytes into segment files.

use std::ops::Range;
use std::sync::Arc;

use fewsync_disk::sync::MutexGuard;
use fewsync_disk::{Access, Buffering, File, PAGE_BYTES, Result};

use crate::Position;
use crate::segment::{Link, Segment};
use crate::segments::{Chunk, write_chunks};
use crate::state::{Shared, State};

/// A stream is synced each time that this much is written, so that its last sync is short.
pub(crate) const SYNC_BEHIND_BYTES: u64 = 96 << 20;

/// The most that is left unused at the end of a segment, to keep a group in one file.
const MAX_SKIPPED_BYTES: u64 = 64 << 10;

/// A write of this size gains nothing from the page cache.
const DIRECT_BYTES: u64 = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Writer {
    tail: Option<Tail>,
    chunks: Vec<Chunk>,
}

/// The segment that is being filled.
#[derive(Debug)]
struct Tail {
    segment: Segment,
    /// All syncs use this handle, so that one of them sees any failure.
    file: Arc<File>,
    /// Under [`Buffering::Auto`], a second handle for large writes, and those that a sync follows at once.
    direct: Option<File>,
    /// The page cache holds the page before this position whole.
    cached_to: Position,
}

/// Why pending bytes are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To free memory. Only full chunks go.
    Stream,
    /// For a commit that ends here, and that a sync does or does not follow.
    Sync(Position),
    Written(Position),
}

/// How a group is written.
#[derive(Clone, Copy)]
struct Manner {
    /// The coming sync has nothing to cover but this group.
    alone: bool,
    direct: bool,
}

impl Shared {
    pub(crate) fn write_out(&self, purpose: Purpose) -> Result<()> {
        let mut writer = self.writer.lock();
        let mut state = self.state.lock();
        match purpose {
            Purpose::Sync(wanted) | Purpose::Written(wanted) if state.written >= wanted => {
                return if state.durable >= wanted { Ok(()) } else { state.check() };
            }
            _ => state.check()?,
        }
        let whole = state.pending.take(purpose != Purpose::Stream, &mut writer.chunks);
        let alone = matches!(purpose, Purpose::Sync(_)) && state.dirty.is_empty();
        drop(state);
        self.admitting.notify_all();

        let Writer { tail, chunks } = &mut *writer;
        let span = Chunk::span(chunks);
        let is_large =
            span.end - span.start >= DIRECT_BYTES && !matches!(purpose, Purpose::Written(_));
        let mut touched = Vec::new();
        let written = self.write_span(
            tail,
            chunks,
            span.clone(),
            Manner { alone, direct: alone || is_large },
            &mut touched,
        );
        chunks.clear();
        let mut state = self.state.lock();
        if let Err(error) = written {
            // The next writer must find the failure, and futures are woken outside all locks.
            state.failure.get_or_insert(error.clone());
            drop((state, writer));
            return Err(self.fail(error));
        }
        for file in touched {
            if state.dirty.last().is_none_or(|last| !Arc::ptr_eq(last, &file)) {
                state.dirty.push(file);
            }
        }
        (state.filed, state.written) = (state.filed.max(span.end), state.written.max(whole));
        if self.wants_spare(&state) {
            self.spare_due.notify_one();
        }
        if state.written - state.durable >= SYNC_BEHIND_BYTES {
            self.sync_due.notify_one();
        }
        drop(state);
        if purpose == Purpose::Stream {
            // A stream comes straight back for this lock, and would keep a commit out for ever.
            MutexGuard::unlock_fair(writer);
        }
        Ok(())
    }

    fn write_span(
        &self,
        tail: &mut Option<Tail>,
        chunks: &[Chunk],
        Range { start: mut from, end }: Range<Position>,
        manner: Manner,
        touched: &mut Vec<Arc<File>>,
    ) -> Result<()> {
        while from < end {
            let tail = match tail {
                Some(tail) if end <= tail.segment.limit() => tail,
                _ => {
                    let may_skip = manner.alone && touched.is_empty();
                    let (segment, is_new) = self.segment_for(from, end, may_skip);
                    let kept = tail.take().filter(|tail| tail.segment == segment);
                    let tail = tail.insert(kept.map_or_else(|| self.open_tail(segment), Ok)?);
                    if is_new {
                        segment.write_header(tail.handle(manner.direct), self.log_id)?;
                    }
                    tail
                }
            };
            let to = end.min(tail.segment.limit());
            tail.write(chunks, from, to, manner.direct)?;
            touched.push(Arc::clone(&tail.file));
            from = to;
        }
        Ok(())
    }

    /// The segment for the bytes at `from`, and whether it starts there.
    fn segment_for(&self, from: Position, to: Position, may_skip: bool) -> (Segment, bool) {
        let mut state = self.state.lock();
        let last = state.live.back().copied();
        if let Some(last) = last
            && from < last.limit()
            && !(may_skip && to > last.limit() && can_skip_rest(&state, &last, from))
        {
            return (last, false);
        }
        let segment = Segment {
            file: state.spares.pop().expect("each append made room for itself"),
            epoch: state.identity.epoch,
            start: from,
            previous: Link::to(last.as_ref()),
            durable: state.durable,
        };
        state.live.push_back(segment);
        (segment, true)
    }

    fn open_tail(&self, segment: Segment) -> Result<Tail> {
        let path = segment.file.number.path(&self.dir);
        let mut policy = self.options.policy;
        let file = Arc::new(self.options.volume.open(&path, Access::Write, policy)?);
        let mut direct = None;
        if policy.buffering == Buffering::Auto {
            policy.buffering = Buffering::Off;
            direct = Some(self.options.volume.open(&path, Access::Write, policy)?);
        }
        Ok(Tail { segment, file, direct, cached_to: Position::START })
    }
}

/// Whether a group that overruns `last` may go wholly into a new segment, and so need one sync.
fn can_skip_rest(state: &State, last: &Segment, from: Position) -> bool {
    from > last.start
        && last.limit() - from <= MAX_SKIPPED_BYTES.min(last.file.size / 4)
        && state.spare_room() >= state.reserved - from
}

impl Tail {
    fn handle(&self, direct: bool) -> &File {
        self.direct.as_ref().filter(|_| direct).unwrap_or(&self.file)
    }

    fn write(
        &mut self,
        chunks: &[Chunk],
        from: Position,
        to: Position,
        direct: bool,
    ) -> Result<()> {
        let file = self.handle(direct);
        let (from, to, cached_to) = if file.is_direct() {
            // Devices are slower at less than a page, even where they allow it.
            (from.page_start(), to.round_up(PAGE_BYTES), Position::START)
        } else {
            // A write to part of an uncached page would make the kernel read the page first.
            let whole_to = to.round_up(PAGE_BYTES);
            let from = if from < self.cached_to { from } else { from.page_start() };
            (from, if to <= self.cached_to { to } else { whole_to }, whole_to)
        };
        write_chunks(file, self.segment.offset_of(from), chunks, from..to, &[])?;
        self.cached_to = cached_to;
        Ok(())
    }
}
