//! A checked schema, with columns by number and the ids of its trees.

use std::collections::BTreeMap;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};
use smallvec::SmallVec;

use super::encoding::{self, NULL};
use super::{Column, ColumnType, Index, Schema};
use crate::ids::TreeId;
use crate::limits::{self, MAX_COLUMNS, MAX_NAME_BYTES};
use crate::{Error, ErrorKind, Result};

/// A row's encoded fields, by column.
pub(super) type Fields<'a> = SmallVec<[&'a [u8]; 12]>;

#[derive(Clone)]
pub(crate) struct TableDef {
    pub(crate) name: String,
    pub(crate) id: TreeId,
    pub(super) schema: Schema,
    numbers: BTreeMap<String, usize>,
    /// One longer than the schema's columns if the key is hidden.
    pub(super) types: Vec<ColumnType>,
    pub(super) key: Vec<usize>,
    /// The other columns, which make up a row's value.
    pub(super) stored: Vec<usize>,
    pub(crate) indexes: Vec<IndexDef>,
}

#[derive(Clone)]
pub(crate) struct IndexDef {
    pub(crate) name: String,
    pub(crate) id: TreeId,
    pub(super) columns: Vec<usize>,
    pub(super) unique: bool,
}

pub(super) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid(format!("{what} cannot be empty")));
    }
    limits::check(what, name.len(), MAX_NAME_BYTES)
}

