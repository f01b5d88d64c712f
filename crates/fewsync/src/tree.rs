//! Ordered maps of byte keys and values.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use crate::engine::Op;
use crate::ids::TreeId;
use crate::range::{Direction, KeyRange};
use crate::read::{Batch, BatchCursor, Pin};
use crate::txn::{Session, Target};
use crate::{Compression, Lock, Result};

/// A tree as one snapshot sees it. Keys are ordered as byte strings.
#[derive(Clone)]
pub struct Tree {
    pin: Arc<Pin>,
    id: TreeId,
}

impl Tree {
    pub(crate) fn new(pin: Arc<Pin>, id: TreeId) -> Self {
        Self { pin, id }
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.pin.get(self.id, key.as_ref())
    }

    /// The value of each key. Blocks that are not cached are read in parallel.
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = Vec::from_iter(keys);
        self.pin.get_many(self.id, &keys)
    }

    /// Every entry.
    pub fn iter(&self) -> Cursor {
        self.cursor(KeyRange::default())
    }

    /// The entries whose keys lie in `range`.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Cursor {
        self.cursor(KeyRange::of(range))
    }

    /// The entries whose keys begin with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Cursor {
        self.cursor(KeyRange::with_prefix(prefix.as_ref()))
    }

    /// What it takes of the data file. Changes since the last checkpoint do not count.
    pub fn disk_bytes(&self) -> u64 {
        self.pin.disk_bytes(self.id)
    }

    /// How its entries are stored.
    pub fn compression(&self) -> Compression {
        self.pin.catalog.style(self.id).compression
    }

    fn cursor(&self, range: KeyRange) -> Cursor {
        let source = BatchCursor::new(Arc::clone(&self.pin), self.id, range, None);
        Cursor { source, front: Unread::default(), back: Unread::default() }
    }
}

/// A tree within a [`Transaction`](crate::Transaction).
pub struct TreeMut<'a> {
    session: &'a mut Session,
    id: TreeId,
}

impl<'a> TreeMut<'a> {
    pub(crate) fn new(session: &'a mut Session, id: TreeId) -> Self {
        Self { session, id }
    }

    /// Sets the value of `key`. It reads nothing.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.session.change(self.id, Op::Put { key: key.as_ref(), value: value.as_ref() })
    }

    /// Removes `key`, if it is there. It reads nothing.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.session.change(self.id, Op::Delete { key: key.as_ref() })
    }

    /// Removes every key in `range`, at a cost that does not grow with their number.
    pub fn delete_range<K: AsRef<[u8]>>(&mut self, range: impl RangeBounds<K>) -> Result<()> {
        let range = KeyRange::of(range);
        if range.is_empty() {
            return Ok(());
        }
        self.session
            .change(self.id, Op::DeleteRange { start: &range.start, end: range.end.as_deref() })
    }

    /// Removes every key, likewise.
    pub fn clear(&mut self) -> Result<()> {
        self.delete_range::<&[u8]>(..)
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.session.get(self.id, key.as_ref())
    }

    /// A view whose reads take `lock` on what they find, and on the gaps that they pass over, at any
    /// isolation level. They see the newest commits. In a transaction from
    /// [`Database::write`](crate::Database::write) it is the same as [`view`](Self::view).
    pub fn locking(&mut self, lock: Lock) -> Tree {
        Tree::new(self.session.view(Some((lock, None))), self.id)
    }

    /// Awaits `lock` on `key`, so that the next read or write of it need not block.
    ///
    /// # Errors
    /// It fails on a deadlock or a conflict. It has no timeout; drop the future to give up.
    pub async fn lock_async(&mut self, key: impl AsRef<[u8]>, lock: Lock) -> Result<()> {
        self.session.lock_async(self.id, Target::Key(key.as_ref().into()), lock).await
    }

    /// The tree with the transaction's changes so far, for scans and batched gets. Its later changes
    /// do not show, so one may write while walking it. Its reads fail once those that it shows are
    /// rolled back, and once a transaction from [`Database::begin`](crate::Database::begin) has ended.
    pub fn view(&mut self) -> Tree {
        Tree::new(self.session.view(None), self.id)
    }
}

/// Walks entries in key order, or with [`rev`](Iterator::rev) against it. It is owned and `Send`.
/// It ends after an error.
pub struct Cursor {
    source: BatchCursor,
    front: Unread,
    back: Unread,
}

/// What is left of a batch, which is in the order of the walk that read it.
#[derive(Default)]
struct Unread {
    batch: Option<Arc<Batch>>,
    numbers: Range<usize>,
}

impl Unread {
    fn entry(&self, number: Option<usize>) -> Option<Entry> {
        Some(Entry { number: number?, batch: Arc::clone(self.batch.as_ref()?) })
    }
}

impl Cursor {
    fn step(&mut self, direction: Direction) -> Result<Option<Entry>> {
        let (near, far) = match direction {
            Direction::Forward => (&mut self.front, &mut self.back),
            Direction::Backward => (&mut self.back, &mut self.front),
        };
        if near.numbers.is_empty() {
            let fetched =
                self.source.next_batch(direction).inspect_err(|_| *far = Unread::default());
            let Some(batch) = fetched? else {
                let number = far.numbers.next_back();
                return Ok(far.entry(number));
            };
            *near = Unread { numbers: 0..batch.len(), batch: Some(Arc::new(batch)) };
        }
        let number = near.numbers.next();
        Ok(near.entry(number))
    }
}

impl Iterator for Cursor {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.step(Direction::Forward).transpose()
    }
}

impl DoubleEndedIterator for Cursor {
    fn next_back(&mut self) -> Option<Result<Entry>> {
        self.step(Direction::Backward).transpose()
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

crate::opaque_debug!(Tree, TreeMut<'_>, Cursor);
