//! The forms in which a stored value may have been written.
//!
//! A column keeps the value and not its form: a `Timestamp` column holds a date, a `SystemTime` and
//! RFC 3339 text alike. The type that reads it takes only its own form, and seldom says which.

use std::borrow::Cow;

use jiff::civil::Time;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::FieldDeserializer;
use crate::Result;
use crate::catalog::uuid;
use crate::catalog::value::ValueRef;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// As the column holds it. A timestamp is RFC 3339 text, and a UUID, decimal or date is text too.
    Stored,
    /// Not there at all, as a field that was skipped.
    Absent,
    /// JSON's null as `None`.
    Null,
    /// A whole float or decimal as an integer.
    Integer,
    /// A decimal as the float whose shortest text it is.
    Float,
    /// Bytes or a UUID as a list of numbers.
    List,
    /// A UUID as bytes.
    Bytes,
    /// A UUID without hyphens.
    Simple,
    /// A UUID in braces.
    Braced,
    /// A UUID after `urn:uuid:`.
    Urn,
    /// Bytes as text.
    Text,
    /// `2026-01-31T08:15:00`
    NoZone,
    /// `2026-01-31`
    Date,
    /// `2026-01-31 08:15:00`
    Spaced,
    /// `2026-01-31 08:15:00.0`, as the `time` crate needs.
    SpacedWithFraction,
    /// A timestamp as the fields of a `SystemTime`.
    SystemTime,
}

impl Form {
    /// The forms that lose nothing of `value`, in the order in which to try them.
    pub(super) fn all(value: &ValueRef<'_>) -> &'static [Self] {
        use Form::*;
        match value {
            ValueRef::Null => &[Stored, Absent],
            ValueRef::Float(number) if is_whole(*number) => &[Stored, Integer],
            ValueRef::Bytes(bytes) if str::from_utf8(bytes).is_ok() => &[Stored, List, Text],
            ValueRef::Bytes(_) => &[Stored, List],
            ValueRef::Timestamp(instant) if instant.civil().time() == Time::midnight() => {
                &[Stored, NoZone, Date, SystemTime, Spaced, SpacedWithFraction]
            }
            ValueRef::Timestamp(_) => &[Stored, NoZone, SystemTime, Spaced, SpacedWithFraction],
            ValueRef::Uuid(_) => &[Stored, List, Bytes, Simple, Braced, Urn],
            ValueRef::Decimal(_) => &[Stored, Integer, Float],
            ValueRef::Json(text) if text == "null" => &[Stored, Null],
            _ => &[Stored],
        }
    }

    /// Whether a struct could take it for its own fields.
    pub(super) fn is_compound(self) -> bool {
        matches!(self, Self::List | Self::SystemTime)
    }

    /// Gives `value` to `seed` in this form.
    pub(super) fn read<'de, T: DeserializeSeed<'de>>(
        self,
        value: &ValueRef<'de>,
        seed: T,
    ) -> Result<T::Value> {
        match (self, value) {
            (Self::List, ValueRef::Bytes(bytes)) => {
                seed.deserialize(Present(SeqDeserializer::new(bytes.iter().copied())))
            }
            (Self::List, ValueRef::Uuid(bytes)) => {
                seed.deserialize(Present(SeqDeserializer::new(bytes.iter().copied())))
            }
            (Self::SystemTime, ValueRef::Timestamp(instant)) => {
                let fields = [
                    ("secs_since_epoch", instant.seconds()),
                    ("nanos_since_epoch", instant.nanos().into()),
                ];
                seed.deserialize(Present(MapDeserializer::new(fields.into_iter())))
            }
            _ => seed.deserialize(FieldDeserializer(self.scalar(value))),
        }
    }

    /// A value that this form cannot hold stays as it is stored.
    fn scalar<'de>(self, value: &ValueRef<'de>) -> ValueRef<'de> {
        let text = match (self, value) {
            (Self::Integer, ValueRef::Float(number)) => return ValueRef::Integer(*number as i64),
            (Self::Integer, ValueRef::Decimal(number))
                if let Some(whole) = number.to_whole().and_then(ValueRef::whole) =>
            {
                return whole;
            }
            (Self::Float, ValueRef::Decimal(number)) if let Some(float) = number.to_float() => {
                return ValueRef::Float(float);
            }
            (Self::Null, _) => return ValueRef::Null,
            (Self::Bytes, ValueRef::Uuid(bytes)) => return ValueRef::Bytes(bytes.to_vec().into()),
            (Self::Simple, ValueRef::Uuid(bytes)) => uuid::simple(bytes),
            (Self::Braced, ValueRef::Uuid(_)) => format!("{{{value}}}"),
            (Self::Urn, ValueRef::Uuid(_)) => format!("urn:uuid:{value}"),
            (Self::Text, ValueRef::Bytes(Cow::Borrowed(bytes))) => {
                return ValueRef::Text(String::from_utf8_lossy(bytes));
            }
            (Self::Text, ValueRef::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
            (Self::NoZone, ValueRef::Timestamp(instant)) => instant.civil().to_string(),
            (Self::Date, ValueRef::Timestamp(instant)) => instant.civil().date().to_string(),
            (Self::Spaced | Self::SpacedWithFraction, ValueRef::Timestamp(instant)) => {
                let pads = self == Self::SpacedWithFraction && instant.nanos() == 0;
                let (civil, padding) = (instant.civil(), if pads { ".0" } else { "" });
                format!("{} {}{padding}", civil.date(), civil.time())
            }
            _ => return value.clone(),
        };
        ValueRef::Text(text.into())
    }
}

/// The cast saturates, so the comparison is in 128 bits.
fn is_whole(number: f64) -> bool {
    number.fract() == 0.0 && i128::from(number as i64) == number as i128
}

/// Lets an `Option` or a newtype hold what one of serde's own deserializers gives.
struct Present<D>(D);

impl<'de, D: Deserializer<'de, Error = crate::Error>> Deserializer<'de> for Present<D> {
    type Error = crate::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
