//! The lock that admits one writer, and how a reader tells who holds it.
//!
//! The writer locks the directory, as every release has. It also marks the directory with a range
//! lock, which says that it honours leases.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use fewsync_disk::{DirLock, ErrorKind, RangeLocks, Result, Volume};

/// The log has the later bytes of the directory for its durable position.
const MARK: Range<u64> = 0..1;

/// A directory that is locked and not marked is tried again for about a second. A reader may be
/// probing it, or a writer may be about to mark it, and both take only microseconds.
const TRIES: u32 = 200;
const PAUSE: Duration = Duration::from_millis(5);

/// Whether a writer that honours leases has the directory of `locks`.
pub(super) fn has_writer(locks: &RangeLocks) -> Result<bool> {
    Ok(locks.find(MARK)?.is_some())
}

pub(super) fn lock_for_writing(volume: &Volume, dir: &Path) -> Result<DirLock> {
    let Some(locks) = volume.range_locks(dir)? else { return volume.lock(dir, true) };
    let lock = lock_unless_marked(volume, dir, &locks, true)?;
    locks.lock(MARK)?;
    // The mark goes first, so that it never stands for the next holder of the lock.
    Ok(Box::new((locks, lock)))
}

/// Fails if a writer that knows nothing of leases has the directory.
pub(super) fn check_no_old_writer(volume: &Volume, dir: &Path, locks: &RangeLocks) -> Result<()> {
    if has_writer(locks)? {
        return Ok(());
    }
    match lock_unless_marked(volume, dir, locks, false) {
        Err(error) if error.kind() == ErrorKind::InUse && has_writer(locks)? => Ok(()),
        probed => probed.map(drop),
    }
}

fn lock_unless_marked(
    volume: &Volume,
    dir: &Path,
    locks: &RangeLocks,
    exclusive: bool,
) -> Result<DirLock> {
    for _ in 1..TRIES {
        match volume.lock(dir, exclusive) {
            Err(error) if error.kind() == ErrorKind::InUse && !has_writer(locks)? => {
                std::thread::sleep(PAUSE);
            }
            outcome => return outcome,
        }
    }
    volume.lock(dir, exclusive)
}
