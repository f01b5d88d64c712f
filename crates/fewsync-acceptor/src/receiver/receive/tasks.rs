//! The receiver's work off the commit path, on a thread each: saving, tidying, uploading and backups.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fewsync_disk::ErrorKind;
use fewsync_disk::sync::Mutex;

use super::RepeatedWarning;
use super::backups::BackupTask;
use super::metrics::{Metrics, Task};
use crate::connect::Dialer;
use crate::events::spawn;
use crate::receiver::directory::{SharedDir, Uploader, WalDir};
use crate::{Error, Lsn, ReceiverOptions, Result, Stopper};

const PERIOD: Duration = Duration::from_secs(1);
const SLOWEST_UPLOAD_RETRY: Duration = Duration::from_secs(16);

/// How long a stop waits for compression and uploads. The rest is done at the next start.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Context {
    pub(super) options: ReceiverOptions,
    pub(super) dialer: Dialer,
    pub(super) shared: Arc<SharedDir>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) uploader: Option<Uploader>,
    /// A task holds this while it tries the lock of the backups. It would otherwise mistake another
    /// task's brief hold on that lock for a backup being taken, and skip its work.
    pub(super) backups_turn: Mutex<()>,
    /// After the first, each makes one last round. The second cuts that short.
    pub(super) ending: Stopper,
    pub(super) abandoned: Stopper,
}

/// Dropping it stops the threads, so that none changes the directory once that is unlocked.
pub(super) struct Tasks {
    context: Arc<Context>,
    local: Vec<JoinHandle<Result<()>>>,
    /// Those that wait for a network.
    remote: Vec<JoinHandle<Result<()>>>,
}

impl Tasks {
    pub(super) fn start(
        options: &ReceiverOptions,
        dialer: &Dialer,
        wal_dir: &WalDir,
        metrics: &Arc<Metrics>,
    ) -> Result<Self> {
        let context = Arc::new(Context {
            options: options.clone(),
            dialer: dialer.clone(),
            shared: Arc::clone(wal_dir.shared()),
            metrics: Arc::clone(metrics),
            uploader: options.archive.clone().map(Uploader::new),
            backups_turn: Mutex::default(),
            ending: Stopper::default(),
            abandoned: Stopper::default(),
        });
        let ([saving, tidying, uploading, backing_up], pool) =
            ([(); 4].map(|()| Arc::clone(&context)), Arc::clone(wal_dir.pool()));
        let mut segment = Lsn::ZERO;
        let save = move |context: &Context| {
            pool.shrink();
            context.save(&mut segment)
        };
        let mut tasks = Self { context, local: Vec::new(), remote: Vec::new() };
        tasks.local.push(spawn("fewsync-save", move || saving.repeat(Task::Save, save))?);
        let tidy = move || tidying.repeat(Task::Tidy, Context::tidy);
        tasks.local.push(spawn("fewsync-tidy", tidy)?);
        if tasks.context.uploader.is_some() {
            let upload = move || uploading.repeat(Task::Upload, Context::upload);
            tasks.remote.push(spawn("fewsync-upload", upload)?);
        }
        if options.archive.is_some()
            || options.backup_schedule.is_some()
            || options.backup_retention.has_rule()
        {
            let mut task = BackupTask::default();
            let back_up = move || backing_up.repeat(Task::Backup, |context| task.step(context));
            tasks.remote.push(spawn("fewsync-backups", back_up)?);
        }
        Ok(tasks)
    }

    /// A receiver that `has_succeeded` without being stopped waits for all that is left, and reports a failure of it.
    pub(super) fn finish(mut self, has_succeeded: bool, stopper: &Stopper) -> Result<()> {
        self.context.ending.stop();
        let (is_patient, mut began) = (|| has_succeeded && !stopper.is_stopped(), Instant::now());
        while began.elapsed() < GRACE
            && !self.local.iter().chain(&self.remote).all(JoinHandle::is_finished)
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
        // An upload only reads, and backups have a lock of their own, so one that hangs can be left behind.
        let remote = self.remote.drain(..).filter(JoinHandle::is_finished);
        let (events, mut ended) = (&self.context.options.events, Ok(()));
        for thread in self.local.drain(..).chain(remote) {
            let join = || thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            ended = ended.and(events.catch("a task", join).flatten());
        }
        ended
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        let _logged = self.join();
    }
}

impl Context {
    fn repeat(&self, task: Task, mut work: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let (mut warning, mut pause) = (RepeatedWarning::default(), PERIOD);
        loop {
            let is_last = !self.ending.sleep(pause);
            let outcome = self.options.events.catch("a task", || work(self)).flatten();
            self.metrics.note(task, &outcome);
            outcome
                .as_ref()
                .err()
                .into_iter()
                .for_each(|error| warning.raise(error.to_string(), &self.options));
            if is_last {
                return outcome;
            }
            pause = if matches!(task, Task::Upload | Task::Backup) && outcome.is_err() {
                SLOWEST_UPLOAD_RETRY.min(2 * pause)
            } else {
                PERIOD
            };
        }
    }

    /// Saves the durable position, unless a newly finished segment vouches for nearly as much.
    fn save(&self, segment: &mut Lsn) -> Result<()> {
        let Some(catalog) = self.shared.catalog() else { return Ok(()) };
        let now = catalog.layout().segment_of(catalog.end());
        if std::mem::replace(segment, now) != now {
            self.options.details.tell(format_args!(
                "filling {}",
                catalog.layout().name(catalog.lineage.timeline, now)
            ));
            return Ok(());
        }
        match self.shared.save().and_then(|()| self.shared.rest_if_idle()) {
            // The receiving thread reports a store that has failed, and recovers it.
            Err(_) if self.shared.is_out_of_order() => Ok(()),
            Err(Error::Store(error)) if error.kind() == ErrorKind::Closed => Ok(()),
            saved => saved,
        }
    }

    fn tidy(&self) -> Result<()> {
        let removed = {
            let _turn = self.backups_turn.lock();
            self.shared.remove_uploaded(&self.options.retention, self.uploader.as_ref())
        };
        if let Ok(Some(start)) = removed {
            self.options.details.tell(format_args!("removed the WAL before {start}"));
        }
        // Under a backlog, removal must get its turn too.
        let began = Instant::now();
        let goes_on = || {
            !self.abandoned.is_stopped()
                && (self.ending.is_stopped() || began.elapsed() < 10 * PERIOD)
        };
        removed.and(self.shared.compress(self.options.compression, goes_on))
    }

    fn upload(&self) -> Result<()> {
        while let (Some(uploader), Some(catalog), false) =
            (&self.uploader, self.shared.catalog(), self.abandoned.is_stopped())
        {
            self.metrics.set_backlog(uploader.backlog(&catalog).count());
            let Some(piece) = uploader.step(&self.shared.files_of(catalog))? else { break };
            self.options
                .details
                .tell(format_args!("uploaded timeline {} up to {}", piece.timeline, piece.wal.end));
        }
        Ok(())
    }
}
