//! The names and schemas of a database. They are stored in a tree of their own, so they commit,
//! roll back and recover as any other data does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_varint};

use super::TableDef;
use super::definition::{check_name, listed};
use crate::ids::TreeId;
use crate::range::KeyRange;
use crate::read::{BatchCursor, Pin};
use crate::{Error, ErrorKind, Result};

/// The first byte of a catalog key.
const DEFINITION: u8 = b'd';
const COUNTER: u8 = b'n';

/// The first byte of a definition.
const TREE: u8 = 1;
const TABLE: u8 = 2;

#[derive(Clone)]
pub(crate) enum Definition {
    Tree(TreeId),
    Table(Arc<TableDef>),
}

impl Definition {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (kind, id) = match self {
            Self::Tree(id) => (TREE, *id),
            Self::Table(table) => (TABLE, table.id),
        };
        let mut out = vec![kind];
        put_varint(&mut out, id.0.into());
        if let Self::Table(table) = self {
            table.encode(&mut out);
        }
        out
    }

    fn decode(name: &str, bytes: &[u8]) -> Option<Self> {
        let mut fields = Decoder::new(bytes);
        let definition = match (fields.u8()?, TreeId(fields.varint()?)) {
            (TREE, id) => Self::Tree(id),
            (TABLE, id) => Self::Table(Arc::new(TableDef::decode(name, id, &mut fields)?)),
            _ => return None,
        };
        fields.rest().is_empty().then_some(definition)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    by_name: BTreeMap<Arc<str>, Definition>,
    tables: BTreeMap<TreeId, Arc<TableDef>>,
    trees: BTreeSet<TreeId>,
    last_id: u32,
}

impl Catalog {
    pub(crate) fn load(pin: Arc<Pin>) -> Result<Arc<Self>> {
        let mut catalog = Arc::default();
        let definitions =
            BatchCursor::new(pin, TreeId::CATALOG, KeyRange::with_prefix(&[DEFINITION]), None);
        definitions.for_each(|key, value| Self::apply(&mut catalog, key, value))?;
        Ok(catalog)
    }

    /// Follows a put to the catalog's tree.
    #[inline]
    pub(crate) fn apply(catalog: &mut Arc<Self>, key: &[u8], value: &[u8]) -> Result<()> {
        let [DEFINITION, name @ ..] = key else { return Ok(()) };
        let name = String::from_utf8_lossy(name);
        let definition = Definition::decode(&name, value).ok_or_else(|| {
            Error::new(ErrorKind::Damaged, format!("the schema of {name:?} is malformed"))
        })?;
        let catalog = Arc::make_mut(catalog);
        let last_id = match &definition {
            Definition::Tree(id) => {
                catalog.trees.insert(*id);
                *id
            }
            Definition::Table(table) => {
                catalog.tables.insert(table.id, Arc::clone(table));
                table.last_id()
            }
        };
        catalog.last_id = catalog.last_id.max(last_id.0);
        catalog.by_name.insert(name.into(), definition);
        Ok(())
    }

    pub(crate) fn definition_key(name: &str) -> Result<Vec<u8>> {
        check_name("a name", name)?;
        Ok([&[DEFINITION], name.as_bytes()].concat())
    }

    pub(crate) fn counter_key(table: TreeId) -> [u8; 5] {
        let [a, b, c, d] = table.0.to_be_bytes();
        [COUNTER, a, b, c, d]
    }

    /// Zero, which is never assigned, says that no key is left.
    pub(crate) fn counter_value(next: Option<i64>) -> [u8; 8] {
        next.unwrap_or(0).to_le_bytes()
    }

    pub(super) fn decode_counter(value: Option<&[u8]>) -> Option<i64> {
        value
            .map_or(Some(1), |value| Some(i64::from_le_bytes(value.try_into().ok()?)))
            .filter(|next| *next > 0)
    }

    pub(crate) fn next_id(&self) -> TreeId {
        TreeId(self.last_id).next()
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn check_free(&self, name: &str) -> Result<()> {
        match self.contains(name) {
            true => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("a tree or table named {name:?} exists"),
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn tree(&self, name: &str) -> Result<TreeId> {
        match self.by_name.get(name) {
            Some(Definition::Tree(id)) => Ok(*id),
            Some(_) => Err(Error::invalid(format!("{name:?} is a table, not a tree"))),
            None => Err(not_found("tree", name, self.trees().map(|(name, _)| name))),
        }
    }

    pub(crate) fn table(&self, name: &str) -> Result<&Arc<TableDef>> {
        match self.by_name.get(name) {
            Some(Definition::Table(table)) => Ok(table),
            Some(_) => Err(Error::invalid(format!("{name:?} is a tree, not a table"))),
            None => Err(not_found("table", name, self.tables().map(|table| &*table.name))),
        }
    }

    #[inline]
    pub(crate) fn table_by_id(&self, id: TreeId) -> Result<&TableDef> {
        let table = self.tables.get(&id).map(|table| &**table);
        table.ok_or_else(|| Error::new(ErrorKind::Damaged, format!("no table has the id {}", id.0)))
    }

    pub(crate) fn trees(&self) -> impl Iterator<Item = (&str, TreeId)> {
        self.by_name.iter().filter_map(|(name, definition)| match definition {
            Definition::Tree(id) => Some((&**name, *id)),
            Definition::Table(_) => None,
        })
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<TableDef>> {
        self.by_name.values().filter_map(|definition| match definition {
            Definition::Table(table) => Some(table),
            Definition::Tree(_) => None,
        })
    }

    /// Whether a tree's keys are the user's own, and so are looked up where they may not be. An
    /// automatic key needs no check, and an index is only scanned.
    pub(crate) fn wants_filters(&self, id: TreeId) -> bool {
        self.tables.get(&id).map_or_else(|| self.trees.contains(&id), |table| !table.assigns_keys())
    }

    /// What a tree is, for a message.
    pub(crate) fn describe(&self, id: TreeId) -> Option<String> {
        let as_index = |table: &Arc<TableDef>| {
            let index = table.indexes.iter().find(|index| index.id == id)?;
            Some(format!("index {:?} of table {:?}", index.name, table.name))
        };
        (id == TreeId::CATALOG)
            .then(|| "the catalog".into())
            .or_else(|| self.tables.get(&id).map(|table| format!("table {:?}", table.name)))
            .or_else(|| {
                self.trees().find(|(_, tree)| *tree == id).map(|(name, _)| format!("tree {name:?}"))
            })
            .or_else(|| self.tables().find_map(as_index))
    }
}

fn not_found<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no {what} {name:?}; the database has {}", listed(known)),
    )
}
