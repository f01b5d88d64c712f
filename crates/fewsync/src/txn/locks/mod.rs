//! Locks on keys and on ranges of keys, with waits in order of arrival and detection of deadlocks.
//!
//! A transaction keeps its locks until it ends. Who waits for whom is worked out when it is needed,
//! from what is held and what is asked for, so there is no graph to keep in step.

mod held;
mod key_list;
mod ranges;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};

use fewsync_disk::BackgroundErrors;
use fewsync_disk::sync::{Mutex, MutexGuard};

pub(crate) use ranges::Target;
pub(super) use ranges::hull;

use crate::Error;
use crate::ids::TreeId;
use held::Held;

/// Tells a transaction from the others of its opening. One that began later has a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransactionId(u64);

/// The stronger is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
}

impl Mode {
    fn excludes(self, other: Self) -> bool {
        self == Self::Exclusive || other == Self::Exclusive
    }
}

pub(super) struct Request<'a> {
    pub(super) txn: TransactionId,
    pub(super) tree: TreeId,
    pub(super) target: Target<'a>,
    pub(super) mode: Mode,
}

/// Why a lock was not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// Another has it, and the caller would not wait, or no longer.
    Taken,
    /// The transaction has lost all its locks.
    Deadlock,
    Cancelled,
    /// The transaction has ended.
    Ended,
}

/// A place in the line, in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) waits: u64,
    pub(super) deadlocks: u64,
    pub(super) bytes: usize,
}

pub(super) struct Locks {
    state: Mutex<State>,
    errors: Arc<BackgroundErrors<Error>>,
}

struct State {
    held: Held,
    waiting: BTreeMap<Ticket, Waiter>,
    /// How the waits ended whose transactions have yet to look.
    answers: BTreeMap<Ticket, Result<(), Refusal>>,
    /// Each transaction that may still ask for locks, and whether its next wait is cancelled.
    open: BTreeMap<TransactionId, bool>,
    /// Waiters that have an answer. They are woken once the mutex is free, since a waker may do anything.
    to_wake: Vec<Waker>,
    /// Numbers both transactions and tickets.
    arrivals: u64,
    counts: Counts,
}

struct Waiter {
    request: Request<'static>,
    waker: Waker,
}

impl Locks {
    pub(super) fn new(bytes_per_transaction: usize, errors: &Arc<BackgroundErrors<Error>>) -> Self {
        let state = State {
            held: Held::new(bytes_per_transaction),
            waiting: BTreeMap::new(),
            answers: BTreeMap::new(),
            open: BTreeMap::new(),
            to_wake: Vec::new(),
            arrivals: 0,
            counts: Counts::default(),
        };
        Self { state: Mutex::new(state), errors: Arc::clone(errors) }
    }

    pub(super) fn begin(&self) -> TransactionId {
        let mut state = self.state.lock();
        state.arrivals += 1;
        let txn = TransactionId(state.arrivals);
        state.open.insert(txn, false);
        txn
    }

    /// Gives the lock, or if the caller `may_wait`, a ticket to [`poll`](Self::poll) or [`give_up`](Self::give_up).
    /// The transaction whose wait would close a cycle is the victim of that deadlock.
    pub(super) fn request(
        &self,
        request: &Request<'_>,
        may_wait: bool,
    ) -> Result<Option<Ticket>, Refusal> {
        let mut state = self.state.lock();
        if !state.open.contains_key(&request.txn) {
            return Err(Refusal::Ended);
        }
        if request.target.is_empty() {
            return Ok(None);
        }
        let is_wanted = state.waiting.values().any(|waiter| waiter.request.tree == request.tree);
        if !is_wanted && state.held.take_if_alone(request) {
            state.held.escalate_if_due(request.txn);
            return Ok(None);
        }
        state.held.share(request.tree);
        if state.held.covers(request) {
            return Ok(None);
        }
        state.arrivals += 1;
        let ticket = Ticket(state.arrivals);
        if state.blockers(request, ticket).next().is_none() {
            state.held.insert(request);
            state.held.escalate_if_due(request.txn);
            return Ok(None);
        }
        if !may_wait {
            return Err(Refusal::Taken);
        }
        if state.open.insert(request.txn, false) == Some(true) {
            return Err(Refusal::Cancelled);
        }
        if state.would_deadlock(request, ticket) {
            state.counts.deadlocks += 1;
            state.end(request.txn);
            self.unlock_and_wake(state);
            return Err(Refusal::Deadlock);
        }
        state.counts.waits += 1;
        let request = Request { target: request.target.to_owned(), ..*request };
        state.waiting.insert(ticket, Waiter { request, waker: Waker::noop().clone() });
        Ok(Some(ticket))
    }

    pub(super) fn poll(&self, ticket: Ticket, mut waker: Waker) -> Poll<Result<(), Refusal>> {
        let mut state = self.state.lock();
        let Some(waiter) = state.waiting.get_mut(&ticket) else {
            return Poll::Ready(state.answers.remove(&ticket).expect("a ticket is answered once"));
        };
        // The old waker is dropped after the mutex, since that may drop a task and its transaction.
        std::mem::swap(&mut waiter.waker, &mut waker);
        drop(state);
        Poll::Pending
    }

    /// Leaves the line. A lock that has been given meanwhile is kept.
    pub(super) fn give_up(&self, ticket: Ticket) {
        let mut state = self.state.lock();
        state.answers.remove(&ticket);
        let _waiter = state.waiting.remove(&ticket);
        state.grant_what_is_free();
        self.unlock_and_wake(state);
    }

