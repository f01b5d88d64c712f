//! Values as text, in both directions.

use std::fmt::Write;
use std::str::FromStr;

use fewsync::limits::{MAX_DECIMAL_DIGITS, MAX_JSON_DEPTH};
use fewsync::{ColumnType, Date, Value};

use crate::error::shown;
use crate::{Error, Result};

/// How much of a number's spelling may be given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Leeway {
    /// The type is a guess: no digit or sign that might mean something, as in `007` or `1.10`.
    Guessed,
    /// The column has the type already: trailing zeros and a plus sign, but no leading zeros or precision.
    Known,
    /// The user asked for the type: anything that reads as one.
    Declared,
}

/// The mark between a number's whole part and its fraction. The other one marks thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

impl DecimalMark {
    pub(crate) fn as_char(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    /// The number with a point and no marks of thousands, which only a declared type may drop.
    pub(crate) fn normalize(self, text: &str, leeway: Leeway) -> Option<String> {
        let other = if self == Self::Point { ',' } else { '.' };
        let thousands = [other, ' ', '\u{a0}', '\u{202f}', '\'', '’'];
        let text = text.trim();
        let (whole, fraction) = text.split_at(text.find(self.as_char()).unwrap_or(text.len()));
        if fraction.contains(thousands)
            || (whole.contains(thousands)
                && (leeway < Leeway::Declared || !is_grouped(whole, &thousands)))
        {
            return None;
        }
        Some(whole.replace(thousands, "") + &fraction.replace(',', "."))
    }
}

/// Whether digits are grouped by threes, or as in India, so that `1,5` is never fifteen.
fn is_grouped(whole: &str, marks: &[char]) -> bool {
    let groups: Vec<_> = whole.strip_prefix(['+', '-']).unwrap_or(whole).split(marks).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let are_all = |len: usize| middle.iter().all(|group| group.len() == len);
    groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && (are_all(3) || (are_all(2) && first.len() < 3))
        && last.len() == 3
}

/// Reads what [`format_value`] writes, and the usual other spellings. Blank text is null, except in
/// a text column.
pub fn parse_value(text: &str, column_type: ColumnType) -> Result<Value> {
    parse(text, column_type, Leeway::Declared)
        .ok_or_else(|| Error::Invalid(misfit(text, column_type)))
}

/// Says that `text` is no value of the type, and what one is if the type's name leaves that open.
pub(crate) fn misfit(text: &str, column_type: ColumnType) -> String {
    let takes = match column_type {
        ColumnType::Uuid => " (32 hex digits, grouped as 8-4-4-4-12 or not at all)".into(),
        ColumnType::Decimal => format!(" (a number of up to {MAX_DECIMAL_DIGITS} digits)"),
        ColumnType::Unsigned => format!(" (a whole number from 0 to {})", u64::MAX),
        ColumnType::Date => " (a day written as 2026-01-31)".into(),
        ColumnType::Json => {
            format!(" (JSON of up to {MAX_JSON_DEPTH} levels, with its strings in double quotes)")
        }
        _ => String::new(),
    };
    format!("{} does not fit the type {column_type}{takes}", shown(text))
}

/// Whether a decimal mark applies to the type.
pub(crate) fn is_number(column_type: ColumnType) -> bool {
    use ColumnType::{Decimal, Float, Integer, Unsigned};
    matches!(column_type, Integer | Float | Decimal | Unsigned)
}

/// Appends a value as a CSV field shows it: null as nothing, and bytes as `\x` and hex digits.
pub fn format_value(value: &Value, out: &mut String) {
    // Writing to a string cannot fail.
    let _ = match value {
        Value::Integer(number) => write!(out, "{number}"),
        Value::Float(number) if number.fract() != 0.0 && number.abs() >= 1e-9 => {
            write!(out, "{number}")
        }
        Value::Float(number) => write!(out, "{number:?}"),
        Value::Text(text) | Value::Json(text) => out.write_str(text),
        Value::Bytes(bytes) => out
            .write_str("\\x")
            .and_then(|()| bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))),
        Value::Boolean(truth) => write!(out, "{truth}"),
        Value::Timestamp(instant) => write!(out, "{instant}"),
        Value::Uuid(bytes) => bytes.iter().enumerate().try_for_each(|(at, byte)| {
            write!(out, "{}{byte:02x}", if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" })
        }),
        Value::Decimal(number) => write!(out, "{number}"),
        Value::Unsigned(number) => write!(out, "{number}"),
        Value::Date(date) => write!(out, "{date}"),
        _ => Ok(()),
    };
}

