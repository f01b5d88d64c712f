//! State that readers on different cores use without writing to the same cache line.
//!
//! Each thread has one of a few stripes. Even a shared lock or a reference count is a write, and
//! one line that all readers wrote would cost each of them more than a lookup's other work.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use fewsync_disk::sync::RwLock;

const STRIPES: usize = 16;

/// Most cells are replaced by the next commit, and are not worth the memory of stripes.
const READS_BEFORE_STRIPES: u32 = 1024;

/// Processors fetch cache lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(T);

#[inline]
fn own_stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
}

/// A value that is read far more often than it is replaced.
pub(crate) struct ReadCell<T> {
    value: RwLock<Arc<T>>,
    reads: AtomicU32,
    stripes: OnceLock<Box<[Padded<Stripe<T>>; STRIPES]>>,
}

/// It is filled under a read lock on the cell's value, and emptied under the write lock.
type Stripe<T> = RwLock<Option<Arc<Padded<Arc<T>>>>>;

/// Keeps alive the value that a [`ReadCell`] had.
pub(crate) enum ReadRef<T> {
    Shared(Arc<T>),
    Striped(Arc<Padded<Arc<T>>>),
}

impl<T> Deref for ReadRef<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Shared(value) => value,
            Self::Striped(value) => &value.0,
        }
    }
}

impl<T> ReadCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: RwLock::new(Arc::new(value)), reads: 0.into(), stripes: OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Arc<T> {
        Arc::clone(&self.value.read())
    }

    /// The same for a lookup or a scan.
    #[inline]
    pub(crate) fn read(&self) -> ReadRef<T> {
        let Some(stripes) = self.stripes.get() else {
            if self.reads.fetch_add(1, Relaxed) == READS_BEFORE_STRIPES {
                let empty = |_| Padded(RwLock::new(None));
                self.stripes.get_or_init(|| Box::new(std::array::from_fn(empty)));
            }
            return ReadRef::Shared(self.get());
        };
        let stripe = &stripes[own_stripe()].0;
        let filled = stripe.read().clone();
        ReadRef::Striped(filled.unwrap_or_else(|| {
            let value = self.value.read();
            Arc::clone(stripe.write().get_or_insert_with(|| Arc::new(Padded(Arc::clone(&value)))))
        }))
    }

    /// Gives the old value, so that the caller can drop it outside any lock.
    #[must_use]
    pub(crate) fn replace(&self, new: T) -> Arc<T> {
        let mut value = self.value.write();
        for stripe in self.stripes.get().into_iter().flat_map(|stripes| &stripes[..]) {
            *stripe.0.write() = None;
        }
        std::mem::replace(&mut value, Arc::new(new))
    }
}

/// A sum that many threads add to.
#[derive(Default)]
pub(crate) struct StripedSum([Padded<AtomicU64>; STRIPES]);

impl StripedSum {
    /// Gives what the thread's stripe had before.
    #[inline]
    pub(crate) fn add(&self, amount: u64) -> u64 {
        self.0[own_stripe()].0.fetch_add(amount, Relaxed)
    }

    pub(crate) fn sum(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.0.load(Relaxed)).sum()
    }

    pub(crate) fn clear(&self) {
        self.0.iter().for_each(|stripe| stripe.0.store(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_stripe_keeps_a_value_that_was_replaced() {
        let cell = ReadCell::new(1);
        let read_on_threads = |expected| {
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| (0..1000).for_each(|_| assert_eq!(*cell.read(), expected)));
                }
            });
        };
        read_on_threads(1);
        assert!(matches!(cell.read(), ReadRef::Striped(_)));
        assert_eq!(Arc::into_inner(cell.replace(2)), Some(1));
        read_on_threads(2);
    }
}
