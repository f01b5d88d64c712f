//! Walks over a tree.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use crate::Result;
use crate::range::Direction;
use crate::version::{Batch, BatchCursor};

/// Walks entries in key order, or with [`rev`](Iterator::rev) against it. It is owned and `Send`.
/// It ends after an error.
///
/// ```
/// # fn main() -> fewsync::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = fewsync::Database::open(dir.path())?;
/// # db.transact(|txn| txn.tree("colours")?.put("sky", "blue"))?;
/// let mut cursor = db.snapshot().tree("colours")?.iter();
/// cursor.seek("s"..);
/// assert_eq!(cursor.next_ref()?, Some((&b"sky"[..], &b"blue"[..])));
/// cursor.seek(.."s");
/// assert_eq!(cursor.next_back_ref()?, None);
/// # Ok(())
/// # }
/// ```
pub struct Cursor {
    source: BatchCursor,
    front: Unread,
    back: Unread,
    /// The entries that it has given since it was made or last sought.
    given: usize,
}

/// What is left of a batch, which is in the order of the walk that read it.
#[derive(Default)]
struct Unread {
    batch: Option<Arc<Batch>>,
    numbers: Range<usize>,
}

impl Unread {
    /// Takes the next batch, in the memory of the last unless an [`Entry`] still shares that.
    fn refill(&mut self, source: &mut BatchCursor, direction: Direction) -> Result<()> {
        if self.batch.as_mut().and_then(Arc::get_mut).is_none() {
            self.batch = Some(Arc::default());
        }
        let batch = self.batch.as_mut().and_then(Arc::get_mut).expect("nothing shares it");
        source.refill(direction, batch)?;
        self.numbers = 0..batch.len();
        Ok(())
    }
}

impl Cursor {
    pub(super) fn new(source: BatchCursor) -> Self {
        Self { source, front: Unread::default(), back: Unread::default(), given: 0 }
    }

    /// Has it give empty values, so that it copies none and reads no large ones. Call it before the walk.
    #[must_use]
    pub fn keys_only(self) -> Self {
        Self { source: self.source.keys_only(true), ..self }
    }

    /// How many entries are left. It reads no large values.
    ///
    /// # Errors
    /// It fails as [the tree's reads](crate::Tree#errors) do. [`Iterator::count`] would take such an
    /// error for the last entry.
    pub fn try_count(self) -> Result<u64> {
        let (mut keys, mut count) = (self.keys_only(), 0);
        while keys.next_ref()?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// Starts again, on the entries whose keys lie in `range`. That need not be within the range that
    /// it had. It keeps its buffers, so this is cheaper than a new cursor.
    pub fn seek<K: AsRef<[u8]>>(&mut self, range: impl RangeBounds<K>) {
        self.source.seek(range, std::mem::take(&mut self.given));
        (self.front.numbers, self.back.numbers) = (0..0, 0..0);
    }

    /// The next key and value, borrowed until the next call.
    ///
    /// # Errors
    /// It fails as [the tree's reads](crate::Tree#errors) do.
    #[inline]
    pub fn next_ref(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.step(Direction::Forward)?.map(|(batch, number)| batch.entry(number)))
    }

    /// The same from the other end.
    ///
    /// # Errors
    /// It fails as [the tree's reads](crate::Tree#errors) do.
    #[inline]
    pub fn next_back_ref(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.step(Direction::Backward)?.map(|(batch, number)| batch.entry(number)))
    }

    #[inline]
    fn step(&mut self, direction: Direction) -> Result<Option<(&Arc<Batch>, usize)>> {
        let (near, far) = match direction {
            Direction::Forward => (&mut self.front, &mut self.back),
            Direction::Backward => (&mut self.back, &mut self.front),
        };
        if near.numbers.is_empty() {
            near.refill(&mut self.source, direction).inspect_err(|_| far.numbers = 0..0)?;
        }
        self.given += 1;
        Ok(match near.numbers.next() {
            Some(number) => near.batch.as_ref().zip(Some(number)),
            // The two ends have met, so what is left lies in the other's batch.
            None => far.batch.as_ref().zip(far.numbers.next_back()),
        })
    }

    fn entry(&mut self, direction: Direction) -> Option<Result<Entry>> {
        let own = |(batch, number)| Entry { batch: Arc::clone(batch), number };
        self.step(direction).map(|found| found.map(own)).transpose()
    }
}

impl Iterator for Cursor {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.entry(Direction::Forward)
    }
}

impl DoubleEndedIterator for Cursor {
    fn next_back(&mut self) -> Option<Result<Entry>> {
        self.entry(Direction::Backward)
    }
}

/// A key and its value. It shares a buffer of up to about 64 KiB with its neighbours.
#[derive(Clone)]
pub struct Entry {
    batch: Arc<Batch>,
    number: usize,
}

impl Entry {
    /// The key.
    pub fn key(&self) -> &[u8] {
        self.batch.entry(self.number).0
    }

    /// The value.
    pub fn value(&self) -> &[u8] {
        self.batch.entry(self.number).1
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\": \"{}\"", self.key().escape_ascii(), self.value().escape_ascii())
    }
}

crate::opaque_debug!(Cursor);
