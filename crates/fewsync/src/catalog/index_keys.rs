//! Index entries. Each is a key with no value: the indexed fields, and then the primary key.

use std::sync::Arc;

use super::definition::IndexDef;
use super::encoding::{self, NULL};
use super::{ColumnType, TableDef};
use crate::ids::TreeId;
use crate::limits::{self, MAX_KEY_BYTES};
use crate::lsm::run::{Filtered, Prefixes, Style};
use crate::{Compression, Error, ErrorKind, Result};

/// The types of an index's columns, which say where an entry's primary key begins.
pub(crate) struct IndexedValues(pub(super) Vec<ColumnType>);

impl Prefixes for IndexedValues {
    /// A malformed entry gives what it has. Whoever decodes it reports the damage.
    fn prefix_of<'k>(&self, entry: &'k [u8]) -> &'k [u8] {
        let mut rest = entry;
        for kind in &self.0 {
            if encoding::take_field(&mut rest, *kind).is_none() {
                return entry;
            }
        }
        &entry[..entry.len() - rest.len()]
    }
}

impl IndexDef {
    /// Each new row is looked for in a unique index, by its values. Other indexes are only scanned.
    pub(crate) fn style(&self) -> Style {
        let filtered = match self.unique {
            true => Filtered::Prefixes(Arc::clone(&self.values) as _),
            false => Filtered::Nothing,
        };
        Style { filtered, compression: Compression::None }
    }

    #[inline]
    pub(crate) fn put_entry(
        &self,
        table: &TableDef,
        key: &[u8],
        fields: &[&[u8]],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        for &column in &self.columns {
            encoding::put_key_field(out, table.types[column], fields[column]);
        }
        encoding::append(out, key);
        limits::check("an entry", out.len() - start, MAX_KEY_BYTES).map_err(|error| {
            error
                .within(format_args!("index {:?} of table {:?}", self.name, table.name))
                .in_table(&table.name)
                .in_index(&self.name)
        })
    }

    /// An entry's indexed fields and primary key, and whether any of the former is null.
    pub(crate) fn split_entry<'a>(
        &self,
        table: &TableDef,
        entry: &'a [u8],
    ) -> Result<(&'a [u8], &'a [u8], bool)> {
        let (mut key, mut has_null) = (entry, false);
        for &column in &self.columns {
            has_null |= encoding::take_field(&mut key, table.types[column])
                .ok_or_else(|| table.malformed().in_index(&self.name))?
                == NULL;
        }
        Ok((&entry[..entry.len() - key.len()], key, has_null))
    }

    pub(crate) fn duplicate(&self, table: &TableDef, entry: &[u8]) -> Error {
        let (index, name, values) = (&self.name, &table.name, table.describe(&self.columns, entry));
        let message =
            format!("unique index {index:?} of table {name:?} allows only one row with {values}");
        table.in_columns(&self.columns, Error::new(ErrorKind::Duplicate, message)).in_index(index)
    }
}

/// Room for most rows' entries, so that a new buffer does not grow by many small steps.
const FIRST_BYTES: usize = 256;

/// One row's entry in each index.
#[derive(Default)]
pub(crate) struct IndexKeys {
    bytes: Vec<u8>,
    ends: Vec<(TreeId, usize)>,
}

impl IndexKeys {
    /// With no `value` there is no row, and there are no entries.
    #[inline]
    pub(crate) fn derive(
        &mut self,
        table: &TableDef,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<()> {
        self.bytes.clear();
        self.ends.clear();
        let Some(value) = value.filter(|_| !table.indexes.is_empty()) else { return Ok(()) };
        let mut fields = table.null_fields();
        self.bytes.reserve(FIRST_BYTES);
        table.split_row(key, value, &mut fields)?;
        for index in &table.indexes {
            index.put_entry(table, key, &fields, &mut self.bytes)?;
            self.ends.push((index.id, self.bytes.len()));
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(crate) fn get(&self, number: usize) -> Option<(TreeId, &[u8])> {
        let &(index, end) = self.ends.get(number)?;
        Some((
            index,
            &self.bytes[number.checked_sub(1).map_or(0, |before| self.ends[before].1)..end],
        ))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TreeId, &[u8])> {
        (0..).map_while(|number| self.get(number))
    }
}

/// Looks for two rows with the same values among an index's entries, which it is given in order.
pub(crate) struct UniqueCheck<'a> {
    table: &'a TableDef,
    index: &'a IndexDef,
    last: Vec<u8>,
}

impl<'a> UniqueCheck<'a> {
    pub(crate) fn new(table: &'a TableDef, index: &'a IndexDef) -> Self {
        Self { table, index, last: Vec::new() }
    }

    pub(crate) fn next(&mut self, entry: &[u8]) -> Result<()> {
        if self.index.unique {
            let (values, _, has_null) = self.index.split_entry(self.table, entry)?;
            if !has_null && *values == *self.last {
                return Err(self.index.duplicate(self.table, entry));
            }
            values.clone_into(&mut self.last);
        }
        Ok(())
    }
}
