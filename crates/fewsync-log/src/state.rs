//! What the threads of one log share.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use fewsync_disk::{Error, ErrorKind, File, Result};
use parking_lot::{Condvar, Mutex};

use crate::commit::Group;
use crate::control::ControlFile;
use crate::pending::Pending;
use crate::reader::Identity;
use crate::segment::{Segment, SegmentFile};
use crate::writer::Writer;
use crate::{LogOptions, Position};

/// `state` is taken last and never held across I/O. It is the only lock that an append needs.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) dir: PathBuf,
    pub(crate) options: LogOptions,
    pub(crate) identity: Identity,
    /// Held while segment files are made or removed. `None` if the log is read-only.
    pub(crate) control: Mutex<Option<ControlFile>>,
    /// Held across a write.
    pub(crate) writer: Mutex<Writer>,
    pub(crate) state: Mutex<State>,
    /// A sync has ended.
    pub(crate) synced: Condvar,
    /// The group that a leader waits for is complete.
    pub(crate) gathered: Condvar,
    /// The background thread has work, or must stop.
    pub(crate) wanted: Condvar,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) pending: Pending,
    pub(crate) written: Position,
    pub(crate) durable: Position,
    /// Records before this are no longer wanted.
    pub(crate) start: Position,
    pub(crate) live: VecDeque<Segment>,
    /// Smallest first.
    pub(crate) spares: Vec<SegmentFile>,
    /// Files with writes that no sync has begun to cover, oldest first.
    pub(crate) dirty: Vec<Arc<File>>,
    pub(crate) group: Group,
    /// Why nothing more can be appended or made durable.
    pub(crate) failure: Option<Error>,
    pub(crate) stopping: bool,
}

impl State {
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &SegmentFile> {
        self.live.iter().map(|segment| &segment.file).chain(&self.spares)
    }

    pub(crate) fn spare_room(&self) -> u64 {
        self.spares.iter().map(|spare| spare.sure_room()).sum()
    }

    /// The bytes by which the files fall short of holding the stream up to `end`.
    pub(crate) fn shortfall(&self, end: Position) -> u64 {
        match end - self.live.back().map_or(self.written, Segment::limit) {
            0 => 0,
            beyond => beyond.saturating_sub(self.spare_room()),
        }
    }

    pub(crate) fn add_spare(&mut self, file: SegmentFile) {
        let at = self.spares.partition_point(|spare| spare.size < file.size);
        self.spares.insert(at, file);
    }
}

impl Shared {
    /// Ends the log's life, and gives the first cause.
    pub(crate) fn fail(&self, error: Error) -> Error {
        let first = self.state.lock().failure.get_or_insert(error).clone();
        self.synced.notify_all();
        first
    }

    pub(crate) fn read_only_error(&self) -> Error {
        Error::new(ErrorKind::ReadOnly, &self.dir, "the log is open read-only")
    }
}
