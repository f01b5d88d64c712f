//! What a store that is built on the log needs of it, as fewsync's engine does.

use fewsync_disk::Result;

use crate::writer::Purpose;
use crate::{Durability, Log, Position, Reader};

/// What a database stores about its log. It holds the directory's lock too.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// The log takes this for its own id, so that another database's does not pass for it.
    pub id: u64,
    /// Where the wanted records begin.
    pub start: Position,
    /// A later boundary, up to which the log is known to be durable.
    pub durable: Position,
}

#[doc(hidden)]
impl Host {
    /// Whether a log keeps anything under this name.
    pub fn is_log_file(name: &str) -> bool {
        name == crate::control::NAME || crate::segment::FileNumber::from_name(name).is_some()
    }
}

impl Log {
    /// Commits every record before `end`.
    pub fn commit_to(&self, end: Position, level: Durability) -> Result<()> {
        let state = self.own()?.state.lock();
        let end = end.min(state.pending.whole());
        match level {
            _ if end <= state.durable => return Ok(()),
            Durability::Buffered => return state.check(),
            Durability::Written if end <= state.written => return state.check(),
            _ => drop(state),
        }
        match level {
            Durability::Durable => self.shared.sync(end),
            _ => self.shared.write_out(Purpose::Written(end)),
        }
    }

    /// Whether commits to these positions would need no I/O.
    pub fn has_reached(&self, durable: Position, written: Position) -> bool {
        let Ok(shared) = self.own() else { return false };
        let state = shared.state.lock();
        durable <= state.durable && written <= state.written
    }

    /// Whether a record of this size would be appended now without a wait.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.own().is_ok_and(|shared| shared.state.lock().has_room(bytes))
    }

    /// A position at which a record begins, from the log's start up to `position`, and within
    /// about a segment of that.
    pub fn boundary_before(&self, position: Position) -> Position {
        let Ok(shared) = self.own() else { return Position::START };
        let state = shared.state.lock();
        let boundaries = state.live.iter().map(|segment| segment.durable);
        boundaries.filter(|boundary| *boundary <= position).fold(state.start, Position::max)
    }

    /// Like [`read_from`](Self::read_from), but a position inside a record is refused at once.
    pub fn read_from_boundary(&self, position: Position) -> Result<Reader> {
        let reader = self.read_from(position)?;
        // Its file may have been reused meanwhile, which the second call would say.
        let Err(error) = self.shared.frames_at_boundary(position) else { return Ok(reader) };
        self.shared.refresh_start()?;
        self.read_from(position).and(Err(error))
    }

    /// Reuses the space of the durable records before `start`.
    ///
    /// This is [`drop_before`](Self::drop_before), but [`close`](Self::close) reports any error.
    pub fn release(&self, start: Position) {
        let Ok(shared) = self.own() else { return };
        // A host has stored the new start itself.
        if shared.options.host.is_some() {
            return shared.release(start);
        }
        let durable = shared.state.lock().durable;
        if let Err(error) = shared.drop_before(start.min(durable)) {
            shared.errors.keep(error);
        }
    }

    /// Removes every file that holds no wanted record.
    pub fn shrink(&self) -> Result<()> {
        self.own()?.shrink()
    }
}
