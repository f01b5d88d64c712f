//! One concurrent transaction's dealings with the lock table. Its views share it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use fewsync_disk::PerProcess;

use super::isolation::IfTaken;
use super::locks::{Refusal, Request, Ticket, TransactionId};
use super::{Lock, Target, Transactions, wait};
use crate::ids::{Seq, TreeId};
use crate::{Error, ErrorKind, Result};

pub(super) struct Locker {
    pub(super) shared: Arc<Transactions>,
    pub(super) id: TransactionId,
    /// Under snapshot isolation, the state that it reads.
    snapshot: Option<Seq>,
    timeout_micros: AtomicU64,
    is_victim: AtomicBool,
    has_lost_a_race: AtomicBool,
    pub(super) on_wait: OnceLock<WaitListener>,
}

/// Hears of each transaction that a wait is for.
pub(crate) type WaitListener = Box<dyn Fn(TransactionId) + Send + Sync>;

/// Ends a transaction's wait for a lock, from any thread.
#[derive(Clone)]
pub struct Canceller(pub(super) Option<PerProcess<Weak<Locker>>>);

impl Canceller {
    /// For a transaction that never waits.
    pub(crate) const NONE: Self = Self(None);

    /// Makes the call that is waiting fail with [`ErrorKind::Cancelled`], or else the next one that
    /// would have to wait. The transaction stays open. Once it has ended, this does nothing.
    pub fn cancel(&self) {
        if let Some(locker) = self.locker() {
            locker.shared.locks.cancel(locker.id);
        }
    }

    /// Ends the wait and refuses every later lock, for a transaction that is about to be rolled back.
    pub(super) fn end_waits(&self) {
        if let Some(locker) = self.locker() {
            locker.shared.locks.seal(locker.id);
        }
    }

    fn locker(&self) -> Option<Arc<Locker>> {
        self.0.as_ref().filter(|locker| PerProcess::owner(locker).is_current())?.upgrade()
    }
}

/// A place in the line for a lock, which is given up if it is dropped unanswered.
struct Wait<'a> {
    locker: &'a Locker,
    ticket: Option<Ticket>,
}

impl Wait<'_> {
    async fn answer(mut self) -> std::result::Result<(), Refusal> {
        let Some(ticket) = self.ticket else { return Ok(()) };
        let shared = &self.locker.shared;
        let answer = std::future::poll_fn(|context| match shared.engine.store().check_process() {
            Ok(()) => shared.locks.poll(ticket, context.waker().clone()),
            Err(_) => Err(Refusal::Ended).into(),
        });
        let answer = answer.await;
        self.ticket = None;
        answer
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket
            && self.locker.shared.engine.store().process.is_current()
        {
            self.locker.shared.locks.give_up(ticket);
        }
    }
}

impl Locker {
    pub(super) fn new(shared: &Arc<Transactions>, snapshot: Option<Seq>) -> Arc<Self> {
        let locker = Self {
            shared: Arc::clone(shared),
            id: shared.locks.begin(),
            snapshot,
            timeout_micros: 0.into(),
            is_victim: false.into(),
            has_lost_a_race: false.into(),
            on_wait: OnceLock::new(),
        };
        locker.set_timeout(shared.lock_timeout);
        Arc::new(locker)
    }

