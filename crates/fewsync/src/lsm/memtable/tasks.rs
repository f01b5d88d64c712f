//! Work on the memtable that a writer leaves to whichever thread gets to it first.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use fewsync_disk::sync::{Mutex, OnceLock};

use super::{Head, Layer};
use crate::Result;
use crate::ids::Seq;
use crate::store::Store;

pub(crate) trait Task: Send + Sync {
    /// Does it, or waits for the thread that is doing it. It keeps its own result.
    fn run(&self, store: &Arc<Store>);
}

/// A queue. One that nobody wants any longer drops out.
#[derive(Default)]
pub(crate) struct TaskQueue(Mutex<VecDeque<Weak<dyn Task>>>);

impl TaskQueue {
    pub(crate) fn push(&self, task: &Arc<impl Task + 'static>) {
        let mut queue = self.0.lock();
        queue.retain(|task| task.strong_count() > 0);
        queue.push_back(Arc::downgrade(task) as Weak<_>);
    }

    /// Runs one, and says whether there was any.
    pub(crate) fn run_one(&self, store: &Arc<Store>) -> bool {
        let next = self.0.lock().pop_front();
        next.map(|task| task.upgrade().map(|task| task.run(store))).is_some()
    }
}

/// A full head, and in time the layer that says the same.
pub(crate) struct Sealing {
    pub(crate) head: Arc<Head>,
    seq: Seq,
    layer: OnceLock<Result<Option<Arc<Layer>>>>,
}

impl Sealing {
    pub(super) fn new(head: Arc<Head>, seq: Seq) -> Arc<Self> {
        Arc::new(Self { head, seq, layer: OnceLock::new() })
    }

    pub(crate) fn is_done(&self) -> bool {
        self.layer.get().is_some()
    }

    pub(super) fn finish(&self, store: &Arc<Store>) -> Result<Option<Arc<Layer>>> {
        self.layer.get_or_init(|| Layer::of_head(&self.head, store, self.seq)).clone()
    }
}

impl Task for Sealing {
    fn run(&self, store: &Arc<Store>) {
        let _ = self.finish(store);
    }
}
