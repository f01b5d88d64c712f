//! A few threads that live for one call.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Workers(usize);

/// Hands out each number of a range once.
pub(crate) struct Tasks {
    next: AtomicUsize,
    count: usize,
}

impl Iterator for &Tasks {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|task| *task < self.count)
    }
}

impl Workers {
    /// The caller is one of them.
    pub(crate) fn new(size: usize) -> Self {
        Self(size.max(1))
    }

    pub(crate) fn size(self) -> usize {
        self.0
    }

    /// Gives each member's result. Between them they take `count` tasks, unless one fails.
    pub(crate) fn share<T: Send>(
        self,
        count: usize,
        work: impl Fn(&Tasks) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let tasks = Tasks { next: 0.into(), count };
        let work = || work(&tasks).inspect_err(|_| tasks.next.store(count, Relaxed));
        std::thread::scope(|scope| {
            // Where a thread cannot start, the others take its tasks.
            let builder = || std::thread::Builder::new().name("fewsync-sort".into());
            let helpers: Vec<_> = (1..self.0.min(count))
                .filter_map(|_| builder().spawn_scoped(scope, work).ok())
                .collect();
            let own = work();
            let theirs = helpers.into_iter().map(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            [own].into_iter().chain(theirs).collect()
        })
    }

    /// Gives each task's result, in order.
    pub(crate) fn map<T: Send>(
        self,
        count: usize,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let numbered =
            |tasks: &Tasks| tasks.map(|task| Ok((task, work(task)?))).collect::<Result<Vec<_>>>();
        let mut results: Vec<_> = self.share(count, numbered)?.into_iter().flatten().collect();
        results.sort_by_key(|(task, _)| *task);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}