    pub(super) fn set_timeout(&self, timeout: Duration) {
        self.timeout_micros.store(timeout.as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    /// Fails in a forked child, and after a deadlock.
    pub(super) fn check_alive(&self) -> Result<()> {
        self.shared.engine.store().check_process()?;
        if self.is_victim.load(Relaxed) { Err(deadlock()) } else { Ok(()) }
    }

    pub(super) fn is_victim(&self) -> bool {
        self.is_victim.load(Relaxed)
    }

    /// Whether any call has met a deadlock or a conflict.
    pub(super) fn has_lost_a_race(&self) -> bool {
        self.has_lost_a_race.load(Relaxed)
    }

    /// Takes a lock, and says whether it did. Only [`IfTaken::Skip`] makes that false.
    ///
    /// Once it returns, no other transaction's change to `target` is outside the engine's ordered
    /// state, since a commit releases its locks only after it is in there.
    pub(super) fn lock(&self, tree: TreeId, target: Target<'_>, lock: Lock) -> Result<bool> {
        self.check_alive()?;
        let request = Request { txn: self.id, tree, target, mode: lock.mode };
        let answer = self.ask(&request, lock).and_then(|wait| {
            if wait.ticket.is_none() {
                return Ok(());
            }
            let timeout = Duration::from_micros(self.timeout_micros.load(Relaxed));
            wait::block_on(wait.answer(), Some(timeout)).unwrap_or(Err(Refusal::Taken))
        });
        if answer == Err(Refusal::Taken) && lock.if_taken == IfTaken::Skip {
            return Ok(false);
        }
        self.settle(&request, answer).map(|()| true)
    }

    pub(super) async fn lock_async(
        &self,
        tree: TreeId,
        target: Target<'_>,
        lock: Lock,
    ) -> Result<()> {
        self.check_alive()?;
        let request = Request { txn: self.id, tree, target, mode: lock.mode };
        let answer = match self.ask(&request, lock) {
            Ok(wait) => wait.answer().await,
            Err(refusal) => Err(refusal),
        };
        self.check_alive()?;
        self.settle(&request, answer)
    }

    fn ask(&self, request: &Request<'_>, lock: Lock) -> std::result::Result<Wait<'_>, Refusal> {
        let ticket = self.shared.locks.request(request, lock.if_taken == IfTaken::Wait)?;
        let wait = Wait { locker: self, ticket };
        if let Some((ticket, listener)) = ticket.zip(self.on_wait.get()) {
            self.shared.locks.blockers_of(ticket).into_iter().for_each(listener);
        }
        Ok(wait)
    }

    /// Turns the lock table's answer into the caller's.
    fn settle(
        &self,
        request: &Request<'_>,
        answer: std::result::Result<(), Refusal>,
    ) -> Result<()> {
        let has_changed =
            |since| self.shared.recent.has_changed(request.tree, &request.target, since);
        let subject = || match request.tree {
            TreeId::CATALOG => "the name of a tree or table".into(),
            tree => {
                let described =
                    self.shared.engine.pipeline.ordered().version.catalog.describe(tree);
                described.map_or("a key".into(), |tree| format!("a key of {tree}"))
            }
        };
        let error = match answer {
            Ok(()) if self.snapshot.is_some_and(has_changed) => conflict(&subject()),
            Ok(()) => return Ok(()),
            Err(Refusal::Taken) => {
                let message = format!(
                    "another transaction, open or prepared, has a lock on {}, and this one may wait no longer",
                    subject()
                );
                Error::new(ErrorKind::LockTimeout, message)
            }
            Err(Refusal::Deadlock) => {
                self.is_victim.store(true, Relaxed);
                deadlock()
            }
            Err(Refusal::Cancelled) => {
                Error::new(ErrorKind::Cancelled, "the wait for a lock was cancelled")
            }
            Err(Refusal::Ended) => Error::new(ErrorKind::Closed, "the transaction has ended"),
        };
        Err(self.note(error))
    }

    pub(super) fn note(&self, error: Error) -> Error {
        let has_lost = matches!(error.kind(), ErrorKind::Deadlock | ErrorKind::Conflict);
        self.has_lost_a_race.fetch_or(has_lost, Relaxed);
        error
    }

    /// From now on it keeps its locks until they are [released](Self::release_all).
    pub(super) fn seal(&self) -> Result<()> {
        self.check_alive()?;
        if self.shared.locks.seal(self.id) { Ok(()) } else { Err(deadlock()) }
    }

    pub(super) fn release_all(&self) {
        self.shared.locks.end(self.id);
    }
}

fn deadlock() -> Error {
    let message = "transactions were waiting for each other's locks, so this one was rolled back; \
                   run it again";
    Error::new(ErrorKind::Deadlock, message)
}

pub(super) fn conflict(subject: &str) -> Error {
    let message = format!(
        "another transaction has changed {subject} since this one's snapshot; run this one again"
    );
    Error::new(ErrorKind::Conflict, message)
}

crate::opaque_debug!(Canceller);
