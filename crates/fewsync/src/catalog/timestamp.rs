use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Result};

/// The name by which the engine's own serializer knows a timestamp.
pub(crate) const SERDE_NAME: &str = "fewsync::Timestamp";

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// The arithmetic is on civil times, since jiff's own instants stop a day short of the year 10000.
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// An instant in UTC, to the nanosecond, in the years 0 to 9999.
///
/// As text it is RFC 3339: `2026-01-31T08:15:00.25Z`. Parsing also takes a space for the `T`, and
/// lets the zone, the seconds or the whole time be left out; no zone means UTC. It drops any
/// digits past the nanosecond, and takes a leap second as the last nanosecond of its minute.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    seconds: i64,
    nanos: u32,
}

impl Timestamp {
    /// The instant `seconds` and `nanos` after 1970 began, if it is in range.
    #[inline]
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

    #[inline]
    pub(crate) fn from_total_nanos(total: i128) -> Option<Self> {
        // Dividing 64 bits is much quicker, and serves from 1970 to 2554.
        if let Ok(total) = u64::try_from(total) {
            let second = NANOS_PER_SECOND as u64;
            return Self::new((total / second) as i64, (total % second) as u32);
        }
        let seconds = total.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
        Self::new(seconds, total.rem_euclid(NANOS_PER_SECOND) as u32)
    }

    #[inline]
    pub(crate) fn total_nanos(self) -> i128 {
        i128::from(self.seconds) * NANOS_PER_SECOND + i128::from(self.nanos)
    }

    /// Its date and time in UTC.
    pub(crate) fn civil(self) -> DateTime {
        EPOCH.saturating_add(SignedDuration::new(self.seconds, self.nanos as i32))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Z", self.civil())
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Splits text into numbers. jiff's parser takes other forms, such as `20260131`, and refuses a
/// tenth fractional digit.
struct Parser<'a>(&'a [u8]);

impl Parser<'_> {
    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        self.0.first().filter(|byte| any_of.contains(byte))?;
        self.0.split_off_first().copied()
    }

    /// A number of exactly `digits` digits, which are nine at most.
    fn number(&mut self, digits: usize) -> Option<i32> {
        let text = self.0.split_off(..digits).filter(|text| text.iter().all(u8::is_ascii_digit))?;
        Some(text.iter().fold(0, |n, digit| n * 10 + i32::from(digit - b'0')))
    }

    fn two_digits(&mut self) -> Option<i8> {
        self.number(2)?.try_into().ok()
    }

    fn timestamp(&mut self) -> Option<Timestamp> {
        let date = self.date()?;
        let (time, offset_seconds) = match self.take(b"Tt ") {
            Some(_) => (self.time()?, self.zone()?),
            None => (Time::midnight(), 0),
        };
        let elapsed = date.to_datetime(time).duration_since(EPOCH);
        let utc = elapsed - SignedDuration::from_secs(offset_seconds);
        Timestamp::from_total_nanos(utc.as_nanos()).filter(|_| self.0.is_empty())
    }

    fn date(&mut self) -> Option<Date> {
        let year = self.number(4)?.try_into().ok()?;
        self.take(b"-")?;
        let month = self.two_digits()?;
        self.take(b"-")?;
        Date::new(year, month, self.two_digits()?).ok()
    }

    fn time(&mut self) -> Option<Time> {
        let hour = self.two_digits()?;
        self.take(b":")?;
        let minute = self.two_digits()?;
        let (second, nanos) = match self.take(b":") {
            Some(_) => (self.two_digits()?, self.fraction()?),
            None => (0, 0),
        };
        // This keeps a leap second after the second before it, and within its own day.
        let (second, nanos) = if second == 60 { (59, 999_999_999) } else { (second, nanos) };
        Time::new(hour, minute, second, nanos).ok()
    }

    /// In nanoseconds, rounded down.
    fn fraction(&mut self) -> Option<i32> {
        if self.take(b".").is_none() {
            return Some(0);
        }
        let digits = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let kept = digits.clamp(1, 9);
        let nanos = self.number(kept)? * 10_i32.pow(9 - kept as u32);
        self.0 = &self.0[digits - kept..];
        Some(nanos)
    }

    /// Seconds east of UTC.
    fn zone(&mut self) -> Option<i64> {
        let sign = match self.take(b"Zz+-") {
            Some(b'+') => 1,
            Some(b'-') => -1,
            _ => return Some(0),
        };
        let hours = self.number(2)?;
        let has_minutes = self.take(b":").is_some() || !self.0.is_empty();
        let minutes = if has_minutes { self.number(2)? } else { 0 };
        (hours < 24 && minutes < 60).then_some(sign * i64::from(3600 * hours + 60 * minutes))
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
            ("0000-02-29t00:00z", -62_162_121_600, "0000-02-29T00:00:00Z"),
            ("1970-01-01T00:00-2359", 86_340, "1970-01-01T23:59:00Z"),
            ("2016-12-31T23:59:60Z", 1_483_228_799, "2016-12-31T23:59:59.999999999Z"),
            ("1990-12-31T15:59:60.5-08:00", 662_687_999, "1990-12-31T23:59:59.999999999Z"),
            ("9999-12-31T23:59:60Z", 253_402_300_799, "9999-12-31T23:59:59.999999999Z"),
            ("1969-12-31T23:59:59.1234567899999Z", -1, "1969-12-31T23:59:59.123456789Z"),
        ];
        for (text, seconds, printed) in cases {
            let parsed: Timestamp = text.parse().unwrap();
            assert_eq!((parsed.seconds(), &*parsed.to_string()), (seconds, printed));
        }
        let refused = [
            "",
            "1900-02-29",
            "2026-13-01",
            "20260101",
            "2026-01-01x",
            "2026-01-01 1:00",
            "2026-01-01T24:00",
            "2026-01-01T00:00:61",
            "2026-01-01T00:00:00.",
            "2026-01-01T00:00+24",
            "2026-01-01T00:00+00:60",
            "2026-01-01T00:00Z[UTC]",
            "0000-01-01T00:00+00:01",
            "9999-12-31T23:59-00:01",
        ];
        for bad in refused {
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
