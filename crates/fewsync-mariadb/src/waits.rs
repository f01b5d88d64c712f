//! Tells the server of waits for locks, and lets `KILL` end them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fewsync::{Canceller, Transaction, TransactionId};
use fewsync_disk::sync::Mutex;

use crate::error::Result;
use crate::server::Client;

/// The connections behind the open transactions, as far as the server wants to hear of their waits.
#[derive(Clone, Default)]
pub(crate) struct Holders(Arc<Mutex<BTreeMap<TransactionId, Client>>>);

/// A transaction's place among the [`Holders`], which it leaves when this is dropped.
pub(crate) struct Holder {
    holders: Holders,
    id: TransactionId,
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.holders.0.lock().remove(&self.id);
    }
}

/// The part of a connection that other threads may use.
pub(crate) struct Waits {
    pub(crate) client: Client,
    canceller: Mutex<Option<Canceller>>,
    /// Whether the server has been told that the connection waits.
    is_waiting: AtomicBool,
    count: AtomicU64,
}

impl Waits {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        let canceller = Mutex::new(None);
        Arc::new(Self { client, canceller, is_waiting: false.into(), count: 0.into() })
    }

    /// Takes on the connection's new transaction.
    pub(crate) fn watch(
        self: &Arc<Self>,
        txn: &mut Transaction,
        holders: Option<&Holders>,
    ) -> Result<Option<Holder>> {
        *self.canceller.lock() = Some(txn.canceller());
        let (waits, known) = (Arc::clone(self), holders.cloned());
        txn.on_lock_wait(move |holder| waits.begin(known.as_ref(), holder))?;
        Ok(holders.zip(txn.id()).map(|(holders, id)| {
            holders.0.lock().insert(id, self.client);
            Holder { holders: holders.clone(), id }
        }))
    }

    fn begin(&self, holders: Option<&Holders>, holder: TransactionId) {
        self.count.fetch_add(1, Relaxed);
        if !self.is_waiting.swap(true, Relaxed) {
            self.client.set_waiting(true);
        }
        // The mutex keeps the other connection from ending during the call.
        if let Some(holders) = holders
            && let Some(other) = holders.0.lock().get(&holder)
        {
            self.client.report_wait_for(*other);
        }
        // The kill may have come before the transaction began.
        if self.client.is_killed() {
            self.cancel();
        }
    }

    /// Comes after each call that may have waited.
    #[inline]
    pub(crate) fn end(&self) {
        if self.is_waiting.load(Relaxed) {
            self.is_waiting.store(false, Relaxed);
            self.client.set_waiting(false);
        }
    }

    /// It grows with each wait.
    pub(crate) fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Ends the current wait, or else the transaction's next one.
    pub(crate) fn cancel(&self) {
        let canceller = self.canceller.lock().clone();
        if let Some(canceller) = canceller {
            canceller.cancel();
        }
    }
}
