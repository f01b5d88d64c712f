//! One open database: the writer, the log, checkpoints, and what snapshots may see.
//!
//! Locks are taken in this order: the writer's turn, `checkpointer`, `state`, `published`. A
//! checkpoint never needs the turn, so a writer may wait for one while it holds the turn.

mod attach;
mod background;
mod checkpointer;
mod commit;
mod compaction;
mod draft;
mod failure;
mod measures;
mod open;
mod pacing;
mod reclaim;
mod record;
mod replay;
mod retention;
mod scarcity;
mod turn;
mod upkeep;
mod write_set;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::task::Waker;

use fewsync_disk::sync::{Condvar, FairMutex, Mutex, join_unless_current, thread};
use fewsync_disk::{BackgroundErrors, Volume, Worker};
use fewsync_log::{Log, Position};

use checkpointer::Checkpointer;
pub(crate) use commit::PendingCommit;
pub(crate) use draft::Draft;
use measures::Stalls;
pub(crate) use open::{DATA_FILE, ROOT_FILE};
use pacing::Job;
pub(crate) use record::Op;
pub(crate) use replay::malformed_commit;
pub(crate) use retention::{FORGET_SCHEMAS, catalog_at};
pub(crate) use turn::Turn;
use turn::Turns;
use write_set::remember_pin;
pub(crate) use write_set::{Counter, Mark, WriteSet};
use writer::OrderedCell;
pub(crate) use writer::{Ordered, Writer};

use crate::budget::Budget;
use crate::read::{Base, BaseCell, Pin, Readers, View};
use crate::sort::Crew;
use crate::store::Store;
use crate::{Error, ErrorKind, Options, Result};

pub(crate) struct Engine {
    /// First, so that it closes while the others still hold the directory's lock.
    pub(crate) log: Log,
    pub(crate) dir: PathBuf,
    pub(crate) database_id: u64,
    pub(crate) family_id: u64,
    pub(crate) feed_bytes: u64,
    /// The log's end at opening.
    opened_at: Position,
    pub(crate) readers: Arc<Readers>,
    budget: Budget,
    data_volume: Volume,
    log_volume: Volume,
    turns: Turns,
    ordered: Arc<OrderedCell>,
    checkpointer: FairMutex<Checkpointer>,
    state: Mutex<State>,
    /// The checkpoint has advanced, ended or failed.
    progressed: Condvar,
    stalls: Stalls,
    published: Mutex<Published>,
    /// Snapshots see a newer state.
    advanced: Condvar,
    thread: Mutex<Option<thread::JoinHandle<()>>>,
    /// Waits for the disk in place of futures.
    worker: Worker<Error>,
    pub(crate) errors: Arc<BackgroundErrors<Error>>,
}

struct State {
    /// What lies under the active memtable.
    base: Arc<BaseCell>,
    job: Option<Job>,
    /// The active memtable's size at the last commit.
    active_bytes: usize,
    /// Why the job failed last time. It is tried again only for a caller who needs it.
    setback: Option<Error>,
    /// Why nothing more can be written: a failed sync, a close, or a read-only opening.
    refusal: Option<Error>,
    /// Whether the background thread has looked at the snapshots since it was last asked to.
    spill_armed: bool,
    /// The future that holds the turn and waits for the checkpoint.
    stalled: Option<Waker>,
    /// Whether this is a good time for work that only saves space.
    is_calm: bool,
    has_thread: bool,
    stopping: bool,
    /// Where a recovery would begin.
    log_start: Position,
    commits: u64,
    checkpoints: u64,
    spills: u64,
}

impl State {
    fn new(base: Arc<BaseCell>, log_start: Position, refusal: Option<Error>) -> Self {
        Self {
            base,
            job: None,
            active_bytes: 0,
            setback: None,
            refusal,
            spill_armed: true,
            stalled: None,
            is_calm: false,
            has_thread: false,
            stopping: false,
            log_start,
            commits: 0,
            checkpoints: 0,
            spills: 0,
        }
    }

    fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    fn can_checkpoint(&self) -> bool {
        self.refusal.is_none() && self.job.is_none()
    }
}

struct Published {
    /// What a new snapshot sees.
    newest: Arc<Pin>,
    /// What snapshots and cursors still hold.
    older: Vec<Weak<Pin>>,
    /// Why a commit that is in the log will never be shown.
    abandoned: Option<Error>,
}

