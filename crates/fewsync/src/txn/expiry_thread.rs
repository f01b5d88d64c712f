//! The thread that deletes expired rows, from when it is first needed until the close.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fewsync_disk::sync::{Mutex, join_unless_current, now, thread};

use super::Transactions;
use crate::Result;
use crate::signal::Signal;

const NAME: &str = "fewsync-expiry";

/// How long it rests when there is nothing to do.
const PERIOD: Duration = Duration::from_secs(1);

/// Deletes some rows, and says whether there were any. The `table` layer, which lies above, supplies it.
type Step = fn(&Arc<Transactions>) -> bool;

pub(crate) struct ExpiryThread {
    thread: Mutex<Option<thread::JoinHandle<()>>>,
    stop: Arc<Stop>,
}

struct Stop {
    is_asked: AtomicBool,
    signal: Signal,
}

impl ExpiryThread {
    /// Unless it `may_run`, it never starts.
    pub(super) fn new(may_run: bool) -> Self {
        let stop = Arc::new(Stop { is_asked: (!may_run).into(), signal: Signal::default() });
        Self { thread: Mutex::new(None), stop }
    }

    /// It does nothing if the thread runs, or has been stopped.
    pub(crate) fn start(&self, shared: &Arc<Transactions>, step: Step) -> Result<()> {
        let mut running = self.thread.lock();
        if running.is_some() || self.stop.is_asked.load(Relaxed) {
            return Ok(());
        }
        let (own, stop) = (Arc::clone(shared), Arc::clone(&self.stop));
        let run = move || {
            let work = || {
                while !stop.is_asked.load(Relaxed) {
                    if !step(&own) {
                        stop.signal.wait_until(now() + PERIOD);
                    }
                }
                Ok(())
            };
            // A panic has been reported, and the loop has no other way to fail.
            let _ = own.engine.parts().failures.guarded(NAME, work);
        };
        let spawned = thread::Builder::new().name(NAME.into()).spawn(run);
        let failed = |cause| fewsync_disk::Error::io("start a thread", &shared.engine.dir, cause);
        *running = Some(spawned.map_err(failed)?);
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.stop.is_asked.store(true, Relaxed);
        self.stop.signal.raise();
        let running = self.thread.lock().take();
        if let Some(thread) = running {
            join_unless_current(thread);
        }
    }
}
