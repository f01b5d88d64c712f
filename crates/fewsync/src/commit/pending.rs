//! The second half of a commit: wait for the log, and only then let snapshots see it.

use std::sync::Arc;

use fewsync_disk::Answer;
use fewsync_log::{Durability, Position};

use super::Pipeline;
use crate::ids::Seq;
use crate::version::{PinnedVersion, Version};
use crate::{Error, Result};

/// How far the log must be durable, and written, before a version may be published.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LogTargets {
    pub(super) durable: Position,
    pub(super) written: Position,
}

impl LogTargets {
    /// These targets, and also that the log up to `end` reaches `level`.
    pub(super) fn and(self, level: Durability, end: Position) -> Self {
        match level {
            Durability::Buffered => self,
            Durability::Written => Self { written: end, ..self },
            _ => Self { durable: end, written: end },
        }
    }
}

/// A version whose commits are in the log, and that snapshots do not see yet.
#[must_use]
pub(crate) struct PendingCommit {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) version: Version,
    pub(super) targets: LogTargets,
    /// Whether it has a record of its own, whose fate a failure leaves unknown.
    pub(super) has_record: bool,
    /// The number of its last change.
    pub(crate) seq: Seq,
}

impl PendingCommit {
    pub(crate) fn end(&self) -> Position {
        self.version.log_end
    }

    /// Lets snapshots see it, once the log has reached every level that was asked for up to it.
    /// Gives its end in the log.
    pub(crate) fn publish(self) -> Result<Position> {
        let (parts, LogTargets { durable, written }) = (self.pipeline.parts(), self.targets);
        let mut reached = parts.log.commit_to(durable, Durability::Durable);
        if written > durable {
            reached = reached.and_then(|()| parts.log.commit_to(written, Durability::Written));
        }
        if let Err(error) = reached.map_err(Error::from) {
            parts.versions.abandon(&error);
            return Err(if self.has_record { error.outcome_unknown() } else { error });
        }
        let end = self.version.log_end;
        parts.versions.publish(PinnedVersion::new(&parts.resources, self.version));
        Ok(end)
    }

    /// Like [`publish`](Self::publish), but leaves any wait to the worker thread.
    pub(crate) fn publish_async(self) -> Answer<(), Error> {
        let pipeline = Arc::clone(&self.pipeline);
        if pipeline.parts().log.has_reached(self.targets.durable, self.targets.written) {
            return Answer::known(self.publish().map(drop));
        }
        pipeline
            .worker()
            .ask(move || Arc::clone(&self.pipeline).guard_commit(|| self.publish().map(drop)))
    }
}
