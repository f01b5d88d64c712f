//! Keeps the two kinds of transaction apart.
//!
//! Any number of one kind may be inside; exclusive ones then queue for the write lock. While the
//! other kind waits, no more come in but a migration's, and once the last has left all who wait of
//! that kind enter.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use fewsync_disk::sync::{Mutex, now};
use fewsync_disk::{BackgroundErrors, Process};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Exclusive,
    Concurrent,
}

impl Kind {
    fn other(self) -> Self {
        if self == Self::Exclusive { Self::Concurrent } else { Self::Exclusive }
    }
}

/// Counts arrivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket(u64);

pub(super) struct Gate {
    state: Mutex<State>,
    process: Process,
    errors: Arc<BackgroundErrors<Error>>,
}

struct State {
    /// The kind of the transactions that are inside, or of the last that were.
    kind: Kind,
    /// The open transactions, with the time at which each entered.
    inside: BTreeMap<Ticket, Instant>,
    /// One line for each kind.
    waiting: [BTreeMap<Ticket, Waker>; 2],
    last_ticket: Ticket,
}

/// A place inside the gate, or in the line for it. Dropping it leaves either.
pub(crate) struct Pass {
    gate: Arc<Gate>,
    kind: Kind,
    ticket: Ticket,
}

impl Gate {
    pub(super) fn new(errors: &Arc<BackgroundErrors<Error>>) -> Self {
        let state = State {
            kind: Kind::Exclusive,
            inside: BTreeMap::new(),
            waiting: Default::default(),
            last_ticket: Ticket(0),
        };
        Self { state: Mutex::new(state), process: Process::current(), errors: Arc::clone(errors) }
    }

    pub(super) async fn enter(self: &Arc<Self>, kind: Kind) -> Result<Pass> {
        self.enter_with(kind, false).await
    }

    /// For a migration, whose caller may hold the very transaction that an exclusive one waits for.
    /// It joins the concurrent ones that are inside, ahead of any line.
    pub(super) async fn join_concurrent(self: &Arc<Self>) -> Result<Pass> {
        self.enter_with(Kind::Concurrent, true).await
    }

    async fn enter_with(self: &Arc<Self>, kind: Kind, passes_line: bool) -> Result<Pass> {
        let (pass, is_inside) = self.arrive(kind, passes_line);
        if !is_inside {
            std::future::poll_fn(|context| pass.poll(context.waker().clone())).await?;
        }
        Ok(pass)
    }

    fn arrive(self: &Arc<Self>, kind: Kind, passes_line: bool) -> (Pass, bool) {
        let mut state = self.state.lock();
        state.last_ticket.0 += 1;
        let ticket = state.last_ticket;
        let may_enter = state.inside.is_empty()
            || (state.kind == kind
                && (passes_line || state.waiting[kind.other() as usize].is_empty()));
        if may_enter {
            state.kind = kind;
            state.inside.insert(ticket, now());
        } else {
            state.waiting[kind as usize].insert(ticket, Waker::noop().clone());
        }
        (Pass { gate: Arc::clone(self), kind, ticket }, may_enter)
    }

    /// How many are inside, and for how long the oldest has been.
    pub(super) fn open_transactions(&self) -> (u64, Option<Duration>) {
        let state = self.state.lock();
        let oldest = state.inside.values().min().map(|since| now() - *since);
        (state.inside.len() as u64, oldest)
    }
}

impl State {
    /// Lets in whoever may enter now that somebody has left, and gives their wakers.
    fn admit(&mut self) -> BTreeMap<Ticket, Waker> {
        if !self.waiting[self.kind.other() as usize].is_empty() {
            if !self.inside.is_empty() {
                return BTreeMap::new();
            }
            self.kind = self.kind.other();
        }
        let admitted = std::mem::take(&mut self.waiting[self.kind as usize]);
        self.inside.extend(admitted.keys().map(|ticket| (*ticket, now())));
        admitted
    }
}

impl Pass {
    fn poll(&self, mut waker: Waker) -> Poll<Result<()>> {
        self.gate.process.check(Path::new(""))?;
        let mut state = self.gate.state.lock();
        let Some(known) = state.waiting[self.kind as usize].get_mut(&self.ticket) else {
            return Poll::Ready(Ok(()));
        };
        // The old waker is dropped after the lock, since that may drop a task and its pass.
        std::mem::swap(known, &mut waker);
        drop(state);
        Poll::Pending
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if !self.gate.process.is_current() {
            return;
        }
        let mut state = self.gate.state.lock();
        state.inside.remove(&self.ticket);
        let _own = state.waiting[self.kind as usize].remove(&self.ticket);
        let admitted = state.admit();
        drop(state);
        self.gate.errors.wake(admitted.into_values());
    }
}
