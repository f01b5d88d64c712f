//! A synchronous standby that only stores WAL.

mod backups;
mod course;
mod metrics;
mod monitor;
mod options;
mod session;
mod stream;
mod tasks;
mod watch;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fewsync_disk::{ErrorKind, PerProcess};

pub use options::ReceiverOptions;

use crate::connect::Dialer;
use crate::net::Listener;
use crate::receiver::directory::WalDir;
use crate::{Error, ListenOptions, Result, Stopper};
use metrics::Metrics;
use session::Session;
use tasks::Tasks;
use watch::Watch;

/// Commits wait meanwhile, so it tries again soon.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// A failure that goes on is logged this often.
const REPEAT_PERIOD: Duration = Duration::from_secs(60);

/// A directory that is ready to receive. A forked child cannot run it, and dropping it there changes nothing.
#[derive(Debug)]
pub struct Receiver(PerProcess<Service>);

#[derive(Debug)]
struct Service {
    /// These come first, so that they are dropped before the directory's lock is.
    listener: Option<Listener>,
    monitor: Option<Listener>,
    options: ReceiverOptions,
    dialer: Dialer,
    metrics: Arc<Metrics>,
    watch: Arc<Watch>,
    wal_dir: WalDir,
    /// Whether this receiver made the directory.
    is_new: bool,
    stopper: Stopper,
}

/// Logs a failure, unless it has just been logged.
#[derive(Default)]
struct RepeatedWarning(Option<(String, Instant)>);

impl RepeatedWarning {
    fn raise(&mut self, line: String, options: &ReceiverOptions) {
        if self.0.as_ref().is_none_or(|(last, at)| *last != line || at.elapsed() >= REPEAT_PERIOD) {
            options.events.warn(&line);
            self.0 = Some((line, Instant::now()));
        }
    }
}

/// Whether a later attempt may succeed.
fn may_pass(error: &Error) -> bool {
    match error {
        Error::Store(error) => {
            matches!(error.kind(), ErrorKind::Full | ErrorKind::Io | ErrorKind::SyncFailed)
        }
        other => !matches!(other, Error::Refused(_)),
    }
}

impl Receiver {
    fn open(dir: &Path, mut options: ReceiverOptions) -> Result<Self> {
        options.events = options.events.of_service(dir);
        options.details = options.events.with_listener_of(&options.details);
        options.retention.from_file = options.retention.from_file.as_deref().map(crate::absolute);
        options.retention.for_backups = options.backup_retention.has_rule();
        options.check()?;
        if dir.join("PG_VERSION").exists() {
            let dir = dir.display();
            return Err(Error::Settings(format!(
                "{dir}: this is a data directory of PostgreSQL's; give the receiver its own"
            )));
        }
        let (dialer, gate) = (
            options.primary.resolve()?,
            options.listen.clone().map(ListenOptions::bind).transpose()?,
        );
        let port = options
            .metrics
            .as_ref()
            .map(|address| Listener::bind(address, &Listener::resolve(address)?))
            .transpose()?;
        let (volume, is_new) =
            (options.volume.clone().unwrap_or_default(), options.volume.is_none() && !dir.exists());
        let mut wal_dir = WalDir::lock(&volume, &crate::absolute(dir), true)?;
        match wal_dir.recover() {
            Err(Error::Store(error)) if error.kind() == ErrorKind::Full => {}
            recovered => recovered?,
        }
        let shared = Arc::clone(wal_dir.shared());
        let metrics = Arc::new(Metrics::new(&shared, &volume, &options));
        let watch = Arc::new(Watch::new(&shared, &metrics, &dialer, &options));
        let listener = gate.map(|gate| {
            gate.open(&options.events, move |wire, _, events| {
                crate::receiver::serve::converse(wire, &shared, events)
            })
        });
        let (listener, monitor) = (
            listener.transpose()?,
            port.map(|port| monitor::serve(port, &metrics, &watch, &options.events)).transpose()?,
        );
        let stopper = Stopper::default();
        let service = Service {
            listener,
            monitor,
            options,
            dialer,
            metrics,
            watch,
            wal_dir,
            is_new,
            stopper,
        };
        Ok(Self(PerProcess::new(service)))
    }

