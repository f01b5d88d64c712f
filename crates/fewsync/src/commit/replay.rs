//! Applies the commits since the last checkpoint.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::check_memory;
use fewsync_disk::codec::Decoder;
use fewsync_log::{Log, Position};

use super::former_schemas::remember_schemas;
use super::{Op, Pipeline, RecordKind, StageId, Staged, Writer};
use crate::catalog::Catalog;
use crate::ids::TreeId;
use crate::maintenance::Parts;
use crate::version::PinnedVersion;
use crate::{Error, ErrorKind, Result};

/// The log may have been written under a larger budget. A database that is read-only, or whose disk
/// is full, still opens: it keeps the excess in memory.
pub(crate) fn replay(pipeline: &Arc<Pipeline>, dir: &Path) -> Result<()> {
    let (parts, mut writer) = (pipeline.parts(), pipeline.lock());
    let _span =
        tracing::info_span!("replay", bytes = parts.log.stats().end - writer.log_start).entered();
    let mut reader = parts.log.read_from(writer.log_start)?;
    let is_read_only = parts.throttle.check().is_err();
    let mut wanted_stages = None;
    while let Some(record) = reader.next_record()? {
        // Such an opening cannot move pieces to disk, so it leaves out those that nothing will read.
        if let Some(id) = piece_in(record.bytes).filter(|_| is_read_only) {
            if wanted_stages.is_none() {
                wanted_stages = Some(stages_named_from(&parts.log, record.end)?);
            }
            if wanted_stages.as_ref().is_some_and(|wanted| !wanted.contains(&id)) {
                continue;
            }
        }
        apply(parts, &mut writer, record.bytes)
            .map_err(|cause| malformed_commit(dir, record.position, cause))?;
        if pipeline.has_feed() {
            remember_schemas(&mut writer, &parts.log)?;
        }
        writer.version.log_end = record.end;
        pipeline.keep_changes(&mut writer);
        let is_large =
            writer.bytes >= parts.store().budget.memtable_bytes() || writer.spilled_bytes > 0;
        if is_large && parts.throttle.check().is_ok() && parts.throttle.is_idle() {
            parts.failures.report(pipeline.checkpoint_holding(&mut writer));
        }
    }
    parts.versions.publish(PinnedVersion::new(&parts.resources, writer.version.clone()));
    Ok(())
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
