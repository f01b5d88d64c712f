//! The trees that a schema change fills while writers go on: new indexes, or a converted copy of the table.
//!
//! No reader knows of them. Every write to the table updates them, and a backfill adds the rows that
//! were there before. The commit that ends the change makes `target` the table's definition.

use super::definition::IndexDef;
use super::value::ValueRef;
use super::{IndexKeys, TableDef, encoding};
use crate::ids::TreeId;
use crate::limits::{self, MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::{Error, Result};

pub(crate) struct Rebuild {
    pub(crate) target: TableDef,
    /// For each of the target's columns, the table's column that fills it, if any. It is `None` if
    /// the target reads the table's own rows.
    pub(crate) sources: Option<Vec<Option<usize>>>,
    /// Those of the target's indexes that the table lacks.
    pub(crate) new_indexes: Vec<IndexDef>,
}

/// What one row puts in the new trees. It is a reusable buffer.
#[derive(Default)]
pub(crate) struct RebuiltRow {
    /// The converted row, if rows are converted.
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    pub(crate) entries: IndexKeys,
}

impl Rebuild {
    /// `None` if `sources` does not fit the two definitions.
    pub(crate) fn new(
        table: &TableDef,
        target: TableDef,
        sources: Vec<Option<usize>>,
    ) -> Option<Self> {
        let is_new = |index: &&IndexDef| table.indexes.iter().all(|old| old.id != index.id);
        let new_indexes = target.indexes.iter().filter(is_new).cloned().collect();
        let sources = (target.id != table.id).then_some(sources);
        let fits = |sources: &Vec<Option<usize>>| {
            sources.len() == target.types.len()
                && sources.iter().flatten().all(|source| *source < table.types.len())
        };
        sources.as_ref().is_none_or(fits).then_some(Self { target, sources, new_indexes })
    }

    /// The tree of the converted rows, if there is one.
    pub(crate) fn new_rows(&self) -> Option<TreeId> {
        self.sources.as_ref().map(|_| self.target.id)
    }

    pub(crate) fn new_trees(&self) -> impl Iterator<Item = TreeId> {
        self.new_rows().into_iter().chain(self.new_indexes.iter().map(|index| index.id))
    }

    /// Fills `out` for a row of `table`. It fails if the row does not fit the target.
    pub(crate) fn derive(
        &self,
        table: &TableDef,
        key: &[u8],
        value: &[u8],
        out: &mut RebuiltRow,
    ) -> Result<()> {
        let (key, value) = match &self.sources {
            Some(sources) => {
                self.convert(table, sources, (key, value), out)?;
                (&out.key[..], &out.value[..])
            }
            None => (key, value),
        };
        out.entries.derive_for(&self.target, &self.new_indexes, key, Some(value))
    }

    fn convert(
        &self,
        table: &TableDef,
        sources: &[Option<usize>],
        (key, value): (&[u8], &[u8]),
        out: &mut RebuiltRow,
    ) -> Result<()> {
        let (target, mut fields) = (&self.target, table.null_fields());
        table.split_row(key, value, &mut fields)?;
        for (columns, bytes) in [(&target.key, &mut out.key), (&target.stored, &mut out.value)] {
            bytes.clear();
            for &column in columns {
                let (kind, is_key) = (target.types[column], target.key.contains(&column));
                let Some(source) = sources[column] else {
                    bytes.extend_from_slice(target.fallback(column));
                    continue;
                };
                let from = table.types[source];
                if from == kind {
                    bytes.extend_from_slice(fields[source]);
                    continue;
                }
                let old =
                    encoding::decode(fields[source], from).ok_or_else(|| table.malformed())?;
                let cast = match old.cast(kind) {
                    Ok(ValueRef::Null) if !target.schema.columns[column].nullable => {
                        Err(Error::invalid("it would be null"))
                    }
                    Ok(new) if is_key => put_key(bytes, &new, kind, (fields[source], from)),
                    cast => cast.map(|new| encoding::put_value(bytes, &new)),
                };
                cast.map_err(|error| {
                    let row = table.describe_key(key);
                    let cause = format!("it is being changed to {kind}, and in the row with {row}");
                    table.blame(source, &error.within(cause))
                })?;
            }
        }
        limits::check("a primary key", out.key.len(), MAX_KEY_BYTES)?;
        limits::check("a row", out.value.len(), MAX_VALUE_BYTES)
    }
}

/// Appends a converted field of the primary key. It must convert back to the `old` one, so that no
/// two rows get the same key.
fn put_key(
    out: &mut Vec<u8>,
    new: &ValueRef<'_>,
    kind: super::ColumnType,
    (old, old_kind): (&[u8], super::ColumnType),
) -> Result<()> {
    let (start, mut back) = (out.len(), Vec::new());
    encoding::put_key_value(out, kind, new);
    let stored = encoding::decode(&out[start..], kind).expect("it was just encoded");
    let restored = stored.cast(old_kind)?;
    encoding::put_key_value(&mut back, old_kind, &restored);
    if back == old {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the key could meet another, because its usual form is {restored}; write it so first"
    )))
}
