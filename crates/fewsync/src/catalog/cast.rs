//! Conversions for a column whose type changes. Each keeps the whole value, or fails.

use super::value::ValueRef;
use super::{ColumnType, Date, Decimal, json, uuid};
use crate::{Error, Result};

impl ColumnType {
    /// Whether some value of this type, other than null, has an equal in `to`.
    pub(crate) fn can_cast_to(self, to: Self) -> bool {
        use ColumnType::*;
        match (self, to) {
            (Bytes, Json) | (Json, Bytes) => false,
            (Text | Json, _) | (_, Text | Json) => true,
            (Integer | Unsigned | Float | Decimal, Integer | Unsigned | Float | Decimal) => true,
            (Boolean, Integer | Unsigned) | (Integer | Unsigned, Boolean) => true,
            (Bytes, Uuid) | (Uuid, Bytes) | (Date, Timestamp) | (Timestamp, Date) => true,
            _ => self == to,
        }
    }
}

impl ValueRef<'_> {
    /// The same value in the type `to`. Unlike [`convert`](Self::convert), it parses and prints text.
    pub(crate) fn cast(self, to: ColumnType) -> Result<Self> {
        if self.column_type().is_none_or(|own| own == to) {
            return Ok(self);
        }
        cast(&self, to).ok_or_else(|| {
            Error::invalid(format!("{self} cannot be converted to the type {to} without loss"))
        })
    }
}

fn cast(value: &ValueRef<'_>, to: ColumnType) -> Option<ValueRef<'static>> {
    use ColumnType as Type;
    use ValueRef::*;
    match (value, to) {
        (_, Type::Text) => Some(Text(text_of(value)?.into())),
        (Text(text), _) => parse(text, to),
        (Json(text), _) => from_json(text, to),
        (_, Type::Json) => to_json(value),
        (Integer(number), _) => from_whole((*number).into(), to),
        (Unsigned(number), _) => from_whole((*number).into(), to),
        (Boolean(truth), Type::Integer | Type::Unsigned) => from_whole((*truth).into(), to),
        (Float(number), Type::Decimal) => self::Decimal::from_float(*number).ok().map(Decimal),
        // `as` saturates, at numbers that neither type holds.
        (Float(number), Type::Integer | Type::Unsigned) if number.fract() == 0.0 => {
            from_whole(*number as i128, to)
        }
        (Decimal(number), Type::Float) if let Some(float) = number.to_float() => Some(Float(float)),
        (Decimal(number), Type::Integer | Type::Unsigned | Type::Float) => {
            from_whole(number.to_whole()?, to)
        }
        (Bytes(bytes), Type::Uuid) => match bytes[..].try_into() {
            Ok(bytes) => Some(Uuid(bytes)),
            Err(_) => parse(str::from_utf8(bytes).ok()?, to),
        },
        (Uuid(bytes), Type::Bytes) => Some(Bytes(bytes.to_vec().into())),
        (Date(date), Type::Timestamp) => Some(Timestamp(date.start())),
        (Timestamp(instant), Type::Date) => self::Date::starting_at(*instant).map(Date),
        _ => None,
    }
}

fn from_whole(number: i128, to: ColumnType) -> Option<ValueRef<'static>> {
    match to {
        ColumnType::Integer => number.try_into().ok().map(ValueRef::Integer),
        ColumnType::Unsigned => number.try_into().ok().map(ValueRef::Unsigned),
        ColumnType::Decimal => Decimal::new(number, 0).map(ValueRef::Decimal),
        ColumnType::Float if number as f64 as i128 == number => {
            Some(ValueRef::Float(number as f64))
        }
        ColumnType::Boolean if matches!(number, 0 | 1) => Some(ValueRef::Boolean(number == 1)),
        _ => None,
    }
}

/// What [`parse`] reads back.
fn text_of(value: &ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Text(text) | ValueRef::Json(text) => Some(text.to_string()),
        ValueRef::Bytes(bytes) => String::from_utf8(bytes.to_vec()).ok(),
        // Messages show the other types in full.
        other => Some(other.to_string()),
    }
}

fn parse(text: &str, to: ColumnType) -> Option<ValueRef<'static>> {
    match to {
        ColumnType::Integer | ColumnType::Unsigned => {
            from_whole(text.parse::<Decimal>().ok()?.to_whole()?, to)
        }
        ColumnType::Float => parse_float(text).map(ValueRef::Float),
        ColumnType::Text => Some(ValueRef::Text(text.to_owned().into())),
        ColumnType::Bytes => Some(ValueRef::Bytes(text.as_bytes().to_vec().into())),
        ColumnType::Boolean => [("false", "0"), ("true", "1")]
            .iter()
            .position(|(word, digit)| text.eq_ignore_ascii_case(word) || text == *digit)
            .map(|truth| ValueRef::Boolean(truth == 1)),
        ColumnType::Timestamp => text.parse().ok().map(ValueRef::Timestamp),
        ColumnType::Uuid => uuid::parse(text).ok().map(ValueRef::Uuid),
        ColumnType::Decimal => text.parse().ok().map(ValueRef::Decimal),
        ColumnType::Date => text.parse().ok().and_then(Date::starting_at).map(ValueRef::Date),
        ColumnType::Json => json::normalize(text.to_owned().into()).ok().map(ValueRef::Json),
    }
}

