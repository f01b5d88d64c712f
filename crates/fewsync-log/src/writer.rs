//! Moves pending bytes into segment files.

use std::sync::Arc;

use fewsync_disk::{Access, Buffering, File, PAGE_BYTES, Result};

use crate::Position;
use crate::pending::Chunk;
use crate::segment::{Link, Segment};
use crate::state::{Shared, State};

/// The most that is left unused at the end of a segment, to keep a group in one file.
const MAX_SKIPPED_BYTES: u64 = 64 << 10;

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
    /// Under [`Buffering::Auto`], a second handle for writes that a sync follows at once.
    direct: Option<File>,
    /// The page cache holds the page before this position whole.
    cached_to: Position,
}

impl Shared {
    /// Writes everything pending, unless the log is already written up to `wanted`.
    pub(crate) fn write_out(&self, wanted: Position, sync_follows: bool) -> Result<()> {
        let writer = &mut *self.writer.lock();
        let (end, clean) = {
            let mut state = self.state.lock();
            if state.durable < wanted {
                state.check()?;
            }
            if state.written >= wanted {
                return Ok(());
            }
            state.pending.take(&mut writer.chunks);
            (state.pending.end(), state.dirty.is_empty())
        };
        let mut touched = Vec::new();
        for chunk in &mut writer.chunks {
            chunk.zero_last_page();
            self.write_chunk(&mut writer.tail, chunk, sync_follows && clean, &mut touched)
                .map_err(|error| self.fail(error))?;
        }
        let mut state = self.state.lock();
        for file in touched {
            if state.dirty.last().is_none_or(|last| !Arc::ptr_eq(last, &file)) {
                state.dirty.push(file);
            }
        }
        state.written = end;
        state.pending.recycle(&mut writer.chunks);
        if self.wants_spare(&state) {
            self.wanted.notify_one();
        }
        Ok(())
    }

    /// `alone` says that the coming sync has nothing to cover but this group.
    fn write_chunk(
        &self,
        tail: &mut Option<Tail>,
        chunk: &Chunk,
        alone: bool,
        touched: &mut Vec<Arc<File>>,
    ) -> Result<()> {
        let mut from = chunk.start;
        while from < chunk.end {
            let tail = match tail {
                Some(tail) if chunk.end <= tail.segment.limit() => tail,
                _ => {
                    let may_skip = alone && touched.is_empty();
                    let (segment, is_new) = self.segment_for(from, chunk.end, may_skip);
                    let kept = tail.take().filter(|tail| tail.segment == segment);
                    let tail = tail.insert(kept.map_or_else(|| self.open_tail(segment), Ok)?);
                    if is_new {
                        segment.write_header(tail.handle(alone), self.identity.log_id)?;
                    }
                    tail
                }
            };
            let to = chunk.end.min(tail.segment.limit());
            tail.write(chunk, from, to, alone)?;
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
            epoch: self.identity.epoch,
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
        && state.spare_room() >= state.pending.end() - from
}

impl Tail {
    fn handle(&self, alone: bool) -> &File {
        self.direct.as_ref().filter(|_| alone).unwrap_or(&self.file)
    }

    fn write(&mut self, chunk: &Chunk, from: Position, to: Position, alone: bool) -> Result<()> {
        let file = self.handle(alone);
        let (from, to, cached_to) = if file.is_direct() {
            let unit = file.alignment();
            (from.round_down(unit), to.round_up(unit), Position::START)
        } else {
            // A write to part of an uncached page would make the kernel read the page first.
            let whole_to = to.round_up(PAGE_BYTES);
            let from = if from < self.cached_to { from } else { from.page_start() };
            (from, if to <= self.cached_to { to } else { whole_to }, whole_to)
        };
        file.write(chunk.bytes(from, to), self.segment.offset_of(from))?;
        self.cached_to = cached_to;
        Ok(())
    }
}
