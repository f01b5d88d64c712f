//! The elements of a struct, map, tuple or list: each is a field, or together they are one.

use std::borrow::Cow;

use serde::ser::{self, Serialize};

use super::byte_list::{is_json, is_u8};
use super::{Level, Serializer, Sink, blame, put_json};
use crate::catalog::Timestamp;
use crate::catalog::value::ValueRef;
use crate::{Error, Result};

const NOT_BYTES: &str = "a list of anything but bytes (`u8`)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Each element is a field.
    Fields,
    /// The elements are the bytes of one field, as in a `Vec<u8>`.
    Bytes,
    /// The elements are the whole value's, and all `u8` so far. A tuple may yet go on with another type.
    ByteList,
    /// The elements are seconds and nanoseconds.
    SystemTime,
}

pub(super) struct Compound<'a, S> {
    outer: Serializer<'a, S>,
    kind: Kind,
    count: usize,
    /// Boxed, so that no call takes this struct's address. A plain row's then stays in registers.
    gathered: Option<Box<Gathered>>,
}

/// The parts of one field, or a map's key.
#[derive(Default)]
struct Gathered {
    bytes: Vec<u8>,
    first_numbers: [i64; 2],
    text: Option<String>,
    /// Whether any integer from 0 to 255 is a byte, and not only a `u8`.
    takes_any_width: bool,
    is_not_bytes: bool,
}

impl Sink for Gathered {
    fn put(&mut self, position: usize, _: Option<&str>, value: Result<ValueRef<'_>>) -> Result<()> {
        let mut byte = None;
        match value {
            Ok(ValueRef::Integer(number)) => {
                if let Some(slot) = self.first_numbers.get_mut(position) {
                    *slot = number;
                }
                byte = u8::try_from(number).ok().filter(|_| self.takes_any_width);
            }
            Ok(ValueRef::Text(text)) => self.text = Some(text.into()),
            _ => {}
        }
        self.is_not_bytes |= byte.is_none();
        self.bytes.extend(byte);
        Ok(())
    }

    #[inline(always)]
    fn put_byte(&mut self, _: usize, byte: u8) -> Result<()> {
        self.bytes.push(byte);
        Ok(())
    }
}

impl<'a, S: Sink> Compound<'a, S> {
    pub(super) fn new(outer: Serializer<'a, S>, kind: Kind) -> Self {
        Self { outer, kind, count: 0, gathered: None }
    }

    #[inline(always)]
    fn gathered(&mut self) -> &mut Gathered {
        self.gathered.get_or_insert_default()
    }

    /// Takes a whole list, and judges it by the type of its elements.
    #[inline(always)]
    pub(super) fn collect<I: Iterator<Item: Serialize>>(mut self, items: I) -> Result<()> {
        if is_u8::<I::Item>() {
            self.expect_byte_list();
        } else if self.kind == Kind::Bytes && is_json::<I::Item>() {
            self.gathered().takes_any_width = true;
        } else if self.kind == Kind::Bytes {
            return Err(self.outer.refuse(NOT_BYTES));
        }
        if self.kind != Kind::Fields {
            self.gathered().bytes.reserve(items.size_hint().0);
        }
        for item in items {
            self.element(None, &item)?;
        }
        self.finish()
    }

    #[inline(always)]
    fn expect_byte_list(&mut self) {
        if self.kind == Kind::Fields && self.outer.sink.takes_byte_list() {
            self.kind = Kind::ByteList;
        }
    }

    #[inline(always)]
    fn element<T: Serialize + ?Sized>(&mut self, name: Option<&str>, value: &T) -> Result<()> {
        let position = self.count;
        self.count += 1;
        if self.kind == Kind::ByteList && !is_u8::<T>() {
            // It is a tuple of fields after all.
            self.kind = Kind::Fields;
            put_as_fields(self.gathered.take().unwrap_or_default().bytes, self.outer.sink)?;
        }
        if self.kind == Kind::Fields {
            return self.field(position, name, value);
        }
        let sink = self.gathered();
        value.serialize(Serializer { sink, position, name: None, level: Level::Element })
    }

    #[inline(always)]
    fn field<T: Serialize + ?Sized>(
        &mut self,
        position: usize,
        name: Option<&str>,
        value: &T,
    ) -> Result<()> {
        let sink = &mut *self.outer.sink;
        if sink.takes_json(position, name) {
            return put_json(sink, position, name, value);
        }
        match value.serialize(Serializer { sink, position, name, level: Level::Field }) {
            Ok(()) => Ok(()),
            Err(error) => Err(blame(self.outer.sink, position, name, error)),
        }
    }

    #[inline(always)]
    fn finish(self) -> Result<()> {
        match self.kind {
            Kind::Fields => Ok(()),
            kind => put_gathered(self.outer, kind, *self.gathered.unwrap_or_default()),
        }
    }
}

#[cold]
fn put_as_fields(bytes: Vec<u8>, sink: &mut impl Sink) -> Result<()> {
    bytes.into_iter().enumerate().try_for_each(|(position, byte)| sink.put_byte(position, byte))
}

fn put_gathered(outer: Serializer<'_, impl Sink>, kind: Kind, gathered: Gathered) -> Result<()> {
    let [seconds, nanos] = gathered.first_numbers;
    match kind {
        Kind::Fields => Ok(()),
        Kind::Bytes if gathered.is_not_bytes => Err(outer.refuse(NOT_BYTES)),
        Kind::Bytes => outer.put(ValueRef::Bytes(Cow::Owned(gathered.bytes))),
        Kind::ByteList => outer.sink.put_byte_list(gathered.bytes),
        Kind::SystemTime => match Timestamp::new(seconds, nanos as u32) {
            Some(instant) => outer.put(ValueRef::Timestamp(instant)),
            None => Err(outer.refuse("a time after the year 9999")),
        },
    }
}

macro_rules! lists {
    ($($name:ident),*) => {$(
        impl<S: Sink> ser::$name for Compound<'_, S> {
            type Ok = ();
            type Error = Error;

            #[inline(always)]
            fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                if is_u8::<T>() && self.count == 0 {
                    self.expect_byte_list();
                }
                self.element(None, value)
            }

            #[inline(always)]
            fn end(mut self) -> Result<()> {
                // An empty array does not show its type. As bytes, it cannot match every row.
                if self.count == 0 {
                    self.expect_byte_list();
                }
                self.finish()
            }
        }
    )*};
}

lists!(SerializeSeq, SerializeTuple);

impl<S: Sink> ser::SerializeTupleStruct for Compound<'_, S> {
    type Ok = ();
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.element(None, value)
    }

    fn end(self) -> Result<()> {
        self.finish()
    }
}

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
            sink: self.gathered(),
            position: 0,
            name: None,
            level: Level::Field,
        })
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let name = self
            .gathered()
            .text
            .take()
            .ok_or_else(|| Error::invalid("a row's map keys must be column names"))?;
        self.element(Some(&name), value)
    }

    fn end(self) -> Result<()> {
        self.finish()
    }
}
