//! A disk in memory that does, from a seed, everything that the fault model permits.

mod calls;
mod content;
mod locks;
mod moments;
mod names;
mod seeds;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::SyncSite;
use crate::sync::Mutex;
use content::Content;
use locks::Locks;
use names::{Names, Node};
pub use seeds::seeds;

/// What happens to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It fails with an I/O error. A write may have been partly done.
    Io,
    /// It fails because the disk is full.
    Full,
    /// If it is a write, it does only a part, and the next call may find the disk full.
    Short,
    /// It and every later call fail, until [`SimDisk::cut_power`] or [`SimDisk::kill_process`].
    Halt,
    /// From it on, each call that needs a descriptor fails, until [`SimDisk::end_shortage`].
    NoDescriptors,
    /// It fails because the kernel has no memory for it.
    NoMemory,
    /// It panics, as a bug or a `tracing` subscriber might.
    Panic,
}

/// The simulated disk. Clones share one disk. Paths are absolute, and only `/` exists at first.
#[derive(Clone, Debug)]
pub struct SimDisk {
    state: Arc<Mutex<State>>,
    /// Where relative paths begin.
    dir: PathBuf,
    /// Whose calls these are. Only [`new_process`](Self::new_process) gives another than zero.
    process: u64,
    /// For an open directory or file, the restarts before its opening. The next one ends it.
    opened_after: Option<u64>,
    before_each_call: Option<Hook>,
}

#[derive(Clone)]
struct Hook(Arc<dyn Fn() + Send + Sync>);

impl std::fmt::Debug for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Hook")
    }
}

#[derive(Clone, Debug)]
struct State {
    rng: fastrand::Rng,
    names: Names,
    /// Forks share a file until one of them changes it.
    files: BTreeMap<usize, Arc<Content>>,
    next_file: usize,
    restarts: u64,
    last_process: u64,
    /// The processes that were ended one by one.
    ended: BTreeSet<u64>,
    locks: Locks,
    range_lock_failure: Option<io::ErrorKind>,
    calls: u64,
    planned: Option<(u64, Fault)>,
    /// For the next call that the thread of this name makes.
    planned_for_thread: Option<(&'static str, Fault)>,
    halted: bool,
    lacks_descriptors: bool,
    short_calls: bool,
    has_holes: bool,
    direct_alignment: usize,
    capacity: usize,
    read_only: bool,
    omitted: Option<&'static str>,
    sync_delay: Duration,
    syncs: Vec<SyncSite>,
    /// The call in progress is to be short.
    is_short: bool,
    has_failed_sync: bool,
    /// The disk before each call that changed it, if those are kept.
    moments: Option<Vec<State>>,
    /// What the workload had acknowledged by now, which no cut changes.
    acknowledged: BTreeMap<&'static str, u64>,
}

impl SimDisk {
    /// An empty disk, whose every choice follows from `seed`.
    pub fn new(seed: u64) -> Self {
        Self::with(State {
            rng: fastrand::Rng::with_seed(seed),
            names: Names::default(),
            files: BTreeMap::new(),
            next_file: 0,
            restarts: 0,
            last_process: 0,
            ended: BTreeSet::new(),
            locks: Locks::default(),
            range_lock_failure: None,
            calls: 0,
            planned: None,
            planned_for_thread: None,
            halted: false,
            lacks_descriptors: false,
            short_calls: false,
            has_holes: true,
            direct_alignment: crate::SECTOR_BYTES,
            capacity: usize::MAX,
            read_only: false,
            omitted: None,
            sync_delay: Duration::ZERO,
            syncs: Vec::new(),
            is_short: false,
            has_failed_sync: false,
            moments: None,
            acknowledged: BTreeMap::new(),
        })
    }

    fn with(state: State) -> Self {
        Self {
            state: Arc::new(Mutex::new(state)),
            dir: "/".into(),
            process: 0,
            opened_after: None,
            before_each_call: None,
        }
    }

    /// A separate disk in the same state, as a new process finds it, that goes on from `seed`.
    #[must_use]
    pub fn fork(&self, seed: u64) -> Self {
        let mut state = self.state.lock().copy();
        state.rng = fastrand::Rng::with_seed(seed);
        state.restart();
        Self::with(state)
    }

    /// Keeps or loses each unsynced sector and directory change, and ends the process.
    pub fn cut_power(&self) {
        let state = &mut *self.state.lock();
        state.names.lose_power(&mut state.rng);
        state.restart();
        for content in state.files.values_mut().filter(|content| content.is_at_risk) {
            Arc::make_mut(content).lose_power(&mut state.rng, state.has_holes);
        }
    }

    /// Ends the process: its handles and locks stop working. Unsynced writes stay unsynced.
    pub fn kill_process(&self) {
        self.state.lock().restart();
    }

