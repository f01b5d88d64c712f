use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use fewsync_log::Position;

use crate::error::quoted;
use crate::{Error, Result};

/// A position in the WAL, written as PostgreSQL does: `16/B374D848`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(u64);

impl Lsn {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const MAX: Self = Self(u64::MAX);

    /// The position that is this many bytes into the WAL.
    pub const fn new(bytes: u64) -> Self {
        Self(bytes)
    }

    /// The position as a number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// Every `unit` here is a power of two.
    pub(crate) fn offset_in(self, unit: u64) -> u64 {
        self.0 & (unit - 1)
    }

    pub(crate) fn round_down(self, unit: u64) -> Self {
        Self(self.0 & !(unit - 1))
    }

    pub(crate) fn round_up(self, unit: u64) -> Self {
        (self + (unit - 1)).round_down(unit)
    }

    pub(crate) fn back(self, bytes: u64) -> Self {
        Self(self.0.saturating_sub(bytes))
    }

    pub(crate) fn of(position: Position) -> Self {
        Self(position.get())
    }

    pub(crate) fn position(self) -> Position {
        Position::new(self.0)
    }
}

impl Add<u64> for Lsn {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

/// The bytes from an earlier position to this one; zero if it is not earlier.
impl Sub for Lsn {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let half =
            |half: &str| u32::from_str_radix(half, 16).ok().filter(|_| !half.starts_with('+'));
        let halves = text.split_once('/').and_then(|(high, low)| half(high).zip(half(low)));
        halves.map(|(high, low)| Self(u64::from(high) << 32 | u64::from(low))).ok_or_else(|| {
            Error::Settings(format!("{} is not a WAL position such as 16/B374D848", quoted(text)))
        })
    }
}
