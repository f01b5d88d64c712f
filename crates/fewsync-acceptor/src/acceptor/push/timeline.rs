//! Carries out the rules on one timeline's store, and keeps them in step.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fewsync_disk::ErrorKind;
use fewsync_disk::sync::{Condvar, FairMutex, Mutex, MutexGuard};

use super::message::{Append, Ballot, Elected, Greeting, NodeId, Reply};
use super::rules::{Admission, Truncation};
use super::{State, Term, TimelineId};
use crate::error::require;
use crate::store::{Control, Place, Reader, Resources, Shared, Store};
use crate::wal::Layout;
use crate::{Lsn, Result};

/// Tells one election on a timeline from another, even in the same term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Election(u64);

#[derive(Debug)]
pub(crate) struct Timeline {
    core: FairMutex<Core>,
    pub(crate) wal: Arc<Shared>,
    saved_commit: AtomicU64,
    /// While a peer that pulls holds a clone, no WAL is removed.
    pin: Arc<()>,
    /// A copy, so that readers and replies never wait for an append.
    view: Mutex<View>,
    moved: Condvar,
}

#[derive(Debug)]
struct Core {
    state: State,
    store: Store,
    election: Election,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct View {
    pub(crate) ballot: Ballot,
    pub(crate) commit: Lsn,
    pub(crate) system_id: u64,
}

impl View {
    fn of(state: &State) -> Self {
        Self { ballot: state.ballot(), commit: state.commit, system_id: state.system_id }
    }
}

impl Timeline {
    pub(super) fn create(
        place: &Place,
        resources: &Resources,
        layout: Layout,
        state: State,
    ) -> Result<Self> {
        Ok(Self::with(
            Store::create(place, resources, Control::empty(layout, state.encode()))?,
            state,
        ))
    }

    /// It keeps the positions that a `failed` opening had yet to save.
    pub(super) fn open(
        place: &Place,
        resources: &Resources,
        id: TimelineId,
        failed: Option<&Self>,
    ) -> Result<Self> {
        let store = Store::open(place, resources)?;
        let state = State::decode(store.shared().saver().annex());
        let state = state.ok_or_else(|| Control::malformed(place))?;
        if state.id != id {
            let message = format!("damaged: it holds the timeline {}", state.id);
            return Err(fewsync_disk::Error::new(ErrorKind::Damaged, &place.dir, message).into());
        }
        let timeline = Self::with(store, state);
        if let Some(failed) = failed {
            let (known, state) = (&failed.core.lock().state, &mut timeline.core.lock().state);
            state.advance(known.commit, known.horizon, timeline.wal.durable());
            timeline.publish(state);
        }
        Ok(timeline)
    }

    fn with(store: Store, state: State) -> Self {
        Self {
            wal: Arc::clone(store.shared()),
            saved_commit: state.commit.get().into(),
            pin: Arc::default(),
            view: Mutex::new(View::of(&state)),
            moved: Condvar::new(),
            core: FairMutex::new(Core { state, store, election: Election(0) }),
        }
    }

    /// After a failure, the state in memory may be behind the one on the device.
    fn lock(&self) -> Result<MutexGuard<'_, Core>> {
        let core = self.core.lock();
        Ok(self.wal.check().map(|()| core)?)
    }

    fn save(&self, core: &mut Core, next: State) -> Result<()> {
        self.wal.saver().save(next.encode(), Lsn::ZERO)?;
        self.adopt(core, next);
        Ok(())
    }

    fn adopt(&self, core: &mut Core, saved: State) {
        self.saved_commit.store(saved.commit.get(), SeqCst);
        core.state = saved;
        self.publish(&core.state);
    }

    fn publish(&self, state: &State) {
        *self.view.lock() = View::of(state);
        self.moved.notify_all();
    }

    pub(super) fn greet(&self, node: NodeId, greeting: &Greeting) -> Result<Reply> {
        let mut core = self.lock()?;
        let next = core.state.greeted(node, greeting)?;
        if next != core.state {
            self.save(&mut core, next)?;
        }
        Ok(Reply::Greeting {
            node,
            membership: core.state.membership.clone(),
            term: core.state.term,
        })
    }

    /// Its state, and the durable WAL that goes with that.
    pub(crate) fn state(&self) -> Result<(State, Range<Lsn>)> {
        let core = self.lock()?;
        Ok((core.state.clone(), self.wal.start()..self.wal.durable()))
    }

    /// The same, with a reader of that WAL. None of it is removed while the last value lives.
    pub(super) fn pinned(&self) -> Result<(State, Range<Lsn>, Reader, Arc<()>)> {
        let (core, pin) = (self.lock()?, Arc::clone(&self.pin));
        // This waits for a removal that has begun.
        drop(self.wal.saver());
        let wal = self.wal.start()..self.wal.durable();
        Ok((core.state.clone(), wal.clone(), Reader::new(&self.wal, wal.start, true)?, pin))
    }

    /// Flushes the WAL, and saves what `change` makes of the state. Gives the state before and
    /// after, and the end of the WAL.
    pub(super) fn change(&self, change: impl FnOnce(&mut State)) -> Result<(State, State, Lsn)> {
        let mut core = self.lock()?;
        let (before, mut next) = (core.state.clone(), core.state.clone());
        change(&mut next);
        self.wal.flush()?;
        if next != before {
            self.save(&mut core, next.clone())?;
        }
        Ok((before, next, self.wal.durable()))
    }

