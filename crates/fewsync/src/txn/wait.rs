//! Lets a thread wait for a future, so that each wait is written once for threads and tasks.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fewsync_disk::sync::now;

use crate::signal::Signal;

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// Drops the future and gives `None` once `timeout` has passed.
pub(super) fn block_on<T>(future: impl Future<Output = T>, timeout: Option<Duration>) -> Option<T> {
    let mut future = pin!(future);
    // Most never wait, and so need neither a signal nor the time.
    if let Poll::Ready(done) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return Some(done);
    }
    let deadline = timeout.and_then(|timeout| now().checked_add(timeout));
    let signal = Arc::new(Signal::default());
    let waker = Waker::from(Arc::clone(&signal));
    loop {
        if let Poll::Ready(done) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(done);
        }
        match deadline {
            Some(deadline) if now() >= deadline => return None,
            Some(deadline) => signal.wait_until(deadline),
            None => signal.wait(),
        }
    }
}