    /// Where it serves WAL.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.listener.as_ref().map(|listener| listener.address)
    }

    /// Where it serves metrics.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.0.monitor.as_ref().map(|monitor| monitor.address)
    }

    /// What makes [`run`](Self::run) return.
    pub fn stopper(&self) -> Stopper {
        self.0.stopper.clone()
    }

    /// Receives until it is stopped, reaches its end, or meets what trying again cannot mend.
    /// It also fails, in the end, if any of its threads has panicked.
    pub fn run(self) -> Result<()> {
        let dir = self.0.wal_dir.dir().to_owned();
        PerProcess::into_inner(self.0, &dir)?.run()
    }
}

impl Service {
    fn run(mut self) -> Result<()> {
        let tasks = Tasks::start(&self.options, &self.dialer, &self.wal_dir, &self.metrics)?;
        let watching = self.watch.start()?;
        let received = self.receive();
        self.metrics.set_stopped();
        drop(watching);
        let closed = self.wal_dir.close();
        let finished = tasks.finish(received.is_ok(), &self.stopper);
        received.and(closed).and(finished).and(self.options.events.check())
    }

    fn receive(&mut self) -> Result<()> {
        let (mut pause, mut warning, mut has_logged_in) =
            (FIRST_RETRY, RepeatedWarning::default(), false);
        loop {
            let before = self.wal_dir.received();
            let error = match self.attempt(&mut has_logged_in) {
                Ok(()) => return Ok(()),
                Err(Error::Network(_)) if self.stopper.is_stopped() => return Ok(()),
                Err(error) => error,
            };
            if !may_pass(&error)
                || !self.options.reconnects
                || (error.is_login_failure() && !has_logged_in)
            {
                return Err(error);
            }
            self.metrics.set_trouble(&error);
            // Old WAL can be removed only from a store that works, so it is recovered before the pause.
            let has_failed = matches!(error, Error::Store(_))
                || self.wal_dir.flush().is_err_and(|error| matches!(error, Error::Store(_)));
            if has_failed
                && let Err(error) = self.wal_dir.recover()
                && !may_pass(&error)
            {
                return Err(error);
            }
            if !has_failed && self.wal_dir.received() > before {
                (pause, warning) = (FIRST_RETRY, RepeatedWarning::default());
            }
            warning.raise(format!("{error}; trying again"), &self.options);
            if !self.stopper.sleep(pause) {
                return Ok(());
            }
            pause = SLOWEST_RETRY.min(2 * pause);
        }
    }

    fn attempt(&mut self, has_logged_in: &mut bool) -> Result<()> {
        if self.wal_dir.received().is_none() {
            self.wal_dir.recover()?;
        }
        let shared = self.wal_dir.shared();
        let files = shared.catalog().map(|catalog| shared.files_of(catalog));
        let (host, mut primary) = course::connect(&self.dialer, files.as_ref(), &self.stopper)?;
        (primary.0.wire.timeout, *has_logged_in) = (self.options.timeout, true);
        self.wal_dir.allow_group(
            self.options.volume.is_none() && primary.has_group_access()?,
            self.is_new,
        )?;
        let Self { options, dialer, wal_dir, metrics, stopper, .. } = self;
        let awaits_primary = dialer.hosts() > 1 && !dialer.wants_standby();
        let mut session = Session {
            primary,
            options,
            dialer: &host,
            wal_dir,
            metrics,
            stopper,
            awaits_primary,
            slot: None,
        };
        let outcome = session.run();
        session.primary.0.say_goodbye();
        outcome
    }
}