    /// Ends it for good if `may_end` its state and its WAL, with nothing let in between.
    pub(super) fn end_if(
        &self,
        may_end: impl FnOnce(&State, Lsn) -> bool,
    ) -> Result<Option<State>> {
        let core = self.lock()?;
        self.wal.flush()?;
        if !may_end(&core.state, self.wal.durable()) {
            return Ok(None);
        }
        self.wal.stop();
        Ok(Some(core.state.clone()))
    }

    /// Flushes the WAL and enters the ballot's term. Says whether that is a new one.
    fn raise(&self, core: &mut Core, ballot: Ballot) -> Result<bool> {
        let raised = core.state.raised_to(ballot)?;
        self.wal.flush()?;
        raised.map_or(Ok(false), |next| self.save(core, next).map(|()| true))
    }

    pub(super) fn vote(&self, ballot: Ballot) -> Result<Reply> {
        let mut core = self.lock()?;
        let is_given = self.raise(&mut core, ballot)?;
        Ok(Reply::Vote(core.state.vote(is_given, self.wal.durable())))
    }

    pub(super) fn follow(&self, elected: &Elected) -> Result<Option<Election>> {
        let mut core = self.lock()?;
        self.raise(&mut core, elected.ballot)?;
        let Some((truncation, next)) = core.state.following(elected, self.wal.durable())? else {
            return Ok(None);
        };
        match truncation {
            Truncation::After(end) if end >= self.wal.start() => core.store.cut(end, next.encode()),
            Truncation::After(start) | Truncation::Restart(start) => {
                core.store.begin_at(start, next.system_id, next.encode())
            }
        }?;
        self.adopt(&mut core, next);
        core.election.0 += 1;
        Ok(Some(core.election))
    }

    /// Gives the end of the last transaction in the WAL, or `None` if the sender is deposed.
    pub(super) fn append(
        &self,
        append: &Append<'_>,
        election: Option<Election>,
    ) -> Result<Option<Lsn>> {
        let mut guard = self.core.lock();
        let core = &mut *guard;
        match core.state.admit(append, core.store.received(), election == Some(core.election))? {
            Admission::Deposed => return Ok(None),
            Admission::Begin => {
                core.store.check_first(append.begin, append.wal)?;
                core.store.begin_at(append.begin, core.state.system_id, core.state.encode())?
            }
            Admission::Write => {}
        }
        let flush = core.store.append(append.wal)?;
        let commit = core.state.commit;
        if core.state.advance(append.commit, append.horizon, flush) {
            self.save(core, core.state.clone())?;
        } else if core.state.commit != commit {
            self.publish(&core.state);
        }
        let last_commit = core.store.last_commit();
        // A stream comes straight back for this lock, and would keep a vote out for ever.
        self.core.unlock_fair(guard);
        Ok(Some(last_commit))
    }

    /// The answer to an append.
    pub(super) fn progress(&self) -> Result<Reply> {
        // The term is read last, so a position from after an election never goes with a term from before.
        let (flush, commit) = (self.wal.durable(), Lsn::new(self.saved_commit.load(SeqCst)));
        let ballot = self.view()?.ballot;
        self.moved.notify_all();
        Ok(Reply::Progress { ballot, flush, commit })
    }

    pub(crate) fn view(&self) -> Result<View> {
        let view = *self.view.lock();
        Ok(self.wal.check().map(|()| view)?)
    }

    /// How far a reader may go: to the commit position, or in a given `term` to the durable one.
    /// Waits a while for that to pass `position`.
    pub(crate) fn readable(
        &self,
        term: Option<Term>,
        position: Lsn,
        wait: Duration,
    ) -> Result<Lsn> {
        let mut view = self.view.lock();
        let limit = |view: &View| if term.is_some() { self.wal.durable() } else { view.commit };
        if limit(&view) <= position {
            self.moved.wait_for(&mut view, wait);
        }
        let now = view.ballot.term;
        require!(
            term.is_none_or(|term| term == now),
            "the reader's term is not this acceptor's, which is {now}"
        );
        self.wal.check()?;
        Ok(limit(&view))
    }

    /// Saves the positions that may lag, and removes what lies over `keep_bytes` behind. With
    /// `only_to_remove` it saves nothing otherwise. Appends go on meanwhile.
    pub(super) fn save_positions(
        &self,
        keep_bytes: Option<u64>,
        only_to_remove: bool,
    ) -> Result<()> {
        let core = self.lock()?;
        let keep_bytes = keep_bytes.filter(|_| Arc::strong_count(&self.pin) == 1);
        let keep_from = keep_bytes.map_or(Lsn::ZERO, |bytes| core.state.settled().back(bytes));
        if only_to_remove && self.wal.layout().segment_of(keep_from) <= self.wal.start() {
            return Ok(());
        }
        let (annex, commit, mut saver) = (core.state.encode(), core.state.commit, self.wal.saver());
        drop(core);
        saver.save(annex, keep_from)?;
        self.saved_commit.store(commit.get(), SeqCst);
        Ok(())
    }
}
