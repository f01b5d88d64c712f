//! One open database: the writer, the log, checkpoints, and what snapshots may see.
//!
//! Locks are taken in this order: the writer's turn, `checkpointer`, `state`, `published`. A
//! checkpoint never needs the turn, so a writer may wait for one while it holds the turn.

mod attach;
mod background;
mod checkpointer;
mod open;
mod pacing;
mod record;
mod turn;
mod upkeep;
mod writer;

use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use fewsync_disk::Volume;
use fewsync_log::Log;
use parking_lot::{Condvar, Mutex};

use checkpointer::Checkpointer;
use pacing::Job;
pub(crate) use record::Op;
pub(crate) use turn::Turn;
pub(crate) use writer::Counter;
use writer::{Writer, remember_pin};

use crate::budget::Budget;
use crate::read::{Base, BaseCell, Pin, Readers, View};
use crate::sort::Crew;
use crate::store::Store;
use crate::table::Catalog;
use crate::{Error, ErrorKind, Options, Result, Stats};

pub(crate) struct Engine {
    /// First, so that it closes while the others still hold the directory's lock.
    log: Log,
    readers: Arc<Readers>,
    budget: Budget,
    data_volume: Volume,
    log_volume: Volume,
    /// `None` while a [`Turn`] has it.
    writer: Mutex<Option<Box<Writer>>>,
    writer_returned: Condvar,
    checkpointer: Mutex<Checkpointer>,
    state: Mutex<State>,
    /// The checkpoint has advanced, ended or failed.
    progressed: Condvar,
    published: Mutex<Published>,
    thread: Mutex<Option<JoinHandle<()>>>,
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
    has_thread: bool,
    stopping: bool,
    checkpoints: u64,
    spills: u64,
}

impl State {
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
}

impl Engine {
    pub(crate) fn open(dir: &Path, options: &Options) -> Result<Arc<Self>> {
        let budget = Budget { total: options.memory_bytes };
        let files = open::open_files(dir, options, budget)?;
        let readers = Readers::new(Arc::clone(&files.store));
        let base = BaseCell::new(Base {
            directory: files.checkpointer.rooted.0.clone(),
            ..Base::default()
        });
        let mut view = View {
            memtable: Arc::default(),
            seq: Default::default(),
            base: Arc::clone(&base),
            catalog: Arc::default(),
        };
        view.catalog = Catalog::load(Pin::new(&readers, view.clone()))?;
        let writer = Writer::new(
            &readers,
            view,
            files.checkpointer.root.log_start,
            options.transaction_bytes,
        );
        let read_only = || {
            Error::new(
                ErrorKind::ReadOnly,
                format!("{}: the database is open read-only", dir.display()),
            )
        };
        let engine = Arc::new(Self {
            published: Mutex::new(Published { newest: writer.pin_committed(), older: Vec::new() }),
            readers,
            budget,
            log: files.log,
            data_volume: files.data_volume,
            log_volume: files.log_volume,
            writer: Mutex::new(Some(Box::new(writer))),
            writer_returned: Condvar::new(),
            checkpointer: Mutex::new(files.checkpointer),
            state: Mutex::new(State {
                base,
                job: None,
                active_bytes: 0,
                setback: None,
                refusal: options.read_only.then(read_only),
                spill_armed: true,
                has_thread: false,
                stopping: false,
                checkpoints: 0,
                spills: 0,
            }),
            progressed: Condvar::new(),
            thread: Mutex::new(None),
        });
        engine.replay(dir)?;
        if options.background_threads && !options.read_only {
            engine.start_thread()?;
        }
        Ok(engine)
    }

    fn start_thread(self: &Arc<Self>) -> Result<()> {
        let engine = Arc::clone(self);
        let builder = std::thread::Builder::new().name("fewsync".into());
        let thread = builder.spawn(move || engine.run_thread());
        let thread = thread.map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot start a thread: {cause}"))
        })?;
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

    /// Commits that share a sync wake in any order, so an older view may come after a newer.
    fn publish(&self, pin: Arc<Pin>) {
        let mut published = self.published.lock();
        if pin.seq > published.newest.seq {
            let old = std::mem::replace(&mut published.newest, pin);
            if Arc::strong_count(&old) > 1 {
                remember_pin(&mut published.older, Arc::downgrade(&old));
            }
            drop(published);
        }
    }

    /// Lets the memory that `pin` holds be spilled.
    fn watch(&self, pin: Weak<Pin>) {
        remember_pin(&mut self.published.lock().older, pin);
    }

    /// Refuses all further writes, and gives the first cause.
    fn fail(&self, error: Error) -> Error {
        let first = self.state.lock().refusal.get_or_insert(error).clone();
        self.progressed.notify_all();
        first
    }

    /// One step of the engine's or the log's background work.
    pub(crate) fn maintain(self: &Arc<Self>) -> Result<bool> {
        Ok(self.step()? || self.log.maintain()?)
    }

    pub(crate) fn stats(&self) -> Stats {
        let (store, log) = (self.store(), self.log.stats());
        let free_bytes = store.free_bytes();
        let state = self.state.lock();
        Stats {
            format_version: crate::FORMAT_VERSION,
            direct_io: store.file.is_direct(),
            data_io: self.data_volume.counts(),
            log_io: self.log_volume.counts(),
            checkpoints: state.checkpoints,
            spills: state.spills,
            data_file_bytes: store.file.size(),
            free_bytes,
            log_file_bytes: log.file_bytes,
            replay_bytes: log.end - log.start,
            memtable_bytes: store.pool.memtable_bytes() as u64,
            cache_bytes: store.cache.bytes(),
        }
    }

    /// Checkpoints, so that the next opening has nothing to replay, and closes the log.
    pub(crate) fn close(self: &Arc<Self>) -> Result<()> {
        let mut turn = self.wait_for_turn();
        self.state.lock().stopping = true;
        self.readers.signal.raise();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
        self.state.lock().has_thread = false;
        self.progressed.notify_all();

        let tidied = self.checkpoint_holding(&mut turn).and_then(|()| {
            let checkpointer = &mut *self.checkpointer.lock();
            if checkpointer.unrooted_bytes > 0 {
                self.root_current_leaves(checkpointer, &turn.view.base.get())?;
            }
            self.store().trim(0)
        });
        let closed = self.log.close();
        self.state.lock().refusal = Some(Error::new(ErrorKind::Closed, "the database is closed"));
        match tidied {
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
        }
    }
}