pub(crate) fn parse(text: &str, column_type: ColumnType, leeway: Leeway) -> Option<Value> {
    let trimmed = text.trim();
    match column_type {
        ColumnType::Text => Some(text.into()),
        _ if trimmed.is_empty() => Some(Value::Null),
        ColumnType::Integer => integer(trimmed, leeway).map(Value::Integer),
        ColumnType::Float => float(trimmed, leeway).map(Value::Float),
        ColumnType::Boolean => boolean(trimmed, leeway).map(Value::Boolean),
        ColumnType::Timestamp => {
            let instant = trimmed.parse::<fewsync::Timestamp>().ok()?;
            (leeway > Leeway::Guessed || instant.to_string() == trimmed).then_some(instant.into())
        }
        ColumnType::Uuid => Value::of_type(column_type, trimmed).ok(),
        ColumnType::Decimal if leeway < Leeway::Declared && has_leading_zero(trimmed) => None,
        ColumnType::Decimal => trimmed.parse().ok().map(Value::Decimal),
        ColumnType::Unsigned => integer(trimmed, leeway).map(Value::Unsigned),
        ColumnType::Date => date(trimmed).map(Value::Date),
        ColumnType::Json => Value::of_type(column_type, Value::Json(trimmed.into())).ok(),
        _ => trimmed
            .strip_prefix("\\x")
            .map_or_else(|| Some(text.as_bytes().into()), hex)
            .map(Value::Bytes),
    }
}

fn has_leading_zero(text: &str) -> bool {
    matches!(text.trim_start_matches(['+', '-']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn integer<T: FromStr>(text: &str, leeway: Leeway) -> Option<T> {
    if leeway == Leeway::Guessed && (text.starts_with('+') || text == "-0")
        || leeway < Leeway::Declared && has_leading_zero(text)
    {
        return None;
    }
    let zeros = |(_, fraction): &(&str, &str)| {
        leeway > Leeway::Guessed && fraction.bytes().all(|digit| digit == b'0')
    };
    text.split_once('.').filter(zeros).map_or(text, |(whole, _)| whole).parse().ok()
}

fn float(text: &str, leeway: Leeway) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let has_digits = text.bytes().any(|byte| byte.is_ascii_digit());
    match leeway {
        _ if !has_digits => return (leeway > Leeway::Guessed).then_some(number),
        Leeway::Declared => return number.is_finite().then_some(number),
        _ if has_leading_zero(text) || !number.is_finite() => return None,
        _ => {}
    }
    let (mantissa, exponent) =
        text.split_once(['e', 'E']).map_or((text, None), |(m, e)| (m, Some(e)));
    let is_exact = significant_digits(mantissa).count() <= 15
        && (number.is_normal() || significant_digits(mantissa).count() == 0)
        || significant_digits(mantissa)
            .eq(significant_digits(format!("{number:e}").split('e').next()?));
    let is_plain = !text.starts_with('+')
        && match (mantissa.split_once('.'), exponent) {
            // Codes such as `12E4` are commoner than numbers that are written so.
            (point, Some(exponent)) => point.is_some() || exponent.starts_with(['+', '-']),
            (Some((whole, fraction)), None) => {
                !whole.trim_start_matches('-').is_empty()
                    && (fraction == "0" || fraction.ends_with(|last| last != '0'))
            }
            (None, None) => text.len() <= 16 && text != "-0",
        };
    (is_exact && (is_plain || leeway > Leeway::Guessed)).then_some(number)
}

fn significant_digits(mantissa: &str) -> impl Iterator<Item = u8> {
    mantissa.trim_matches(['+', '-', '0', '.']).bytes().filter(u8::is_ascii_digit)
}

/// Spreadsheets and databases often write a date with a time of midnight.
fn date(text: &str) -> Option<Date> {
    let (day, time) = text.split_once([' ', 'T']).unwrap_or((text, ""));
    let is_midnight = time.trim_start_matches(['0', ':', '.']).trim_end_matches('Z').is_empty();
    day.parse().ok().filter(|_| is_midnight)
}

fn boolean(text: &str, leeway: Leeway) -> Option<bool> {
    let spellings =
        [["false", "true"], ["f", "t"], ["no", "yes"], ["n", "y"], ["0", "1"], ["off", "on"]];
    let allowed = &spellings[..if leeway == Leeway::Guessed { 1 } else { spellings.len() }];
    allowed
        .iter()
        .find_map(|pair| pair.iter().position(|word| word.eq_ignore_ascii_case(text)))
        .map(|truth| truth == 1)
}

fn hex(digits: &str) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return None };
    let nibble = |digit: u8| char::from(digit).to_digit(16).map(|nibble| nibble as u8);
    pairs.iter().map(|[high, low]| Some(nibble(*high)? << 4 | nibble(*low)?)).collect()
}
