//! `ALTER TABLE` without a copy: the rows stay, and indexes come and go.
//!
//! New indexes are filled by a sort while no definition names them. One durable commit
//! then switches to the new definition. A crash before that leaves only trees that the next start drops.

use std::sync::Arc;

use fewsync::{Durability, Filler, Snapshot, TreeToFill};

use crate::catalog::{Catalog, durability_of};
use crate::counter::largest_auto_increment;
use crate::error::{Error, Result};
use crate::key::{self, DuplicateFinder, Encoder, Entry};
use crate::row;
use crate::schema::{KeyNumber, Schema};
use crate::server::Client;
use crate::statistics::Statistics;
use crate::table::{IndexTree, OpenTable, Table};

pub(crate) struct Alteration {
    catalog: Arc<Catalog>,
    path: Vec<u8>,
    old: Arc<Table>,
    schema: Schema,
    trees: Vec<Arc<IndexTree>>,
    /// The indexes that must be filled. It is emptied once a definition has them.
    added: Vec<KeyNumber>,
    auto_increment_floor: Option<u64>,
    /// A row whose values repeat in a new unique index. The server's record points into it.
    duplicate: Vec<u8>,
}

/// How many indexes must be filled to give `table` this schema, or `None` if its rows must be copied.
pub(crate) fn indexes_to_fill(table: &Table, schema: &Schema) -> Option<usize> {
    let kept = table.match_indexes(schema);
    let keeps_rows =
        table.row_signature == schema.row_signature() && kept[schema.primary.0].is_some();
    keeps_rows.then(|| kept.iter().filter(|tree| tree.is_none()).count())
}

impl Alteration {
    /// The caller has the table to itself.
    pub(crate) fn begin(
        catalog: &Arc<Catalog>,
        path: &[u8],
        table: &OpenTable,
        schema: Schema,
        next_auto_increment: Option<u64>,
    ) -> Result<Self> {
        let old = Arc::clone(&table.stored);
        if indexes_to_fill(&old, &schema).is_none() {
            return Err(Error::Refused("this change needs a copy of the table".into()));
        }
        let (mut trees, mut added) = (Vec::new(), Vec::new());
        for (key, kept) in schema.keys().zip(old.match_indexes(&schema)) {
            added.extend(kept.is_none().then_some(key));
            trees.push(kept.unwrap_or_else(|| catalog.new_index(schema.index_signature(key))));
        }
        let auto_increment_floor = match next_auto_increment {
            Some(next) => {
                let largest = largest_auto_increment(&catalog.db.snapshot(), table)?;
                Some(largest.max(next.saturating_sub(1)))
            }
            None => None,
        };
        catalog.transact(Durability::Buffered, |txn| {
            // A prepared transaction's rows would be missing from the new indexes.
            Catalog::check_unlocked(txn, &old)?;
            added.iter().try_for_each(|key| Ok(txn.tree(&trees[key.0].name).map(drop)?))
        })?;
        let (catalog, path, duplicate) = (Arc::clone(catalog), path.into(), Vec::new());
        Ok(Self { catalog, path, old, schema, trees, added, auto_increment_floor, duplicate })
    }

    /// Others may read the table meanwhile, but not write. After a duplicate, `record` has that row.
    pub(crate) fn fill(&mut self, client: Client, record: &mut [u8]) -> Result<()> {
        if self.added.is_empty() {
            return Ok(());
        }
        self.sort_entries(client)?;
        let schema = &self.schema;
        let snapshot = self.catalog.db.snapshot();
        for &key in self.added.iter().filter(|key| schema.index(**key).is_unique) {
            if let Some(packed) = self.find_duplicate(&snapshot, client, key)? {
                self.duplicate = packed;
                row::unpack(schema, &self.duplicate, record)?;
                return Err(Error::Duplicate(key));
            }
        }
        Ok(())
    }

