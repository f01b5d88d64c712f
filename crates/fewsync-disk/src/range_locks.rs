//! Read locks on byte ranges, by which processes tell each other what they use.
//!
//! Read locks never conflict, so nobody waits. They need only the right to read, and they end with
//! their process.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::{DiskRangeLocks, Error, Result};

/// Every byte that can be locked. It need not lie within the file.
pub const ALL_BYTES: Range<u64> = 0..1 << 62;

/// One owner of locks on a file or a directory. Dropping it unlocks everything.
#[derive(Debug)]
pub struct RangeLocks {
    raw: Box<dyn DiskRangeLocks>,
    path: PathBuf,
}

impl RangeLocks {
    pub(crate) fn new(raw: Box<dyn DiskRangeLocks>, path: &Path) -> Self {
        Self { raw, path: path.into() }
    }

    /// Locks `range`. It becomes one lock with those of this owner that it touches.
    pub fn lock(&self, range: Range<u64>) -> Result<()> {
        self.raw.lock(range).map_err(|cause| Error::io("lock a range", &self.path, cause))
    }

    /// Unlocks whatever this owner has of `range`.
    pub fn unlock(&self, range: Range<u64>) -> Result<()> {
        self.raw.unlock(range).map_err(|cause| Error::io("unlock a range", &self.path, cause))
    }

    /// The whole of any one lock of another owner that overlaps `range`.
    pub fn find(&self, range: Range<u64>) -> Result<Option<Range<u64>>> {
        self.raw.find(range).map_err(|cause| Error::io("look for locks", &self.path, cause))
    }

    /// What other owners have locked, as sorted ranges that do not overlap. It has every byte that
    /// stays locked throughout the call.
    pub fn find_all(&self) -> Result<Vec<Range<u64>>> {
        let (mut found, mut unsearched) = (Vec::new(), vec![ALL_BYTES]);
        while let Some(range) = unsearched.pop() {
            let Some(lock) = self.find(range.clone())? else { continue };
            let lock = lock.start.max(range.start)..lock.end.min(range.end);
            let sides = [range.start..lock.start, lock.end..range.end];
            unsearched.extend(sides.into_iter().filter(|side| !side.is_empty()));
            found.push(lock);
        }
        found.sort_by_key(|lock| lock.start);
        Ok(found)
    }
}
