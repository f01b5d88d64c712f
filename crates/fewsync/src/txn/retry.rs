//! Runs a transaction again after a deadlock or a conflict.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fewsync_disk::sync::{now, thread, thread_local};

use super::concurrent::Concurrent;
use super::gate::Kind;
use super::locker::Locker;
use super::{Isolation, Session, Transactions};
use crate::{Error, Result};

/// These come at once. Each later try waits a step longer than the last.
const PROMPT_TRIES: u32 = 3;
const PAUSE_STEP: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

thread_local! {
    /// The databases whose closures this thread is running. Such a transaction cannot end before its
    /// closure does. Any other may have been sent to another thread, so nothing is known of it.
    static RUNNING: RefCell<Vec<*const Transactions>> = const { RefCell::new(Vec::new()) };
}

/// Fails if waiting for every open transaction would be waiting for the caller's own.
pub(super) fn check_not_inside(shared: &Transactions) -> Result<()> {
    let is_inside = RUNNING.try_with(|running| running.borrow().contains(&(&raw const *shared)));
    if is_inside.is_ok_and(|is_inside| is_inside) {
        return Err(Error::invalid(
            "this call waits for every open transaction, and so cannot be made inside Database::transact",
        ));
    }
    Ok(())
}

/// Lists a database in [`RUNNING`] for as long as it lives.
struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        let _ = RUNNING.try_with(|running| running.borrow_mut().pop());
    }
}

/// The tries of one closure.
pub(crate) struct Retries<'a> {
    shared: &'a Arc<Transactions>,
    isolation: Isolation,
    began: Instant,
    tries: u32,
    last: Option<Arc<Locker>>,
    has_deadlocked: bool,
}

impl Transactions {
    pub(crate) fn retries(self: &Arc<Self>, isolation: Isolation) -> Retries<'_> {
        Retries {
            shared: self,
            isolation,
            began: now(),
            tries: 0,
            last: None,
            has_deadlocked: false,
        }
    }
}

impl Retries<'_> {
    pub(crate) fn begin(&mut self) -> Result<Session> {
        let pass = self.shared.wait_for_pass(Kind::Concurrent, Some(self.shared.lock_timeout))?;
        let mut txn = Concurrent::begin(self.shared, pass, self.isolation)?;
        // Most deadlocks come from reading a row and then writing it, and would come again.
        if self.has_deadlocked {
            txn.read_exclusively();
        }
        self.tries += 1;
        self.last = Some(Arc::clone(&txn.locker));
        Ok(txn.into())
    }

    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        // The list is gone in the destructors of an exiting thread, which then go unchecked.
        let _ = RUNNING.try_with(|running| running.borrow_mut().push(Arc::as_ptr(self.shared)));
        let _running = Running;
        work()
    }

    /// After a try has failed and ended, says whether to make another, and waits until that is due.
    pub(crate) fn pause(&mut self) -> bool {
        let Some(last) = self.last.take() else { return false };
        if !last.has_lost_a_race() || now() - self.began >= self.shared.lock_timeout {
            return false;
        }
        self.has_deadlocked |= last.is_victim();
        if let Some(steps @ 1..) = self.tries.checked_sub(PROMPT_TRIES) {
            thread::sleep(LONGEST_PAUSE.min(PAUSE_STEP * steps));
        }
        true
    }
}
