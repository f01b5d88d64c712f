//! What a controller does to timelines: it makes and deletes them, and changes their members.

use std::time::{Duration, Instant};

use fewsync_disk::SyncSite;

use super::message::{Generation, Greeting, Membership};
use super::{Acceptor, History, Id, State, Term, TimelineId};
use crate::error::require;
use crate::store::{Control, DELETING, PULLING, Place, Store};
use crate::wal::Layout;
use crate::{Error, Lsn, Result};

/// For so long, no stray proposer can make a deleted timeline again.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(86_400);

/// Why a controller's request is not carried out.
#[derive(Debug)]
pub(crate) enum Refusal {
    NotFound(String),
    /// It does not fit this node's part in the members.
    Forbidden(String),
    /// It is out of date, or clashes with another.
    Conflict(String),
    Failed(Error),
}

pub(crate) type Verdict<T> = std::result::Result<T, Refusal>;

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Refusal {
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::NotFound(cause) | Self::Forbidden(cause) | Self::Conflict(cause) => {
                Error::Refused(cause)
            }
            Self::Failed(error) => error,
        }
    }
}

/// Why a timeline that is not there must not be made.
#[derive(Clone, Copy, Debug)]
pub(super) enum Absence {
    Deleted(Instant),
    /// This generation left the node out. A later one may take it in again.
    Excluded(Instant, Generation),
    BeingPulled,
}

impl Absence {
    pub(super) fn has_lapsed(self) -> bool {
        matches!(self, Self::Deleted(at) | Self::Excluded(at, _) if at.elapsed() > TOMBSTONE_LIFE)
    }
}

/// A timeline to make.
#[derive(Clone, Debug)]
pub struct Creation {
    /// Its cluster and its members.
    pub greeting: Greeting,
    /// Where its WAL begins.
    pub start: Lsn,
}

/// Durably removes all but `kept` from a directory.
pub(super) fn clear(place: &Place, kept: &str) -> Result<()> {
    for name in place.volume.list(&place.dir)?.iter().filter(|name| *name != kept) {
        place.volume.remove(&place.dir.join(name))?;
    }
    Ok(place.volume.sync_dir(&place.dir, SyncSite("timeline.clear"))?)
}

/// Durably removes the file that makes a directory's others count for nothing.
pub(super) fn unmark(place: &Place, marker: &str) -> Result<()> {
    place.volume.remove(&place.dir.join(marker))?;
    Ok(place.volume.sync_dir(&place.dir, SyncSite("timeline.unmark"))?)
}

impl Acceptor {
    /// The control file comes after this, so whoever finds it knows that the directories are durable.
    pub(super) fn make_directory(&self, place: &Place) -> Result<()> {
        place.volume.create_dirs(&place.dir)?;
        for dir in place.dir.ancestors().take(2) {
            place.volume.sync_parent(dir, SyncSite("timeline.create.name"))?;
        }
        if place.names_if_any()?.iter().any(|name| name == DELETING) {
            clear(place, DELETING)?;
            unmark(place, DELETING)?;
        }
        Ok(())
    }

    pub(super) fn check_tombstone(&self, id: TimelineId, generation: Generation) -> Verdict<()> {
        let cause = match self.absent.lock().get(&id) {
            Some(Absence::Deleted(_)) => "has been deleted".into(),
            Some(Absence::Excluded(_, at)) if generation <= *at => {
                format!("left this node in generation {}", at.0)
            }
            Some(Absence::BeingPulled) => "is being pulled".into(),
            _ => return Ok(()),
        };
        Err(Refusal::Conflict(format!("the timeline {id} {cause}")))
    }

    pub(super) fn check_may_create(&self, id: TimelineId, generation: Generation) -> Result<()> {
        self.check_tombstone(id, generation).map_err(Refusal::into_error)?;
        // It may have voted before, and only its peers can tell it of those terms.
        if self.place(id).names_if_any()?.iter().any(|name| name == PULLING) {
            return Err(Error::Refused(format!(
                "a pull of the timeline {id} was cut short; pull it again"
            )));
        }
        Ok(())
    }

