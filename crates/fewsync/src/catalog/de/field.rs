//! Gives one value to a serde type, as its column holds it.

use std::borrow::Cow;

use serde::de::value::{CowStrDeserializer, SeqDeserializer, U8Deserializer};
use serde::de::{self, DeserializeSeed, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::de::StrRead;

use crate::catalog::timestamp;
use crate::catalog::value::ValueRef;
use crate::{Error, Result};

/// The bytes that are still to come. It is quicker than serde's `SeqDeserializer`.
struct ByteList<'a>(&'a [u8]);

impl<'de> de::SeqAccess<'de> for ByteList<'_> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(&byte) = self.0.split_off_first() else { return Ok(None) };
        seed.deserialize(U8Deserializer::new(byte)).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

pub(super) struct FieldDeserializer<'de>(pub(super) ValueRef<'de>);

/// `deserialize_any` would take these from a decimal as text, and from JSON through a float.
macro_rules! wide_integers {
    ($($method:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.0 {
                ValueRef::Decimal(number) if let Some(whole) = number.to_whole() => {
                    visitor.visit_i128(whole)
                }
                ValueRef::Json(text) => read_json(text, |json| json.$method(visitor)),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for FieldDeserializer<'de> {
    type Error = Error;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            ValueRef::Null => visitor.visit_unit(),
            ValueRef::Integer(number) => visitor.visit_i64(number),
            ValueRef::Float(number) => visitor.visit_f64(number),
            ValueRef::Text(Cow::Borrowed(text)) => visitor.visit_borrowed_str(text),
            ValueRef::Text(Cow::Owned(text)) => visitor.visit_string(text),
            ValueRef::Bytes(Cow::Borrowed(bytes)) => visitor.visit_borrowed_bytes(bytes),
            ValueRef::Bytes(Cow::Owned(bytes)) => visitor.visit_byte_buf(bytes),
            ValueRef::Boolean(truth) => visitor.visit_bool(truth),
            ValueRef::Timestamp(instant) => visitor.visit_string(instant.to_string()),
            ValueRef::Unsigned(number) => visitor.visit_u64(number),
            ValueRef::Json(text) => read_json(text, |json| json.deserialize_any(visitor)),
            ValueRef::Uuid(bytes) => visit_text(ValueRef::Uuid(bytes), visitor),
            ValueRef::Decimal(number) => visit_text(ValueRef::Decimal(number), visitor),
            ValueRef::Date(date) => visit_text(ValueRef::Date(date), visitor),
        }
    }

    wide_integers!(deserialize_i128, deserialize_u128);

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            // By way of an `f64`, the text would be rounded twice.
            ValueRef::Json(text) => read_json(text, |json| json.deserialize_f32(visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            ValueRef::Uuid(bytes) => visitor.visit_bytes(&bytes),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if matches!(self.0, ValueRef::Null) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        match self.0 {
            ValueRef::Timestamp(instant) if name == timestamp::SERDE_NAME => {
                visitor.visit_i128(instant.total_nanos())
            }
            // serde_json's `RawValue` asks for the text by a name of this kind.
            ValueRef::Json(text) if name.starts_with("$serde_json") => {
                read_json(text, |json| json.deserialize_newtype_struct(name, visitor))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.0 {
            ValueRef::Bytes(bytes) => visit_byte_list(bytes, visitor),
            ValueRef::Uuid(bytes) => visit_byte_list(bytes, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.0 {
            ValueRef::Timestamp(instant) if name == "SystemTime" => {
                SeqDeserializer::new([instant.seconds(), instant.nanos().into()].into_iter())
                    .deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.0 {
            ValueRef::Json(text) => {
                read_json(text, |json| json.deserialize_enum(name, variants, visitor))
            }
            ValueRef::Text(variant) => visitor.visit_enum(CowStrDeserializer::new(variant)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f64 char str string
        unit unit_struct tuple_struct map identifier
    }
}

/// For a UUID, a decimal or a date. It is out of line, because `deserialize_any` is copied into the
/// reading of every field.
#[inline(never)]
fn visit_text<'de, V: Visitor<'de>>(value: ValueRef<'_>, visitor: V) -> Result<V::Value> {
    visitor.visit_string(value.to_string())
}

#[inline]
fn visit_byte_list<'de, V: Visitor<'de>>(bytes: &[u8], visitor: V) -> Result<V::Value> {
    let mut rest = ByteList(bytes);
    let list = visitor.visit_seq(&mut rest)?;
    match rest.0 {
        [] => Ok(list),
        _ => Err(de::Error::invalid_length(bytes.len(), &"fewer bytes")),
    }
}

#[inline(never)]
fn read_json<'de, T>(
    text: Cow<'de, str>,
    read: impl FnOnce(&mut serde_json::Deserializer<StrRead<'de>>) -> serde_json::Result<T>,
) -> Result<T> {
    // Only a field that holds a zero byte is ever copied, and JSON has none.
    let Cow::Borrowed(text) = text else { return Err(Error::invalid("it is not JSON")) };
    let mut json = serde_json::Deserializer::from_str(text);
    read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(de::Error::custom)
}
