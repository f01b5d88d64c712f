use std::fmt;
use std::ops::{Add, Sub};
use std::path::Path;

use fewsync_disk::{Error, ErrorKind, PAGE_BYTES, Result};

/// A byte offset in the log, counted from its creation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(u64);

impl Position {
    /// Where a new log begins.
    pub const START: Self = Self(0);

    /// The position that [`get`](Self::get) turned into this number.
    pub const fn new(offset: u64) -> Self {
        Self(offset)
    }

    /// The position as a number, for storing.
    pub const fn get(self) -> u64 {
        self.0
    }

    pub(crate) fn round_down(self, unit: usize) -> Self {
        Self(self.0 - self.0 % unit as u64)
    }

    pub(crate) fn round_up(self, unit: usize) -> Self {
        Self(self.0.next_multiple_of(unit as u64))
    }

    pub(crate) fn page_start(self) -> Self {
        self.round_down(PAGE_BYTES)
    }
}

impl Add<u64> for Position {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

/// The bytes from an earlier position to this one; zero if it is not earlier.
impl Sub for Position {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Counts the cuts and the openings for writing. It tells new frames from those of an abandoned tail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(pub(crate) u32);

impl Epoch {
    /// Before the first opening. No frame or segment has it.
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn next(self, dir: &Path) -> Result<Self> {
        let exhausted =
            || Error::new(ErrorKind::Limit, dir, "the log has been opened or cut 2^32 times");
        self.0.checked_add(1).map(Self).ok_or_else(exhausted)
    }
}