    fn sort_entries(&self, client: Client) -> Result<()> {
        let (schema, added) = (&self.schema, &self.added);
        for &key in added {
            self.trees[key.0].filter(&self.catalog.db, schema, key)?;
        }
        let to_fill = |&key: &KeyNumber| TreeToFill {
            name: &self.trees[key.0].name,
            has_values: key::may_have_values(schema, key),
        };
        let (rows, trees) = (&self.trees[schema.primary.0], added.iter().map(to_fill));
        self.catalog.db.fill_trees(&rows.name, &Vec::from_iter(trees), || {
            let (mut encoder, mut entry) = (Encoder::default(), Entry::default());
            move |row_key: &[u8], packed: &[u8], filler: &mut Filler<'_, '_>| {
                if client.is_killed() {
                    return Err(Error::Killed);
                }
                let (row, row_id) = (row::parse(schema, packed)?, key::row_id_in(schema, row_key));
                filler.trees().try_for_each(|tree| {
                    encoder.entry(schema, added[tree], &row, row_id, &mut entry);
                    Ok(filler.put(tree, &entry.key, &entry.value)?)
                })
            }
        })
    }

    fn find_duplicate(
        &self,
        snapshot: &Snapshot,
        client: Client,
        key: KeyNumber,
    ) -> Result<Option<Vec<u8>>> {
        let (schema, index) = (&self.schema, self.schema.index(key));
        let mut entries = snapshot.tree(&self.trees[key.0].name)?.iter().keys_only();
        let mut finder = DuplicateFinder::default();
        while let Some((entry, _)) = entries.next_ref()? {
            if client.is_killed() {
                return Err(Error::Killed);
            }
            if finder.repeats(schema, index, entry)? {
                let mut row_key = Vec::new();
                key::primary_key(
                    schema,
                    index,
                    entry,
                    &key::split(schema, index, entry)?,
                    &mut row_key,
                );
                let row = snapshot.tree(&self.trees[schema.primary.0].name)?.get(row_key)?;
                return row.map(Some).ok_or_else(|| Error::malformed("a new index"));
            }
        }
        Ok(None)
    }

    fn altered_table(&self, frm_version: &[u8]) -> Table {
        Table {
            id: self.old.id,
            is_temporary: self.old.is_temporary,
            frm_version: frm_version.into(),
            row_signature: self.old.row_signature.clone(),
            indexes: self.trees.clone(),
            counters: Arc::clone(&self.old.counters),
            statistics: Statistics::default(),
        }
    }

    /// Switches all partitions of a table to their new definitions at once.
    pub(crate) fn commit(partitions: &mut [&mut Self], frm_version: &[u8]) -> Result<()> {
        let Some(first) = partitions.first() else { return Ok(()) };
        let (catalog, durability) = (Arc::clone(&first.catalog), durability_of(&first.old));
        let tables = Vec::from_iter(partitions.iter().map(|it| it.altered_table(frm_version)));
        // If the commit's outcome is unknown the new trees may be in use, so from here on only a restart may drop them.
        let added = Vec::from_iter(partitions.iter_mut().map(|it| std::mem::take(&mut it.added)));
        let kept = catalog.transact(durability, |txn| {
            let mut kept = Vec::new();
            for (partition, table) in partitions.iter().zip(&tables) {
                Catalog::define(txn, &partition.path, table)?;
                if let Some(floor) = partition.auto_increment_floor {
                    table.counters.auto_increment.store(txn, floor)?;
                }
                let old_ids = partition.old.indexes.iter().map(|index| index.id);
                let unused = old_ids.filter(|id| table.indexes.iter().all(|index| index.id != *id));
                kept.extend(Catalog::drop_trees(txn, unused)?);
            }
            Ok(kept)
        })?;
        catalog.add_garbage(kept);
        for ((partition, table), added) in partitions.iter().zip(tables).zip(added) {
            if let Some(floor) = partition.auto_increment_floor {
                table.counters.auto_increment.reset(floor);
            }
            if !table.is_temporary {
                catalog.mark_filled(added.iter().map(|key| &table.indexes[key.0]));
            }
            catalog.publish(&partition.path, table);
        }
        Ok(())
    }
}

impl Drop for Alteration {
    fn drop(&mut self) {
        self.catalog.add_garbage(self.added.iter().map(|key| self.trees[key.0].id));
        self.catalog.collect_garbage();
    }
}