    /// The same disk, for a process that [`end_process`](Self::end_process) can end alone.
    #[must_use]
    pub fn new_process(&self) -> Self {
        let mut state = self.state.lock();
        state.last_process += 1;
        Self { process: state.last_process, before_each_call: None, ..self.clone() }
    }

    /// Kills the process of this handle for good, and lets the others go on, even after a halt.
    pub fn end_process(&self) {
        let mut state = self.state.lock();
        state.ended.insert(self.process);
        state.locks.end_process(self.process);
        (state.halted, state.planned) = (false, None);
    }

    /// A handle that runs `hook` before each call, so that another process can act between any two.
    #[must_use]
    pub fn before_each_call(&self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { before_each_call: Some(Hook(Arc::new(hook))), ..self.clone() }
    }

    /// Makes every call about range locks fail in this way, or with `None` work again.
    pub fn fail_range_locks(&self, failure: Option<io::ErrorKind>) {
        self.state.lock().range_lock_failure = failure;
    }

    /// Lets `calls` more calls pass, and does `fault` to the next.
    pub fn fail_after(&self, calls: u64, fault: Fault) {
        let mut state = self.state.lock();
        state.planned = Some((state.calls + calls, fault));
    }

    /// Does `fault` to the next call that a thread called `name` makes.
    pub fn fail_on_thread(&self, name: &'static str, fault: Fault) {
        self.state.lock().planned_for_thread = Some((name, fault));
    }

    /// Ends a [`Fault::NoDescriptors`], and says whether it had begun.
    pub fn end_shortage(&self) -> bool {
        std::mem::take(&mut self.state.lock().lacks_descriptors)
    }

    /// The number of calls so far.
    pub fn calls(&self) -> u64 {
        self.state.lock().calls
    }

    /// Whether a sync has failed since the process began. One that a halt ended has not.
    pub fn has_failed_sync(&self) -> bool {
        self.state.lock().has_failed_sync
    }

    /// Makes some reads and writes short, and interrupts others.
    pub fn set_short_calls(&self, on: bool) {
        self.state.lock().short_calls = on;
    }

    /// Whether holes can be punched. A file system without them is no ext4, and has no `e2fsck`.
    pub fn set_holes(&self, on: bool) {
        self.state.lock().has_holes = on;
    }

    /// Sets what direct I/O must be aligned to. With 1, direct I/O is refused.
    pub fn set_direct_alignment(&self, bytes: usize) {
        self.state.lock().direct_alignment = bytes;
    }

    /// Limits the total size of all files.
    pub fn set_capacity(&self, bytes: usize) {
        self.state.lock().capacity = bytes;
    }

    /// Refuses every change and every sync, as read-only media do.
    pub fn set_read_only(&self, on: bool) {
        self.state.lock().read_only = on;
    }

    /// Makes each sync of a file take this long, even one that has begun. So a test can hold syncs
    /// up with a long delay, and end them with zero.
    pub fn set_sync_delay(&self, delay: Duration) {
        self.state.lock().sync_delay = delay;
    }

    /// Makes syncs at one site succeed and do nothing, to show that a test needs them.
    pub fn omit_sync(&self, site: &'static str) {
        self.state.lock().omitted = Some(site);
    }

    /// The site of each sync since the last call of this method.
    pub fn take_syncs(&self) -> Vec<&'static str> {
        self.state.lock().syncs.drain(..).map(|site| site.0).collect()
    }

    /// Every file, with the bytes that a reader would see.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let state = self.state.lock();
        let visible = |(path, node): (&PathBuf, Node)| match node {
            Node::File(id) => Some((path.clone(), state.files[&id].visible.clone())),
            Node::Dir => None,
        };
        state.names.entries().filter_map(visible).collect()
    }

    /// Changes a stored file behind the program's back, as rot does.
    pub fn damage(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut state = self.state.lock();
        let id = state.file_id(path)?;
        let mut bytes = state.files[&id].visible.clone();
        change(&mut bytes);
        state.files.insert(id, Arc::new(Content::durable(bytes)));
        Ok(())
    }
}

impl State {
    /// Without its past.
    fn copy(&mut self) -> Self {
        let past = (self.moments.take(), std::mem::take(&mut self.syncs));
        let copy = self.clone();
        (self.moments, self.syncs) = past;
        copy
    }

    fn restart(&mut self) {
        self.has_failed_sync = false;
        self.restarts += 1;
        self.locks.clear();
        self.planned = None;
        self.planned_for_thread = None;
        self.halted = false;
        self.lacks_descriptors = false;
        let reachable: Vec<_> = self.names.reachable().collect();
        self.files.retain(|id, _| reachable.contains(&Node::File(*id)));
    }

    fn file_id(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path)? {
            Node::File(id) => Ok(id),
            Node::Dir => Err(io::ErrorKind::IsADirectory.into()),
        }
    }
}
