//! The receiver's work off the commit path, on a thread each: saving, tidying and uploading.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Complaints;
use super::metrics::{Chore, Metrics};
use crate::events::spawn;
use crate::vault::{Shelf, Uploader, Vault};
use crate::{Lsn, ReceiverOptions, Result, Stopper};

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

pub(super) struct Chores {
    context: Arc<Context>,
    local: [JoinHandle<Result<()>>; 2],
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
        let local = [
            spawn("fewsync-save", move || saving.repeat(Chore::Save, save))?,
            spawn("fewsync-tidy", move || tidying.repeat(Chore::Tidy, Context::tidy))?,
        ];
        let upload = context.uploader.is_some().then(|| {
            spawn("fewsync-upload", move || uploading.repeat(Chore::Upload, Context::upload))
        });
        Ok(Self { context, local, upload: upload.transpose()? })
    }

    /// A receiver that `has_succeeded` without being stopped waits for all that is left, and reports a failure of it.
    pub(super) fn finish(self, has_succeeded: bool, stopper: &Stopper) -> Result<()> {
        self.context.ending.stop();
        let (is_patient, mut began) = (|| has_succeeded && !stopper.is_stopped(), Instant::now());
        while began.elapsed() < GRACE
            && !self.local.iter().chain(&self.upload).all(JoinHandle::is_finished)
        {
            std::thread::sleep(Duration::from_millis(5));
            began = if is_patient() { Instant::now() } else { began };
        }
        self.context.abandoned.stop();
        // An upload only reads, so one that hangs can be left behind.
        let ended = self.local.into_iter().chain(self.upload.filter(JoinHandle::is_finished));
        let outcomes: Vec<_> = ended.filter_map(|thread| thread.join().ok()).collect();
        if is_patient() { outcomes.into_iter().collect() } else { Ok(()) }
    }
}

impl Context {
    fn repeat(&self, chore: Chore, mut work: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let (mut complaints, mut pause) = (Complaints::default(), PERIOD);
        loop {
            let (is_last, outcome) = (!self.ending.sleep(pause), work(self));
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
        // The receiving thread reports a store that has failed, and recovers it.
        let _ = self.shelf.save().and_then(|()| self.shelf.rest_if_idle());
        Ok(())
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
