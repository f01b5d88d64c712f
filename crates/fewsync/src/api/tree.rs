//! Ordered maps of byte keys and values.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use crate::commit::Op;
use crate::ids::TreeId;
use crate::range::{Direction, KeyRange};
use crate::txn::{Session, SessionRef, Target};
use crate::version::{Batch, BatchCursor, PinnedVersion};
use crate::{Compression, Error, ErrorKind, Lock, Result};

/// A tree as one snapshot sees it. Keys are ordered as byte strings.
///
/// # Errors
/// A read may meet an [`Io`](ErrorKind::Io) error or [`Damaged`](ErrorKind::Damaged) data. That of a
/// transaction's view may also fail as [the transaction's calls](crate::Transaction#errors) do.
#[derive(Clone)]
pub struct Tree {
    pin: Arc<PinnedVersion>,
    id: TreeId,
}

impl Tree {
    pub(crate) fn new(pin: Arc<PinnedVersion>, id: TreeId) -> Self {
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
///
/// # Errors
/// A key or value that is too long is over a [`Limit`](ErrorKind::Limit). Any call may also fail as
/// [those of its transaction](crate::Transaction#errors) do.
pub struct TreeMut<'a> {
    session: SessionRef<'a>,
    id: TreeId,
}

/// For a handle that did not keep its tree from being dropped.
fn check_exists(session: &Session, id: TreeId) -> Result<()> {
    match session.catalog().by_id(id) {
        Some(_) => Ok(()),
        None => Err(Error::new(
            ErrorKind::NotFound,
            "the tree was dropped, or its creation was rolled back",
        )),
    }
}

impl<'a> TreeMut<'a> {
    pub(super) fn new(session: SessionRef<'a>, id: TreeId) -> Self {
        Self { session, id }
    }

    #[inline(always)]
    fn with<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let may_be_gone = self.session.is_shared();
        self.session.with(|session| {
            if may_be_gone {
                check_exists(session, self.id)?;
            }
            work(session)
        })
    }

    #[inline]
    fn change(&mut self, op: Op<'_>) -> Result<()> {
        let id = self.id;
        self.with(|session| session.change(id, op))
    }

    /// A view cannot fail to be made, so its reads report it if the tree or the transaction is gone.
    fn view_with(&mut self, lock: Option<Lock>) -> Tree {
        let pin = self.with(|session| Ok(session.view(lock.map(|lock| (lock, None)))));
        Tree::new(pin.unwrap_or_else(|_| self.session.ended_version()), self.id)
    }

    /// Sets the value of `key`. It reads nothing.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.change(Op::Put { key: key.as_ref(), value: value.as_ref() })
    }

    /// Removes `key`, if it is there. It reads nothing.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.change(Op::Delete { key: key.as_ref() })
    }

    /// Removes every key in `range`, at a cost that does not grow with their number.
    pub fn delete_range<K: AsRef<[u8]>>(&mut self, range: impl RangeBounds<K>) -> Result<()> {
        let range = KeyRange::of(range);
        if range.is_empty() {
            return Ok(());
        }
        self.change(Op::DeleteRange { start: &range.start, end: range.end.as_deref() })
    }

    /// Removes every key, likewise.
    pub fn clear(&mut self) -> Result<()> {
        self.delete_range::<&[u8]>(..)
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.session.read(|session| {
            check_exists(session, self.id)?;
            session.get(self.id, key.as_ref())
        })
    }

    /// A view whose reads take `lock` on what they find, and on the gaps that they pass over, at any
    /// isolation level. They see the newest commits. In a transaction from
    /// [`Database::write`](crate::Database::write) it is the same as [`view`](Self::view).
    pub fn locking(&mut self, lock: Lock) -> Tree {
        self.view_with(Some(lock))
    }

    /// Awaits `lock` on `key`, so that the next read or write of it need not block.
    ///
    /// # Errors
    /// It fails on a deadlock or a conflict. It has no timeout; drop the future to give up.
    pub async fn lock_async(&mut self, key: impl AsRef<[u8]>, lock: Lock) -> Result<()> {
        let waiter = self.with(|session| session.lock_waiter())?;
        waiter.lock(self.id, Target::Key(key.as_ref().into()), lock).await
    }

    /// The tree with the transaction's changes so far, for scans and batched gets. Its later changes
    /// do not show, so one may write while walking it. Its reads fail once those that it shows are
    /// rolled back, and once a transaction from [`Database::begin`](crate::Database::begin) has ended.
    pub fn view(&mut self) -> Tree {
        self.view_with(None)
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
