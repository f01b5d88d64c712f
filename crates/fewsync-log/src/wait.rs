//! Waiting with `.await`, under any runtime.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fewsync_disk::{PerProcess, Result};

use crate::Position;
use crate::position::Epoch;
use crate::state::{Shared, State};

/// The position that a future waits for, and a number of its own.
type Key = (Position, u64);

#[derive(Debug, Default)]
pub(crate) struct Wakers {
    waiting: BTreeMap<Key, Waker>,
    next_number: u64,
}

impl Wakers {
    /// Those that wait for no more than `position`. They are woken outside the lock.
    pub(crate) fn take_through(&mut self, position: Position) -> Vec<Waker> {
        self.waiting
            .extract_if(..=(position, u64::MAX), |_, _| true)
            .map(|(_, waker)| waker)
            .collect()
    }
}

/// What a waiter needs to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Goal {
    /// The end of what it has appended or read, as the log was in `epoch`.
    pub(crate) known: Position,
    pub(crate) epoch: Epoch,
    /// Whether it waits for a record after that, as a reader does.
    pub(crate) follows: bool,
}

impl Goal {
    fn position(self, state: &State) -> Position {
        if self.follows { self.known + 1 } else { self.known.min(state.pending.whole()) }
    }
}

impl Shared {
    /// `None` while the goal may yet be reached.
    pub(crate) fn outcome(&self, state: &State, goal: Goal) -> Option<Result<()>> {
        match self.check_not_cut(state, goal.known, goal.epoch) {
            // A read-only log grows when its host catches up with the writer.
            Ok(()) if state.durable < goal.position(state) => {
                state.failure.clone().filter(|_| !state.has_other_writer).map(Err)
            }
            settled => Some(settled),
        }
    }
}

/// A future that ends when part of the log is durable. It may be dropped at any time.
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct Wait {
    shared: PerProcess<Arc<Shared>>,
    goal: Result<Goal>,
    key: Option<Key>,
}

impl Wait {
    pub(crate) fn new(shared: &PerProcess<Arc<Shared>>, goal: Result<Goal>) -> Self {
        Self { shared: shared.clone(), goal, key: None }
    }
}

impl Future for Wait {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { shared, goal, key } = self.get_mut();
        shared.check_process()?;
        let goal = goal.clone()?;
        let waker = context.waker().clone();
        let mut state = shared.state.lock();
        if let Some(outcome) = shared.outcome(&state, goal) {
            return Poll::Ready(outcome);
        }
        let position = goal.position(&state);
        if !goal.follows {
            if !state.has_threads {
                drop(state);
                return Poll::Ready(shared.sync(position));
            }
            state.asked = state.asked.max(position);
            shared.sync_due.notify_one();
        }
        state.wakers.next_number += 1;
        let key = *key.get_or_insert((position, state.wakers.next_number));
        // Dropping a waker may drop a task, and with it another future that takes this lock.
        let old = state.wakers.waiting.insert(key, waker);
        drop(state);
        drop(old);
        Poll::Pending
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Some(key) = self.key
            && self.shared.process.is_current()
        {
            let _waker = self.shared.state.lock().wakers.waiting.remove(&key);
        }
    }
}
