//! The right to write. Threads and futures wait for it side by side.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex};

use super::Engine;
use super::writer::Writer;
use crate::Result;

/// Holds the writer. Dropping it rolls back and lets the next one in.
pub(crate) struct Turn {
    pub(crate) engine: Arc<Engine>,
    writer: Option<Box<Writer>>,
}

pub(super) struct Turns {
    queue: Mutex<Queue>,
    returned: Condvar,
}

struct Queue {
    /// `None` while a [`Turn`] has it.
    writer: Option<Box<Writer>>,
    /// By their order of arrival.
    futures: BTreeMap<u64, Waker>,
    arrivals: u64,
}

impl Turns {
    pub(super) fn new(writer: Writer) -> Self {
        let queue = Queue { writer: Some(Box::new(writer)), futures: BTreeMap::new(), arrivals: 0 };
        Self { queue: Mutex::new(queue), returned: Condvar::new() }
    }

    fn give_back(&self, writer: Option<Box<Writer>>) {
        let mut queue = self.queue.lock();
        queue.writer = writer;
        let next = queue.futures.pop_first();
        drop(queue);
        self.returned.notify_one();
        next.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

/// A future's place in the queue. It keeps that place if it is woken and another is quicker.
struct Place<'a> {
    engine: &'a Arc<Engine>,
    arrival: Option<u64>,
}

impl Place<'_> {
    fn poll(&mut self, context: &Context<'_>) -> Poll<Turn> {
        let waker = context.waker().clone();
        let mut queue = self.engine.turns.queue.lock();
        let writer = queue.writer.take();
        queue.arrivals += 1;
        // A waker is dropped outside the lock, since that may drop a task and its own place.
        let old = match writer {
            Some(_) => self.arrival.take().and_then(|arrival| queue.futures.remove(&arrival)),
            None => {
                let arrival = *self.arrival.get_or_insert(queue.arrivals);
                queue.futures.insert(arrival, waker)
            }
        };
        drop(queue);
        drop(old);
        writer.map_or(Poll::Pending, |writer| Poll::Ready(self.engine.turn_of(writer)))
    }
}

impl Drop for Place<'_> {
    /// If it was the one that was woken, it passes that on.
    fn drop(&mut self) {
        let Some(arrival) = self.arrival else { return };
        let mut queue = self.engine.turns.queue.lock();
        let own = queue.futures.remove(&arrival);
        let is_owed = own.is_none() && queue.writer.is_some();
        let next = if is_owed { queue.futures.pop_first() } else { None };
        drop(queue);
        next.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

impl Engine {
    fn turn_of(self: &Arc<Self>, writer: Box<Writer>) -> Turn {
        Turn { engine: Arc::clone(self), writer: Some(writer) }
    }

    pub(crate) fn wait_for_turn(self: &Arc<Self>) -> Turn {
        let mut queue = self.turns.queue.lock();
        loop {
            match queue.writer.take() {
                Some(writer) => return self.turn_of(writer),
                None => self.turns.returned.wait(&mut queue),
            }
        }
    }

    pub(crate) async fn await_turn(self: &Arc<Self>) -> Turn {
        let mut place = Place { engine: self, arrival: None };
        std::future::poll_fn(|context| place.poll(context)).await
    }

    pub(super) fn try_turn(self: &Arc<Self>) -> Option<Turn> {
        let writer = self.turns.queue.lock().writer.take()?;
        Some(self.turn_of(writer))
    }

    /// Waits for the turn, and then until there is room to write.
    pub(crate) fn begin(self: &Arc<Self>) -> Result<Turn> {
        let mut turn = self.wait_for_turn();
        self.pace(&mut turn)?;
        Ok(turn)
    }

    pub(crate) async fn begin_async(self: &Arc<Self>) -> Result<Turn> {
        let mut turn = self.await_turn().await;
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
        self.roll_back();
        self.engine.turns.give_back(self.writer.take());
    }
}
