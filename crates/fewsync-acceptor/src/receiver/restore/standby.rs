//! What is different for a standby: it outlives a failed source, and avoids timelines that were left.

use fewsync_disk::Access;

use super::Request;
use super::answers::Answer;
use crate::error::io_error;
use crate::receiver::directory::WalFiles;
use crate::wal::Tli;
use crate::{Error, Result};

/// An empty file in `pg_wal`, for as long as the standby's last request for WAL has failed.
const MAY_BE_BEHIND: &str = ".fewsync-may-be-behind";

/// A standby follows the highest timeline that has a history, and a promotion takes the next number.
/// So a left timeline's history is absent while the standby starts. Later it is this one without
/// ancestors, which the standby will not follow, and whose number a promotion will not use again.
const PLACEHOLDER: &[u8] = b"# The receiver has left this timeline.\n";

pub(super) fn answer(request: &Request<'_>, needed: usize) -> Result<bool> {
    forget_placeholder(request)?;
    let (place, is_marked) = (&request.pg_wal.0, request.pg_wal.has(MAY_BE_BEHIND)?);
    match request.answer(needed) {
        Err(Error::Refused(cause)) => {
            if !is_marked {
                place.open_buffered(MAY_BE_BEHIND, Access::CreateNew)?;
            }
            let outlook = "the standby goes on, but cannot be promoted until this is mended";
            request.restore.events.tell(format_args!("warning: {cause}; {outlook}"));
            Ok(false)
        }
        Ok(is_given) if is_marked && Tli::of_history(request.name).is_none() => {
            Ok(place.volume.remove(&place.dir.join(MAY_BE_BEHIND)).map(|()| is_given)?)
        }
        outcome => outcome,
    }
}

/// This request is the only sign of a promotion, and comes before the new timeline is durable.
pub(super) fn answer_promotion(request: &Request<'_>, needed: usize) -> Result<bool> {
    if request.pg_wal.has(MAY_BE_BEHIND)? {
        request.server.restore_standby_signal()?;
        return Err(Error::Refused(
            "this standby could not ask for the newest WAL, so its promotion might lose commits. It is still a standby: \
             start it again, and promote it once the receiver answers. To give those commits up, empty its restore_command first"
                .into(),
        ));
    }
    // A stop now would leave a primary on the old timeline, and the server has this file if there is one.
    if Tli::of_history(request.name) == Some(Tli::FIRST) || request.pg_wal.has(request.name)? {
        return Ok(false);
    }
    request.answer(needed)
}

/// PostgreSQL keeps each history in `pg_wal`, and would refuse to start on a placeholder.
fn forget_placeholder(request: &Request<'_>) -> Result<()> {
    let (place, path) = (&request.pg_wal.0, request.pg_wal.0.dir.join(request.name));
    if Tli::of_history(request.name).is_some()
        && !request.server.has_begun_replay()?
        && path.is_file()
    {
        let history = std::fs::read(&path).map_err(io_error("read", &path))?;
        if history == PLACEHOLDER {
            place.volume.remove(&path)?;
        }
    }
    Ok(())
}

/// Says whether it has given a file, unless the request is to be answered as usual.
pub(super) fn answer_history(
    request: &Request<'_>,
    best: &Answer,
    others: &[Answer],
) -> Result<Option<bool>> {
    let Some(timeline) = Tli::of_history(request.name).filter(|_| best.availability.held > 0)
    else {
        return Ok(None);
    };
    let catalogs = || others.iter().chain([best]).filter_map(|answer| answer.catalog.as_ref());
    let current = catalogs().map(|catalog| catalog.lineage.timeline).max();
    if current == Some(timeline) {
        warn_of_abandoned(request);
    }
    let is_left = current < Some(timeline)
        && catalogs().any(|catalog| catalog.highest_timeline() >= timeline);
    if !is_left || request.server.setting("recovery_target_timeline")?.parse() == Ok(timeline.0) {
        return Ok(None);
    }
    if !request.server.has_begun_replay()? {
        return Ok(Some(false));
    }
    std::fs::write(request.target, PLACEHOLDER).map_err(io_error("write", request.target))?;
    Ok(Some(true))
}

fn warn_of_abandoned(request: &Request<'_>) {
    let warn = || {
        let sources = request.restore.open_any()?;
        for files in WalFiles::distinct(&sources) {
            for left in files.abandoned(&WalFiles::newest(&sources).catalog.lineage)? {
                request
                    .restore
                    .events
                    .tell(format_args!("warning: {left}; this standby leaves them behind"));
            }
        }
        Result::Ok(())
    };
    if let Err(error) = warn() {
        request
            .restore
            .events
            .tell(format_args!("warning: abandoned WAL was not looked for: {error}"));
    }
}
