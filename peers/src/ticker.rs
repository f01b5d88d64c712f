//! Syncs `written` commits within a second, on fewsync's own schedule.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::Outcome;

const PERIOD: Duration = Duration::from_millis(800);

pub struct Ticker {
    running: Option<(Sender<()>, JoinHandle<()>)>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    is_due: AtomicBool,
    failure: OnceLock<String>,
}

impl Ticker {
    pub fn start(mut sync: impl FnMut() -> Outcome + Send + 'static) -> Self {
        let ((stop, stopped), shared) = (mpsc::channel(), Arc::<Shared>::default());
        let own = Arc::clone(&shared);
        let thread = std::thread::spawn(move || {
            let mut last = Instant::now();
            while stopped.recv_timeout(PERIOD.saturating_sub(last.elapsed()))
                == Err(RecvTimeoutError::Timeout)
            {
                last = Instant::now();
                if own.is_due.swap(false, SeqCst)
                    && let Err(error) = sync()
                {
                    own.failure.get_or_init(|| error.to_string());
                }
            }
        });
        Self { running: Some((stop, thread)), shared }
    }

    pub fn note_commit(&self, durable: bool) {
        self.shared.is_due.fetch_or(!durable, SeqCst);
    }

    pub fn check(&self) -> Outcome {
        let failure = self.shared.failure.get();
        failure.map_or(Ok(()), |cause| Err(format!("a timed sync failed: {cause}").into()))
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
