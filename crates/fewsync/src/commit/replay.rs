//! Applies the commits since the last checkpoint.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::check_memory;
use fewsync_disk::codec::Decoder;
use fewsync_log::{Log, Position};

use super::former_schemas::remember_schemas;
use super::{Op, Pipeline, RecordKind, StageId, Staged, WriteSet, Writer};
use crate::catalog::Catalog;
use crate::ids::TreeId;
use crate::maintenance::Parts;
use crate::version::PinnedVersion;
use crate::{Error, ErrorKind, Result};

/// What a read-only opening must remember of a replay to go on with it.
#[derive(Default)]
pub(crate) struct Replayed {
    /// The stages with pieces that were left out, because no record named them yet.
    left_out: BTreeSet<StageId>,
}

/// The log may have been written under a larger budget. A database that is read-only, or whose disk
/// is full, still opens: it keeps the excess in memory.
pub(crate) fn replay(pipeline: &Arc<Pipeline>, dir: &Path) -> Result<Replayed> {
    let (parts, mut writer, mut replayed) =
        (pipeline.parts(), pipeline.lock(), Replayed::default());
    replayed.apply_log(pipeline, &mut writer, &parts.log, dir, |writer| {
        pipeline.keep_changes(writer);
        let is_large =
            writer.bytes >= parts.store().budget.memtable_bytes() || writer.spilled_bytes > 0;
        if is_large && parts.throttle.check().is_ok() && parts.throttle.is_idle() {
            parts.failures.report(pipeline.checkpoint_holding(writer));
        }
    })?;
    // Records without operations leave the number as it was, and such a version would not be
    // published. A feed would then wait for ever to see them.
    let rooted = parts.versions.newest();
    if writer.version.seq == rooted.seq && writer.version.log_end > rooted.log_end {
        writer.version.seq.advance();
        pipeline.keep_changes(&mut writer);
    }
    drop(rooted);
    parts.versions.publish(PinnedVersion::new(&parts.resources, writer.version.clone()));
    Ok(replayed)
}

impl Replayed {
    /// Replays `log` into `changes`, which hold a newer root, and then puts those in place of
    /// `writer`'s. After an error `writer` is as it was.
    pub(crate) fn replacing(
        pipeline: &Pipeline,
        writer: &mut Writer,
        changes: WriteSet,
        log: &Log,
        dir: &Path,
    ) -> Result<Self> {
        let (mut newer, mut replayed) = (Writer::new(changes), Self::default());
        replayed.apply_log(pipeline, &mut newer, log, dir, keep_unseen)?;
        *writer = newer;
        Ok(replayed)
    }

    /// Replays what `log` has beyond `writer`'s version, and says whether it could. It cannot if
    /// that needs pieces which were left out.
    pub(crate) fn go_on(
        &mut self,
        pipeline: &Pipeline,
        writer: &mut Writer,
        log: &Log,
        dir: &Path,
    ) -> Result<bool> {
        if !self.left_out.is_empty()
            && !self.left_out.is_disjoint(&stages_named_from(log, writer.version.log_end)?)
        {
            return Ok(false);
        }
        self.apply_log(pipeline, writer, log, dir, keep_unseen)
            .inspect_err(|_| writer.roll_back())?;
        Ok(true)
    }

