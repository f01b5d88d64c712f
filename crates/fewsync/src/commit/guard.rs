//! The first half of a commit, and all else that takes the write lock.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use fewsync_log::Durability;

use super::former_schemas::remember_schemas;
use super::writer::Writer;
use super::{Op, PendingCommit, Pipeline, RecordKind, StageId};
use crate::Result;
use crate::ids::TreeId;
use crate::lsm::leaves::{Directory, Leaf, Leaves};
use crate::maintenance::Feature;
use crate::version::{Base, PinnedVersion};

/// Holds the write lock. Dropping it rolls back and lets the next writer in.
pub(crate) struct WriteGuard {
    pipeline: Arc<Pipeline>,
    writer: Option<Box<Writer>>,
    /// Background work holds locks, and a waker may do anything, so it leaves waking to the worker.
    is_background: bool,
}

impl WriteGuard {
    pub(super) fn new(pipeline: &Arc<Pipeline>, writer: Box<Writer>, is_background: bool) -> Self {
        Self { pipeline: Arc::clone(pipeline), writer: Some(writer), is_background }
    }

    /// Whether [`order`](Self::order) would return without a wait.
    pub(crate) fn can_order_at_once(&self) -> bool {
        self.staged().is_none()
            && (self.record.is_empty() || self.pipeline.parts().log.has_room(self.record.len()))
    }

    /// Gives the changes their place in the log, and lets the next writer in.
    pub(crate) fn order(mut self, level: Durability) -> Result<PendingCommit> {
        self.check_process()?;
        self.save_counters()?;
        let has_record = match self.staged() {
            Some(staged) => {
                self.append_staged_commit(staged.id, RecordKind::Staged(staged)).map(|()| true)?
            }
            None if self.record.is_empty() => false,
            None => self.append(RecordKind::Whole).map(|()| true)?,
        };
        // Even with no changes of its own, a transaction has read those before it.
        self.targets = self.targets.and(level, self.version.log_end);
        Ok(self.end_transaction(has_record))
    }

    /// The same for a record that no user sees. Later commits need not wait for its level.
    pub(crate) fn order_internal(mut self, level: Durability) -> Result<PendingCommit> {
        self.save_counters()?;
        self.append(RecordKind::Internal)?;
        let mut pending = self.end_transaction(true);
        pending.targets = pending.targets.and(level, pending.version.log_end);
        Ok(pending)
    }

    /// Sets whether the record counts as adding data. One that does not may use up a full disk's reserve.
    pub(crate) fn set_adds(&mut self, adds: bool) {
        self.adds = adds;
    }

    /// Removes a stage's pieces from the catalog.
    pub(crate) fn remove_stage(&mut self, id: StageId) -> Result<()> {
        let keys = id.keys();
        self.change_uncapped(
            TreeId::CATALOG,
            Op::DeleteRange { start: &keys.start, end: keys.end.as_deref() },
        )
    }

    fn append_staged_commit(&mut self, id: StageId, kind: RecordKind) -> Result<()> {
        let position = self.version.log_end;
        if self.pipeline.has_feed() {
            let marker = Op::Put { key: &id.key(), value: &position.get().to_le_bytes() };
            self.change_uncapped(TreeId::CATALOG, marker)?;
        } else {
            self.remove_stage(id)?;
        }
        self.append(kind)?;
        if self.pipeline.has_feed() {
            self.pipeline.keep_stage_for_feed(id, position);
        }
        // Until a checkpoint, reads pay for its layers, and a recovery would make all its changes again.
        self.pipeline.parts().throttle.request_checkpoint();
        Ok(())
    }

    fn append(&mut self, kind: RecordKind) -> Result<()> {
        let pipeline = Arc::clone(&self.pipeline);
        self.install_finished()?;
        if self.needs_table_extensions() {
            pipeline.maintenance().enable(Feature::TableExtensions)?;
        }
        if pipeline.has_feed() {
            remember_schemas(self, &pipeline.parts().log)?;
        }
        if kind != RecordKind::Whole {
            self.record.splice(..0, kind.header());
        }
        self.version.log_end = pipeline.append(kind, &self.record, self.adds, self.backlog())?;
        Ok(())
    }

