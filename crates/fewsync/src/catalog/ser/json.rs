//! Turns a serde value into the text of a JSON column.
//!
//! serde_json does the writing. A wrapper around it stops at what would not read back: serde_json
//! writes NaN as null, and nests deeper than it reads.

use std::cell::Cell;

use serde::ser::{self, Serialize, Serializer};

use crate::Error;
use crate::catalog::json::too_deep;
use crate::catalog::value::ValueRef;
use crate::limits::MAX_JSON_DEPTH;

/// `None` is null, and any other value is JSON.
#[inline(never)]
pub(crate) fn to_json<T: Serialize + ?Sized>(value: &T) -> crate::Result<ValueRef<'static>> {
    let seen = Seen::default();
    match serde_json::to_string(&Checked { inner: value, depth: 0, seen: &seen }) {
        Ok(text) if seen.none.get() && text == "null" => Ok(ValueRef::Null),
        Ok(text) => Ok(ValueRef::Json(text.into())),
        Err(_) if seen.too_deep.get() => Err(too_deep()),
        Err(error) => Err(Error::invalid(format!("it cannot be stored as JSON: {error}"))),
    }
}

#[derive(Default)]
struct Seen {
    none: Cell<bool>,
    too_deep: Cell<bool>,
}

/// Wraps a value, the serializer that it is given, or the state of a list or map.
struct Checked<'a, T> {
    inner: T,
    depth: usize,
    seen: &'a Seen,
}

impl<'a, T> Checked<'a, T> {
    fn wrap<U>(&self, inner: U) -> Checked<'a, U> {
        Checked { inner, depth: self.depth, seen: self.seen }
    }
}

impl<S: Serializer> Checked<'_, S> {
    /// Goes one level down. It keeps a deep value from overflowing the stack.
    fn descend(self) -> Result<Self, S::Error> {
        if self.depth == MAX_JSON_DEPTH {
            self.seen.too_deep.set(true);
            return Err(ser::Error::custom("too deep"));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<T: Serialize + ?Sized> Serialize for Checked<'_, &T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.wrap(serializer))
    }
}

type Name = &'static str;

macro_rules! scalars {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($argument),*)
        }
    )*};
}

macro_rules! floats {
    ($($method:ident($type:ty);)*) => {$(
        fn $method(self, number: $type) -> Result<S::Ok, S::Error> {
            match number.is_finite() {
                true => self.inner.$method(number),
                false => Err(ser::Error::custom(format_args!("JSON has no number {number}"))),
            }
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($argument:ident: $type:ty),*) -> $state:ident;)*) => {$(
        type $state = Checked<'a, S::$state>;

        fn $method(self, $($argument: $type),*) -> Result<Self::$state, S::Error> {
            let Checked { inner, depth, seen } = self.descend()?;
            Ok(Checked { inner: inner.$method($($argument),*)?, depth, seen })
        }
    )*};
}

impl<'a, S: Serializer> Serializer for Checked<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    scalars! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    floats! {
        serialize_f32(f32);
        serialize_f64(f64);
    }

    compounds! {
        serialize_seq(len: Option<usize>) -> SerializeSeq;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize) -> SerializeTupleVariant;
        serialize_map(len: Option<usize>) -> SerializeMap;
        serialize_struct(name: Name, len: usize) -> SerializeStruct;
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize) -> SerializeStructVariant;
    }

    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.seen.none.set(true);
        self.inner.serialize_none()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let value = self.wrap(value);
        self.inner.serialize_some(&value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let below = self.descend()?;
        let value = below.wrap(value);
        below.inner.serialize_newtype_variant(name, index, variant, &value)
    }
}

macro_rules! states {
    ($($state:ident: $($method:ident($($name:ident)?)),*;)*) => {$(
        impl<S: ser::$state> ser::$state for Checked<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: Name,)?
                value: &T,
            ) -> Result<(), S::Error> {
                let value = self.wrap(value);
                self.inner.$method($($name,)? &value)
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

states! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
