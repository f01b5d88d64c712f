//! Where a running service reports what happens.

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Events(Option<Listener>);

impl Events {
    pub(crate) fn to(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    /// The same, with `subject` in front of each line.
    pub(crate) fn about(&self, subject: impl fmt::Display + Send + Sync + 'static) -> Self {
        let events = self.clone();
        Self::to(move |line| events.tell(format_args!("{subject}: {line}")))
    }

    pub(crate) fn tell(&self, line: impl fmt::Display) {
        self.0.iter().for_each(|listener| listener(&line.to_string()));
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Events")
    }
}

/// Asks a service to stop. Clones ask the same one.
#[derive(Clone, Debug, Default)]
pub struct Stopper(Arc<(Mutex<bool>, Condvar)>);

impl Stopper {
    /// Returns at once.
    pub fn stop(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        *self.0.0.lock()
    }

    /// Sleeps, and says whether to go on.
    pub(crate) fn sleep(&self, time: Duration) -> bool {
        let mut is_stopped = self.0.0.lock();
        self.0.1.wait_while_for(&mut is_stopped, |is_stopped| !*is_stopped, time);
        !*is_stopped
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| Error::Network(format!("cannot start a thread: {cause}")))
}
