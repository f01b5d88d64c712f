//! A commit's operations, in the user's terms.

use std::sync::Arc;

use super::FeedPosition;
use crate::catalog::{Catalog, Definition};
use crate::commit::{Op, RowChange};
use crate::ids::TreeId;
use crate::{Error, ErrorKind, Result, Row, Schema, Value};

/// One durable commit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// Where to resume after it. For a part that `continues`, this is before the whole commit.
    pub position: FeedPosition,
    /// In the order in which the transaction made them.
    pub changes: Vec<Change>,
    /// Whether this is only a part of a commit, whose next part comes next. That happens only in a
    /// feed that gives large commits [in parts](crate::Feed::in_parts).
    pub continues: bool,
}

/// One change. Names and rows are as they were at that moment, whatever has been altered since.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields' names say all")]
pub enum Change {
    /// A new row.
    #[non_exhaustive]
    Insert { table: String, row: Row },
    /// A row in place of the one with its primary key. That one is `old`, if the table
    /// [feeds old rows](Schema::feed_old_rows).
    #[non_exhaustive]
    Update { table: String, row: Row, old: Option<Row> },
    /// The row with this primary key, or hidden key, is gone. It is `old`, likewise.
    #[non_exhaustive]
    Delete { table: String, key: Vec<Value>, old: Option<Row> },
    /// Every row of a table is gone.
    #[non_exhaustive]
    Clear { table: String },
    /// A tree's key has this value.
    #[non_exhaustive]
    Put { tree: String, key: Vec<u8>, value: Vec<u8> },
    /// A tree's key is gone, if it was there.
    #[non_exhaustive]
    DeleteKey { tree: String, key: Vec<u8> },
    /// A tree's keys from `start` up to but excluding any `end` are gone.
    #[non_exhaustive]
    DeleteRange { tree: String, start: Vec<u8>, end: Option<Vec<u8>> },
    /// A new table, or with no schema a new tree.
    #[non_exhaustive]
    Create { name: String, schema: Option<Schema> },
    /// One step has made `schema` of `old`: a column was added, renamed, retyped or dropped, an
    /// index was built or dropped, or a setting has changed.
    #[non_exhaustive]
    Alter { table: String, schema: Schema, old: Schema },
    /// A table or tree has a new name.
    #[non_exhaustive]
    Rename { from: String, to: String },
    /// A table or tree is gone.
    #[non_exhaustive]
    Drop { name: String },
    /// The commit was a [migration](crate::Database::migrate) to this version. It is its last change.
    #[non_exhaustive]
    SchemaVersion { version: u64 },
}

/// The changes in `record`. `catalog` is that from before the commit, and becomes that after it.
pub(super) fn decode(record: &[u8], catalog: &mut Arc<Catalog>) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for op in Op::all_in(record) {
        changes.extend(match op? {
            (TreeId::CATALOG, Op::Put { key: Catalog::SCHEMA_VERSION_KEY, value }) => {
                Some(Change::SchemaVersion { version: Catalog::decode_schema_version(value)? })
            }
            (TreeId::CATALOG, Op::Put { key, value }) => define(catalog, key, Some(value))?,
            (TreeId::CATALOG, Op::Delete { key }) => define(catalog, key, None)?,
            (tree, op) => write(catalog, tree, op)?,
        });
    }
    Ok(changes)
}

/// Operations on indexes, and on what was just dropped, follow from other changes.
fn write(catalog: &Catalog, tree: TreeId, op: Op<'_>) -> Result<Option<Change>> {
    let Some((name, definition)) = catalog.by_id(tree) else { return Ok(None) };
    let name = name.to_owned();
    Ok(Some(match (definition, op) {
        (Definition::Table(_), Op::Patched { is_whole: false, .. }) => {
            let message = "this commit was made while the change feed was off, and lacks a row; \
                           start again from a snapshot";
            return Err(Error::new(ErrorKind::FellBehind, message));
        }
        (Definition::Table(table), op) if let Some(RowChange { key, old, new }) = op.row() => {
            let whole = old.filter(|_| table.schema.feed_old_rows);
            let old_row = whole.map(|old| Row::new(table, key, old)).transpose()?;
            match (old, new.map(|new| Row::new(table, key, new)).transpose()?) {
                (None, Some(row)) => Change::Insert { table: name, row },
                (Some(_), Some(row)) => Change::Update { table: name, row, old: old_row },
                (_, None) => {
                    Change::Delete { table: name, key: table.key_values(key)?, old: old_row }
                }
            }
        }
        (Definition::Table(_), Op::DeleteRange { .. }) => Change::Clear { table: name },
        (Definition::Tree(..), Op::Put { key, value }) => {
            Change::Put { tree: name, key: key.into(), value: value.into() }
        }
        (Definition::Tree(..), Op::Delete { key }) => {
            Change::DeleteKey { tree: name, key: key.into() }
        }
        (Definition::Tree(..), Op::DeleteRange { start, end }) => {
            Change::DeleteRange { tree: name, start: start.into(), end: end.map(Vec::from) }
        }
        _ => return Err(Error::invalid(format!("an operation does not fit {name:?}"))),
    }))
}

fn define(catalog: &mut Arc<Catalog>, key: &[u8], value: Option<&[u8]>) -> Result<Option<Change>> {
    let Some(name) = Catalog::name_in(key).map(String::from) else { return Ok(None) };
    let before = Arc::clone(catalog);
    Catalog::apply(catalog, key, value)?;
    let Some(new) = catalog.get(&name) else {
        let is_gone = before.get(&name).is_some_and(|old| catalog.by_id(old.id()).is_none());
        return Ok(is_gone.then_some(Change::Drop { name }));
    };
    let schema_of = |definition: &Definition| match definition {
        Definition::Table(table) => Some(table.schema.clone()),
        Definition::Tree(..) => None,
    };
    // A table whose rows were converted has a new id under its old name.
    let former = before.by_id(new.id()).or(before.get(&name).map(|old| (&*name, old)));
    Ok(match former {
        None => Some(Change::Create { schema: schema_of(new), name }),
        Some((from, _)) if from != name => Some(Change::Rename { from: from.into(), to: name }),
        Some((_, old)) => match schema_of(new).zip(schema_of(old)) {
            Some((schema, old)) if !is_same(&schema, &old) => {
                Some(Change::Alter { table: name, schema, old })
            }
            _ => None,
        },
    })
}

/// A default of NaN differs from itself, but prints the same.
fn is_same(one: &Schema, other: &Schema) -> bool {
    format!("{one:?}") == format!("{other:?}")
}