    fn end_transaction(&mut self, has_record: bool) -> PendingCommit {
        let (pipeline, seq) = (Arc::clone(&self.pipeline), self.version.seq);
        pipeline.keep_changes(self);
        if pipeline.parts().throttle.note_commit(self.backlog()) {
            pipeline.freeze(self);
        }
        PendingCommit {
            pipeline,
            version: self.version.clone(),
            targets: self.targets,
            has_record,
            seq,
        }
    }

    /// Frees the memory of the open transaction. No checkpoint can come between its pieces and its
    /// commit, so the pieces go to the log alone, unless something will read them back.
    #[cold]
    pub(crate) fn spill(&mut self) -> Result<()> {
        let (pipeline, backlog) = (Arc::clone(&self.pipeline), self.backlog());
        let will_be_read = pipeline.has_feed() || self.has_savepoint_in_record();
        (**self).spill(
            || pipeline.new_stage_id(),
            |changes, piece| {
                let mut record = RecordKind::Internal.header();
                piece.encode(TreeId::CATALOG, &mut record);
                changes.pass_log_to(pipeline.append(
                    RecordKind::Internal,
                    &record,
                    true,
                    backlog,
                )?);
                if will_be_read { changes.apply(TreeId::CATALOG, piece) } else { Ok(()) }
            },
        )
    }

    /// Adds `trees`, with any change of the catalog, in a single root switch, without the log.
    /// The guard came from [`Pipeline::begin_checkpointed`] and has changed nothing.
    pub(crate) fn attach(
        mut self,
        trees: Vec<(TreeId, Vec<Arc<Leaf>>)>,
        definition: Option<Op<'_>>,
    ) -> Result<()> {
        assert!(
            self.version.memtable.is_empty(),
            "the root would hold commits that its leaves lack"
        );
        match definition {
            Some(op) => self.apply(TreeId::CATALOG, op)?,
            None => _ = self.version.seq.advance(),
        }
        let add_trees = |directory: &mut Directory| {
            for (tree, leaves) in trees {
                Leaves::set(directory, tree, leaves);
            }
        };
        let pipeline = Arc::clone(&self.pipeline);
        pipeline
            .maintenance()
            .attach(&self.version.clone(), add_trees, |directory| self.rebase(directory))
    }

    /// Makes `directory`, which a restore wrote, the whole of an empty database.
    pub(crate) fn adopt(mut self, directory: Directory) -> Result<()> {
        Arc::clone(&self.pipeline).maintenance().paused(|| {
            self.version.seq.advance();
            self.version.base =
                Base { directory: directory.clone(), ..Base::default() }.into_cell();
            self.version.catalog = self.pin().load_catalog()?;
            self.rebase(directory);
            Ok(())
        })
    }

    fn rebase(&mut self, directory: Directory) {
        let pipeline = Arc::clone(&self.pipeline);
        self.version.memtable = Arc::default();
        self.version.base = Base { directory, ..Base::default() }.into_cell();
        self.forget_memtable();
        pipeline.keep_changes(self);
        pipeline.parts().throttle.replace_base(Arc::clone(&self.version.base));
        pipeline
            .parts()
            .versions
            .publish(PinnedVersion::new(&self.resources, self.version.clone()));
    }
}

impl Deref for WriteGuard {
    type Target = Writer;

    #[inline]
    fn deref(&self) -> &Writer {
        self.writer.as_ref().expect("only dropping takes the writer")
    }
}

impl DerefMut for WriteGuard {
    #[inline]
    fn deref_mut(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("only dropping takes the writer")
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        let Some(mut writer) = self.writer.take() else { return };
        if writer.check_process().is_err() {
            return std::mem::forget(writer);
        }
        writer.roll_back();
        self.pipeline.unlock(writer, self.is_background);
    }
}
