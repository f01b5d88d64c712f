use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Result};

/// The name by which the engine's own serializer knows a timestamp.
pub(crate) const SERDE_NAME: &str = "fewsync::Timestamp";

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;

/// An instant in UTC, to the nanosecond, in the years 0 to 9999.
///
/// As text it is RFC 3339: `2026-01-31T08:15:00.25Z`. Parsing also takes a space for the `T`, and
/// lets the zone, the seconds or the whole time be left out; no zone means UTC.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    seconds: i64,
    nanos: u32,
}

impl Timestamp {
    /// The instant `seconds` and `nanos` after 1970 began, if it is in range.
    pub fn new(seconds: i64, nanos: u32) -> Option<Self> {
        let in_range = (-62_167_219_200..253_402_300_800).contains(&seconds);
        (in_range && i128::from(nanos) < NANOS_PER_SECOND).then_some(Self { seconds, nanos })
    }

    /// The system clock's time.
    pub fn now() -> Self {
        let nanos = match SystemTime::now().duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        Self::from_total_nanos(nanos).unwrap_or_default()
    }

    /// Whole seconds since 1970 began, rounded down.
    pub fn seconds(self) -> i64 {
        self.seconds
    }

    /// Nanoseconds past that second.
    pub fn nanos(self) -> u32 {
        self.nanos
    }

    pub(crate) fn from_total_nanos(total: i128) -> Option<Self> {
        // Dividing 64 bits is much quicker, and serves from 1970 to 2554.
        if let Ok(total) = u64::try_from(total) {
            let second = NANOS_PER_SECOND as u64;
            return Self::new((total / second) as i64, (total % second) as u32);
        }
        let seconds = total.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
        Self::new(seconds, total.rem_euclid(NANOS_PER_SECOND) as u32)
    }

    pub(crate) fn total_nanos(self) -> i128 {
        i128::from(self.seconds) * NANOS_PER_SECOND + i128::from(self.nanos)
    }
}

fn is_leap(year: i64) -> bool {
    year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)
}

/// Days from 1970-01-01 to the first of `month`, where 13 is the next January.
fn first_of(year: i64, month: i64) -> i64 {
    const BEFORE: [i64; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let leap_days = (year + 3) / 4 - (year + 99) / 100 + (year + 399) / 400;
    365 * year + leap_days + BEFORE[month as usize - 1] + i64::from(month > 2 && is_leap(year))
        - 719_528
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (days, time) =
            (self.seconds.div_euclid(SECONDS_PER_DAY), self.seconds.rem_euclid(SECONDS_PER_DAY));
        let latest = (days + 719_528) / 365;
        let year = (0..=latest).rev().find(|year| first_of(*year, 1) <= days).unwrap_or(0);
        let month = (1..=12).rev().find(|month| first_of(year, *month) <= days).unwrap_or(1);
        let day = days - first_of(year, month) + 1;
        write!(
            f,
            "{year:04}-{month:02}-{day:02}T{:02}:{:02}:{:02}",
            time / 3600,
            time / 60 % 60,
            time % 60
        )?;
        if self.nanos > 0 {
            write!(f, ".{}", format!("{:09}", self.nanos).trim_end_matches('0'))?;
        }
        f.write_str("Z")
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Parser<'a>(&'a [u8]);

impl Parser<'_> {
    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        self.0.first().filter(|byte| any_of.contains(byte))?;
        self.0.split_off_first().copied()
    }

    fn number(&mut self, digits: usize, range: std::ops::RangeInclusive<i64>) -> Option<i64> {
        let text = self.0.split_off(..digits).filter(|text| text.iter().all(u8::is_ascii_digit))?;
        Some(text.iter().fold(0, |n, digit| n * 10 + i64::from(digit - b'0')))
            .filter(|n| range.contains(n))
    }

    fn timestamp(&mut self) -> Option<Timestamp> {
        let year = self.number(4, 0..=9999)?;
        let month = self.take(b"-").and_then(|_| self.number(2, 1..=12))?;
        self.take(b"-")?;
        let day = self.number(2, 1..=first_of(year, month + 1) - first_of(year, month))?;
        let (mut seconds, mut nanos) = ((first_of(year, month) + day - 1) * SECONDS_PER_DAY, 0);
        if self.take(b"Tt ").is_some() {
            seconds += 3600 * self.number(2, 0..=23)?;
            seconds += 60 * self.take(b":").and_then(|_| self.number(2, 0..=59))?;
            if self.take(b":").is_some() {
                seconds += self.number(2, 0..=59)?;
                if self.take(b".").is_some() {
                    let digits =
                        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count().clamp(1, 9);
                    nanos = self.number(digits, 0..=999_999_999)? * 10_i64.pow(9 - digits as u32);
                }
            }
            seconds -= self.zone()?;
        }
        Timestamp::new(seconds, nanos as u32).filter(|_| self.0.is_empty())
    }

    /// Seconds east of UTC.
    fn zone(&mut self) -> Option<i64> {
        let sign = match self.take(b"Zz+-") {
            Some(b'+') => 1,
            Some(b'-') => -1,
            _ => return Some(0),
        };
        let hours = self.number(2, 0..=23)?;
        let has_minutes = self.take(b":").is_some() || !self.0.is_empty();
        Some(sign * (3600 * hours + 60 * if has_minutes { self.number(2, 0..=59)? } else { 0 }))
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Parser(text.as_bytes()).timestamp().ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a timestamp such as 2026-01-31T08:15:00Z",
                super::value::quoted(text)
            ))
        })
    }
}