    /// `keep` ends the transaction of each record.
    fn apply_log(
        &mut self,
        pipeline: &Pipeline,
        writer: &mut Writer,
        log: &Log,
        dir: &Path,
        keep: impl Fn(&mut Writer),
    ) -> Result<()> {
        let (parts, start) = (pipeline.parts(), writer.version.log_end);
        let _span = tracing::info_span!("replay", bytes = log.stats().end - start).entered();
        let mut reader = log.read_from(start)?;
        let is_read_only = parts.throttle.check().is_err();
        let mut wanted_stages = None;
        while let Some(record) = reader.next_record()? {
            // Such an opening cannot move pieces to disk, so it leaves out those that nothing will read.
            if let Some(id) = piece_in(record.bytes).filter(|_| is_read_only) {
                if wanted_stages.is_none() {
                    wanted_stages = Some(stages_named_from(log, record.end)?);
                }
                if wanted_stages.as_ref().is_some_and(|wanted| !wanted.contains(&id)) {
                    self.left_out.insert(id);
                    writer.pass_log_to(record.end);
                    continue;
                }
            }
            apply(parts, writer, record.bytes)
                .map_err(|cause| malformed_commit(dir, record.position, cause))?;
            if pipeline.has_feed() {
                remember_schemas(writer, log)?;
            }
            writer.version.log_end = record.end;
            keep(writer);
        }
        Ok(())
    }
}

/// Keeps a record's changes in the writer alone. No cursor reads a replay, so none outlives it.
fn keep_unseen(writer: &mut Writer) {
    assert!(writer.keep_changes().next().is_none());
}

impl Pipeline {
    /// In a read-only opening, shows snapshots and feeds what `writer` has replayed of `log`.
    pub(crate) fn show_replayed(&self, writer: &mut Writer, log: &Log) {
        let parts = self.parts();
        // A version with the same number would not be published.
        writer.version.seq.advance();
        self.keep_changes(writer);
        self.expect_replayed(writer.version.log_end);
        parts.log.advance_to(log);
        parts.versions.publish(PinnedVersion::new(&parts.resources, writer.version.clone()));
        parts.store().rebalance();
    }
}

/// The stage of the piece that `record` holds, if it is such a record.
fn piece_in(record: &[u8]) -> Option<StageId> {
    let Ok((RecordKind::Internal, ops)) = RecordKind::of(record) else { return None };
    let Some(Ok((TreeId::CATALOG, Op::Put { key, .. }))) = Op::all_in(ops).next() else {
        return None;
    };
    Some(StageId::in_key(key)?.0)
}

/// The stages that the log commits or prepares from `position` on. Replay itself reports a malformed record.
fn stages_named_from(log: &Log, position: Position) -> Result<BTreeSet<StageId>> {
    let (mut reader, mut named) = (log.read_from(position)?, BTreeSet::new());
    while let Some(record) = reader.next_record()? {
        let staged = match RecordKind::of(record.bytes) {
            Ok((RecordKind::Staged(staged), _)) => Some(staged),
            Ok((RecordKind::Internal, ops)) => match Op::all_in(ops).next() {
                Some(Ok((TreeId::CATALOG, Op::Put { key, value })))
                    if Catalog::prepared_id_in(key).is_some() =>
                {
                    Staged::decode_optional(&mut Decoder::new(value)).flatten()
                }
                _ => None,
            },
            _ => None,
        };
        named.extend(staged.map(|staged| staged.id));
    }
    Ok(named)
}

fn apply(parts: &Parts, writer: &mut Writer, record: &[u8]) -> Result<()> {
    let (kind, ops) = RecordKind::of(record)?;
    if let RecordKind::Staged(staged) = kind {
        let mut may_spill = parts.throttle.check().is_ok();
        writer.apply_staged(staged, |spill| {
            may_spill = may_spill && parts.failures.report(spill()).is_some();
            if !may_spill {
                let (store, budget) = (parts.store(), parts.store().budget);
                check_memory(store.file.path(), budget.spill_bytes() + budget.spare_bytes())?;
            }
            Ok(())
        })?;
    }
    writer.apply_each(ops)
}

/// The error for a commit that passed its checksum and still cannot be used.
pub(crate) fn malformed_commit(dir: &Path, position: Position, cause: Error) -> Error {
    // An error with a path is that of reading a staged piece, and says more as it is.
    if matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::FellBehind)
        || cause.is_shortage()
        || cause.path().is_some()
    {
        return cause;
    }
    let message = format!("the commit at log position {position} is malformed: {cause}");
    fewsync_disk::Error::new(fewsync_disk::ErrorKind::Damaged, dir, message).into()
}
