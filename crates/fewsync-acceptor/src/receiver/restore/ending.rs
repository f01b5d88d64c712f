//! The last word before a recovery opens for writes: has it replayed every stored commit?

use fewsync_disk::Access;

use super::Restore;
use super::delivery::PgWal;
use super::remote::TOO_OLD;
use super::server::RecoveringServer;
use crate::receiver::directory::{Cluster, WalFiles, WalPath};
use crate::wal::{Lineage, Tli};
use crate::{Error, Lsn, Result};

/// An empty file of this name and a position says that the stored WAL ended there when it was asked for.
const END_MARKER: &str = ".fewsync-end.";

fn marker(timeline: Tli, end: Lsn) -> String {
    format!("{END_MARKER}{:08X}.{:016X}", timeline.0, end.get())
}

/// Commits that come later are those of a primary that still lives, and no recovery has lost them.
pub(super) fn note_end(pg_wal: &PgWal, timeline: Tli, end: Lsn) -> Result<()> {
    match pg_wal.0.open_buffered(&marker(timeline, end), Access::CreateNew) {
        Err(error) if error.kind() != fewsync_disk::ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

/// Where a replay has come to.
struct Replayed {
    lineage: Lineage,
    end: Lsn,
    /// Whether that was the end of the stored WAL at the time.
    was_the_end: bool,
}

impl Replayed {
    /// PostgreSQL keeps what it restores in `pg_wal`, whichever command gave it.
    fn find(pg_wal: &PgWal, cluster: Cluster) -> Result<Option<Self>> {
        let place = &pg_wal.0;
        let names = place.volume.list(&place.dir)?;
        let markers = Vec::from_iter(names.iter().filter(|name| name.starts_with(END_MARKER)));
        for name in &markers {
            place.volume.remove(&place.dir.join(name))?;
        }
        for (timeline, segment) in
            names.iter().rev().filter_map(|name| cluster.layout.parse_name(name))
        {
            // A file that was recycled for a later segment holds none of that.
            let end = pg_wal.end_of(cluster, timeline, segment)?;
            if end > segment {
                let history = cluster.folder(place, timeline).read_history(timeline)?;
                let lineage = Lineage::parse(timeline, &history.unwrap_or_default())?;
                let reached = marker(timeline, Lsn::ZERO)..=marker(timeline, end);
                let was_the_end = markers.iter().any(|name| reached.contains(*name));
                return Ok(Some(Self { lineage, end, was_the_end }));
            }
        }
        Ok(None)
    }
}

/// Fails if the recovery is about to leave commits behind that nobody chose to leave.
pub(super) fn check(restore: &Restore, server: &RecoveringServer, pg_wal: &PgWal) -> Result<()> {
    let sources = match restore.open() {
        Err(Error::Refused(cause)) if cause.contains(TOO_OLD) => {
            restore
                .events
                .tell(format_args!("warning: the recovery's end is not checked: {cause}"));
            return Ok(());
        }
        sources => sources?,
    };
    let Some(replayed) = Replayed::find(pg_wal, sources[0].catalog.cluster)? else { return Ok(()) };
    if let Some(files) =
        sources.iter().find(|files| !files.catalog.lineage.agrees_with(&replayed.lineage))
    {
        return Err(Error::Refused(format!(
            "the recovery has followed another timeline {} than the one in {}; restore the backup again, with `fewsync wal recover`",
            replayed.lineage.timeline,
            files.place.dir.display()
        )));
    }
    let current = &sources[0].catalog.lineage;
    if server.has_target()? {
        let (timeline, end) = (current.timeline, WalPath::new(&sources, current).end());
        restore.events.tell(format_args!(
            "the recovery ends at its target; the stored WAL goes on to {end} on timeline {timeline}"
        ));
        return Ok(());
    }
    let chosen = match server.setting("recovery_target_timeline")?.as_str() {
        "latest" | "" => None,
        setting => Some(setting.parse().map_or(replayed.lineage.timeline, Tli)),
    };
    let files = WalFiles::newest(&sources);
    let wanted = match chosen {
        None => files.catalog.lineage.clone(),
        Some(timeline) if timeline == replayed.lineage.timeline => replayed.lineage.clone(),
        Some(timeline) => files.lineage_of(timeline)?,
    };
    check_path(restore, &sources, &replayed, &wanted)?;
    check_abandoned(restore, &sources, &replayed, chosen.is_some())?;
    let Replayed { lineage, end, .. } = replayed;
    restore
        .events
        .tell(format_args!("the recovery ends at {end} on timeline {}", lineage.timeline));
    Ok(())
}

/// Looks for commits on the way to the `wanted` timeline that were not replayed.
fn check_path(
    restore: &Restore,
    sources: &[WalFiles],
    replayed: &Replayed,
    wanted: &Lineage,
) -> Result<()> {
    let (path, timeline) = (WalPath::new(sources, wanted), replayed.lineage.timeline);
    let from = replayed.end.min(replayed.lineage.parts_from(wanted));
    let Some(commit) = path.first_commit(from)? else { return Ok(()) };
    let facts = format!(
        "the recovery would end at {} on timeline {timeline}, but timeline {} has commits from {} on, up to {}",
        replayed.end,
        wanted.timeline,
        commit.time,
        path.end()
    );
    let is_on_path = wanted.leaves_at(timeline) >= replayed.end;
    if is_on_path && restore.stops_at_gap {
        restore.events.tell(format_args!("warning: {facts}; --stop-at-gap gives them up"));
    } else if is_on_path && replayed.was_the_end {
        restore.events.tell(format_args!(
            "warning: {facts}; they came during the recovery, so their primary still runs"
        ));
    } else if is_on_path {
        return Err(Error::Refused(format!(
            "{facts}; another archive gave a short copy or none. Make `fewsync wal restore` the whole restore_command, with --other-archive, and start the server again"
        )));
    } else {
        return Err(Error::Refused(format!(
            "{facts}; restore the backup again with recovery_target_timeline = {}, or set it to {timeline} to give those commits up",
            wanted.timeline
        )));
    }
    Ok(())
}

/// Looks for commits on timelines that the receiver has left.
fn check_abandoned(
    restore: &Restore,
    sources: &[WalFiles],
    replayed: &Replayed,
    is_chosen: bool,
) -> Result<()> {
    let path = WalPath::new(sources, &replayed.lineage);
    for files in WalFiles::distinct(sources) {
        let abandoned = files.abandoned(&replayed.lineage).unwrap_or_else(|error| {
            restore.events.tell(format_args!(
                "warning: abandoned WAL may hold commits, and cannot be read: {error}"
            ));
            Vec::new()
        });
        for left in abandoned {
            let fork = files.lineage_of(left.timeline)?.parts_from(&replayed.lineage);
            // A timeline that nobody has committed on is a stray promotion's.
            if !is_chosen && !left.is_deliberate && path.first_commit(fork)?.is_none() {
                return Err(Error::Refused(format!(
                    "{left}, and timeline {own} has none of its own; restore the backup again with recovery_target_timeline = {}, or set it to {own} to give those commits up",
                    left.timeline,
                    own = replayed.lineage.timeline
                )));
            }
            restore.events.tell(format_args!("warning: {left}; this recovery leaves them behind"));
        }
    }
    Ok(())
}
