//! The right to write. Threads and futures wait for it side by side.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fewsync_disk::sync::{Condvar, Mutex, MutexGuard};
use fewsync_disk::{BackgroundErrors, Process};

use super::writer::Writer;
use crate::{Error, Result};

/// A lock that hands the [`Writer`] itself to its holder, who may carry it to another thread.
pub(super) struct WriteLock {
    queue: Mutex<Queue>,
    returned: Condvar,
    process: Process,
    errors: Arc<BackgroundErrors<Error>>,
}

/// Letting whoever is running take the lock saves a hand-over, but a waiter who has been woken in
/// vain this often is given it.
const MOST_LOSSES: u32 = 16;

struct Queue {
    /// `None` while the lock is held.
    writer: Option<Box<Writer>>,
    /// The futures that wait, in their order of arrival.
    futures: BTreeMap<u64, Waker>,
    arrivals: u64,
    /// The only one who may take the writer next.
    starved: Option<u64>,
}

impl Queue {
    fn take(&mut self, place: &mut Place<'_>) -> Option<Box<Writer>> {
        if self.starved.is_none_or(|starved| Some(starved) == place.arrival)
            && let Some(writer) = self.writer.take()
        {
            self.starved = None;
            return Some(writer);
        }
        self.arrivals += 1;
        let arrival = *place.arrival.get_or_insert(self.arrivals);
        place.losses += 1;
        if place.losses > MOST_LOSSES {
            self.starved.get_or_insert(arrival);
        }
        None
    }
}

impl WriteLock {
    pub(super) fn new(writer: Writer, errors: &Arc<BackgroundErrors<Error>>) -> Self {
        let (writer, futures) = (Some(Box::new(writer)), BTreeMap::new());
        let queue = Mutex::new(Queue { writer, futures, arrivals: 0, starved: None });
        Self {
            queue,
            returned: Condvar::new(),
            process: Process::current(),
            errors: Arc::clone(errors),
        }
    }

    pub(super) fn take(&self) -> Box<Writer> {
        let (mut place, mut queue) = (self.place(), self.queue.lock());
        loop {
            if let Some(writer) = queue.take(&mut place) {
                place.arrival = None;
                return writer;
            }
            self.returned.wait(&mut queue);
        }
    }

    pub(super) async fn take_async(&self) -> Result<Box<Writer>> {
        let mut place = self.place();
        std::future::poll_fn(|context| place.poll(context)).await
    }

    pub(super) fn try_take(&self) -> Option<Box<Writer>> {
        let mut queue = self.queue.lock();
        let is_free = queue.starved.is_none();
        queue.writer.take_if(|_| is_free)
    }

    /// Gives the future that the caller must wake.
    #[must_use]
    pub(super) fn put_back(&self, writer: Box<Writer>) -> Option<Waker> {
        let mut queue = self.queue.lock();
        assert!(queue.writer.replace(writer).is_none(), "there is one writer");
        self.wake_next(queue)
    }

    fn place(&self) -> Place<'_> {
        Place { lock: self, arrival: None, losses: 0 }
    }

    /// Wakes the threads that may now take the writer, and gives the future that may.
    fn wake_next(&self, mut queue: MutexGuard<'_, Queue>) -> Option<Waker> {
        let (starved, future) = match queue.starved {
            Some(arrival) => (true, queue.futures.remove(&arrival)),
            None => (false, queue.futures.pop_first().map(|(_, waker)| waker)),
        };
        drop(queue);
        if !starved {
            self.returned.notify_one();
        } else if future.is_none() {
            self.returned.notify_all();
        }
        future
    }
}

/// A place in the queue. A future keeps it if it is woken and another is quicker.
struct Place<'a> {
    lock: &'a WriteLock,
    arrival: Option<u64>,
    losses: u32,
}

impl Place<'_> {
    fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Box<Writer>>> {
        self.lock.process.check(Path::new(""))?;
        let waker = context.waker().clone();
        let mut queue = self.lock.queue.lock();
        let writer = queue.take(self);
        // A waker is dropped outside the lock, since that may drop a task and its own place.
        let old = match writer {
            Some(_) => self.arrival.take().and_then(|arrival| queue.futures.remove(&arrival)),
            None => self.arrival.and_then(|arrival| queue.futures.insert(arrival, waker)),
        };
        drop(queue);
        drop(old);
        writer.map_or(Poll::Pending, |writer| Poll::Ready(Ok(writer)))
    }
}

impl Drop for Place<'_> {
    /// It may have been the one that was woken.
    fn drop(&mut self) {
        let Some(arrival) = self.arrival else { return };
        if !self.lock.process.is_current() {
            return;
        }
        let mut queue = self.lock.queue.lock();
        queue.starved.take_if(|starved| *starved == arrival);
        let _own = queue.futures.remove(&arrival);
        if queue.writer.is_some() {
            self.lock.errors.wake(self.lock.wake_next(queue));
        } else {
            drop(queue);
        }
    }
}
