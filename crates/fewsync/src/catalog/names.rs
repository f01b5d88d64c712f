//! The names and schemas of a database. They are stored in a tree of their own, so they commit,
//! roll back and recover as any other data does.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::definition::{IndexDef, check_name, clipped, listed};
use super::{Definition, TableDef};
use crate::ids::{TreeId, TreeMap};
use crate::lsm::run::{Filtered, Style};
use crate::range::KeyRange;
use crate::{Error, ErrorKind, Result};

/// The first byte of a catalog key.
const DEFINITION: u8 = b'd';
const COUNTER: u8 = b'n';
const PREPARED: u8 = b'p';
const SCHEMA_VERSION: u8 = b'v';

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    by_name: RedBlackTreeMapSync<Arc<str>, Definition>,
    by_id: TreeMap<(Arc<str>, Definition)>,
    /// Each index, as its table and its place there. For one that is being filled, the table is its rebuild's target.
    indexes: TreeMap<(Arc<TableDef>, usize)>,
    unique_indexes: usize,
    /// The tables whose rows expire.
    expiring: TreeMap<Arc<TableDef>>,
    /// Whether it has ever held what format version 1 cannot express.
    was_extended: bool,
    /// It never falls while the database is open, so a dropped tree's id is not given out again
    /// while anything in memory knows it.
    last_id: u32,
}

impl Catalog {
    /// The key of the last migration's version.
    pub(crate) const SCHEMA_VERSION_KEY: &[u8] = &[SCHEMA_VERSION];

    /// The keys of the catalog's tree that hold definitions.
    pub(crate) fn definition_keys() -> KeyRange {
        KeyRange::with_prefix(&[DEFINITION])
    }

    /// Follows a put to the catalog's tree, or with no `value` a delete.
    #[inline]
    pub(crate) fn apply(catalog: &mut Arc<Self>, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        Self::name_in(key).map_or(Ok(()), |name| Arc::make_mut(catalog).set(&name, value))
    }

    /// The name that a key of the catalog defines.
    pub(crate) fn name_in(key: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
        key.strip_prefix(&[DEFINITION]).map(String::from_utf8_lossy)
    }

    /// A rename defines the new name and then removes the old.
    pub(crate) fn set(&mut self, name: &str, encoded: Option<&[u8]>) -> Result<()> {
        let new = encoded.map(|encoded| Definition::decode(name, encoded)).transpose()?;
        if let Some(old) = self.by_name.get(name).cloned() {
            self.by_name.remove_mut(name);
            if self.by_id(old.id()).is_some_and(|(known, _)| known == name) {
                self.by_id.remove_mut(&old.id());
                self.expiring.remove_mut(&old.id());
                old.tree_ids().into_iter().for_each(|id| self.forget_index(id));
            }
        }
        if let Some(new) = new {
            let name = Arc::<str>::from(name);
            self.last_id = new.tree_ids().iter().fold(self.last_id, |last, id| last.max(id.0));
            self.was_extended |= new.is_extended();
            if let Definition::Table(table) = &new {
                self.add_table(table);
            }
            self.by_id.insert_mut(new.id(), (Arc::clone(&name), new.clone()));
            self.by_name.insert_mut(name, new);
        }
        Ok(())
    }

    fn add_table(&mut self, table: &Arc<TableDef>) {
        let target = table.rebuild.as_ref().map(|rebuild| Arc::new(rebuild.target.clone()));
        // The table comes last, so that it is the owner of the indexes that the two share.
        for owner in target.iter().chain([table]) {
            for (number, index) in owner.indexes.iter().enumerate() {
                self.forget_index(index.id);
                self.unique_indexes += usize::from(index.unique);
                self.indexes.insert_mut(index.id, (Arc::clone(owner), number));
            }
        }
        match table.schema.expiry {
            Some(_) => self.expiring.insert_mut(table.id, Arc::clone(table)),
            None => _ = self.expiring.remove_mut(&table.id),
        }
    }

