//! One open database. It wires the parts together, runs the background thread, and closes them.

mod catch_up;
mod draft;
mod follower;
mod open;
mod stats;
mod writer_lock;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::{Mutex, join_unless_current, now, thread};
use fewsync_disk::{BackgroundErrors, Volume, Worker};
use fewsync_log::{Log, Position};

pub(crate) use open::{DATA_FILE, ROOT_FILE};

use crate::commit::{Limits, Pipeline, WriteSet, replay};
use crate::ids::Seq;
use crate::lsm::sort::Workers;
use crate::maintenance::{Backlog, DiskSpace, Failures, Maintenance, Parts, RootFile, Throttle};
use crate::store::Store;
use crate::version::{Base, PinnedVersion, Resources, Version, Versions};
use crate::{Error, ErrorKind, Options, Result};
use catch_up::Following;
use follower::Follower;
use open::{Files, Opening};

/// How often the background thread looks at how busy the writers are.
const PULSE: Duration = Duration::from_secs(1);

/// The writers are quiet if they log less than this share of a checkpoint's log in that time.
const QUIET_SHARE: u64 = 64;

pub(crate) struct Engine {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) maintenance: Arc<Maintenance>,
    pub(crate) errors: Arc<BackgroundErrors<Error>>,
    pub(crate) dir: PathBuf,
    pub(crate) database_id: u64,
    pub(crate) family_id: u64,
    pub(crate) feed_bytes: u64,
    pub(crate) limits: Limits,
    /// The log's end at opening.
    opened_at: Position,
    data_volume: Volume,
    log_volume: Volume,
    thread: Mutex<Option<thread::JoinHandle<()>>>,
    /// `None` for the writer, and for a reader that keeps writers out.
    following: Option<Following>,
}

/// The version that a root holds, before any replay.
fn rooted_version(resources: &Arc<Resources>, root: &RootFile, seq: Seq) -> Result<Version> {
    if root.root().uses_prefix_filters {
        resources.filter_hints.note_prefixes();
    }
    let mut version = Version {
        base: Base { directory: root.directory().clone(), ..Base::default() }.into_cell(),
        log_end: root.root().log_start,
        ..Version::empty(seq, Arc::default())
    };
    version.catalog = PinnedVersion::new(resources, version.clone()).load_catalog()?;
    Ok(version)
}

impl Engine {
    /// Recovers the database. Its background thread is yet to [start](Self::start_thread).
    pub(crate) fn open(dir: &Path, options: &Options) -> Result<Arc<Self>> {
        let opening = Opening::new(dir, options)?;
        if options.read_only
            && let Some(follower) = Follower::new(&opening)?
        {
            return follower.retry(|durable| {
                let files = follower.open_files(durable)?;
                Self::recover(&opening, files, Some(Following::new(&follower)))
            });
        }
        Self::recover(&opening, opening.open_locked()?, None)
    }

    fn recover(opening: &Opening, files: Files, following: Option<Following>) -> Result<Arc<Self>> {
        let Opening { dir, options, budget, data_volume, log_volume } = opening;
        let (resources, root) =
            (Resources::new(Arc::clone(&files.store)), files.root.root().clone());
        let version = rooted_version(&resources, &files.root, Seq::default())?;

        let errors = Arc::new(BackgroundErrors::new(dir));
        let worker = Arc::new(Worker::new("fewsync-async", options.has_threads(), &errors));
        let versions = Arc::new(Versions::new(PinnedVersion::new(&resources, version.clone())));
        let throttle = Arc::new(Throttle::new(&resources, &worker, &version));
        if options.read_only {
            let message = format!("{}: the database is open read-only", dir.display());
            throttle.refuse(Error::new(ErrorKind::ReadOnly, message));
        }
        let failures = Arc::new(Failures::new(&errors, &throttle, &versions));
        let log = Arc::new(files.log);
        let disk = Arc::new(DiskSpace::new(&log, &files.store, &failures));
        let limits = Limits {
            spill_bytes: options.spill_bytes.unwrap_or(budget.spill_bytes()),
            transaction_bytes: options.transaction_bytes.map_or(u64::MAX, |bytes| bytes as u64),
        };
        let changes = WriteSet::new(&resources, version, limits);
        let parts = Parts { log, disk, resources, versions, throttle, failures };
        parts.look_for_leases();
        let maintenance = Arc::new(Maintenance::new(parts, files.root));
        let has_feed = root.feed_bytes > 0;
        let engine = Arc::new(Self {
            pipeline: Pipeline::new(&maintenance, changes, has_feed, data_volume, worker, &errors),
            opened_at: maintenance.parts().log.stats().end,
            maintenance,
            errors,
            dir: dir.into(),
            database_id: root.database_id,
            family_id: root.family_id,
            feed_bytes: root.feed_bytes,
            limits,
            data_volume: data_volume.clone(),
            log_volume: log_volume.clone(),
            thread: Mutex::new(None),
            following,
        });
        let weak = Arc::downgrade(&engine);
        engine.maintenance.report_checkpoints(move || {
            if let Some(engine) = weak.upgrade() {
                engine.trace_stats();
            }
        });
        let replayed = replay(&engine.pipeline, dir)?;
        if let Some(following) = &engine.following {
            following.set_basis(root, replayed);
        }
        if !options.read_only {
            engine.survey_disk();
        }
        Ok(engine)
    }

