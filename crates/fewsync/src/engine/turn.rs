//! The right to write. Threads and futures wait for it side by side.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fewsync_disk::sync::{Condvar, Mutex, MutexGuard};

use super::Engine;
use super::writer::Writer;
use crate::Result;

/// Holds the writer. Dropping it rolls back and lets the next one in.
pub(crate) struct Turn {
    pub(crate) engine: Arc<Engine>,
    writer: Option<Box<Writer>>,
    /// Background work holds locks, and a waker may do anything, so it leaves that to the worker.
    is_background: bool,
}

pub(super) struct Turns {
    queue: Mutex<Queue>,
    returned: Condvar,
}

/// Letting whoever is running take the turn saves a hand-over, but a waiter who has been woken in
/// vain this often is given it.
const MOST_LOSSES: u32 = 16;

struct Queue {
    /// `None` while a [`Turn`] has it.
    writer: Option<Box<Writer>>,
    /// By their order of arrival.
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

impl Turns {
    pub(super) fn new(writer: Writer) -> Self {
        let (writer, futures) = (Some(Box::new(writer)), BTreeMap::new());
        let queue = Mutex::new(Queue { writer, futures, arrivals: 0, starved: None });
        Self { queue, returned: Condvar::new() }
    }

    /// Wakes the threads that may now take the writer, and gives the future that may.
    fn offer(&self, mut queue: MutexGuard<'_, Queue>) -> Option<Waker> {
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
    engine: &'a Engine,
    arrival: Option<u64>,
    losses: u32,
}

impl Place<'_> {
    fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Box<Writer>>> {
        self.engine.store().check_process()?;
        let waker = context.waker().clone();
        let mut queue = self.engine.turns.queue.lock();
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
        if self.engine.store().check_process().is_err() {
            return;
        }
        let mut queue = self.engine.turns.queue.lock();
        queue.starved.take_if(|starved| *starved == arrival);
        let _own = queue.futures.remove(&arrival);
        if queue.writer.is_some() {
            self.engine.errors.wake(self.engine.turns.offer(queue));
        } else {
            drop(queue);
        }
    }
}

impl Engine {
    fn turn_of(self: &Arc<Self>, writer: Box<Writer>) -> Turn {
        Turn { engine: Arc::clone(self), writer: Some(writer), is_background: false }
    }

    fn place(&self) -> Place<'_> {
        Place { engine: self, arrival: None, losses: 0 }
    }

    pub(crate) fn wait_for_turn(self: &Arc<Self>) -> Turn {
        let (mut place, mut queue) = (self.place(), self.turns.queue.lock());
        loop {
            if let Some(writer) = queue.take(&mut place) {
                place.arrival = None;
                return self.turn_of(writer);
            }
            self.turns.returned.wait(&mut queue);
        }
    }

    pub(crate) async fn await_turn(self: &Arc<Self>) -> Result<Turn> {
        let mut place = self.place();
        Ok(self.turn_of(std::future::poll_fn(|context| place.poll(context)).await?))
    }

    /// For background work.
    pub(super) fn try_turn(self: &Arc<Self>) -> Option<Turn> {
        let mut queue = self.turns.queue.lock();
        let is_free = queue.starved.is_none();
        let writer = Some(queue.writer.take_if(|_| is_free)?);
        Some(Turn { engine: Arc::clone(self), writer, is_background: true })
    }

    /// Waits for the turn, and then until there is room to write.
    pub(crate) fn begin(self: &Arc<Self>) -> Result<Turn> {
        let mut turn = self.wait_for_turn();
        self.relieve(&mut turn);
        self.pace(&mut turn)?;
        Ok(turn)
    }

    pub(crate) async fn begin_async(self: &Arc<Self>) -> Result<Turn> {
        let mut turn = self.await_turn().await?;
        self.relieve(&mut turn);
        self.pace_async(&mut turn).await?;
        Ok(turn)
    }
}

impl Deref for Turn {
    type Target = Writer;

    #[inline]
    fn deref(&self) -> &Writer {
        self.writer.as_ref().expect("only dropping takes the writer")
    }
}

impl DerefMut for Turn {
    #[inline]
    fn deref_mut(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("only dropping takes the writer")
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            return std::mem::forget(self.writer.take());
        }
        self.roll_back();
        let mut queue = self.engine.turns.queue.lock();
        queue.writer = self.writer.take();
        match self.engine.turns.offer(queue) {
            Some(next) if self.is_background => self.engine.worker.wake(next),
            next => self.engine.errors.wake(next),
        }
    }
}
