//! Syncs once a second, which `written` and `buffered` commits promise.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::Outcome;

pub struct Ticker {
    running: Option<(Sender<()>, JoinHandle<()>)>,
    failure: Arc<OnceLock<String>>,
}

impl Ticker {
    pub fn start(mut sync: impl FnMut() -> Outcome + Send + 'static) -> Self {
        let ((stop, stopped), failure) = (mpsc::channel(), Arc::<OnceLock<String>>::default());
        let report = Arc::clone(&failure);
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = sync() {
                    report.get_or_init(|| error.to_string());
                }
            }
        });
        Self { running: Some((stop, thread)), failure }
    }

    pub fn check(&self) -> Outcome {
        self.failure
            .get()
            .map_or(Ok(()), |cause| Err(format!("a timed sync failed: {cause}").into()))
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
