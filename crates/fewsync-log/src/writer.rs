//! Moves pending bytes into segment files.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{Access, Buffering, File, PAGE_BYTES, Result};

use crate::segment::{Link, Segment, SegmentFile};
use crate::segments::{Chunk, write_chunks};
use crate::state::{OpenSpare, Shared, State};
use crate::{LogOptions, Position};

/// A stream is synced each time that this much is written, so that its last sync is short.
pub(crate) const SYNC_BEHIND_BYTES: u64 = 96 << 20;

/// The most that is left unused at the end of a segment, to keep a group in one file.
const MAX_SKIPPED_BYTES: u64 = 64 << 10;

/// A write of this size gains nothing from the page cache.
const DIRECT_BYTES: u64 = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Writer {
    /// The last of the live segments, if there is any.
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

impl Writer {
    /// One that goes on in the segment `last`.
    pub(crate) fn resume(dir: &Path, options: &LogOptions, last: Option<&Segment>) -> Result<Self> {
        let Some(&segment) = last else { return Ok(Self::default()) };
        let handle = OpenSpare::open(dir, options, segment.file)?.handle;
        Ok(Self { tail: Some(Tail::new(dir, options, segment, handle)?), chunks: Vec::new() })
    }
}

impl OpenSpare {
    pub(crate) fn open(dir: &Path, options: &LogOptions, file: SegmentFile) -> Result<Self> {
        let handle = options.volume.open(&file.number.path(dir), Access::Write, options.policy)?;
        Ok(Self { file, handle })
    }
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
        let manner = Manner { alone, direct: alone || is_large };
        let write = || self.write_span(tail, chunks, span.clone(), manner, &mut touched);
        let written = self.errors.catch("the log", write).flatten();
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
            self.writer.unlock_fair(writer);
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
            let may_skip = manner.alone && touched.is_empty();
            if let Some((segment, handle)) = self.next_segment(tail.as_ref(), from..end, may_skip) {
                let new = tail.insert(Tail::new(&self.dir, &self.options, segment, handle)?);
                segment.write_header(new.handle(manner.direct), self.log_id)?;
            }
            let tail = tail.as_mut().expect("a segment was begun if there was none");
            let to = end.min(tail.segment.limit());
            tail.write(chunks, from, to, manner.direct)?;
            touched.push(Arc::clone(&tail.file));
            from = to;
        }
        Ok(())
    }

    /// The segment that `span` begins, unless it begins in `tail`.
    fn next_segment(
        &self,
        tail: Option<&Tail>,
        span: Range<Position>,
        may_skip: bool,
    ) -> Option<(Segment, File)> {
        let last = tail.map(|tail| &tail.segment);
        if last.is_some_and(|last| span.end <= last.limit()) {
            return None;
        }
        let mut state = self.state.lock();
        if let Some(last) = last
            && span.start < last.limit()
            && !(may_skip && can_skip_rest(&state, last, span.start))
        {
            return None;
        }
        let spare = state.ready.pop_front().expect("each append made room for itself");
        let segment = Segment {
            file: spare.file,
            epoch: state.identity.epoch,
            start: span.start,
            previous: Link::to(last),
            durable: state.durable,
        };
        state.live.push_back(segment);
        Some((segment, spare.handle))
    }
}

/// Whether a group that overruns `last` may go wholly into a new segment, and so need one sync.
fn can_skip_rest(state: &State, last: &Segment, from: Position) -> bool {
    from > last.start
        && last.limit() - from <= MAX_SKIPPED_BYTES.min(last.file.size / 4)
        && state.ready_room() >= state.reserved - from
}

impl Tail {
    fn new(dir: &Path, options: &LogOptions, segment: Segment, handle: File) -> Result<Self> {
        let (mut policy, mut direct) = (options.policy, None);
        if policy.buffering == Buffering::Auto {
            policy.buffering = Buffering::Off;
            match options.volume.open(&segment.file.number.path(dir), Access::Write, policy) {
                // The second handle is only quicker, so this segment does without.
                Err(error) if error.is_shortage() => tracing::debug!(%error, "writes are buffered"),
                opened => direct = Some(opened?),
            }
        }
        Ok(Self { segment, file: Arc::new(handle), direct, cached_to: Position::START })
    }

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
