use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The I/O on some files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IoCounts {
    /// Syncs of files and directories. A write-through write counts as one.
    pub syncs: u64,
    /// Write requests.
    pub writes: u64,
    /// Bytes in those writes.
    pub bytes_written: u64,
    /// Read requests.
    pub reads: u64,
    /// Bytes in those reads.
    pub bytes_read: u64,
}

impl IoCounts {
    fn combine(self, other: Self, op: fn(u64, u64) -> u64) -> Self {
        Self {
            syncs: op(self.syncs, other.syncs),
            writes: op(self.writes, other.writes),
            bytes_written: op(self.bytes_written, other.bytes_written),
            reads: op(self.reads, other.reads),
            bytes_read: op(self.bytes_read, other.bytes_read),
        }
    }
}

impl Add for IoCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for IoCounts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    syncs: AtomicU64,
    writes: AtomicU64,
    bytes_written: AtomicU64,
    reads: AtomicU64,
    bytes_read: AtomicU64,
}

impl Counters {
    pub(crate) fn count_sync(&self) {
        self.syncs.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_write(&self, bytes: usize) {
        self.writes.fetch_add(1, Relaxed);
        self.bytes_written.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_read(&self, bytes: usize) {
        self.reads.fetch_add(1, Relaxed);
        self.bytes_read.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn read(&self) -> IoCounts {
        IoCounts {
            syncs: self.syncs.load(Relaxed),
            writes: self.writes.load(Relaxed),
            bytes_written: self.bytes_written.load(Relaxed),
            reads: self.reads.load(Relaxed),
            bytes_read: self.bytes_read.load(Relaxed),
        }
    }
}
