//! Column types, and values whose type is known only at run time.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use fewsync_disk::UnknownName;
use serde::{Serialize, Serializer};

use super::{Date, Decimal, Timestamp, json, uuid};
use crate::{Error, Result};

/// What a column holds. Each type but JSON can be part of a key or an index, where null comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColumnType {
    /// A signed 64-bit integer.
    Integer,
    /// A 64-bit float. In a key `-0.0` becomes `0.0`, and all NaNs are one value that comes last.
    Float,
    /// UTF-8, ordered by code point.
    Text,
    /// Any bytes.
    Bytes,
    /// False comes before true.
    Boolean,
    /// A [`Timestamp`].
    Timestamp,
    /// A UUID, ordered by its 16 bytes.
    Uuid,
    /// A [`Decimal`], ordered by value. In a key it drops the zeros that end its fraction.
    Decimal,
    /// An unsigned 64-bit integer.
    Unsigned,
    /// A [`Date`].
    Date,
    /// Any value that serde can write as JSON, such as a struct, a list or an enum with data.
    Json,
}

impl ColumnType {
    /// Every type. A type's place in this list is its code in a stored schema.
    pub const ALL: &[Self] = &[
        Self::Integer,
        Self::Float,
        Self::Text,
        Self::Bytes,
        Self::Boolean,
        Self::Timestamp,
        Self::Uuid,
        Self::Decimal,
        Self::Unsigned,
        Self::Date,
        Self::Json,
    ];

    /// Whether its values have an order, which a key, an index and a comparison need.
    pub(crate) fn is_ordered(self) -> bool {
        self != Self::Json
    }

    /// Whether an index entry will do in place of the row's own field. A decimal there lacks its scale.
    pub(crate) fn keeps_form_in_key(self) -> bool {
        self != Self::Decimal
    }

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Integer => "integer",
            Self::Float => "float",
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::Boolean => "boolean",
            Self::Timestamp => "timestamp",
            Self::Uuid => "uuid",
            Self::Decimal => "decimal",
            Self::Unsigned => "unsigned",
            Self::Date => "date",
            Self::Json => "json",
        }
    }

    /// Whether a bare list of `u8` is one value of this type, and not a number for each column.
    #[inline(always)]
    pub(crate) fn takes_bytes(self) -> bool {
        matches!(self, Self::Bytes | Self::Uuid)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ColumnType {
    type Err = UnknownName;

    fn from_str(text: &str) -> std::result::Result<Self, UnknownName> {
        UnknownName::pick("type", text, Self::ALL, Self::name)
    }
}

/// One value of any column. A slice of them is a row, in the order of the columns.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// See [`ColumnType::Integer`].
    Integer(i64),
    /// See [`ColumnType::Float`].
    Float(f64),
    /// See [`ColumnType::Text`].
    Text(String),
    /// See [`ColumnType::Bytes`].
    Bytes(Vec<u8>),
    /// See [`ColumnType::Boolean`].
    Boolean(bool),
    /// See [`ColumnType::Timestamp`].
    Timestamp(Timestamp),
    /// See [`ColumnType::Uuid`].
    Uuid([u8; 16]),
    /// See [`ColumnType::Decimal`].
    Decimal(Decimal),
    /// See [`ColumnType::Unsigned`].
    Unsigned(u64),
    /// See [`ColumnType::Date`].
    Date(Date),
    /// The text of a JSON value, which is checked when it is stored. See [`ColumnType::Json`].
    Json(String),
}

macro_rules! value_from {
    ($($variant:ident: $($source:ty),*;)*) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

value_from! {
    Integer: i64, i32, u32;
    Float: f64;
    Text: String, &str;
    Bytes: Vec<u8>, &[u8];
    Boolean: bool;
    Timestamp: Timestamp;
    Decimal: Decimal;
    Unsigned: u64;
    Date: Date;
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Integer(number) => serializer.serialize_i64(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Self::Boolean(truth) => serializer.serialize_bool(*truth),
            Self::Timestamp(instant) => instant.serialize(serializer),
            Self::Uuid(bytes) => serializer.serialize_str(&uuid::hyphenated(bytes)),
            Self::Decimal(number) => number.serialize(serializer),
            Self::Unsigned(number) => serializer.serialize_u64(*number),
            Self::Date(date) => date.serialize(serializer),
            Self::Json(text) => json::serialize(text, serializer),
        }
    }
}

/// A value that may borrow its text or bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ValueRef<'a> {
    Null,
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Boolean(bool),
    Timestamp(Timestamp),
    Uuid([u8; 16]),
    Decimal(Decimal),
    Unsigned(u64),
    Date(Date),
    Json(Cow<'a, str>),
}

