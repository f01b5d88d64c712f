//! The timelines under one directory. Each is opened when somebody asks for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::Mutex;
use fewsync_disk::{DirLock, IoCounts, SlotFile, SlotFormat, SyncPolicy, SyncSite, Volume};
use fewsync_log::segments::Pool;

use super::admin::Absence;
use super::message::{Greeting, NodeId};
use super::{Id, State, Term, Timeline, TimelineId};
use crate::store::{NODE_NAME, Place, Reader, Resources};
use crate::wal::Layout;
use crate::{Error, Lsn, Result};

const NODE_FORMAT: SlotFormat = SlotFormat::new(*b"fewsnode", crate::FORMAT_VERSION);

/// Enough for two streams at full speed. Any others write smaller pieces, and wait for them.
const HUGE_BUFFERS: usize = 16;
const KEPT_SMALL_BUFFERS: usize = 8;

/// How to open an [`Acceptor`].
#[derive(Clone, Debug, Default)]
pub struct AcceptorOptions {
    /// The disk.
    pub volume: Volume,
    /// If it is not given, the one that the directory has, or else 1.
    pub node: Option<NodeId>,
    /// How much settled WAL each timeline keeps, if not all.
    pub keep_bytes: Option<u64>,
    /// Does all I/O in the caller's calls.
    pub without_threads: bool,
    /// Never syncs WAL or state, to show what that costs. It loses WAL at a power cut.
    pub without_syncs: bool,
}

/// Held while its timeline is opened or closed.
pub(super) type Slot = Mutex<Option<Arc<Timeline>>>;

/// One node.
#[derive(Debug)]
pub struct Acceptor {
    pub(super) root: Place,
    pub(super) node: NodeId,
    keep_bytes: Option<u64>,
    pub(super) resources: Resources,
    slots: Mutex<BTreeMap<TimelineId, Arc<Slot>>>,
    /// It is taken last.
    pub(super) absent: Mutex<BTreeMap<TimelineId, Absence>>,
    _lock: DirLock,
}

impl Acceptor {
    /// Makes `dir` if need be, and locks it.
    pub fn open(dir: &Path, options: AcceptorOptions) -> Result<Self> {
        if options.node == Some(NodeId(0)) {
            return Err(Error::Settings("a node's id cannot be 0".into()));
        }
        let mut root = Place::new(&options.volume.create_and_hold(dir)?, dir);
        if options.without_syncs {
            root.policy.sync = SyncPolicy::Never;
        }
        let lock = root.volume.lock(dir, true)?;
        root.volume.sync_ancestors(dir, SyncSite("acceptor.create.name"))?;
        Ok(Self {
            node: claim(&root, options.node)?,
            root,
            keep_bytes: options.keep_bytes,
            resources: Resources {
                pool: Pool::new(KEPT_SMALL_BUFFERS, HUGE_BUFFERS),
                has_threads: !options.without_threads,
            },
            slots: Mutex::default(),
            absent: Mutex::default(),
            _lock: lock,
        })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.root.dir
    }

    /// Its id.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Its I/O so far.
    pub fn counts(&self) -> IoCounts {
        self.root.volume.counts()
    }

    /// The WAL that `START_REPLICATION` would send now.
    pub fn read(&self, id: TimelineId, from: Lsn, term: Option<Term>) -> Result<Vec<u8>> {
        let timeline = self.known_timeline(id, None)?;
        let limit = timeline.readable(term, from, Duration::ZERO)?;
        let (mut reader, mut wal, mut piece) =
            (Reader::new(&timeline.wal, from, term.is_some())?, Vec::new(), Vec::new());
        while reader.position() < limit {
            reader.read(limit, &mut piece)?;
            wal.append(&mut piece);
        }
        Ok(wal)
    }

    pub(crate) fn known_timeline(
        &self,
        id: TimelineId,
        greeting: Option<&Greeting>,
    ) -> Result<Arc<Timeline>> {
        self.timeline(id, greeting)?
            .ok_or_else(|| Error::Protocol(format!("there is no timeline {id}")))
    }

    /// The timeline, recovered if it had failed. If there is none, a `greeting` makes it.
    pub(crate) fn timeline(
        &self,
        id: TimelineId,
        greeting: Option<&Greeting>,
    ) -> Result<Option<Arc<Timeline>>> {
        let slot = self.slot(id);
        let mut open = slot.lock();
        self.fill(&mut open, id, greeting)?;
        Ok(open.clone())
    }

    pub(super) fn slot(&self, id: TimelineId) -> Arc<Slot> {
        Arc::clone(self.slots.lock().entry(id).or_default())
    }

    /// Those that are in use, or were a moment ago.
    pub(crate) fn open_timelines(&self) -> Vec<Arc<Timeline>> {
        let slots = self.slots.lock().clone();
        slots.values().filter_map(|slot| slot.try_lock()?.clone()).collect()
    }

    pub(super) fn place(&self, id: TimelineId) -> Place {
        Place { dir: id.dir(&self.root.dir), ..self.root.clone() }
    }

