//! The receiver's work off the commit path, on a thread each: saving, tidying and uploading.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fewsync_disk::ErrorKind;

use super::Complaints;
use super::metrics::{Chore, Metrics};
use crate::events::spawn;
use crate::vault::{Shelf, Uploader, Vault};
use crate::{Error, Lsn, ReceiverOptions, Result, Stopper};

const PERIOD: Duration = Duration::from_secs(1);
const SLOWEST_UPLOAD_RETRY: Duration = Duration::from_secs(16);

/// How long a stop waits for compression and uploads. The rest is done at the next start.
const GRACE: Duration = Duration::from_secs(3);

struct Context {
    options: ReceiverOptions,
    shelf: Arc<Shelf>,
    metrics: Arc<Metrics>,
    uploader: Option<Uploader>,
    /// After the first, each makes one last round. The second cuts that short.
    ending: Stopper,
    abandoned: Stopper,
}

/// Dropping it stops the threads, so that none changes the directory once that is unlocked.
pub(super) struct Chores {
    context: Arc<Context>,
    local: Vec<JoinHandle<Result<()>>>,
    upload: Option<JoinHandle<Result<()>>>,
}

impl Chores {
    pub(super) fn start(
        options: &ReceiverOptions,
        vault: &Vault,
        metrics: &Arc<Metrics>,
    ) -> Result<Self> {
        let context = Arc::new(Context {
            options: options.clone(),
            shelf: Arc::clone(vault.shelf()),
            metrics: Arc::clone(metrics),
            uploader: options.archive.clone().map(Uploader::new),
            ending: Stopper::default(),
            abandoned: Stopper::default(),
        });
        let ([saving, tidying, uploading], pool) =
            ([(); 3].map(|()| Arc::clone(&context)), Arc::clone(vault.pool()));
        let mut segment = Lsn::ZERO;
        let save = move |context: &Context| {
            pool.shrink();
            context.save(&mut segment)
        };
        let mut chores = Self { context, local: Vec::new(), upload: None };
        chores.local.push(spawn("fewsync-save", move || saving.repeat(Chore::Save, save))?);
        let tidy = move || tidying.repeat(Chore::Tidy, Context::tidy);
        chores.local.push(spawn("fewsync-tidy", tidy)?);
        if chores.context.uploader.is_some() {
            let upload = move || uploading.repeat(Chore::Upload, Context::upload);
            chores.upload = Some(spawn("fewsync-upload", upload)?);
        }
        Ok(chores)
    }

    /// A receiver that `has_succeeded` without being stopped waits for all that is left, and reports a failure of it.
    pub(super) fn finish(mut self, has_succeeded: bool, stopper: &Stopper) -> Result<()> {
        self.context.ending.stop();
        let (is_patient, mut began) = (|| has_succeeded && !stopper.is_stopped(), Instant::now());
        while began.elapsed() < GRACE
            && !self.local.iter().chain(&self.upload).all(JoinHandle::is_finished)
        {
            std::thread::sleep(Duration::from_millis(5));
            began = if is_patient() { Instant::now() } else { began };
        }
        let ended = self.join();
        if is_patient() { ended } else { Ok(()) }
    }

    /// Ends the threads, and gives the first failure of their last rounds, which they have logged.
    fn join(&mut self) -> Result<()> {
        self.context.ending.stop();
        self.context.abandoned.stop();
        // An upload only reads, so one that hangs can be left behind.
        let upload = self.upload.take().filter(JoinHandle::is_finished);
        let (events, mut ended) = (&self.context.options.events, Ok(()));
        for thread in self.local.drain(..).chain(upload) {
            let join = || thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            ended = ended.and(events.catch("a chore", join).flatten());
        }
        ended
    }
}

impl Drop for Chores {
    fn drop(&mut self) {
        let _logged = self.join();
    }
}

impl Context {
    fn repeat(&self, chore: Chore, mut work: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let (mut complaints, mut pause) = (Complaints::default(), PERIOD);
        loop {
            let is_last = !self.ending.sleep(pause);
            let outcome = self.options.events.catch("a chore", || work(self)).flatten();
            self.metrics.note(chore, &outcome);
            outcome
                .as_ref()
                .err()
                .into_iter()
                .for_each(|error| complaints.raise(error.to_string(), &self.options));
            if is_last {
                return outcome;
            }
            pause = if chore == Chore::Upload && outcome.is_err() {
                SLOWEST_UPLOAD_RETRY.min(2 * pause)
            } else {
                PERIOD
            };
        }
    }

    /// Saves the durable position, unless a newly finished segment vouches for nearly as much.
    fn save(&self, segment: &mut Lsn) -> Result<()> {
        let Some(catalog) = self.shelf.catalog() else { return Ok(()) };
        let now = catalog.layout().segment_of(catalog.end());
        if std::mem::replace(segment, now) != now {
            self.options.details.tell(format_args!(
                "filling {}",
                catalog.layout().name(catalog.lineage.timeline, now)
            ));
            return Ok(());
        }
        match self.shelf.save().and_then(|()| self.shelf.rest_if_idle()) {
            // The receiving thread reports a store that has failed, and recovers it.
            Err(_) if self.shelf.is_out_of_order() => Ok(()),
            Err(Error::Store(error)) if error.kind() == ErrorKind::Closed => Ok(()),
            saved => saved,
        }
    }

    fn tidy(&self) -> Result<()> {
        let removed = self.shelf.remove_uploaded(&self.options.retention, self.uploader.as_ref());
        if let Ok(Some(start)) = removed {
            self.options.details.tell(format_args!("removed the WAL before {start}"));
        }
        // Under a backlog, removal must get its turn too.
        let began = Instant::now();
        let goes_on = || {
            !self.abandoned.is_stopped()
                && (self.ending.is_stopped() || began.elapsed() < 10 * PERIOD)
        };
        removed.and(self.shelf.compress(self.options.compression, goes_on))
    }

    fn upload(&self) -> Result<()> {
        while let (Some(uploader), Some(catalog), false) =
            (&self.uploader, self.shelf.catalog(), self.abandoned.is_stopped())
        {
            self.metrics.set_backlog(uploader.backlog(&catalog).count());
            let Some(piece) = uploader.step(&self.shelf.library_of(catalog))? else { break };
            self.options
                .details
                .tell(format_args!("uploaded timeline {} up to {}", piece.timeline, piece.wal.end));
        }
        Ok(())
    }
}
