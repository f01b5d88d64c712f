//! Tells a struct's aliases from its fields.
//!
//! serde lists both in one array. But a derived struct reads each name into an enum with a variant
//! per field, so two names are one field's exactly if they give the same variant.

use std::cell::Cell;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Visitor};
use serde::forward_to_deserialize_any;

/// A name of a field of the struct `T`, if none of that field's names passes `is_column`.
pub(super) fn unmatched_field<'de, T: Deserialize<'de>>(
    is_column: impl Fn(&str) -> bool,
) -> Option<&'static str> {
    let names = Cell::new(&[][..]);
    let field_of = |name| match T::deserialize(Probe { name, names: &names }) {
        Err(Found(field)) => field,
        Ok(_) => None,
    };
    // Any probe shows the names.
    field_of("");
    let (matched, others): (Vec<_>, Vec<_>) = names.get().iter().partition(|name| is_column(name));
    if others.is_empty() {
        return None;
    }
    let fields: Vec<_> = matched.into_iter().filter_map(field_of).collect();
    others.into_iter().find(|name| !field_of(name).is_some_and(|field| fields.contains(&field)))
}

/// Gives a struct one name, and stops it there.
struct Probe<'a> {
    name: &'static str,
    /// Takes the struct's names.
    names: &'a Cell<&'static [&'static str]>,
}

/// Ends a probe, with a number for the field if it came that far.
#[derive(Debug)]
struct Found(Option<u64>);

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the probe has ended")
    }
}

impl std::error::Error for Found {}

impl de::Error for Found {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(None)
    }
}

impl<'de> de::Deserializer<'de> for Probe<'_> {
    type Error = Found;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Found> {
        Err(Found(None))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Found> {
        self.names.set(names);
        visitor.visit_map(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Found> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> de::MapAccess<'de> for Probe<'_> {
    type Error = Found;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Found> {
        let key = seed.deserialize(BorrowedStrDeserializer::new(self.name))?;
        // A larger key is no plain enum. It may be a string, and all strings would look alike.
        if size_of_val(&key) > size_of::<u16>() {
            return Err(Found(None));
        }
        let mut hasher = DefaultHasher::new();
        std::mem::discriminant(&key).hash(&mut hasher);
        Err(Found(Some(hasher.finish())))
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, _: T) -> Result<T::Value, Found> {
        Err(Found(None))
    }
}