impl Engine {
    pub(crate) fn open(dir: &Path, options: &Options) -> Result<Arc<Self>> {
        let _span = tracing::info_span!("open", path = %dir.display()).entered();
        let budget = Budget { total: options.memory_bytes };
        let files = open::open_files(dir, options, budget)?;
        let (readers, root) = (Readers::new(Arc::clone(&files.store)), &files.checkpointer.root);
        let base = BaseCell::new(Base {
            directory: files.checkpointer.rooted.directory.clone(),
            ..Base::default()
        });
        let mut view = View {
            memtable: Arc::default(),
            seq: Default::default(),
            base: Arc::clone(&base),
            catalog: Arc::default(),
            log_end: root.log_start,
        };
        view.catalog = Pin::new(&readers, view.clone()).load_catalog()?;
        let writer = Writer::new(&readers, view, options.transaction_bytes);
        let refusal = options.read_only.then(|| {
            let message = format!("{}: the database is open read-only", dir.display());
            Error::new(ErrorKind::ReadOnly, message)
        });
        let has_threads = options.background_threads && !options.read_only;
        let errors = Arc::new(BackgroundErrors::new(dir));
        let engine = Arc::new(Self {
            dir: dir.into(),
            database_id: root.database_id,
            family_id: root.family_id,
            feed_bytes: root.feed_bytes,
            opened_at: files.log.stats().end,
            published: Mutex::new(Published {
                newest: writer.pin_committed(),
                older: Vec::new(),
                abandoned: None,
            }),
            state: Mutex::new(State::new(base, root.log_start, refusal)),
            readers,
            budget,
            log: files.log,
            data_volume: files.data_volume,
            log_volume: files.log_volume,
            ordered: Arc::clone(&writer.ordered),
            turns: Turns::new(writer),
            checkpointer: FairMutex::new(files.checkpointer),
            progressed: Condvar::new(),
            advanced: Condvar::new(),
            stalls: Stalls::default(),
            thread: Mutex::new(None),
            worker: Worker::new("fewsync-async", has_threads, &errors),
            errors,
        });
        engine.replay()?;
        if !options.read_only {
            engine.survey_space();
        }
        if has_threads {
            engine.start_thread()?;
        }
        Ok(engine)
    }

    fn start_thread(self: &Arc<Self>) -> Result<()> {
        let engine = Arc::clone(self);
        let builder = thread::Builder::new().name("fewsync".into());
        let thread = builder.spawn(move || engine.run_thread());
        let thread =
            thread.map_err(|cause| fewsync_disk::Error::io("start a thread", &self.dir, cause))?;
        *self.thread.lock() = Some(thread);
        self.state.lock().has_thread = true;
        Ok(())
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.readers.store
    }

    /// The threads for a sort. With no background threads there is only the caller.
    pub(crate) fn crew(&self) -> Crew {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // One more than the cores keeps them busy while a thread waits for the device.
        let wanted = if self.state.lock().has_thread { cores + 1 } else { 1 };
        Crew::new(wanted.min(self.budget.sort_threads()))
    }

    pub(crate) fn newest(&self) -> Arc<Pin> {
        Arc::clone(&self.published.lock().newest)
    }

    /// The state after the last commit that is in the log, even if snapshots do not see it yet.
    pub(crate) fn ordered(&self) -> Arc<Ordered> {
        Arc::clone(&self.ordered.lock())
    }

    /// Fails if nothing more can be written.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.state.lock().check()?;
        Ok(self.log.check()?)
    }

    pub(crate) fn pin_for_child(&self) -> Arc<Pin> {
        Pin::empty(&self.readers)
    }

    pub(crate) fn nonce(&self) -> u64 {
        self.data_volume.nonce()
    }

    pub(crate) fn without_background_work<T>(&self, work: impl FnOnce() -> T) -> T {
        let _checkpointer = self.checkpointer.lock();
        work()
    }

    /// What lies under the active memtable.
    fn base(&self) -> Arc<Base> {
        self.state.lock().base.get()
    }

    fn older_pins(&self) -> Vec<Arc<Pin>> {
        self.published.lock().older.iter().filter_map(Weak::upgrade).collect()
    }

    /// Commits that share a sync wake in any order, so an older view may come after a newer.
    fn publish(&self, pin: Arc<Pin>) {
        let mut published = self.published.lock();
        if pin.seq > published.newest.seq {
            let old = std::mem::replace(&mut published.newest, pin);
            if Arc::strong_count(&old) > 1 {
                remember_pin(&mut published.older, Arc::downgrade(&old));
            }
            drop(published);
            self.advanced.notify_all();
        }
    }

    /// A commit has failed. A sync that was under way may yet make it durable.
    fn abandon(&self, cause: &Error) {
        self.published.lock().abandoned.get_or_insert_with(|| cause.clone());
        self.advanced.notify_all();
    }

    /// Returns once snapshots see the durable commit that ends at `end`, which is about to happen.
    pub(crate) fn await_visible(&self, end: Position) -> Result<()> {
        let mut published = self.published.lock();
        while published.newest.log_end < end {
            published.abandoned.clone().map_or(Ok(()), Err)?;
            self.advanced.wait(&mut published);
        }
        Ok(())
    }

    /// Lets the memory that `pin` holds be spilled.
    pub(crate) fn watch(&self, pin: Weak<Pin>) {
        remember_pin(&mut self.published.lock().older, pin);
    }

    /// Checkpoints, so that the next opening has nothing to replay, and closes the log.
    pub(crate) fn close(self: &Arc<Self>) -> Result<()> {
        self.worker.stop();
        let mut turn = self.wait_for_turn();
        self.state.lock().stopping = true;
        self.readers.signal.raise();
        if let Some(thread) = self.thread.lock().take() {
            join_unless_current(thread);
        }
        self.state.lock().has_thread = false;
        self.progressed.notify_all();

        let tidied = self.checkpoint_holding(&mut turn).and_then(|()| {
            let checkpointer = &mut *self.checkpointer.lock();
            self.root_if_changed(checkpointer)?;
            self.shrink_if_quick(checkpointer)?;
            self.trim(0).map(|()| self.fit_reserve())
        });
        let closed = self.log.close();
        self.state.lock().refusal = Some(Error::new(ErrorKind::Closed, "the database is closed"));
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
