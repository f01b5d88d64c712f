//! Appended bytes that are not yet written, in buffers that direct I/O can use as they are.

use fewsync_disk::{AlignedBuf, PAGE_BYTES};

use crate::Position;

/// Commits take turns with two small buffers. Once one fills, a stream has begun, and gets huge ones.
const SMALL_BYTES: usize = 512 << 10;
const KEPT_SMALL: usize = 2;
const KEPT_HUGE: usize = 2 * (crate::append::MAX_PENDING_BYTES as usize / AlignedBuf::HUGE_BYTES);

/// The stream from `start` to `end`. The buffer begins with the rest of `start`'s page, because a
/// write covers whole sectors and so repeats some of what came before.
#[derive(Debug)]
pub(crate) struct Chunk {
    buf: AlignedBuf,
    pub(crate) start: Position,
    pub(crate) end: Position,
    /// The end of a batch, at or before `end`.
    pub(crate) whole: Position,
}

impl Chunk {
    fn index(&self, position: Position) -> usize {
        (position - self.start.page_start()) as usize
    }

    pub(crate) fn bytes(&self, from: Position, to: Position) -> &[u8] {
        &self.buf[self.index(from)..self.index(to)]
    }

    pub(crate) fn zero_last_page(&mut self) {
        let padding = self.index(self.end)..self.index(self.end.round_up(PAGE_BYTES));
        self.buf[padding].fill(0);
    }
}

#[derive(Debug)]
pub(crate) struct Pending {
    sealed: Vec<Chunk>,
    open: Chunk,
    small: Vec<AlignedBuf>,
    huge: Vec<AlignedBuf>,
}

impl Pending {
    /// `last_page` is the stream from the start of `end`'s page to `end`.
    pub(crate) fn new(end: Position, last_page: &[u8]) -> Self {
        let mut buf = AlignedBuf::zeroed(SMALL_BYTES);
        buf[..last_page.len()].copy_from_slice(last_page);
        Self {
            sealed: Vec::new(),
            open: Chunk { buf, start: end, end, whole: end },
            small: Vec::new(),
            huge: Vec::new(),
        }
    }

    pub(crate) fn end(&self) -> Position {
        self.open.end
    }

    /// The end of the last batch that is all here.
    pub(crate) fn whole(&self) -> Position {
        self.open.whole
    }

    pub(crate) fn end_batch(&mut self) {
        self.open.whole = self.open.end;
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.end() - self.sealed.first().unwrap_or(&self.open).start
    }

    pub(crate) fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let at = self.open.index(self.open.end);
            let (now, later) = bytes.split_at(bytes.len().min(self.open.buf.len() - at));
            self.open.buf[at..at + now.len()].copy_from_slice(now);
            self.open.end = self.open.end + now.len() as u64;
            if at + now.len() == self.open.buf.len() {
                let next = self.huge.pop().unwrap_or_else(AlignedBuf::huge);
                self.seal(next);
            }
            bytes = later;
        }
    }

    /// Moves the full chunks to `out`, or with `all` everything, oldest first. Gives the end of
    /// the last batch that is then wholly out.
    pub(crate) fn take(&mut self, all: bool, out: &mut Vec<Chunk>) -> Position {
        if all && self.open.start < self.open.end {
            let next = self.small.pop().unwrap_or_else(|| AlignedBuf::zeroed(SMALL_BYTES));
            self.seal(next);
        }
        out.append(&mut self.sealed);
        match out.last() {
            _ if self.open.start == self.open.end => self.whole(),
            last => last.map_or(Position::START, |last| last.whole),
        }
    }

    pub(crate) fn free_buffers(&mut self) {
        self.huge.clear();
    }

    pub(crate) fn recycle(&mut self, chunks: &mut Vec<Chunk>) {
        for Chunk { buf, .. } in chunks.drain(..) {
            let (free, kept) = if buf.len() == SMALL_BYTES {
                (&mut self.small, KEPT_SMALL)
            } else {
                (&mut self.huge, KEPT_HUGE)
            };
            free.extend((free.len() < kept).then_some(buf));
        }
    }

    /// Whether there is enough to write without waiting for a commit.
    pub(crate) fn is_stream(&self) -> bool {
        !self.sealed.is_empty() && self.bytes() >= crate::append::STREAM_BYTES
    }

    fn seal(&mut self, mut buf: AlignedBuf) {
        let Chunk { end, whole, .. } = self.open;
        let last_page = self.open.bytes(end.page_start(), end);
        buf[..last_page.len()].copy_from_slice(last_page);
        self.sealed.push(std::mem::replace(&mut self.open, Chunk { buf, start: end, end, whole }));
    }
}
