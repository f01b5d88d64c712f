//! Applies the commits since the last checkpoint.

use std::path::Path;
use std::sync::Arc;

use fewsync_log::Position;

use super::former_schemas::remember_schemas;
use super::{Pipeline, RecordKind, Writer};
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
    while let Some(record) = reader.next_record()? {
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

fn apply(parts: &Parts, writer: &mut Writer, record: &[u8]) -> Result<()> {
    let (kind, ops) = RecordKind::of(record)?;
    if let RecordKind::Staged(staged) = kind {
        let mut may_spill = parts.throttle.check().is_ok();
        writer.apply_staged(staged, |spill| {
            may_spill = may_spill && parts.failures.report(spill()).is_some();
            Ok(())
        })?;
    }
    writer.apply_each(ops)
}

/// The error for a commit that passed its checksum and still cannot be used.
pub(crate) fn malformed_commit(dir: &Path, position: Position, cause: Error) -> Error {
    // An error with a path is that of reading a staged piece, and says more as it is.
    if cause.kind() == ErrorKind::Unsupported || cause.is_shortage() || cause.path().is_some() {
        return cause;
    }
    let message = format!("the commit at log position {position} is malformed: {cause}");
    fewsync_disk::Error::new(fewsync_disk::ErrorKind::Damaged, dir, message).into()
}