    /// Ends the transaction's wait, or else its next one.
    pub(super) fn cancel(&self, txn: TransactionId) {
        let mut state = self.state.lock();
        if !state.refuse_waits_of(txn, Refusal::Cancelled) {
            state.open.entry(txn).and_modify(|is_cancelled| *is_cancelled = true);
        }
        state.grant_what_is_free();
        self.unlock_and_wake(state);
    }

    /// Refuses the transaction any more locks, so that no cursor of its can make it a victim while it
    /// commits. Says whether it still has those that it took.
    pub(super) fn seal(&self, txn: TransactionId) -> bool {
        let mut state = self.state.lock();
        let was_open = state.open.remove(&txn).is_some();
        if state.refuse_waits_of(txn, Refusal::Ended) {
            state.grant_what_is_free();
        }
        self.unlock_and_wake(state);
        was_open
    }

    /// Releases all of a transaction's locks. Ending it again does nothing.
    pub(super) fn end(&self, txn: TransactionId) {
        let mut state = self.state.lock();
        state.end(txn);
        self.unlock_and_wake(state);
    }

    /// The transactions that the holder of `ticket` is waiting for.
    pub(super) fn blockers_of(&self, ticket: Ticket) -> BTreeSet<TransactionId> {
        let state = self.state.lock();
        let waiter = state.waiting.get(&ticket);
        waiter.into_iter().flat_map(|waiter| state.blockers(&waiter.request, ticket)).collect()
    }

    /// Gives a recovered transaction exactly these locks, and says whether all were free. It trades
    /// none for a range, which might cover those of one that has yet to be recovered.
    pub(super) fn restore(&self, locks: &[Request<'_>]) -> bool {
        let held = &mut self.state.lock().held;
        for request in locks {
            held.share(request.tree);
            if request.target.is_empty() || held.blockers(request).next().is_some() {
                return false;
            }
            held.insert(request);
        }
        true
    }

    /// Every lock that a transaction has.
    pub(super) fn held_by(&self, txn: TransactionId) -> Vec<Request<'static>> {
        self.state.lock().held.of(txn)
    }

    pub(super) fn counts(&self) -> Counts {
        let state = self.state.lock();
        Counts { bytes: state.held.bytes(), ..state.counts }
    }

    fn unlock_and_wake(&self, mut state: MutexGuard<'_, State>) {
        let wakers = std::mem::take(&mut state.to_wake);
        drop(state);
        self.errors.wake(wakers);
    }
}

impl State {
    /// Whom the holder of `ticket` must wait for: those who hold a lock that is in the way, and
    /// those who asked for one earlier. It goes ahead of any who wait for its own locks, since they
    /// can get nothing before it ends.
    fn blockers(
        &self,
        request: &Request<'_>,
        ticket: Ticket,
    ) -> impl Iterator<Item = TransactionId> {
        let earlier = self.waiting.range(..ticket).map(|(_, waiter)| &waiter.request);
        let rivals = earlier.filter(|earlier| {
            (earlier.tree == request.tree && earlier.txn != request.txn)
                && earlier.mode.excludes(request.mode)
                && earlier.target.overlaps(&request.target)
                && !self.held.blockers(earlier).any(|holder| holder == request.txn)
        });
        self.held.blockers(request).chain(rivals.map(|earlier| earlier.txn))
    }

    fn would_deadlock(&self, request: &Request<'_>, ticket: Ticket) -> bool {
        // Nobody has a reason to wait for a transaction that is in nobody's way.
        let is_in_the_way_of = |waiter: &Waiter| {
            self.held.blockers(&waiter.request).any(|holder| holder == request.txn)
        };
        let is_in_line = |waiter: &Waiter| waiter.request.txn == request.txn;
        if !self.waiting.values().any(|waiter| is_in_line(waiter) || is_in_the_way_of(waiter)) {
            return false;
        }
        let mut waits = BTreeMap::<_, Vec<_>>::new();
        for (ticket, waiter) in &self.waiting {
            waits.entry(waiter.request.txn).or_default().push((*ticket, &waiter.request));
        }
        let mut unvisited = Vec::from_iter(self.blockers(request, ticket));
        while let Some(txn) = unvisited.pop() {
            if txn == request.txn {
                return true;
            }
            for (ticket, its_request) in waits.remove(&txn).unwrap_or_default() {
                unvisited.extend(self.blockers(its_request, ticket));
            }
        }
        false
    }

    fn grant_what_is_free(&mut self) {
        for ticket in Vec::from_iter(self.waiting.keys().copied()) {
            if self.blockers(&self.waiting[&ticket].request, ticket).next().is_none() {
                let request = self.answer(ticket, Ok(()));
                self.held.insert(&request);
            }
        }
    }

    /// Says whether the transaction was waiting.
    fn refuse_waits_of(&mut self, txn: TransactionId, refusal: Refusal) -> bool {
        let own = self.waiting.iter().filter(|(_, waiter)| waiter.request.txn == txn);
        let tickets = Vec::from_iter(own.map(|(ticket, _)| *ticket));
        for ticket in &tickets {
            self.answer(*ticket, Err(refusal));
        }
        !tickets.is_empty()
    }

    fn answer(&mut self, ticket: Ticket, answer: Result<(), Refusal>) -> Request<'static> {
        let waiter = self.waiting.remove(&ticket).expect("only a waiter is answered");
        self.answers.insert(ticket, answer);
        self.to_wake.push(waiter.waker);
        waiter.request
    }

    fn end(&mut self, txn: TransactionId) {
        self.open.remove(&txn);
        // One of its cursors may be waiting on another thread.
        self.refuse_waits_of(txn, Refusal::Ended);
        self.held.release(txn);
        self.grant_what_is_free();
    }
}
