//! Drops a prefix of the log, or cuts off a suffix.

use fewsync_disk::{Error, ErrorKind, Result, SyncSite};

use crate::frames::{Frames, Identity};
use crate::position::{Epoch, Position};
use crate::recovery::read_last_page;
use crate::segment::Link;
use crate::segments::Pending;
use crate::state::{Shared, State};
use crate::writer::Writer;

/// A cut, and the epoch that it began.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    epoch: Epoch,
    position: Position,
}

impl Shared {
    pub(crate) fn drop_before(&self, position: Position) -> Result<()> {
        let mut control = self.control.lock();
        let state = self.state.lock();
        state.check()?;
        if position <= state.start {
            return Ok(());
        }
        self.check_within(&state, position)?;
        drop(state);
        let control = control.as_mut().ok_or_else(|| self.closed_error())?;
        // The record that begins there is read to check the position.
        self.sync(position + 1)?;
        self.frames_at_boundary(position)?;
        let durable = self.state.lock().durable;
        let updated = control.update(SyncSite("log.drop"), |control| {
            control.start = Some(position);
            control.confirmed = durable;
        });
        updated.map_err(|error| self.fail(error))?;
        self.release(position);
        Ok(())
    }

    /// A cut is a new epoch that begins early. Like a tail that a crash abandoned, what lies beyond
    /// it stays on the disk and can never again pass for part of the log.
    pub(crate) fn cut_from(&self, position: Position) -> Result<()> {
        let mut control = self.control.lock();
        let _held = self.hold_durable_end()?;
        let control = control.as_mut().ok_or_else(|| self.closed_error())?;
        let (kept, tail) = {
            let state = self.state.lock();
            self.check_within(&state, position)?;
            if position == state.durable {
                return Ok(());
            }
            let kept = state.live.partition_point(|segment| segment.start < position);
            (kept, kept.checked_sub(1).map(|last| state.live[last]))
        };
        let mut frames = self.frames_at_boundary(position)?;
        frames.stream.retarget(tail.into_iter().collect(), position);
        let last_page = read_last_page(&mut frames.stream, tail.as_ref(), position)?;
        let resumed = Writer::resume(&self.dir, &self.options, tail.as_ref())?;
        let epoch = control.current.epoch.next(&self.dir)?;
        let updated = control.update(SyncSite("log.cut"), |control| {
            control.begin_epoch(epoch, position, Link::to(tail.as_ref()));
        });
        updated.map_err(|error| self.fail(error))?;

        let mut writer = self.writer.lock();
        *writer = resumed;
        let mut state = self.state.lock();
        state.identity = Identity::of(&control.current);
        state.pending = Pending::new(state.pending.pool(), position, &last_page);
        (state.reserved, state.filed, state.written) = (position, position, position);
        (state.durable, state.asked, state.group) = (position, position, Default::default());
        for segment in state.live.split_off(kept) {
            state.add_spare(segment.file);
        }
        state.remember_cut(Cut { epoch, position });
        drop((state, writer));
        self.wake_all();
        Ok(())
    }

    pub(crate) fn check_within(&self, state: &State, position: Position) -> Result<()> {
        let (start, end) = (state.start, state.pending.whole());
        if position < start {
            let message = format!("position {position} was dropped; the log starts at {start}");
            Err(Error::new(ErrorKind::Dropped, &self.dir, message))
        } else if position > end {
            let message = format!("position {position} is past the log's end, {end}");
            Err(Error::new(ErrorKind::InvalidPosition, &self.dir, message))
        } else {
            Ok(())
        }
    }

    /// Fails if anything before `end` has been cut since `epoch`.
    pub(crate) fn check_not_cut(&self, state: &State, end: Position, epoch: Epoch) -> Result<()> {
        if epoch < state.forgotten {
            let message = format!("what lay before position {end} has since been cut or dropped");
            return Err(Error::new(ErrorKind::Dropped, &self.dir, message));
        }
        match state.cuts.get(state.cuts.partition_point(|cut| cut.epoch <= epoch)) {
            Some(Cut { position, .. }) if *position < end => {
                let message =
                    format!("the log was cut at position {position}, which is before {end}");
                Err(Error::new(ErrorKind::Cut, &self.dir, message))
            }
            _ => Ok(()),
        }
    }

    /// Checks that a durable record begins at `position`, or that the durable log ends there.
    pub(crate) fn frames_at_boundary(&self, position: Position) -> Result<Frames> {
        let (mut frames, durable) = {
            let state = self.state.lock();
            (self.frames(&state, position), state.durable)
        };
        if position < durable && frames.header()?.is_none() {
            return Err(self.explain_missing(position));
        }
        Ok(frames)
    }

    /// Tells a position that is no boundary from damage, by walking up to it from one that is.
    pub(crate) fn explain_missing(&self, position: Position) -> Error {
        let mut frames = {
            let state = self.state.lock();
            let segment = state.live.iter().rfind(|segment| segment.start <= position);
            self.frames(
                &state,
                segment.map_or(state.start, |segment| segment.durable.max(state.start)),
            )
        };
        while frames.position < position {
            match frames.header() {
                Ok(Some(frame)) => frames.position = frame.end(),
                Ok(None) => return frames.stream.damage(frames.position),
                Err(error) => return error,
            }
        }
        if frames.position == position {
            return frames.stream.damage(position);
        }
        let message = format!(
            "position {position} is inside a record; the next begins at {}",
            frames.position
        );
        Error::new(ErrorKind::InvalidPosition, &self.dir, message)
    }
}

impl State {
    /// Keeps the cuts ascending in both epoch and position, so that the first after an epoch is the
    /// deepest since. Those before the log's start are forgotten.
    fn remember_cut(&mut self, cut: Cut) {
        self.cuts.truncate(self.cuts.partition_point(|earlier| earlier.position < cut.position));
        self.cuts.push(cut);
        let dropped = self.cuts.partition_point(|cut| cut.position < self.start);
        self.forgotten =
            self.cuts.drain(..dropped).next_back().map_or(self.forgotten, |cut| cut.epoch);
    }
}
