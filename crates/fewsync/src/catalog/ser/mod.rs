//! Turns a serde value into fields: a struct or map by name, a tuple or sequence by position, and
//! anything else as a single field. So is a list of `u8`, if the sink wants it so.

mod byte_list;
mod compound;
mod json;
mod single;

use std::borrow::Cow;

use serde::ser::{self, Impossible, Serialize};

use self::compound::{Compound, Kind};
pub(crate) use self::json::to_json;
use super::value::ValueRef;
use super::{Timestamp, timestamp};
use crate::{Error, Result};

pub(crate) trait Sink {
    /// Whether a struct's field may as well be given by position alone.
    fn is_in_place(&mut self, _position: usize, _name: &'static str) -> bool {
        false
    }

    /// Takes the field at `position`, or the error that came of serializing it.
    fn put(
        &mut self,
        position: usize,
        name: Option<&str>,
        value: Result<ValueRef<'_>>,
    ) -> Result<()>;

    /// Whether a field is for a JSON column. It then comes as JSON text, whatever its type.
    #[inline(always)]
    fn takes_json(&mut self, _position: usize, _name: Option<&str>) -> bool {
        false
    }

    /// Takes a `u8` that is directly in a list.
    fn put_byte(&mut self, position: usize, byte: u8) -> Result<()> {
        self.put(position, None, Ok(ValueRef::Integer(byte.into())))
    }

    /// Whether a whole value that is a list of `u8` goes to [`put_byte_list`](Self::put_byte_list).
    /// If not, each number is a field.
    fn takes_byte_list(&self) -> bool {
        false
    }

    fn put_byte_list(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.put(0, None, Ok(ValueRef::Bytes(Cow::Owned(bytes))))
    }
}

pub(crate) fn serialize(value: &(impl Serialize + ?Sized), sink: &mut impl Sink) -> Result<()> {
    value.serialize(Serializer { sink, position: 0, name: None, level: Level::Row })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Row,
    Field,
    /// Directly inside a field's list.
    Element,
    /// Inside a [`Timestamp`].
    Instant,
}

struct Serializer<'a, S> {
    sink: &'a mut S,
    position: usize,
    name: Option<&'a str>,
    level: Level,
}

impl<'a, S: Sink> Serializer<'a, S> {
    #[inline(always)]
    fn put(self, value: ValueRef<'_>) -> Result<()> {
        self.sink.put(self.position, self.name, Ok(value))
    }

    #[cold]
    fn refuse(self, what: &str) -> Error {
        let error = Error::invalid(format!("{what} cannot be stored in a column"));
        blame(self.sink, self.position, self.name, error)
    }

    /// For what an `Option` or a newtype holds, which is no longer a plain element.
    #[inline(always)]
    fn unwrapped(self) -> Self {
        let level = if self.level == Level::Element { Level::Field } else { self.level };
        Self { level, ..self }
    }

    fn put_wide(self, number: impl TryInto<i128>) -> Result<()> {
        match number.try_into().ok().and_then(ValueRef::whole) {
            Some(number) => self.put(number),
            None => Err(self.refuse("an integer of more than 38 digits")),
        }
    }

    fn compound(self, kind: Kind) -> Compound<'a, S> {
        Compound::new(self, kind)
    }

    fn fields(self, what: &str) -> Result<Compound<'a, S>> {
        if self.level == Level::Row {
            Ok(self.compound(Kind::Fields))
        } else {
            Err(self.refuse(what))
        }
    }

    fn sequence(self) -> Compound<'a, S> {
        let kind = if self.level == Level::Row { Kind::Fields } else { Kind::Bytes };
        self.compound(kind)
    }
}

/// Out of line, so that the fields of other columns pay only for a comparison.
#[cold]
#[inline(never)]
fn put_json<T: Serialize + ?Sized>(
    sink: &mut impl Sink,
    position: usize,
    name: Option<&str>,
    value: &T,
) -> Result<()> {
    sink.put(position, name, to_json(value))
}

/// Lets the sink name the column in a field's error, unless it has done so.
#[cold]
fn blame(sink: &mut impl Sink, position: usize, name: Option<&str>, error: Error) -> Error {
    if error.table().is_some() {
        return error;
    }
    sink.put(position, name, Err(error.clone())).err().unwrap_or(error)
}

macro_rules! scalars {
    ($($method:ident($source:ty) => $variant:ident;)*) => {$(
        #[inline(always)]
        fn $method(self, value: $source) -> Result<()> {
            self.put(ValueRef::$variant(value.into()))
        }
    )*};
}

impl<'a, S: Sink> ser::Serializer for Serializer<'a, S> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a, S>;
    type SerializeTuple = Compound<'a, S>;
    type SerializeTupleStruct = Compound<'a, S>;
    type SerializeMap = Compound<'a, S>;
    type SerializeStruct = Compound<'a, S>;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeStructVariant = Impossible<(), Error>;

    scalars! {
        serialize_bool(bool) => Boolean;
        serialize_i8(i8) => Integer;
        serialize_i16(i16) => Integer;
        serialize_i32(i32) => Integer;
        serialize_i64(i64) => Integer;
        serialize_u16(u16) => Integer;
        serialize_u32(u32) => Integer;
        serialize_f32(f32) => Float;
        serialize_f64(f64) => Float;
        serialize_str(&str) => Text;
        serialize_bytes(&[u8]) => Bytes;
    }

    fn is_human_readable(&self) -> bool {
        self.level != Level::Instant
    }

    #[inline(always)]
    fn serialize_u8(self, number: u8) -> Result<()> {
        match self.level {
            Level::Element => self.sink.put_byte(self.position, number),
            _ => self.put(ValueRef::Integer(number.into())),
        }
    }

    fn serialize_u64(self, number: u64) -> Result<()> {
        match number.try_into() {
            Ok(number) => self.put(ValueRef::Integer(number)),
            Err(_) => self.put(ValueRef::Unsigned(number)),
        }
    }

    fn serialize_u128(self, number: u128) -> Result<()> {
        self.put_wide(number)
    }

    fn serialize_i128(self, number: i128) -> Result<()> {
        match (self.level == Level::Instant).then(|| Timestamp::from_total_nanos(number)).flatten()
        {
            Some(instant) => self.put(ValueRef::Timestamp(instant)),
            None => self.put_wide(number),
        }
    }

    fn serialize_char(self, letter: char) -> Result<()> {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_none(self) -> Result<()> {
        self.put(ValueRef::Null)
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(self.unwrapped())
    }

    fn serialize_unit(self) -> Result<()> {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<()> {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<()> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        match name {
            timestamp::SERDE_NAME => value.serialize(Self { level: Level::Instant, ..self }),
            super::json::SERDE_NAME => put_json(self.sink, self.position, self.name, value),
            _ => value.serialize(self.unwrapped()),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: &T,
    ) -> Result<()> {
        Err(self.refuse("an enum variant with data"))
    }

    /// Slices and the standard collections come here, so even an empty one shows its type.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<()> {
        self.sequence().collect(items.into_iter())
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a, S>> {
        Ok(self.sequence())
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a, S>> {
        Ok(self.sequence())
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Compound<'a, S>> {
        self.fields("a nested struct")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a, S>> {
        self.fields("a nested map")
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Compound<'a, S>> {
        if name == "SystemTime" {
            Ok(self.compound(Kind::SystemTime))
        } else {
            self.fields("a nested struct")
        }
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Impossible<(), Error>> {
        Err(self.refuse("an enum variant with data"))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Impossible<(), Error>> {
        Err(self.refuse("an enum variant with data"))
    }
}