/// Text for people, and a count of nanoseconds otherwise.
struct Plain(Timestamp);

impl Serialize for Plain {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(&self.0),
            false => serializer.serialize_i128(self.0.total_nanos()),
        }
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(SERDE_NAME, &Plain(*self))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(SERDE_NAME, TimestampVisitor)
    }
}

struct TimestampVisitor;

impl<'de> de::Visitor<'de> for TimestampVisitor {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a timestamp")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(
        self,
        inner: D,
    ) -> std::result::Result<Timestamp, D::Error> {
        if inner.is_human_readable() {
            inner.deserialize_str(self)
        } else {
            inner.deserialize_i128(self)
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Timestamp, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i128<E: de::Error>(self, total: i128) -> std::result::Result<Timestamp, E> {
        Timestamp::from_total_nanos(total).ok_or_else(|| E::custom("a timestamp is out of range"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_instants_parse_and_print() {
        let cases = [
            ("1970-01-01", 0, "1970-01-01T00:00:00Z"),
            ("0000-01-01 00:00", -62_167_219_200, "0000-01-01T00:00:00Z"),
            ("9999-12-31T23:59:59Z", 253_402_300_799, "9999-12-31T23:59:59Z"),
            ("2000-02-29 12:00:00.250+05:30", 951_805_800, "2000-02-29T06:30:00.25Z"),
            ("1969-12-31T22:59:59.000000001-01", -1, "1969-12-31T23:59:59.000000001Z"),
        ];
        for (text, seconds, printed) in cases {
            let parsed: Timestamp = text.parse().unwrap();
            assert_eq!((parsed.seconds(), &*parsed.to_string()), (seconds, printed));
        }
        for bad in
            ["1900-02-29", "2026-13-01", "2026-01-01T24:00", "2026-01-01x", "2026-01-01 1:00", ""]
        {
            assert!(bad.parse::<Timestamp>().is_err(), "{bad}");
        }
    }

    #[test]
    fn any_instant_survives_printing() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let instant =
                Timestamp::new(rng.i64(-62_167_219_200..253_402_300_800), rng.u32(..1000)).unwrap();
            assert_eq!(instant.to_string().parse::<Timestamp>().unwrap(), instant);
        }
    }
}
