//! Turns a serde value into fields: a struct or map by name, a tuple or sequence by position, and
//! anything else as a single field.

use std::borrow::Cow;

use serde::ser::{self, Impossible, Serialize};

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
}

pub(crate) fn serialize(value: &(impl Serialize + ?Sized), sink: &mut impl Sink) -> Result<()> {
    value.serialize(Serializer { sink, position: 0, name: None, level: Level::Row })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Row,
    Field,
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
        self.sink.put(self.position, self.name, Err(error.clone())).err().unwrap_or(error)
    }

    fn put_wide(self, number: impl TryInto<i64>) -> Result<()> {
        match number.try_into() {
            Ok(number) => self.put(ValueRef::Integer(number)),
            Err(_) => Err(self.refuse("an integer that does not fit 64 signed bits")),
        }
    }

    fn compound(self, kind: Kind) -> Compound<'a, S> {
        Compound { outer: self, kind, count: 0, gathered: Gathered::default() }
    }

    fn fields(self, what: &str) -> Result<Compound<'a, S>> {
        if self.level == Level::Row {
            Ok(self.compound(Kind::Fields))
        } else {
            Err(self.refuse(what))
        }
    }

    fn sequence(self) -> Result<Compound<'a, S>> {
        let kind = if self.level == Level::Row { Kind::Fields } else { Kind::Bytes };
        Ok(self.compound(kind))
    }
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
        serialize_u8(u8) => Integer;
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

    fn serialize_u64(self, number: u64) -> Result<()> {
        self.put_wide(number)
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
        value.serialize(self)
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

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        let level = if name == timestamp::SERDE_NAME { Level::Instant } else { self.level };
        value.serialize(Self { level, ..self })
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

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a, S>> {
        self.sequence()
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a, S>> {
        self.sequence()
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Each element is a field.
    Fields,
    /// The elements are the bytes of one field, as in a `Vec<u8>`.
    Bytes,
    /// The elements are seconds and nanoseconds.
    SystemTime,
}

struct Compound<'a, S> {
    outer: Serializer<'a, S>,
    kind: Kind,
    count: usize,
    gathered: Gathered,
}

/// The parts of one field, or a map's key.
#[derive(Default)]
struct Gathered {
    bytes: Vec<u8>,
    first_numbers: [i64; 2],
    text: Option<String>,
    is_not_bytes: bool,
}

impl Sink for Gathered {
    fn put(&mut self, position: usize, _: Option<&str>, value: Result<ValueRef<'_>>) -> Result<()> {
        let mut byte = None;
        match value {
            Ok(ValueRef::Integer(number)) => {
                self.first_numbers
                    .iter_mut()
                    .skip(position)
                    .take(1)
                    .for_each(|slot| *slot = number);
                byte = u8::try_from(number).ok();
            }
            Ok(ValueRef::Text(text)) => self.text = Some(text.into()),
            _ => {}
        }
        self.is_not_bytes |= byte.is_none();
        self.bytes.extend(byte);
        Ok(())
    }
}

impl<S: Sink> Compound<'_, S> {
    #[inline(always)]
    fn element<T: Serialize + ?Sized>(&mut self, name: Option<&str>, value: &T) -> Result<()> {
        let (position, level) = (self.count, Level::Field);
        self.count += 1;
        if self.kind == Kind::Fields {
            return value.serialize(Serializer { sink: self.outer.sink, position, name, level });
        }
        self.gather(position, name, value)
    }

    #[inline(never)]
    fn gather<T: Serialize + ?Sized>(
        &mut self,
        position: usize,
        name: Option<&str>,
        value: &T,
    ) -> Result<()> {
        let level = Level::Field;
        let gathered =
            value.serialize(Serializer { sink: &mut self.gathered, position, name, level });
        self.gathered.is_not_bytes |= gathered.is_err();
        Ok(())
    }

    #[inline(always)]
    fn finish(self) -> Result<()> {
        if self.kind == Kind::Fields { Ok(()) } else { self.put_gathered() }
    }

    fn put_gathered(self) -> Result<()> {
        let [seconds, nanos] = self.gathered.first_numbers;
        match self.kind {
            Kind::Fields => Ok(()),
            Kind::Bytes if self.gathered.is_not_bytes => {
                Err(self.outer.refuse("a list of anything but bytes"))
            }
            Kind::Bytes => self.outer.put(ValueRef::Bytes(Cow::Owned(self.gathered.bytes))),
            Kind::SystemTime => match Timestamp::new(seconds, nanos as u32) {
                Some(instant) => self.outer.put(ValueRef::Timestamp(instant)),
                None => Err(self.outer.refuse("a time after the year 9999")),
            },
        }
    }
}

macro_rules! positional {
    ($($name:ident::$method:ident),*) => {$(
        impl<S: Sink> ser::$name for Compound<'_, S> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.element(None, value)
            }

            fn end(self) -> Result<()> {
                self.finish()
            }
        }
    )*};
}

positional!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
);

impl<S: Sink> ser::SerializeStruct for Compound<'_, S> {
    type Ok = ();
    type Error = Error;

    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        let is_in_place =
            self.kind == Kind::Fields && self.outer.sink.is_in_place(self.count, name);
        self.element((!is_in_place).then_some(name), value)
    }

    fn end(self) -> Result<()> {
        self.finish()
    }
}

impl<S: Sink> ser::SerializeMap for Compound<'_, S> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        key.serialize(Serializer {
            sink: &mut self.gathered,
            position: 0,
            name: None,
            level: Level::Field,
        })
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let name = self
            .gathered
            .text
            .take()
            .ok_or_else(|| Error::invalid("a row's map keys must be column names"))?;
        self.element(Some(&name), value)
    }

    fn end(self) -> Result<()> {
        self.finish()
    }
}