    pub(crate) fn expiring_tables(&self) -> impl Iterator<Item = &Arc<TableDef>> {
        self.expiring.values()
    }

    /// Whether a release that knows only format version 1 could misread it.
    pub(crate) fn was_extended(&self) -> bool {
        self.was_extended
    }

    fn forget_index(&mut self, id: TreeId) {
        let was_unique = self.index_by_id(id).is_some_and(|(_, index)| index.unique);
        self.unique_indexes -= usize::from(was_unique);
        self.indexes.remove_mut(&id);
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Definition> {
        self.by_name.get(name)
    }

    pub(crate) fn by_id(&self, id: TreeId) -> Option<(&str, &Definition)> {
        self.by_id.get(&id).map(|(name, definition)| (&**name, definition))
    }

    /// Every tree and table, in the order of their names.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&str, &Definition)> {
        self.by_name.iter().map(|(name, definition)| (&**name, definition))
    }

    pub(crate) fn definition_key(name: &str) -> Result<Vec<u8>> {
        check_name("a name", name)?;
        Ok([&[DEFINITION], name.as_bytes()].concat())
    }

    pub(crate) fn counter_key(table: TreeId) -> [u8; 5] {
        let [a, b, c, d] = table.0.to_be_bytes();
        [COUNTER, a, b, c, d]
    }

    pub(crate) fn is_counter(key: &[u8]) -> bool {
        key.first() == Some(&COUNTER)
    }

    /// The keys that hold prepared transactions.
    pub(crate) fn prepared_keys() -> KeyRange {
        KeyRange::with_prefix(&[PREPARED])
    }

    pub(crate) fn prepared_key(id: &[u8]) -> Vec<u8> {
        [&[PREPARED], id].concat()
    }

    /// The id of the prepared transaction that a key holds.
    pub(crate) fn prepared_id_in(key: &[u8]) -> Option<&[u8]> {
        key.strip_prefix(&[PREPARED])
    }

    /// Zero, which is never assigned, says that no key is left.
    pub(crate) fn counter_value(next: Option<i64>) -> [u8; 8] {
        next.unwrap_or(0).to_le_bytes()
    }

    pub(crate) fn decode_counter(value: Option<&[u8]>) -> Option<i64> {
        value
            .map_or(Some(1), |value| Some(i64::from_le_bytes(value.try_into().ok()?)))
            .filter(|next| *next > 0)
    }

    pub(crate) fn decode_schema_version(value: &[u8]) -> Result<u64> {
        let malformed = |_| Error::new(ErrorKind::Damaged, "the schema version is malformed");
        value.try_into().map(u64::from_le_bytes).map_err(malformed)
    }

    /// No tree that it has known has a higher id.
    pub(crate) fn last_id(&self) -> TreeId {
        TreeId(self.last_id)
    }