    fn survey_disk(&self) {
        let memory_bytes = self.pipeline.lock().memtable_bytes();
        let unwritten =
            self.parts().throttle.unwritten_bytes(Backlog { memory_bytes, ..Backlog::default() });
        // If replay has ended all writing, every write says why.
        if let Ok(bytes) = unwritten {
            self.parts().disk.survey(bytes);
        }
    }

    pub(crate) fn start_thread(self: &Arc<Self>) -> Result<()> {
        let engine = Arc::clone(self);
        let builder = thread::Builder::new().name("fewsync".into());
        let thread = builder.spawn(move || engine.run_thread());
        let thread =
            thread.map_err(|cause| fewsync_disk::Error::io("start a thread", &self.dir, cause))?;
        *self.thread.lock() = Some(thread);
        self.maintenance.set_has_thread(true);
        Ok(())
    }

    fn run_thread(&self) {
        let (log, store) = (self.log(), self.store());
        let work = || {
            let (mut next_pulse, mut logged) = (now() + PULSE, log.stats().end);
            while !self.maintenance.is_stopping() {
                let mut is_quiet = None;
                if now() >= next_pulse {
                    let before = std::mem::replace(&mut logged, log.stats().end);
                    is_quiet = Some(logged - before < store.budget.log_bytes() / QUIET_SHARE);
                    store.reserve.look_again();
                    next_pulse = now() + PULSE;
                }
                if self.report(self.step(is_quiet)) == Some(false) {
                    self.resources().signal.wait_until(next_pulse);
                }
            }
            Ok(())
        };
        // A panic has been reported, and the loop has no other way to fail.
        let _ = self.parts().failures.guarded("the checkpoint thread", work);
    }

    /// Does the most urgent piece of background work, and says whether there was any.
    fn step(&self, is_quiet: Option<bool>) -> Result<bool> {
        Ok(self.maintenance.step(is_quiet, &|| self.pipeline.try_freeze())?
            || self.report(self.pipeline.try_remove_ended_stages()) == Some(true))
    }

    /// One step of the engine's or the log's background work, at a time that suits the caller.
    pub(crate) fn maintain(&self) -> Result<bool> {
        Ok(self.step(Some(true))? || self.log().maintain()?)
    }

    pub(crate) fn parts(&self) -> &Parts {
        self.maintenance.parts()
    }

    pub(crate) fn log(&self) -> &Log {
        &self.parts().log
    }

    pub(crate) fn resources(&self) -> &Arc<Resources> {
        &self.parts().resources
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        self.parts().store()
    }

    /// What a new snapshot sees.
    pub(crate) fn newest(&self) -> Arc<PinnedVersion> {
        self.parts().versions.newest()
    }

    /// A snapshot of `version`, whose memory may be spilled like any other's.
    pub(crate) fn pin(&self, version: &Version) -> Arc<PinnedVersion> {
        let pin = PinnedVersion::new(self.resources(), version.clone());
        self.parts().versions.watch(Arc::downgrade(&pin));
        pin
    }

    /// A snapshot of every commit that has its place in the log, durable or not.
    pub(crate) fn pin_ordered(&self) -> Arc<PinnedVersion> {
        self.pin(&self.pipeline.ordered().version)
    }

    /// See [`Failures::report`].
    pub(crate) fn report<T>(&self, outcome: Result<T>) -> Option<T> {
        self.parts().failures.report(outcome)
    }

    pub(crate) fn nonce(&self) -> u64 {
        self.data_volume.nonce()
    }

    /// The threads for a sort. With no background threads there is only the caller.
    pub(crate) fn sort_workers(&self) -> Workers {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // One more than the cores keeps them busy while a thread waits for the device.
        let wanted = if self.maintenance.has_thread() { cores + 1 } else { 1 };
        Workers::new(wanted.min(self.store().budget.sort_threads()))
    }

    /// With no writer beside it, a read-only opening replays commits that may never have been synced.
    pub(crate) fn may_show_undurable_commits(&self) -> bool {
        self.log().has_unconfirmed_tail()
    }

    /// Checkpoints, so that the next opening has nothing to replay, and closes the log.
    pub(crate) fn close(&self) -> Result<()> {
        self.pipeline.worker().stop();
        self.maintenance.stop();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            join_unless_current(thread);
        }
        self.maintenance.set_has_thread(false);

        self.report(self.pipeline.remove_ended_stages(|| Some(self.pipeline.lock())));
        let mut guard = self.pipeline.lock();
        let tidied =
            self.pipeline.checkpoint_holding(&mut guard).and_then(|()| self.maintenance.finish());
        let closed = self.log().close();
        self.parts().throttle.close(Error::new(ErrorKind::Closed, "the database is closed"));
        let closed = match tidied {
            // Every commit is still safe in the log.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Full | ErrorKind::ReadOnly | ErrorKind::Closed
                ) =>
            {
                Ok(closed?)
            }
            tidied => tidied.and(closed.map_err(Error::from)),
        };
        closed.and(self.errors.take_kept())
    }
}
