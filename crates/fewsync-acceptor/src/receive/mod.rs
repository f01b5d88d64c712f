//! A synchronous standby that only stores WAL.

mod chores;
mod metrics;
mod options;
mod primary;
mod session;
mod stream;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fewsync_disk::{ErrorKind, PerProcess};

pub use options::ReceiverOptions;
pub use primary::{create_slot, drop_slot};

use crate::connect::Dialer;
use crate::net::Listener;
use crate::vault::Vault;
use crate::{Error, ListenOptions, Result, Stopper};
use chores::Chores;
use metrics::Metrics;
use primary::Primary;
use session::Session;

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
    vault: Vault,
    metrics: Arc<Metrics>,
    stopper: Stopper,
}

/// Logs a failure, unless it has just been logged.
#[derive(Default)]
struct Complaints(Option<(String, Instant)>);

impl Complaints {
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
        options.slot.as_deref().map(crate::net::check_slot_name).transpose()?;
        if options.timeout.is_zero() {
            return Err(Error::Settings("the timeout must be above zero".into()));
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
        let mut vault = Vault::lock(&options.volume, dir, true)?;
        match vault.recover() {
            Err(Error::Store(error)) if error.kind() == ErrorKind::Full => {}
            recovered => recovered?,
        }
        let (shelf, metrics) =
            (Arc::clone(vault.shelf()), Arc::new(Metrics::new(vault.shelf(), &options.volume)));
        let listener = gate.map(|gate| {
            gate.open(&options.events, move |wire, _, events| {
                crate::serve::converse(wire, &shelf, events)
            })
        });
        let (listener, monitor) = (
            listener.transpose()?,
            port.map(|port| metrics.serve(port, &options.events)).transpose()?,
        );
        let stopper = Stopper::default();
        let service = Service { listener, monitor, options, dialer, vault, metrics, stopper };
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
        let dir = self.0.vault.dir().to_owned();
        PerProcess::into_inner(self.0, &dir)?.run()
    }
}

impl Service {
    fn run(mut self) -> Result<()> {
        let chores = Chores::start(&self.options, &self.vault, &self.metrics)?;
        let received = self.receive();
        let closed = self.vault.close();
        let finished = chores.finish(received.is_ok(), &self.stopper);
        received.and(closed).and(finished).and(self.options.events.check())
    }

    fn receive(&mut self) -> Result<()> {
        let (mut pause, mut complaints, mut has_logged_in) =
            (FIRST_RETRY, Complaints::default(), false);
        loop {
            let before = self.vault.received();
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
                || self.vault.flush().is_err_and(|error| matches!(error, Error::Store(_)));
            if has_failed
                && let Err(error) = self.vault.recover()
                && !may_pass(&error)
            {
                return Err(error);
            }
            if !has_failed && self.vault.received() > before {
                (pause, complaints) = (FIRST_RETRY, Complaints::default());
            }
            complaints.raise(format!("{error}; trying again"), &self.options);
            if !self.stopper.sleep(pause) {
                return Ok(());
            }
            pause = SLOWEST_RETRY.min(2 * pause);
        }
    }

    fn attempt(&mut self, has_logged_in: &mut bool) -> Result<()> {
        if self.vault.received().is_none() {
            self.vault.recover()?;
        }
        let mut client = self.dialer.connect(Some(&self.stopper))?;
        (client.wire.timeout, *has_logged_in) = (self.options.timeout, true);
        let Self { options, dialer, vault, metrics, stopper, .. } = self;
        let mut session =
            Session { primary: Primary(client), options, dialer, vault, metrics, stopper };
        let outcome = session.run();
        session.primary.0.say_goodbye();
        outcome
    }
}