// Every field that is written or read passes through one of these.
const _: () = assert!(size_of::<ValueRef<'_>>() <= 32 && size_of::<Value>() <= 32);

impl ValueRef<'_> {
    pub(crate) fn into_owned(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Integer(number),
            Self::Float(number) => Value::Float(number),
            Self::Text(text) => Value::Text(text.into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into()),
            Self::Boolean(truth) => Value::Boolean(truth),
            Self::Timestamp(instant) => Value::Timestamp(instant),
            Self::Uuid(bytes) => Value::Uuid(bytes),
            Self::Decimal(number) => Value::Decimal(number),
            Self::Unsigned(number) => Value::Unsigned(number),
            Self::Date(date) => Value::Date(date),
            Self::Json(text) => Value::Json(text.into()),
        }
    }

    /// `number` in the first type that holds it, of integer, unsigned and decimal.
    #[inline]
    pub(crate) fn whole(number: i128) -> Option<Self> {
        let narrow = number.try_into().map(Self::Integer).or(number.try_into().map(Self::Unsigned));
        narrow.ok().or_else(|| Decimal::new(number, 0).map(Self::Decimal))
    }

    /// Null has none.
    #[inline(always)]
    pub(crate) fn column_type(&self) -> Option<ColumnType> {
        Some(match self {
            Self::Null => return None,
            Self::Integer(_) => ColumnType::Integer,
            Self::Float(_) => ColumnType::Float,
            Self::Text(_) => ColumnType::Text,
            Self::Bytes(_) => ColumnType::Bytes,
            Self::Boolean(_) => ColumnType::Boolean,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::Uuid(_) => ColumnType::Uuid,
            Self::Decimal(_) => ColumnType::Decimal,
            Self::Unsigned(_) => ColumnType::Unsigned,
            Self::Date(_) => ColumnType::Date,
            Self::Json(_) => ColumnType::Json,
        })
    }

    /// Whether a column of type `wanted` holds it as it is. JSON text has to be checked first.
    #[inline(always)]
    pub(crate) fn fits(&self, wanted: ColumnType) -> bool {
        self.column_type().is_none_or(|own| own == wanted && own != ColumnType::Json)
    }

    /// The same value in a column of type `wanted`, if nothing is lost.
    #[inline(always)]
    pub(crate) fn convert(self, wanted: ColumnType) -> Result<Self> {
        if self.fits(wanted) { Ok(self) } else { self.coerce(wanted) }
    }

    #[inline(never)]
    fn coerce(self, wanted: ColumnType) -> Result<Self> {
        use ColumnType as Type;
        match (self, wanted) {
            (Self::Integer(number), Type::Float) if number as f64 as i128 == i128::from(number) => {
                Ok(Self::Float(number as f64))
            }
            (Self::Text(text), Type::Timestamp) => text.parse().map(Self::Timestamp),
            (Self::Text(text), Type::Bytes) => {
                Ok(Self::Bytes(text.into_owned().into_bytes().into()))
            }
            (Self::Text(text), Type::Uuid) => uuid::parse(&text).map(Self::Uuid),
            (Self::Bytes(bytes), Type::Uuid) if let Ok(bytes) = bytes[..].try_into() => {
                Ok(Self::Uuid(bytes))
            }
            (Self::Text(text), Type::Decimal) => text.parse().map(Self::Decimal),
            (Self::Float(number), Type::Decimal) => Decimal::from_float(number).map(Self::Decimal),
            (whole @ (Self::Integer(_) | Self::Unsigned(_)), Type::Decimal) => whole.cast(wanted),
            (Self::Integer(number @ 0..), Type::Unsigned) => Ok(Self::Unsigned(number as u64)),
            (Self::Unsigned(number), Type::Integer | Type::Float)
                if let Ok(number) = number.try_into() =>
            {
                Self::Integer(number).convert(wanted)
            }
            (Self::Text(text), Type::Date) => text.parse().map(Self::Date),
            (Self::Date(date), Type::Timestamp) => Ok(Self::Timestamp(date.start())),
            (Self::Json(text), Type::Json) => json::normalize(text).map(Self::Json),
            (Self::Text(text), Type::Json) => Ok(Self::Json(json::string(&text).into())),
            (
                scalar @ (Self::Integer(_) | Self::Unsigned(_) | Self::Float(_) | Self::Boolean(_)),
                Type::Json,
            ) => scalar.cast(wanted),
            (Self::Unsigned(number), Type::Integer) => Err(Error::invalid(format!(
                "an integer that does not fit 64 signed bits, such as {number}, needs the type unsigned"
            ))),
            (other, _) => Err(Error::invalid(format!("{other} does not fit the type {wanted}"))),
        }
    }
}

/// For messages: quoted, escaped and cut short.
impl fmt::Display for ValueRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => f.write_str(&quoted(text)),
            Self::Bytes(bytes) if bytes.len() > SHOWN => {
                write!(f, "a string of {} bytes", bytes.len())
            }
            Self::Bytes(bytes) => write!(f, "b\"{}\"", bytes.escape_ascii()),
            Self::Boolean(truth) => truth.fmt(f),
            Self::Timestamp(instant) => instant.fmt(f),
            Self::Uuid(bytes) => f.write_str(&uuid::hyphenated(bytes)),
            Self::Decimal(number) => number.fmt(f),
            Self::Unsigned(number) => number.fmt(f),
            Self::Date(date) => date.fmt(f),
            Self::Json(text) => write!(f, "the JSON {}", quoted(text)),
        }
    }
}

const SHOWN: usize = 60;

pub(crate) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(SHOWN)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

impl<'a> From<&'a Value> for ValueRef<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Integer(number) => Self::Integer(*number),
            Value::Float(number) => Self::Float(*number),
            Value::Text(text) => Self::Text(text.into()),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
            Value::Boolean(truth) => Self::Boolean(*truth),
            Value::Timestamp(instant) => Self::Timestamp(*instant),
            Value::Uuid(bytes) => Self::Uuid(*bytes),
            Value::Decimal(number) => Self::Decimal(*number),
            Value::Unsigned(number) => Self::Unsigned(*number),
            Value::Date(date) => Self::Date(*date),
            Value::Json(text) => Self::Json(text.into()),
        }
    }
}
