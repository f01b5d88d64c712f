//! The two ways in which a concurrent transaction reads: from a snapshot, or under locks.

use std::borrow::Cow;
use std::sync::Arc;

use super::isolation::IfTaken;
use super::locker::Locker;
use super::{Lock, Target};
use crate::Result;
use crate::catalog::TableDef;
use crate::ids::TreeId;
use crate::lsm::run::{Content, Found};
use crate::version::{Batch, CommittedReads, Expect, Overlay, PinnedVersion, Request, Version};

/// How many entries a scan that skips locked ones looks at in one go.
const CANDIDATES: usize = 32;

/// Commits are never rolled back.
const ALWAYS_VALID: &dyn Fn() -> bool = &|| true;

/// Reads of one fixed state, which take no locks.
pub(super) struct SnapshotReads(pub(super) Arc<PinnedVersion>);

impl CommittedReads for SnapshotReads {
    fn find_many(&self, own: &Version, tree: TreeId, keys: &[&[u8]]) -> Result<Vec<Option<Found>>> {
        let (resources, committed) = (&**self.0.resources, &*self.0.version()?);
        Overlay { resources, committed, own: Some(own) }.find_many(tree, keys)
    }

    fn fill(&self, own: &Version, request: Request<'_>, batch: &mut Batch) -> Result<bool> {
        let (resources, committed) = (&**self.0.resources, &*self.0.version()?);
        Overlay { resources, committed, own: Some(own) }.fill(request, batch, ALWAYS_VALID)
    }

    fn version(&self) -> Result<Arc<Version>> {
        self.0.version()
    }

    fn locks_reads(&self) -> bool {
        false
    }
}

/// Reads of the newest commits. Each gives only what it saw after it had the lock.
pub(super) struct LockingReads {
    pub(super) locker: Arc<Locker>,
    pub(super) lock: Lock,
    /// For a table, so that an index entry is skipped if its row is locked.
    pub(super) table: Option<Arc<TableDef>>,
}

impl Locker {
    /// Runs `read` on the ordered state under the transaction's `own` changes.
    pub(super) fn read_newest<T>(
        &self,
        own: &Version,
        read: impl FnOnce(Overlay<'_>) -> Result<T>,
    ) -> Result<T> {
        let (engine, ordered) = (&self.shared.engine, self.shared.engine.pipeline.ordered());
        read(Overlay { resources: engine.resources(), committed: &ordered.version, own: Some(own) })
    }
}

impl LockingReads {
    fn lock_key(&self, tree: TreeId, key: &[u8]) -> Result<bool> {
        self.locker.lock(tree, Target::Key(key.into()), self.lock)
    }

    /// Locks an entry of `tree`, and first its row if `tree` is an index.
    fn lock_entry(&self, tree: TreeId, entry: &[u8]) -> Result<bool> {
        if let Some(table) = &self.table
            && let Some(index) = table.indexes.iter().find(|index| index.id == tree)
            && !self.lock_key(table.id, index.split_entry(table, entry)?.1)?
        {
            return Ok(false);
        }
        self.lock_key(tree, entry)
    }

    /// Looks how far the batch reaches, locks that far, and reads again if anything has committed since.
    fn fill_with_gaps(
        &self,
        own: &Version,
        request: Request<'_>,
        batch: &mut Batch,
    ) -> Result<bool> {
        let (locker, mut rest) = (&self.locker, request.range.clone());
        loop {
            let (looked_at, mut more) = locker.read_newest(own, |newest| {
                let more = newest.fill(Request { range: &rest, ..request }, batch, ALWAYS_VALID)?;
                Ok((newest.committed.seq, more))
            })?;
            let mut span = rest.clone();
            if let Some(last) = batch.last_key().filter(|_| more) {
                span.stop_after(last, request.direction);
                rest.move_past(last, request.direction);
            }
            locker.lock(request.tree, Target::Range(Cow::Borrowed(&span)), self.lock)?;
            locker.read_newest(own, |newest| {
                if newest.committed.seq != looked_at {
                    batch.clear();
                    more |=
                        newest.fill(Request { range: &span, ..request }, batch, ALWAYS_VALID)?;
                }
                Ok(())
            })?;
            if batch.len() > 0 || !more || rest.is_empty() {
                return Ok(more);
            }
        }
    }

    /// Gives the first entry that it can lock. One at a time, so that it locks none that is not wanted.
    fn fill_skipping(
        &self,
        own: &Version,
        request: Request<'_>,
        batch: &mut Batch,
    ) -> Result<bool> {
        let (Request { tree, direction, .. }, mut rest) = (request, request.range.clone());
        while !rest.is_empty() {
            let mut candidates = Batch::with_capacity(CANDIDATES);
            let ahead = Request { range: &rest, wanted: CANDIDATES, keys_only: true, ..request };
            let look = |newest: Overlay<'_>| newest.fill(ahead, &mut candidates, ALWAYS_VALID);
            let more = self.locker.read_newest(own, look)?;
            for (key, _) in candidates.entries() {
                let get = |newest: Overlay<'_>| newest.find(tree, key, Expect::Present);
                if self.lock_entry(tree, key)?
                    && let Some(value) = self.locker.read_newest(own, get)?
                {
                    let content =
                        if request.keys_only { Content::Inline(&[]) } else { value.content() };
                    return batch.push(key, content).map(|()| true);
                }
            }
            match candidates.last_key() {
                Some(last) if more => rest.move_past(last, direction),
                _ => break,
            }
        }
        Ok(false)
    }
}

impl CommittedReads for LockingReads {
    fn find_many(&self, own: &Version, tree: TreeId, keys: &[&[u8]]) -> Result<Vec<Option<Found>>> {
        let locked = keys.iter().map(|key| self.lock_key(tree, key)).collect::<Result<Vec<_>>>()?;
        let values = self.locker.read_newest(own, |newest| newest.find_many(tree, keys))?;
        Ok(values.into_iter().zip(locked).map(|(value, locked)| value.filter(|_| locked)).collect())
    }

    fn fill(&self, own: &Version, request: Request<'_>, batch: &mut Batch) -> Result<bool> {
        match self.lock.if_taken {
            IfTaken::Wait | IfTaken::Fail => self.fill_with_gaps(own, request, batch),
            IfTaken::Skip => self.fill_skipping(own, request, batch),
        }
    }

    fn version(&self) -> Result<Arc<Version>> {
        Ok(Arc::new(self.locker.shared.engine.pipeline.ordered().version.clone()))
    }

    fn locks_reads(&self) -> bool {
        true
    }
}