    pub(super) fn fill(
        &self,
        open: &mut Option<Arc<Timeline>>,
        id: TimelineId,
        greeting: Option<&Greeting>,
    ) -> Result<()> {
        let failed = open.take_if(|timeline| timeline.wal.check().is_err());
        failed.iter().for_each(|failed| failed.wal.stop());
        if open.is_some() {
            return Ok(());
        }
        let place = self.place(id);
        if place.holds_store()? {
            let timeline = Timeline::open(&place, &self.resources, id, failed.as_deref())?;
            // On a full disk, this may be the only moment at which the timeline works.
            timeline.save_positions(self.keep_bytes, true)?;
            *open = Some(Arc::new(timeline));
        } else if let Some(greeting) = greeting {
            self.check_may_create(id, greeting.membership.generation)?;
            *open = Some(Arc::new(self.create(&place, greeting)?));
        }
        Ok(())
    }

    /// Opens the timelines that a crash or a new setting has left with files to spare, so that
    /// they get their upkeep though nobody asks for them. The work is done as the outcomes are taken.
    pub fn sweep(&self) -> Result<impl Iterator<Item = Result<()>>> {
        Ok(TimelineId::all_in(&self.root.volume, &self.root.dir)?.into_iter().map(|id| {
            self.finish_deletion(id)?;
            let is_due = self.place(id).may_need_upkeep(self.keep_bytes.is_some())?;
            if is_due { self.timeline(id, None).map(drop) } else { Ok(()) }
        }))
    }

    fn create(&self, place: &Place, greeting: &Greeting) -> Result<Timeline> {
        let layout = Layout::of_version(greeting.pg_version, greeting.segment_bytes.into())?;
        let state = State::new(greeting).greeted(self.node, greeting)?;
        self.make_directory(place)?;
        Timeline::create(place, &self.resources, layout, state)
    }

    /// Removes old WAL. With `thoroughly` it also saves positions, takes the spares from idle
    /// timelines, and closes those that nobody uses.
    pub fn maintain(&self, thoroughly: bool) -> Vec<Error> {
        let errors = self.for_each_open(|timeline| {
            timeline.save_positions(self.keep_bytes, !thoroughly)?;
            if !thoroughly || !timeline.wal.is_idle() {
                return Ok(true);
            }
            timeline.wal.rest()?;
            Ok(Arc::strong_count(timeline) > 1)
        });
        self.resources.pool.shrink();
        self.absent.lock().retain(|_, absence| !absence.has_lapsed());
        errors
    }

    /// Makes all that it has durable, and closes every timeline.
    pub fn close(&self) -> Result<()> {
        let errors = self.for_each_open(|timeline| {
            timeline.wal.flush()?;
            timeline.save_positions(self.keep_bytes, false)?;
            Ok(timeline.wal.rest().map(|()| false)?)
        });
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    /// Closes each timeline for which `keeps` says no, and recovers each that has failed.
    fn for_each_open(&self, keeps: impl Fn(&Arc<Timeline>) -> Result<bool>) -> Vec<Error> {
        let (slots, mut errors) = (self.slots.lock().clone(), Vec::new());
        for (id, slot) in slots {
            // One that is being opened has nothing to save yet, and must not hold up the others.
            let Some(mut open) = slot.try_lock() else { continue };
            match open.as_ref().map(&keeps) {
                Some(Ok(false)) => open.take().iter().for_each(|closed| closed.wal.stop()),
                Some(Err(error)) => errors.extend(
                    [Some(error), self.fill(&mut open, id, None).err()].into_iter().flatten(),
                ),
                _ => {}
            }
        }
        self.slots.lock().retain(|_, slot| Arc::strong_count(slot) > 1 || slot.lock().is_some());
        errors
    }
}

/// Votes were given under the directory's id, so it can never have another.
fn claim(root: &Place, wanted: Option<NodeId>) -> Result<NodeId> {
    let (Place { volume, dir, policy, .. }, path): (_, PathBuf) = (root, root.dir.join(NODE_NAME));
    let names = volume.list(dir)?;
    if root.holds_store()? {
        let dir = dir.display();
        return Err(Error::Settings(format!(
            "{dir}: this holds one store of WAL; give the acceptor's own directory"
        )));
    }
    if !names.iter().any(|name| name == NODE_NAME || Id::parse(name).is_ok()) {
        let node = wanted.unwrap_or(NodeId(1));
        SlotFile::create(volume, &path, NODE_FORMAT, *policy, &node.0.to_le_bytes())?;
        return Ok(node);
    }
    let slots = SlotFile::open(volume, &path, NODE_FORMAT, *policy)
        .map_err(fewsync_disk::Error::missing_is_damage)?;
    let stored = slots.record().try_into().map(u64::from_le_bytes);
    let stored =
        stored.map_err(|_| fewsync_disk::Error::damaged(&path, 0, "its record is malformed"))?;
    match wanted {
        Some(NodeId(wanted)) if wanted != stored => Err(Error::Settings(format!(
            "{}: this is the directory of node {stored}, not {wanted}",
            dir.display()
        ))),
        _ => Ok(NodeId(stored)),
    }
}
