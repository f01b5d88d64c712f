use std::time::Instant;

use fewsync_disk::sync::{Condvar, Mutex};

/// Wakes one thread. A signal that is raised while it works is not lost.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_one();
    }

    pub(crate) fn wait(&self) {
        let mut raised = self.raised.lock();
        while !std::mem::take(&mut *raised) {
            self.changed.wait(&mut raised);
        }
    }

    pub(crate) fn wait_until(&self, deadline: Instant) {
        let mut raised = self.raised.lock();
        self.changed.wait_while_until(&mut raised, |raised| !*raised, deadline);
        *raised = false;
    }
}