    /// Ids for `count` new trees, where ids up to `taken` may be in use in other transactions.
    pub(crate) fn new_ids_after(&self, taken: TreeId, count: usize) -> Result<Vec<TreeId>> {
        let ids: Vec<_> =
            (self.last_id.max(taken.0)..=TreeId::MAX.0).skip(1).take(count).map(TreeId).collect();
        let message = "the database has used up its ids for trees; dump and restore it";
        if ids.len() == count { Ok(ids) } else { Err(Error::new(ErrorKind::Limit, message)) }
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn check_free(&self, name: &str) -> Result<()> {
        let Some(taken) = self.get(name) else { return Ok(()) };
        let message = format!("a tree or table named {name:?} exists");
        let error = Error::new(ErrorKind::AlreadyExists, message);
        match taken {
            Definition::Table(_) => Err(error.in_table(name)),
            Definition::Tree(..) => Err(error),
        }
    }

    pub(crate) fn tree(&self, name: &str) -> Result<TreeId> {
        match self.by_name.get(name) {
            Some(Definition::Tree(id, _)) => Ok(*id),
            Some(_) => {
                Err(Error::invalid(format!("{name:?} is a table, not a tree")).in_table(name))
            }
            None => Err(not_found("tree", clipped(name), self.trees().map(|(name, _)| name))),
        }
    }

    pub(crate) fn table(&self, name: &str) -> Result<&Arc<TableDef>> {
        match self.by_name.get(name) {
            Some(Definition::Table(table)) => Ok(table),
            Some(_) => {
                Err(Error::invalid(format!("{name:?} is a tree, not a table")).in_table(name))
            }
            None => {
                let name = clipped(name);
                Err(not_found("table", name, self.tables().map(|table| &*table.name))
                    .in_table(name))
            }
        }
    }

    #[inline]
    pub(crate) fn table_by_id(&self, id: TreeId) -> Result<&TableDef> {
        match self.by_id.get(&id) {
            Some((_, Definition::Table(table))) => Ok(table),
            _ => Err(Error::new(ErrorKind::Damaged, format!("no table has the id {}", id.0))),
        }
    }

    pub(crate) fn trees(&self) -> impl Iterator<Item = (&str, TreeId)> {
        self.by_name.iter().filter_map(|(name, definition)| match definition {
            Definition::Tree(id, _) => Some((&**name, *id)),
            Definition::Table(_) => None,
        })
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<TableDef>> {
        self.by_name.values().filter_map(|definition| match definition {
            Definition::Table(table) => Some(table),
            Definition::Tree(..) => None,
        })
    }

    /// The index whose entries the tree `id` has, and its table.
    pub(crate) fn index_by_id(&self, id: TreeId) -> Option<(&TableDef, &IndexDef)> {
        self.indexes.get(&id).map(|(table, number)| (&**table, &table.indexes[*number]))
    }

    pub(crate) fn has_unique_index(&self) -> bool {
        self.unique_indexes > 0
    }

    /// Filters are for the user's own keys, which are looked up where they may not be. An automatic
    /// key needs no check.
    pub(crate) fn style(&self, id: TreeId) -> Style {
        match self.by_id(id) {
            Some((_, &Definition::Tree(_, compression))) => {
                Style { filtered: Filtered::Keys, compression }
            }
            Some((_, Definition::Table(table))) => table.style(),
            None if let Some((_, index)) = self.index_by_id(id) => index.style(),
            None if id.holds_patches() => Style { filtered: Filtered::Keys, ..Style::default() },
            None => self.converted_table(id).map(TableDef::style).unwrap_or_default(),
        }
    }

    /// The target of the rebuild that is filling the tree `id` with converted rows.
    fn converted_table(&self, id: TreeId) -> Option<&TableDef> {
        let rebuilds = self.tables().filter(|_| self.was_extended && id != TreeId::CATALOG);
        let mut rebuilds = rebuilds.filter_map(|table| table.rebuild.as_deref());
        rebuilds.find(|rebuild| rebuild.new_rows() == Some(id)).map(|rebuild| &rebuild.target)
    }

    /// What a tree is, for a message.
    pub(crate) fn describe(&self, id: TreeId) -> Option<String> {
        match self.by_id(id.owner()) {
            Some((name, Definition::Tree(..))) => Some(format!("tree {name:?}")),
            Some((name, Definition::Table(_))) => Some(format!("table {name:?}")),
            None if id == TreeId::CATALOG => Some("the catalog".into()),
            None if let Some((table, index)) = self.index_by_id(id) => {
                Some(format!("index {:?} of table {:?}", index.name, table.name))
            }
            None => self.converted_table(id).map(|table| format!("the copy of {:?}", table.name)),
        }
    }
}

impl TableDef {
    fn style(&self) -> Style {
        let filtered = if self.assigns_keys() { Filtered::Nothing } else { Filtered::Keys };
        Style { filtered, compression: self.schema.compression }
    }
}

fn not_found<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no {what} {name:?}; the database has {}", listed(known)),
    )
}
