//! One serde value as a column of a known type would hold it.

use serde::Serialize;

use super::{Level, Serializer, Sink, to_json};
use crate::Result;
use crate::catalog::value::ValueRef;
use crate::catalog::{ColumnType, Value};

struct Single {
    column_type: ColumnType,
    value: Value,
}

impl Sink for Single {
    fn put(&mut self, _: usize, _: Option<&str>, value: Result<ValueRef<'_>>) -> Result<()> {
        self.value = value?.convert(self.column_type)?.into_owned();
        Ok(())
    }
}

impl Value {
    /// `value` as a column of this type would hold it. It makes a default of any type that the
    /// column takes, such as a `uuid::Uuid` or a struct.
    ///
    /// # Errors
    /// It fails if such a column would refuse the value.
    pub fn of_type(column_type: ColumnType, value: impl Serialize) -> Result<Self> {
        let sink = &mut Single { column_type, value: Self::Null };
        match column_type {
            ColumnType::Json => sink.put(0, None, to_json(&value)),
            _ => value.serialize(Serializer { sink, position: 0, name: None, level: Level::Field }),
        }?;
        Ok(std::mem::take(&mut sink.value))
    }
}
