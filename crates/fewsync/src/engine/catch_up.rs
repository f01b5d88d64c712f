//! Brings a read-only opening up to date with the writer, in place.

use std::sync::Arc;

use fewsync_disk::sync::Mutex;
use fewsync_log::{Log, Position};

use super::follower::Follower;
use super::{Engine, rooted_version};
use crate::catalog::Catalog;
use crate::commit::{Replayed, WriteGuard, WriteSet};
use crate::ids::TreeId;
use crate::maintenance::Root;
use crate::version::BatchCursor;
use crate::{Error, ErrorKind, Result};

/// What a read-only opening needs to catch up.
pub(super) struct Following {
    follower: Arc<Follower>,
    /// What the memtable was built from, or `None` if it must be built again. Taken under the write lock.
    basis: Mutex<Option<(Root, Replayed)>>,
}

impl Following {
    pub(super) fn new(follower: &Arc<Follower>) -> Self {
        Self { follower: Arc::clone(follower), basis: Mutex::new(None) }
    }

    pub(super) fn set_basis(&self, root: Root, replayed: Replayed) {
        *self.basis.lock() = Some((root, replayed));
    }
}

impl Engine {
    /// Makes snapshots see every commit that is durable by now, and says whether anything changed.
    pub(crate) fn catch_up(&self) -> Result<bool> {
        let Some(following) = &self.following else { return Ok(false) };
        let mut guard = self.pipeline.lock();
        match self.parts().throttle.check() {
            Err(error) if error.kind() != ErrorKind::ReadOnly => Err(error),
            _ => following
                .follower
                .retry(|durable| self.try_catch_up(following, &mut guard, durable)),
        }
    }

    fn try_catch_up(
        &self,
        following: &Following,
        guard: &mut WriteGuard,
        durable: Option<Position>,
    ) -> Result<bool> {
        let (follower, shown) = (&following.follower, self.log().stats().end);
        let root = follower.peek_root()?;
        if root.database_id != self.database_id {
            let dir = self.dir.display();
            return Err(Error::invalid(format!("{dir}: it holds another database now; open that")));
        }
        let is_same = following.basis.lock().as_ref().is_some_and(|(known, _)| *known == root);
        if is_same && durable == Some(shown) && !self.log().has_unconfirmed_tail() {
            return Ok(false);
        }
        if is_same {
            let log = self.open_newer_log(follower, &root, durable)?;
            // A replay that fails leaves no basis, so the next try begins from the root.
            let basis = following.basis.lock().take();
            if let Some((_, mut replayed)) = basis
                && self.log().is_prefix_of(&log)
                && replayed.go_on(&self.pipeline, guard, &log, &self.dir)?
            {
                self.pipeline.show_replayed(guard, &log);
                following.set_basis(root, replayed);
                return Ok(log.stats().end > shown);
            }
        }
        self.reload(following, guard, durable).inspect_err(|_| {
            // The next version will have the sequence numbers that the unfinished one had.
            self.resources().dead_spans.roll_back(guard.version.seq);
        })?;
        Ok(true)
    }

    /// Builds a version from the newest root and its log. Nothing changes until all of it is there.
    fn reload(
        &self,
        following: &Following,
        guard: &mut WriteGuard,
        durable: Option<Position>,
    ) -> Result<()> {
        let mut seq = guard.version.seq;
        let root_file = following.follower.load_root(self.store(), seq.advance())?;
        let root = root_file.root().clone();
        let log = self.open_newer_log(&following.follower, &root, durable)?;
        let rooted = rooted_version(self.resources(), &root_file, seq)?;
        let changes = WriteSet::new(self.resources(), rooted.clone(), self.limits);
        let replayed = Replayed::replacing(&self.pipeline, guard, changes, &log, &self.dir)?;
        self.maintenance.follow_root(root_file, &rooted);
        self.pipeline.show_replayed(guard, &log);
        following.set_basis(root, replayed);
        Ok(())
    }

    /// The log as it is now. It ends no sooner than what snapshots have seen.
    fn open_newer_log(
        &self,
        follower: &Arc<Follower>,
        root: &Root,
        durable: Option<Position>,
    ) -> Result<Log> {
        let shown = self.log().stats().end;
        let floor = if self.log().has_unconfirmed_tail() { Position::START } else { shown };
        let log = follower.open_log(root, durable, floor)?;
        if log.stats().end < shown {
            let message = format!(
                "{}: this opening has shown commits that were never durable, and that a recovery \
                 has since dropped; open the database again",
                self.dir.display()
            );
            return Err(Error::new(ErrorKind::OutcomeUnknown, message));
        }
        Ok(log)
    }

    /// How much of the log is durable, if this is a read-only opening beside a writer.
    pub(crate) fn other_writers_end(&self) -> Result<Option<Position>> {
        match &self.following {
            Some(following) => following.follower.published_end(),
            None => Ok(None),
        }
    }

    /// The ids of the prepared transactions, if this opening follows those of another.
    pub(crate) fn followed_prepared_ids(&self) -> Result<Option<Vec<Vec<u8>>>> {
        if self.following.is_none() {
            return Ok(None);
        }
        let mut ids = Vec::new();
        let entries =
            BatchCursor::new(self.newest(), TreeId::CATALOG, Catalog::prepared_keys(), None);
        entries.for_each(|key, _| {
            ids.extend(Catalog::prepared_id_in(key).map(<[u8]>::to_vec));
            Ok(())
        })?;
        Ok(Some(ids))
    }
}
