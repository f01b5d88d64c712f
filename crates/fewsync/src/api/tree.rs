//! Ordered maps of byte keys and values.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::{Cursor, PinnedBytes};
use crate::commit::Op;
use crate::ids::TreeId;
use crate::limits::{self, MAX_KEY_BYTES};
use crate::lsm::run::Found;
use crate::range::KeyRange;
use crate::txn::{Session, SessionRef, Target};
use crate::version::{BatchCursor, PinnedVersion};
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

    /// The same without a copy, for a value that lies in a block.
    pub fn get_ref(&self, key: impl AsRef<[u8]>) -> Result<Option<PinnedBytes>> {
        self.find(key.as_ref())
    }

    fn find(&self, key: &[u8]) -> Result<Option<PinnedBytes>> {
        let process = self.pin.resources.store.process;
        self.pin.find(self.id, key)?.map(|found| PinnedBytes::new(process, found)).transpose()
    }

    /// The value of each key. Blocks that are not cached are read in parallel.
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = Vec::from_iter(keys);
        let found = self.pin.find_many(self.id, &keys)?;
        found.into_iter().map(|found| found.map(Found::into_vec).transpose()).collect()
    }

    /// Brings the blocks of `keys` into the cache, in parallel. It is for the MariaDB engine, and is not promised.
    #[doc(hidden)]
    pub fn prefetch(&self, keys: &[Vec<u8>]) -> Result<()> {
        self.pin.find_many(self.id, keys).map(drop)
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

    /// About how many keys lie in `range`. It reads nothing from the disk, and locks no key.
    ///
    /// Each end is right to within a block of each run whose index is in memory. In other runs the
    /// keys are taken to be spread evenly. The newest changes are sampled. A key that was overwritten may count more than once until
    /// its runs are merged. An estimate of zero does not mean that the range is empty.
    pub fn estimate_count<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Result<u64> {
        self.pin.estimate_count(self.id, &KeyRange::of(range))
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
        Cursor::new(BatchCursor::new(Arc::clone(&self.pin), self.id, range, None))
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
        let bounds = (range.start_bound(), range.end_bound());
        let range = KeyRange::of::<K>(bounds);
        if range.is_empty() {
            return Ok(());
        }
        // The range keeps only the start of a bound that is too long.
        for bound in [bounds.0, bounds.1] {
            if let Bound::Included(key) | Bound::Excluded(key) = bound {
                limits::check("a bound", key.as_ref().len(), MAX_KEY_BYTES + 1)?;
            }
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

crate::opaque_debug!(Tree, TreeMut<'_>);
