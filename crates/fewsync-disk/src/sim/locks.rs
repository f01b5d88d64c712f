//! The simulated locks: on directories, and on byte ranges.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;

use super::SimDisk;
use crate::DiskRangeLocks;

/// Every lock on the disk, by a number that is never given twice.
#[derive(Clone, Debug, Default)]
pub(super) struct Locks {
    holders: BTreeMap<u64, Holder>,
    last_id: u64,
}

#[derive(Clone, Debug)]
struct Holder {
    process: u64,
    path: PathBuf,
    held: Held,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Held {
    Shared,
    Exclusive,
    /// No two of them touch.
    Ranges(Vec<Range<u64>>),
}

impl Locks {
    pub(super) fn clear(&mut self) {
        self.holders.clear();
    }

    pub(super) fn end_process(&mut self, process: u64) {
        self.holders.retain(|_, holder| holder.process != process);
    }

    pub(super) fn take(
        &mut self,
        disk: &SimDisk,
        path: PathBuf,
        held: Held,
    ) -> io::Result<SimLock> {
        let conflicts = |other: &Holder| {
            other.path == path
                && matches!(
                    (&held, &other.held),
                    (Held::Exclusive, Held::Exclusive | Held::Shared)
                        | (Held::Shared, Held::Exclusive)
                )
        };
        if self.holders.values().any(conflicts) {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.last_id += 1;
        self.holders.insert(self.last_id, Holder { process: disk.process, path, held });
        Ok(SimLock { disk: disk.clone(), id: self.last_id })
    }
}

/// Calls on ranges are not counted, and only [`SimDisk::fail_range_locks`] fails them.
pub(super) struct SimLock {
    disk: SimDisk,
    id: u64,
}

impl std::fmt::Debug for SimLock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SimLock({})", self.id)
    }
}

impl SimLock {
    fn with_locks<T>(&self, call: impl FnOnce(&mut Locks) -> T) -> io::Result<T> {
        let mut state = self.disk.enter()?;
        if !state.locks.holders.contains_key(&self.id) {
            return Err(io::Error::other("the simulated process has ended"));
        }
        match state.range_lock_failure {
            Some(kind) => Err(kind.into()),
            None => Ok(call(&mut state.locks)),
        }
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Range<u64>>)) -> io::Result<()> {
        self.with_locks(|locks| {
            if let Some(Holder { held: Held::Ranges(own), .. }) = locks.holders.get_mut(&self.id) {
                change(own);
            }
        })
    }
}

impl DiskRangeLocks for SimLock {
    fn lock(&self, range: Range<u64>) -> io::Result<()> {
        self.change(|own| {
            let touching = own.extract_if(.., |it| it.start <= range.end && range.start <= it.end);
            let joined = touching
                .fold(range.clone(), |all, it| all.start.min(it.start)..all.end.max(it.end));
            own.push(joined);
        })
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        let sides =
            |it: Range<u64>| [it.start..it.end.min(range.start), it.start.max(range.end)..it.end];
        self.change(|own| {
            *own = own.drain(..).flat_map(sides).filter(|side| !side.is_empty()).collect();
        })
    }

    fn find(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        self.with_locks(|locks| {
            let path = &locks.holders[&self.id].path;
            locks.holders.iter().find_map(|(id, other)| match &other.held {
                Held::Ranges(theirs) if *id != self.id && other.path == *path => {
                    theirs.iter().find(|it| it.start < range.end && range.start < it.end).cloned()
                }
                _ => None,
            })
        })
    }
}

impl Drop for SimLock {
    fn drop(&mut self) {
        self.disk.state.lock().locks.holders.remove(&self.id);
    }
}