/// Refuses text with digits that the float does not have.
fn parse_float(text: &str) -> Option<f64> {
    fn digits(text: &str) -> String {
        let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
        mantissa.trim_matches(['+', '-', '0', '.']).matches(char::is_numeric).collect()
    }
    let (number, given) = (text.parse::<f64>().ok()?, digits(text));
    // No float has more digits than this, and formatting takes no precision past 65,535.
    let precision = given.len().clamp(1, 800) - 1;
    let prints = [format!("{number:e}"), format!("{number:.precision$e}")];
    prints.iter().any(|printed| digits(printed) == given).then_some(number)
}

/// A decimal becomes a string, as it does in a row, since readers of JSON round long numbers.
fn to_json(value: &ValueRef<'_>) -> Option<ValueRef<'static>> {
    use ValueRef::*;
    let text = match value {
        Integer(_) | Unsigned(_) | Boolean(_) => text_of(value)?,
        Float(number) if number.is_finite() => text_of(value)?,
        Decimal(_) | Uuid(_) | Date(_) | Timestamp(_) => json::string(&text_of(value)?),
        _ => return None,
    };
    Some(Json(text.into()))
}

fn from_json(text: &str, to: ColumnType) -> Option<ValueRef<'static>> {
    match text.bytes().next()? {
        b'n' => Some(ValueRef::Null),
        _ if to == ColumnType::Bytes => None,
        b'[' | b'{' => None,
        b'"' => parse(&serde_json::from_str::<String>(text).ok()?, to),
        _ if to == ColumnType::Uuid => None,
        _ => parse(text, to),
    }
}

#[cfg(test)]
mod tests {
    use super::ColumnType::*;
    use super::*;
    use crate::ErrorKind;

    const ID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

    fn value(kind: ColumnType, text: &str) -> ValueRef<'static> {
        parse(text, kind).unwrap()
    }

    #[test]
    fn these_convert_both_ways() {
        let pairs = [
            (Integer, "-5", Float, "-5.0"),
            (Integer, "5", Unsigned, "5"),
            (Integer, "1", Boolean, "true"),
            (Unsigned, "18446744073709551615", Decimal, "18446744073709551615"),
            (Unsigned, "9223372036854775808", Float, "9.223372036854776e18"),
            (Float, "0.1", Decimal, "0.1"),
            (Float, "NaN", Text, "NaN"),
            (Float, "1e300", Json, "1e300"),
            (Decimal, "10.00", Text, "10.00"),
            (Decimal, "10.00", Json, "\"10.00\""),
            (Date, "1969-12-31", Timestamp, "1969-12-31T00:00:00Z"),
            (Uuid, ID, Text, ID),
            (Bytes, "é", Text, "é"),
            (Bytes, "0123456789abcdef", Uuid, "30313233-3435-3637-3839-616263646566"),
            (Json, "{\"a\":[1]}", Text, "{\"a\":[1]}"),
            (Boolean, "false", Json, "false"),
        ];
        for (a, a_text, b, b_text) in pairs {
            for (from, given, to, expected) in [(a, a_text, b, b_text), (b, b_text, a, a_text)] {
                let cast = value(from, given).cast(to).unwrap();
                assert_eq!((cast.column_type(), &*text_of(&cast).unwrap()), (Some(to), expected));
            }
        }
        assert_eq!(value(Bytes, ID).cast(Uuid).unwrap(), value(Uuid, ID));
        assert_eq!(value(Json, "null").cast(Date).unwrap(), ValueRef::Null);
    }

    #[test]
    fn a_loss_is_refused_and_shows_the_value() {
        let losses = [
            (Integer, "-1", Unsigned),
            (Integer, "2", Boolean),
            (Integer, "9007199254740993", Float),
            (Unsigned, "9223372036854775808", Integer),
            (Float, "0.5", Integer),
            (Float, "1e300", Unsigned),
            (Float, "1e300", Decimal),
            (Float, "inf", Json),
            (Decimal, "0.12345678901234567891", Float),
            (Decimal, "1.5", Integer),
            (Text, "9007199254740993", Float),
            (Text, "1e999", Float),
            (Text, "1e-999", Float),
            (Text, "plain", Json),
            (Timestamp, "2026-01-31T00:00:01Z", Date),
            (Bytes, "short", Uuid),
            (Json, "[1]", Integer),
        ];
        for (from, given, to) in losses {
            let error = value(from, given).cast(to).unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(given));
        }
        assert!(ValueRef::Bytes(vec![0xff].into()).cast(Text).is_err());
    }

    #[test]
    fn two_types_can_be_cast_exactly_if_some_value_converts() {
        let texts = ["1", "2026-01-31", ID, "\"2026-01-31\"", &json::string(ID)];
        for &from in ColumnType::ALL {
            for &to in ColumnType::ALL {
                let mut values = texts.iter().filter_map(|text| parse(text, from));
                let converts = values.any(|value| value.cast(to).is_ok());
                assert_eq!(from.can_cast_to(to), converts, "{from} to {to}");
            }
        }
    }
}
