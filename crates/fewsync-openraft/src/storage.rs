//! openraft's traits. What may block runs on the store's own threads, under any runtime.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::sync::Arc;

use fewsync_disk::Worker;
use openraft::storage::{LogFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::{LogId, RaftLogId, RaftTypeConfig, StorageError, StorageIOError, Vote};

use crate::store::Store;
use crate::{Error, LogStore, Result};

type Outcome<C, T> = std::result::Result<T, StorageError<<C as RaftTypeConfig>::NodeId>>;

/// `None` if it is empty.
fn inclusive(range: &impl RangeBounds<u64>) -> Option<RangeInclusive<u64>> {
    let first = match range.start_bound() {
        Bound::Included(first) => *first,
        Bound::Excluded(before) => before.checked_add(1)?,
        Bound::Unbounded => 0,
    };
    let last = match range.end_bound() {
        Bound::Included(last) => *last,
        Bound::Excluded(after) => after.checked_sub(1)?,
        Bound::Unbounded => u64::MAX,
    };
    (first <= last).then_some(first..=last)
}

impl<C: RaftTypeConfig> LogStore<C> {
    async fn unblock<T: Send + 'static>(
        &self,
        worker: &Worker<Error>,
        work: impl FnOnce(&Store<C>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = Arc::clone(self.store()?);
        worker.ask(move || work(&store)).await
    }

    async fn change(
        &self,
        work: impl FnOnce(&Store<C>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.unblock(&self.0.writer, work).await
    }

    async fn read(&self, range: RangeInclusive<u64>) -> Result<Vec<C::Entry>> {
        let store = self.store()?;
        let plan = store.entries.lock().plan(range.clone());
        match plan.stored {
            None => plan.cached.iter().map(|record| store.decode_entry(record)).collect(),
            Some(_) => self.unblock(&self.0.reader, |store| store.read(range)).await,
        }
    }
}

impl<C: RaftTypeConfig> RaftLogReader<C> for LogStore<C> {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> Outcome<C, Vec<C::Entry>> {
        let Some(range) = inclusive(&range) else { return Ok(Vec::new()) };
        self.read(range).await.map_err(|error| StorageIOError::read_logs(&error).into())
    }
}

impl<C: RaftTypeConfig> RaftLogStorage<C> for LogStore<C> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Outcome<C, LogState<C>> {
        let store = self.store().map_err(|error| StorageIOError::read_logs(&error))?;
        let last_index = store.entries.lock().last_index();
        let last = self.try_get_log_entries(last_index.unwrap_or(u64::MAX)..).await?;
        let last_purged_log_id = self.0.store.state.lock().last_purged.clone();
        let last_log_id = last.last().map(|entry| entry.get_log_id().clone());
        Ok(LogState {
            last_log_id: last_log_id.or_else(|| last_purged_log_id.clone()),
            last_purged_log_id,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<C::NodeId>) -> Outcome<C, ()> {
        let vote = vote.clone();
        let saved = self.change(|store| store.save_vote(vote)).await;
        saved.map_err(|error| StorageIOError::write_vote(&error).into())
    }

    async fn read_vote(&mut self) -> Outcome<C, Option<Vote<C::NodeId>>> {
        let store = self.store().map_err(|error| StorageIOError::read_vote(&error))?;
        Ok(store.state.lock().vote.clone())
    }

    /// openraft 0.9 waits for the callback before it does anything else, so this waits for the sync.
    async fn append<I>(&mut self, entries: I, callback: LogFlushed<C>) -> Outcome<C, ()>
    where
        I: IntoIterator<Item = C::Entry> + Send,
        I::IntoIter: Send,
    {
        let records: Result<Vec<_>> =
            entries.into_iter().map(|entry| self.0.store.encode_entry(&entry)).collect();
        let appended = self.change(|store| store.append(&records?)).await;
        callback.log_io_completed(appended.clone().map_err(Into::into));
        appended.map_err(|error| StorageIOError::write_logs(&error).into())
    }

    async fn truncate(&mut self, first: LogId<C::NodeId>) -> Outcome<C, ()> {
        let truncated = self.change(move |store| store.truncate(first.index)).await;
        truncated.map_err(|error| StorageIOError::write_logs(&error).into())
    }

    async fn purge(&mut self, last: LogId<C::NodeId>) -> Outcome<C, ()> {
        let purged = self.change(|store| store.purge(last)).await;
        purged.map_err(|error| StorageIOError::write_logs(&error).into())
    }
}
