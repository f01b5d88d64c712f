//! Where a running service reports what happens.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fewsync_disk::catch_panic;
use fewsync_disk::sync::{Condvar, Mutex};

use crate::{Error, Result};

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Events {
    listener: Option<Listener>,
    service: Arc<Service>,
}

#[derive(Default)]
struct Service {
    dir: PathBuf,
    /// The first panic on any of its threads.
    panic: OnceLock<Error>,
}

impl Events {
    pub(crate) fn to(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), service: Arc::default() }
    }

    /// The same listener, for a service that starts in `dir`.
    pub(crate) fn of_service(&self, dir: &Path) -> Self {
        let service = Arc::new(Service { dir: dir.into(), panic: OnceLock::new() });
        Self { listener: self.listener.clone(), service }
    }

    /// The listener of `other`, for the same service.
    pub(crate) fn with_listener_of(&self, other: &Self) -> Self {
        Self { listener: other.listener.clone(), service: Arc::clone(&self.service) }
    }

    /// The same, with `subject` in front of each line.
    pub(crate) fn about(&self, subject: impl fmt::Display + Send + Sync + 'static) -> Self {
        let events = self.clone();
        self.with_listener_of(&Self::to(move |line| events.tell(format_args!("{subject}: {line}"))))
    }

    /// The listener is the program's code. If it panics, the service goes on.
    pub(crate) fn tell(&self, line: impl fmt::Display) {
        let Some(listener) = &self.listener else { return };
        let told =
            catch_panic(&self.service.dir, "an event listener", || listener(&line.to_string()));
        if let Err(panic) = told {
            self.keep(&panic.into());
        }
    }

    /// Reports a failure of work that no caller waits for.
    pub(crate) fn warn(&self, line: impl fmt::Display) {
        tracing::warn!(dir = %self.service.dir.display(), "{line}");
        self.tell(line);
    }

    /// Runs `work`. A panic is reported now, and again by [`check`](Self::check).
    pub(crate) fn catch<T>(&self, who: &str, work: impl FnOnce() -> T) -> Result<T> {
        catch_panic(&self.service.dir, who, work).map_err(Error::from).inspect_err(|panic| {
            self.keep(panic);
            self.tell(panic);
        })
    }

    fn keep(&self, panic: &Error) {
        tracing::error!("{panic}");
        self.service.panic.get_or_init(|| panic.clone());
    }

    /// Fails if anything of the service's has panicked.
    pub(crate) fn check(&self) -> Result<()> {
        match self.service.panic.get() {
            Some(panic) => Err(panic.clone()),
            None => Ok(()),
        }
    }

    /// Starts a thread of the service's, whose panic is [caught](Self::catch).
    pub(crate) fn spawn(
        &self,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let events = self.clone();
        spawn(name, move || _ = events.catch(name, work))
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
        self.0.1.wait_while_until(
            &mut is_stopped,
            |is_stopped| !*is_stopped,
            Instant::now() + time,
        );
        !*is_stopped
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| fewsync_disk::Error::io("start a thread", Path::new(""), cause).into())
}
