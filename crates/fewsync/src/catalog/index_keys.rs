//! Index entries. Each is a key with no value: the indexed fields, and then the primary key.

use std::sync::Arc;

use super::definition::IndexDef;
use super::encoding::{self, NULL};
use super::{ColumnType, TableDef, descending};
use crate::ids::TreeId;
use crate::limits::{self, MAX_KEY_BYTES};
use crate::lsm::run::{Filtered, Prefixes, Style};
use crate::{Compression, Error, ErrorKind, Result};

/// The types of an index's columns, which say where an entry's primary key begins.
pub(crate) struct IndexedValues {
    pub(super) types: Vec<ColumnType>,
    pub(super) descending: u64,
}

impl IndexedValues {
    /// Splits the field of the index's column at `position` off the front.
    #[inline(always)]
    fn take<'a>(&self, position: usize, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        match self.descending >> position & 1 {
            0 => encoding::take_field(bytes, self.types[position]),
            _ => descending::take_field(bytes),
        }
    }
}

impl Prefixes for IndexedValues {
    /// A malformed entry gives what it has. Whoever decodes it reports the damage.
    fn prefix_of<'k>(&self, entry: &'k [u8]) -> &'k [u8] {
        let mut rest = entry;
        for position in 0..self.types.len() {
            if self.take(position, &mut rest).is_none() {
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

    /// Whether the column at `position` of its order descends. Those of the primary key never do.
    #[inline(always)]
    pub(crate) fn descends(&self, position: usize) -> bool {
        position < self.columns.len() && self.descending >> position & 1 == 1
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
        for (position, &column) in self.columns.iter().enumerate() {
            let field_start = out.len();
            encoding::put_key_field(out, table.types[column], fields[column]);
            if self.descending != 0 && self.descends(position) {
                descending::reverse(out, field_start);
            }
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
        for position in 0..self.columns.len() {
            let field = self.values.take(position, &mut key);
            let field = field.ok_or_else(|| table.malformed().in_index(&self.name))?;
            has_null |= field == if self.descends(position) { descending::NULL } else { NULL };
        }
        Ok((&entry[..entry.len() - key.len()], key, has_null))
    }

    /// The entry as it would be if no column descended. A malformed part stays as it is.
    pub(crate) fn ascending(&self, mut entry: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(entry.len());
        for position in 0..self.columns.len() {
            match self.values.take(position, &mut entry) {
                Some(field) if self.descends(position) => descending::restore(&mut out, field),
                field => out.extend(field.unwrap_or_default()),
            }
        }
        out.extend(entry);
        out
    }

    pub(crate) fn duplicate(&self, table: &TableDef, entry: &[u8]) -> Error {
        let (index, name) = (&self.name, &table.name);
        let values = table.describe(&self.columns, &self.ascending(entry));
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
        self.derive_for(table, &table.indexes, key, value)
    }

    /// The same for only some of the table's indexes.
    #[inline]
    pub(crate) fn derive_for(
        &mut self,
        table: &TableDef,
        indexes: &[IndexDef],
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<()> {
        self.bytes.clear();
        self.ends.clear();
        let Some(value) = value.filter(|_| !indexes.is_empty()) else { return Ok(()) };
        let mut fields = table.null_fields();
        self.bytes.reserve(FIRST_BYTES);
        table.split_row(key, value, &mut fields)?;
        for index in indexes {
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