    /// Those that it stores.
    pub(crate) fn timeline_ids(&self) -> Result<Vec<TimelineId>> {
        let mut ids = Vec::new();
        for id in TimelineId::all_in(&self.root.volume, &self.root.dir)? {
            if self.place(id).holds_store()? {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    /// Makes a timeline with an empty term 0, unless there is one of that id.
    pub fn create_timeline(&self, Creation { greeting, start }: &Creation) -> Result<()> {
        let layout = Layout::of_version(greeting.pg_version, greeting.segment_bytes.into())?;
        layout.check_start(*start)?;
        require!(*start > Lsn::ZERO, "a timeline cannot begin at {start}");
        let greeted = State::new(greeting).greeted(self.node, greeting)?;
        let state = State {
            history: History(vec![(Term(0), *start)]),
            commit: *start,
            horizon: *start,
            ..greeted
        };
        let (id, slot) = (greeting.id, self.slot(greeting.id));
        let mut open = slot.lock();
        self.fill(&mut open, id, None)?;
        if open.is_none() {
            self.check_may_create(id, greeting.membership.generation)?;
            let place = self.place(id);
            self.make_directory(&place)?;
            let control = Control::beginning_at(layout, state.system_id, *start, state.encode());
            drop(Store::create(&place, &self.resources, control)?);
            self.fill(&mut open, id, None)?;
        }
        Ok(())
    }

    pub(crate) fn existing(&self, id: TimelineId) -> Verdict<std::sync::Arc<super::Timeline>> {
        self.timeline(id, None)?
            .ok_or_else(|| Refusal::NotFound(format!("there is no timeline {id}")))
    }

    /// Adopts a higher generation. Gives the state before and after, and the end of the WAL.
    pub(crate) fn change_members(
        &self,
        id: TimelineId,
        next: &Membership,
    ) -> Verdict<(State, State, Lsn)> {
        next.check()?;
        let timeline = self.existing(id)?;
        if !next.includes(self.node) {
            return Err(Refusal::Forbidden(format!(
                "node {} is not among those members",
                self.node.0
            )));
        }
        let (before, after, flush) = timeline.change(|state| {
            if next.generation > state.membership.generation {
                state.membership = next.clone();
            }
        })?;
        if next.generation < after.membership.generation {
            return Err(outdated(next.generation, &after));
        }
        Ok((before, after, flush))
    }

    /// Raises the term to `term`, or by one. Gives the terms before and after.
    pub(crate) fn raise_term(&self, id: TimelineId, term: Option<Term>) -> Verdict<(Term, Term)> {
        let raise = |state: &mut State| {
            state.term = state.term.max(term.unwrap_or(Term(state.term.0.saturating_add(1))))
        };
        let (before, after, _) = self.existing(id)?.change(raise)?;
        Ok((before.term, after.term))
    }

    /// Deletes this node's copy of a timeline whose `members` it has left. Says whether there was one.
    pub(crate) fn exclude(&self, id: TimelineId, members: &Membership) -> Verdict<bool> {
        members.check()?;
        if members.includes(self.node) {
            return Err(Refusal::Forbidden(format!("node {} is among those members", self.node.0)));
        }
        self.remove(id, Some(members.generation))
    }

    /// Says whether there was such a timeline.
    pub fn delete_timeline(&self, id: TimelineId) -> Result<bool> {
        self.remove(id, None).map_err(Refusal::into_error)
    }

    pub(crate) fn delete_tenant(&self, tenant: Id) -> Result<Vec<(TimelineId, bool)>> {
        let all = TimelineId::all_in(&self.root.volume, &self.root.dir)?.into_iter();
        all.filter(|id| id.tenant == tenant).map(|id| Ok((id, self.delete_timeline(id)?))).collect()
    }

    fn remove(&self, id: TimelineId, excluded_by: Option<Generation>) -> Verdict<bool> {
        let (slot, place) = (self.slot(id), self.place(id));
        let mut open = slot.lock();
        if let Some(Absence::BeingPulled) = self.absent.lock().get(&id) {
            return Err(Refusal::Conflict(format!("the timeline {id} is being pulled")));
        }
        // A plain deletion does not open the timeline, so it works on one that is damaged.
        if let Some(generation) = excluded_by {
            self.fill(&mut open, id, None)?;
            if let Some(timeline) = &*open
                && timeline.end_if(|state, _| state.membership.generation <= generation)?.is_none()
            {
                return Err(outdated(generation, &timeline.state()?.0));
            }
        }
        if let Some(timeline) = open.take() {
            timeline.wal.stop();
        }
        let absence = excluded_by
            .map_or(Absence::Deleted(Instant::now()), |at| Absence::Excluded(Instant::now(), at));
        let mut absent = self.absent.lock();
        if !matches!(absent.get(&id), Some(Absence::Deleted(_))) {
            absent.insert(id, absence);
        }
        drop(absent);
        let existed = place.holds_store()?;
        if !place.names_if_any()?.is_empty() {
            place.put_file::<Error>(DELETING, |_| Ok(()))?;
            remove_directory(&place, DELETING)?;
        }
        Ok(existed)
    }

    /// Removes what a crash has left of a deleted timeline.
    pub(super) fn finish_deletion(&self, id: TimelineId) -> Result<()> {
        let (slot, place) = (self.slot(id), self.place(id));
        let _closed = slot.lock();
        match place.names_if_any()?.iter().any(|name| name == DELETING) {
            true => remove_directory(&place, DELETING),
            false => Ok(()),
        }
    }
}

/// Empties a directory that has `marker`.
pub(super) fn remove_directory(place: &Place, marker: &str) -> Result<()> {
    clear(place, marker)?;
    place.volume.remove(&place.dir.join(marker))?;
    // An empty directory is no timeline, so it may stay.
    if let Err(error) = std::fs::remove_dir(&place.dir) {
        tracing::debug!(%error, dir = %place.dir.display(), "an empty directory stays");
    }
    Ok(())
}

fn outdated(given: Generation, state: &State) -> Refusal {
    Refusal::Conflict(format!(
        "generation {} is below this node's, {}",
        given.0, state.membership.generation.0
    ))
}