/// Some names for a message, quoted.
pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 30;
    let mut names: Vec<_> =
        names.into_iter().take(MOST + 1).map(|name| format!("{name:?}")).collect();
    names.iter_mut().skip(MOST).for_each(|name| *name = "...".into());
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl TableDef {
    /// The table takes `id`, and its indexes the ids after it.
    pub(crate) fn new(name: &str, mut schema: Schema, id: TreeId) -> Result<Self> {
        let indexes = std::mem::take(&mut schema.indexes);
        let mut table = Self::without_indexes(name, schema, id)?;
        for index in indexes {
            table.add_index(index, table.last_id().next())?;
        }
        Ok(table)
    }

    fn without_indexes(name: &str, schema: Schema, id: TreeId) -> Result<Self> {
        let count = schema.columns.len();
        if count == 0 || count > MAX_COLUMNS {
            let kind = if count == 0 { ErrorKind::Invalid } else { ErrorKind::Limit };
            return Err(Error::new(
                kind,
                format!("table {name:?} has {count} columns, and needs 1 to {MAX_COLUMNS}"),
            ));
        }
        let mut numbers = BTreeMap::new();
        for (number, column) in schema.columns.iter().enumerate() {
            check_name("a column name", &column.name)?;
            if numbers.insert(column.name.clone(), number).is_some() {
                return Err(Error::invalid(format!(
                    "table {name:?} has two columns named {:?}",
                    column.name
                )));
            }
        }
        let types = schema.columns.iter().map(|column| column.column_type).collect();
        let (key, stored, indexes) = Default::default();
        let mut table =
            Self { name: name.into(), id, schema, numbers, types, key, stored, indexes };
        table.key = table.distinct_columns(&table.schema.key)?;
        if table.schema.auto_key
            && !matches!(table.key[..], [only] if table.types[only] == ColumnType::Integer)
        {
            return Err(Error::invalid(format!(
                "the automatic key of table {name:?} must be one integer column"
            )));
        }
        if table.key.is_empty() {
            table.key.push(count);
            table.types.push(ColumnType::Integer);
        }
        table.stored = (0..count).filter(|number| !table.key.contains(number)).collect();
        Ok(table)
    }

    pub(super) fn add_index(&mut self, index: Index, id: TreeId) -> Result<()> {
        check_name("an index name", &index.name)?;
        if self.indexes.iter().any(|other| other.name == index.name) {
            let message =
                format!("table {:?} already has an index named {:?}", self.name, index.name);
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        if index.columns.is_empty() {
            return Err(Error::invalid(format!("index {:?} has no columns", index.name)));
        }
        let columns = self.distinct_columns(&index.columns)?;
        self.indexes.push(IndexDef { name: index.name.clone(), id, columns, unique: index.unique });
        self.schema.indexes.push(index);
        Ok(())
    }

    fn distinct_columns(&self, names: &[String]) -> Result<Vec<usize>> {
        let mut numbers = Vec::new();
        for name in names {
            let number = self.column(name)?;
            if numbers.contains(&number) {
                return Err(Error::invalid(format!("a key or index names column {name:?} twice")));
            }
            numbers.push(number);
        }
        Ok(numbers)
    }

    pub(super) fn last_id(&self) -> TreeId {
        self.indexes.iter().map(|index| index.id).fold(self.id, TreeId::max)
    }

    pub(super) fn assigns_keys(&self) -> bool {
        self.schema.auto_key || self.schema.key.is_empty()
    }

    pub(super) fn column(&self, name: &str) -> Result<usize> {
        let columns = &self.schema.columns;
        // Among a few names, most differ in length, which is quicker to see than their order.
        let found = match columns.len() {
            ..=16 => columns.iter().position(|column| column.name == name),
            _ => self.numbers.get(name).copied(),
        };
        found.ok_or_else(|| {
            let known = listed(self.schema.columns.iter().map(|column| &*column.name));
            Error::invalid(format!("table {:?} has no column {name:?}; it has {known}", self.name))
        })
    }

    #[inline]
    pub(super) fn column_name(&self, number: usize) -> &str {
        self.schema.columns.get(number).map_or("(hidden key)", |column| &column.name)
    }

    /// Puts the column's name in front of an error about its value.
    #[cold]
    pub(super) fn blame(&self, number: usize, error: &Error) -> Error {
        error.context(
            error.kind(),
            format_args!("table {:?}, column {:?}", self.name, self.column_name(number)),
        )
    }

    pub(super) fn index(&self, name: &str) -> Result<usize> {
        self.indexes.iter().position(|index| index.name == name).ok_or_else(|| {
            let known = listed(self.indexes.iter().map(|index| &*index.name));
            Error::new(
                ErrorKind::NotFound,
                format!("table {:?} has no index {name:?}; it has {known}", self.name),
            )
        })
    }

    #[inline]
    pub(super) fn null_fields<'a>(&self) -> Fields<'a> {
        Fields::from_elem(NULL, self.types.len())
    }

    /// Takes `columns` off the front of `bytes` and into `fields`, and gives what is left.
    #[inline]
    pub(super) fn take_fields<'a>(
        &self,
        columns: &[usize],
        mut bytes: &'a [u8],
        fields: &mut [&'a [u8]],
    ) -> Result<&'a [u8]> {
        for &column in columns {
            let Some(field) = encoding::take_field(&mut bytes, self.types[column]) else {
                return Err(self.malformed());
            };
            fields[column] = field;
        }
        Ok(bytes)
    }

    #[inline]
    pub(super) fn split_row<'a>(
        &self,
        key: &'a [u8],
        value: &'a [u8],
        fields: &mut [&'a [u8]],
    ) -> Result<()> {
        let key_rest = self.take_fields(&self.key, key, fields)?;
        let value_rest = self.take_fields(&self.stored, value, fields)?;
        if key_rest.is_empty() && value_rest.is_empty() { Ok(()) } else { Err(self.malformed()) }
    }

    pub(crate) fn verify_row(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut fields = self.null_fields();
        self.split_row(key, value, &mut fields)?;
        let is_valid = |((field, kind), column): ((&&[u8], &ColumnType), &Column)| {
            encoding::decode(field, *kind).is_some() && (column.nullable || *field != NULL)
        };
        let valid = fields.iter().zip(&self.types).zip(&self.schema.columns).all(is_valid);
        if valid { Ok(()) } else { Err(self.malformed()) }
    }

    /// For a message: the names and values of `columns`, which `bytes` begins with.
    pub(super) fn describe(&self, columns: &[usize], mut bytes: &[u8]) -> String {
        let pairs = columns.iter().map_while(|&column| {
            let value = encoding::decode(
                encoding::take_field(&mut bytes, self.types[column])?,
                self.types[column],
            )?;
            Some(format!("{} = {value}", self.column_name(column).escape_debug()))
        });
        pairs.collect::<Vec<_>>().join(", ")
    }

    #[cold]
    pub(super) fn malformed(&self) -> Error {
        Error::new(
            ErrorKind::Damaged,
            format!("table {:?} holds a row that does not fit its schema", self.name),
        )
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let put_numbers = |out: &mut Vec<u8>, numbers: &[usize]| {
            put_varint(out, numbers.len() as u64);
            numbers.iter().for_each(|number| put_varint(out, *number as u64));
        };
        put_varint(out, self.schema.columns.len() as u64);
        for column in &self.schema.columns {
            put_bytes(out, column.name.as_bytes());
            let code =
                ColumnType::ALL.iter().take_while(|kind| **kind != column.column_type).count();
            out.extend([code as u8, column.nullable.into()]);
        }
        put_numbers(out, &self.key[..self.schema.key.len()]);
        out.push(self.schema.auto_key.into());
        put_varint(out, self.indexes.len() as u64);
        for index in &self.indexes {
            put_bytes(out, index.name.as_bytes());
            put_varint(out, index.id.0.into());
            put_numbers(out, &index.columns);
            out.push(index.unique.into());
        }
    }

    pub(super) fn decode(name: &str, id: TreeId, fields: &mut Decoder<'_>) -> Option<Self> {
        let text = |fields: &mut Decoder<'_>| String::from_utf8(fields.bytes()?.to_vec()).ok();
        let flag = |fields: &mut Decoder<'_>| {
            fields.u8().filter(|flags| *flags < 2).map(|flags| flags == 1)
        };
        let columns = fields.list(|fields| {
            let (name, column_type) =
                (text(fields)?, *ColumnType::ALL.get(usize::from(fields.u8()?))?);
            Some(Column { name, column_type, nullable: flag(fields)? })
        })?;
        let names = |fields: &mut Decoder<'_>| {
            fields.list(|fields| Some(columns.get(fields.varint::<usize>()?)?.name.clone()))
        };
        let (key, auto_key) = (names(fields)?, flag(fields)?);
        let indexes = fields.list(|fields| {
            let (name, id) = (text(fields)?, TreeId(fields.varint()?));
            Some((Index { name, columns: names(fields)?, unique: flag(fields)? }, id))
        })?;
        let schema = Schema { columns, key, auto_key, indexes: Vec::new() };
        let mut table = Self::without_indexes(name, schema, id).ok()?;
        indexes.into_iter().try_for_each(|(index, id)| table.add_index(index, id)).ok()?;
        Some(table)
    }
}
