//! Appended bytes that are not yet written, in buffers that direct I/O can use as they are.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;

use fewsync_disk::{File, PAGE_BYTES, Result};

use super::pool::{Lent, Pool};
use crate::Position;

/// From this size on, a write is quicker from a huge page.
const LARGE_COMMIT_BYTES: u64 = 96 << 10;

/// A stretch of the stream. The buffer begins with the rest of the first page, because a write
/// covers whole sectors and so repeats some of what came before.
#[derive(Debug)]
pub struct Chunk {
    lent: Lent,
    start: Position,
    end: Position,
    /// The end of a batch, at or before `end`.
    whole: Position,
}

impl Chunk {
    /// What consecutive chunks hold together.
    pub fn span(chunks: &[Self]) -> Range<Position> {
        let ends = chunks.first().zip(chunks.last());
        ends.map(|(first, last)| first.start..last.end).unwrap_or_default()
    }

    fn index(&self, position: Position) -> usize {
        (position - self.start.page_start()) as usize
    }

    fn bytes(&self, from: Position, to: Position) -> &[u8] {
        &self.lent.buf[self.index(from)..self.index(to)]
    }
}

/// Writes a part of `chunks`, and then `padding`, in one call. The part may reach out to the
/// boundaries of their first and last page.
pub fn write_chunks(
    file: &File,
    offset: u64,
    chunks: &[Chunk],
    part: Range<Position>,
    padding: &[u8],
) -> Result<()> {
    // Chunks meet at the boundaries of pages.
    let pieces = chunks.iter().filter_map(|chunk| {
        let low = part.start.max(chunk.start.page_start());
        let high = part.end.min(chunk.end.round_up(PAGE_BYTES));
        (low < high).then(|| chunk.bytes(low, high))
    });
    let pieces = pieces.chain((!padding.is_empty()).then_some(padding));
    file.write_gathered(&mut pieces.map(IoSlice::new).collect::<Vec<_>>(), offset)
}

/// The end of a stream. It holds no buffer while nothing is pending.
#[derive(Debug)]
pub struct Pending {
    pool: Arc<Pool>,
    sealed: Vec<Chunk>,
    open: Option<Chunk>,
    end: Position,
    whole: Position,
    /// What the next chunk begins with.
    last_page: Vec<u8>,
    /// A buffer has filled or the last commit was large, so the next buffer should be huge.
    wants_huge: bool,
    is_starved: bool,
}

impl Pending {
    /// `last_page` is the stream from the start of `end`'s page to `end`.
    pub fn new(pool: &Arc<Pool>, end: Position, last_page: &[u8]) -> Self {
        Self {
            pool: Arc::clone(pool),
            sealed: Vec::new(),
            open: None,
            end,
            whole: end,
            last_page: last_page.to_vec(),
            wants_huge: false,
            is_starved: false,
        }
    }

    /// Where its buffers come from.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Where the next byte goes.
    pub fn end(&self) -> Position {
        self.end
    }

    /// The end of the last batch that is all here.
    pub(crate) fn whole(&self) -> Position {
        self.whole
    }

    pub(crate) fn end_batch(&mut self) {
        self.whole = self.end;
    }

    /// How much is pending.
    pub fn bytes(&self) -> u64 {
        self.sealed.first().or(self.open.as_ref()).map_or(0, |first| self.end - first.start)
    }

    /// Whether there is enough to write without waiting for a commit.
    pub fn is_stream(&self) -> bool {
        !self.sealed.is_empty() && self.bytes() >= super::STREAM_BYTES
    }

    /// Whether the pool had no huge buffer to lend, so that full chunks should be written at once.
    pub fn is_starved(&self) -> bool {
        self.is_starved && !self.sealed.is_empty()
    }

    /// Whether `bytes` more fit in the buffers that exist.
    #[inline]
    pub(crate) fn has_buffers_for(&self, bytes: usize) -> bool {
        let room = self.open.as_ref().map_or(0, |open| open.lent.buf.len() - open.index(open.end));
        bytes <= room || self.pool.has_in_stock(bytes - room + PAGE_BYTES)
    }

    /// Copies `bytes` to the end.
    #[inline]
    pub fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let Some(open) = &mut self.open else {
                self.begin_chunk();
                continue;
            };
            let at = open.index(open.end);
            let room = &mut open.lent.buf[at..];
            let (now, later) = bytes.split_at(bytes.len().min(room.len()));
            room[..now.len()].copy_from_slice(now);
            let is_full = now.len() == room.len();
            self.end = self.end + now.len() as u64;
            open.end = self.end;
            if is_full {
                self.seal();
                self.wants_huge = true;
            }
            bytes = later;
        }
    }

    /// Moves the full chunks to `out`, or with `all` everything, oldest first. Gives the end of
    /// the last batch that is then wholly out.
    pub fn take(&mut self, all: bool, out: &mut Vec<Chunk>) -> Position {
        if all {
            self.seal();
            self.wants_huge = self.bytes() >= LARGE_COMMIT_BYTES;
        }
        out.append(&mut self.sealed);
        match self.open {
            None => self.whole,
            Some(_) => out.last().map_or(Position::START, |last| last.whole),
        }
    }

    fn begin_chunk(&mut self) {
        let huge = self.wants_huge.then(|| self.pool.huge());
        self.is_starved = matches!(huge, Some(None));
        let mut lent = huge.flatten().unwrap_or_else(|| self.pool.small());
        lent.buf[..self.last_page.len()].copy_from_slice(&self.last_page);
        self.open = Some(Chunk { lent, start: self.end, end: self.end, whole: self.whole });
    }

    fn seal(&mut self) {
        let Some(mut chunk) = self.open.take() else { return };
        self.last_page.clear();
        self.last_page.extend_from_slice(chunk.bytes(self.end.page_start(), self.end));
        let padding = chunk.index(self.end)..chunk.index(self.end.round_up(PAGE_BYTES));
        chunk.lent.buf[padding].fill(0);
        chunk.whole = self.whole;
        self.sealed.push(chunk);
    }
}
