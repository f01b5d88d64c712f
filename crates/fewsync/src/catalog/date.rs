//! Days of the calendar.

use std::fmt;
use std::str::FromStr;

use jiff::civil;

use super::Timestamp;
use super::text_serde::serde_as_text;
use super::value::quoted;
use crate::{Error, Result};

const SECONDS_PER_DAY: i64 = 86_400;

/// A day of the Gregorian calendar, in the years 0 to 9999. As text it is `2026-01-31`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date {
    /// When the day begins in UTC, which gives dates the range and the calendar of timestamps.
    start: Timestamp,
}

impl Date {
    /// That day, if there is one in range. Months and days count from 1.
    pub fn new(year: i32, month: u32, day: u32) -> Option<Self> {
        let (year, month, day) = (year.try_into().ok()?, month.try_into().ok()?, day.try_into());
        let date = civil::Date::new(year, month, day.ok()?).ok()?;
        Self::from_days(date.duration_since(civil::date(1970, 1, 1)).as_secs() / SECONDS_PER_DAY)
    }

    /// The year.
    pub fn year(self) -> i32 {
        self.start.civil().year().into()
    }

    /// The month, from 1 to 12.
    pub fn month(self) -> u32 {
        self.start.civil().month() as u32
    }

    /// The day of the month, from 1.
    pub fn day(self) -> u32 {
        self.start.civil().day() as u32
    }

    pub(crate) fn from_days(days: i64) -> Option<Self> {
        Some(Self { start: Timestamp::new(days.checked_mul(SECONDS_PER_DAY)?, 0)? })
    }

    /// Days since 1970 began.
    pub(crate) fn days(self) -> i64 {
        self.start.seconds() / SECONDS_PER_DAY
    }

    /// The day that begins at `start` in UTC, if that is a midnight.
    pub(crate) fn starting_at(start: Timestamp) -> Option<Self> {
        (start.seconds() % SECONDS_PER_DAY == 0 && start.nanos() == 0).then_some(Self { start })
    }

    pub(crate) fn start(self) -> Timestamp {
        self.start
    }
}

impl FromStr for Date {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let start = (text.len() == "2026-01-31".len()).then(|| text.parse().ok()).flatten();
        start.and_then(Self::starting_at).ok_or_else(|| {
            Error::invalid(format!("{} is not a date such as 2026-01-31", quoted(text)))
        })
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.start.civil().date())
    }
}

impl fmt::Debug for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

serde_as_text!(Date, "a date as text");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_days_in_range_are_dates() {
        for (text, days) in
            [("0000-01-01", -719_528), ("1969-12-31", -1), ("9999-12-31", 2_932_896)]
        {
            let date: Date = text.parse().unwrap();
            assert_eq!((date.days(), &*date.to_string()), (days, text));
            assert_eq!(Date::new(date.year(), date.month(), date.day()), Some(date));
        }
        for bad in ["", "1900-02-29", "2026-1-31", "20260131", "2026-01-31T00:00:00Z"] {
            assert!(bad.parse::<Date>().is_err(), "{bad}");
        }
        assert_eq!([Date::new(-1, 12, 31), Date::new(10_000, 1, 1)], [None; 2]);
    }
}
