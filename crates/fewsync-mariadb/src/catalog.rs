//! The database that holds every table, and the DDL on it. Each change is one durable commit.
//!
//! The server's metadata locks keep two statements from changing one table at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fewsync::{Database, Durability, ErrorKind, Isolation, Transaction};
use fewsync_disk::sync::Mutex;

use crate::backup::RESTORED_TREE;
use crate::counter::Counters;
use crate::error::{Error, Result};
use crate::schema::Schema;
use crate::server::Server;
use crate::statistics::Statistics;
use crate::table::{Epoch, IndexId, IndexTree, OpenTable, Table};
use crate::waits::Holders;

/// It covers all that this crate stores: definitions, counters, rows, keys and the ids of prepares.
const FORMAT_VERSION: u32 = 1;
const FORMAT_TREE: &str = "format";
const FORMAT_KEY: &str = "mariadb";

/// Definitions, by the server's path of each table or partition.
const TABLES_TREE: &str = "tables";
pub(crate) const COUNTERS_TREE: &str = "counters";

pub(crate) struct Catalog {
    pub(crate) db: Database,
    pub(crate) holders: Holders,
    /// Set once the binlog has a transaction that is still only prepared here.
    pub(crate) lags_binlog: AtomicBool,
    pub(crate) server: &'static Server,
    tables: Mutex<BTreeMap<Vec<u8>, Arc<Table>>>,
    /// Trees that no table has, but that some transaction kept from being dropped.
    garbage: Mutex<Vec<IndexId>>,
    next_id: AtomicU64,
    epoch: AtomicU64,
}

/// What `CREATE TABLE` says besides the schema.
pub(crate) struct Creation<'a> {
    pub(crate) is_temporary: bool,
    pub(crate) frm_version: &'a [u8],
    pub(crate) first_auto_increment: u64,
}

fn check_format(db: &Database) -> Result<()> {
    if db.snapshot().tree_names().is_empty() && db.snapshot().table_names().is_empty() {
        db.transact(|txn| {
            txn.tree(TABLES_TREE)?;
            txn.tree(COUNTERS_TREE)?;
            txn.tree(RESTORED_TREE)?;
            txn.tree(FORMAT_TREE)?.put(FORMAT_KEY, FORMAT_VERSION.to_le_bytes())
        })?;
    }
    let stored = db.snapshot().tree(FORMAT_TREE)?.get(FORMAT_KEY)?;
    match stored.and_then(|bytes| bytes.try_into().ok()).map(u32::from_le_bytes) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(other) => Err(Error::Refused(format!(
            "the tables are in format {other}, and this plugin reads only {FORMAT_VERSION}; \
             install a newer one"
        ))),
        None => Err(Error::malformed("the format version")),
    }
}

impl Catalog {
    pub(crate) fn open(server: &'static Server, db: Database) -> Result<Self> {
        check_format(&db)?;
        let (snapshot, mut tables, mut leftovers) = (db.snapshot(), BTreeMap::new(), Vec::new());
        let mut unused =
            BTreeSet::from_iter(snapshot.tree_names().iter().filter_map(|it| IndexId::of_tree(it)));
        let next_id = unused.last().map_or(1, |last| last.0 + 1);
        for entry in snapshot.tree(TABLES_TREE)?.iter() {
            let entry = entry?;
            let table = Table::decode(entry.value())
                .ok_or_else(|| Error::malformed("a table's definition"))?;
            for index in &table.indexes {
                unused.remove(&index.id);
            }
            leftovers.extend(table.is_temporary.then(|| entry.key().to_vec()));
            tables.insert(entry.key().to_vec(), Arc::new(table));
        }
        let catalog = Self {
            db,
            holders: Holders::default(),
            lags_binlog: false.into(),
            server,
            tables: Mutex::new(tables),
            garbage: Mutex::new(Vec::from_iter(unused)),
            next_id: next_id.into(),
            epoch: 0.into(),
        };
        for path in leftovers {
            if let Err(error) = catalog.drop_table(&path, false) {
                catalog.log_error("a temporary table from before the start stays", &error);
            }
        }
        catalog.collect_garbage();
        Ok(catalog)
    }

    pub(crate) fn check_agrees_with_binlog(&self) -> Result<()> {
        if self.lags_binlog.load(SeqCst) {
            let why = "a commit failed after the binlog had it; restart the server to complete it";
            return Err(Error::Refused(why.into()));
        }
        Ok(())
    }

    /// For a failure that no statement waits for.
    pub(crate) fn log_error(&self, consequence: &str, error: &Error) {
        self.server.log_error(&format!("{consequence}: {error}"));
    }

    /// Runs `work` apart from any statement's transaction. It waits for no lock: under the server's
    /// metadata lock, only a prepared transaction or the caller's own can hold one.
    pub(crate) fn transact<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let mut txn = self.db.begin_at(Isolation::ReadCommitted)?;
        txn.set_lock_timeout(Duration::ZERO);
        txn.set_durability(durability);
        let done = work(&mut txn)?;
        txn.commit()?;
        Ok(done)
    }

    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(SeqCst))
    }

    /// Follows the commit that filled or emptied the indexes, and keeps older snapshots from them.
    pub(crate) fn mark_filled<'a>(&self, indexes: impl IntoIterator<Item = &'a Arc<IndexTree>>) {
        let epoch = Epoch(self.epoch.fetch_add(1, SeqCst) + 1);
        for index in indexes {
            index.set_filled_at(epoch);
        }
    }

    pub(crate) fn new_index(&self, signature: Vec<u8>) -> Arc<IndexTree> {
        IndexTree::new(IndexId(self.next_id.fetch_add(1, SeqCst)), signature)
    }

    /// The trees of all tables and partitions, and those that have yet to be dropped.
    pub(crate) fn index_count(&self) -> u64 {
        self.db.snapshot().tree_names().iter().filter_map(|name| IndexId::of_tree(name)).count()
            as u64
    }

    pub(crate) fn has_tables(&self) -> bool {
        self.tables.lock().values().any(|table| !table.is_temporary)
    }

    pub(crate) fn table(&self, path: &[u8]) -> Result<Arc<Table>> {
        self.tables.lock().get(path).cloned().ok_or(Error::NoSuchTable)
    }

    pub(crate) fn paths_under(&self, prefix: &[u8]) -> Vec<Vec<u8>> {
        let tables = self.tables.lock();
        let paths = tables.range(prefix.to_vec()..).map(|(path, _)| path);
        paths.take_while(|path| path.starts_with(prefix)).cloned().collect()
    }

    pub(crate) fn open_table(&self, path: &[u8], schema: Schema) -> Result<OpenTable> {
        let table = OpenTable::new(&self.db, self.table(path)?, schema)?;
        table.stored.counters.load(self, &table)?;
        Ok(table)
    }

    /// Whether the table, or else its first partition, was last defined by this `.frm` file.
    pub(crate) fn has_frm_version(&self, path: &[u8], version: &[u8]) -> bool {
        let partitions = self.paths_under(&[path, b"#P#"].concat());
        let path = partitions.first().map_or(path, Vec::as_slice);
        self.table(path).is_ok_and(|table| table.frm_version == version)
    }

    pub(crate) fn create_table(
        &self,
        path: &[u8],
        schema: &Schema,
        how: &Creation<'_>,
    ) -> Result<()> {
        if self.table(path).is_ok() {
            return Err(Error::TableExists);
        }
        let indexes =
            Vec::from_iter(schema.keys().map(|key| self.new_index(schema.index_signature(key))));
        let id = indexes[schema.primary.0].id;
        let table = Table {
            id,
            is_temporary: how.is_temporary,
            frm_version: how.frm_version.into(),
            row_signature: schema.row_signature(),
            indexes,
            counters: Counters::new(id),
            statistics: Statistics::default(),
        };
        self.transact(durability_of(&table), |txn| {
            for index in &table.indexes {
                txn.tree(&index.name)?;
            }
            if how.first_auto_increment > 1 {
                table.counters.auto_increment.store(txn, how.first_auto_increment - 1)?;
            }
            Self::define(txn, path, &table)
        })?;
        // Only its own connection fills a temporary table, so any snapshot of it is complete.
        if !table.is_temporary {
            self.mark_filled(&table.indexes);
        }
        self.publish(path, table);
        Ok(())
    }

    pub(crate) fn define(txn: &mut Transaction, path: &[u8], table: &Table) -> Result<()> {
        Ok(txn.tree(TABLES_TREE)?.put(path, table.encode())?)
    }

    /// Follows the commit that [defined](Self::define) the table.
    pub(crate) fn publish(&self, path: &[u8], table: Table) {
        self.tables.lock().insert(path.into(), Arc::new(table));
    }

    pub(crate) fn rename_table(&self, from: &[u8], to: &[u8]) -> Result<()> {
        let table = self.table(from)?;
        if self.table(to).is_ok() {
            return Err(Error::TableExists);
        }
        self.transact(durability_of(&table), |txn| {
            txn.tree(TABLES_TREE)?.delete(from)?;
            Self::define(txn, to, &table)
        })?;
        let mut tables = self.tables.lock();
        tables.remove(from);
        tables.insert(to.into(), table);
        Ok(())
    }

    /// Fails if a transaction has locked any row. Under the server's exclusive lock, that is a prepared one.
    pub(crate) fn check_unlocked(txn: &mut Transaction, table: &Table) -> Result<()> {
        let before = txn.savepoint();
        txn.tree(&table.id.tree_name())?.clear()?;
        Ok(txn.rollback_to(&before)?)
    }

    /// `may_be_locked` is for a caller who knows of locks on its rows, such as that of its own transaction.
    pub(crate) fn drop_table(&self, path: &[u8], may_be_locked: bool) -> Result<()> {
        let table = self.table(path)?;
        // The server drops its own intermediate tables at points where it cannot go back.
        let is_intermediate = path.windows(4).any(|part| part == b"#sql");
        let kept = self.transact(durability_of(&table), |txn| {
            if !(may_be_locked || is_intermediate || table.is_temporary) {
                Self::check_unlocked(txn, &table)?;
            }
            txn.tree(TABLES_TREE)?.delete(path)?;
            table.counters.remove(txn)?;
            Self::drop_trees(txn, table.indexes.iter().map(|index| index.id))
        })?;
        self.tables.lock().remove(path);
        self.add_garbage(kept);
        Ok(())
    }

    /// Drops the tables that lost their `.frm` files. The server has dropped the others.
    pub(crate) fn drop_database(&self, folder: &[u8]) -> Result<()> {
        let prefix = [folder.strip_suffix(b"/").unwrap_or(folder), b"/"].concat();
        self.paths_under(&prefix).iter().try_for_each(|path| self.drop_table(path, false))
    }

    pub(crate) fn truncate(&self, table: &Table) -> Result<()> {
        self.transact(durability_of(table), |txn| {
            for index in &table.indexes {
                txn.tree(&index.name)?.clear()?;
            }
            table.counters.remove(txn)
        })?;
        table.counters.auto_increment.reset(0);
        table.counters.row_ids.reset(0);
        table.statistics.forget();
        if !table.is_temporary {
            self.mark_filled(&table.indexes);
        }
        Ok(())
    }

    /// Gives those that a transaction has open, for [`add_garbage`](Self::add_garbage).
    pub(crate) fn drop_trees(
        txn: &mut Transaction,
        ids: impl IntoIterator<Item = IndexId>,
    ) -> Result<Vec<IndexId>> {
        let mut kept = Vec::new();
        for id in ids {
            match txn.drop_tree(&id.tree_name()) {
                Err(error) if error.kind() == ErrorKind::LockTimeout => kept.push(id),
                dropped => dropped?,
            }
        }
        Ok(kept)
    }

    pub(crate) fn add_garbage(&self, ids: impl IntoIterator<Item = IndexId>) {
        self.garbage.lock().extend(ids);
    }

    /// Only disk space depends on this, and the next start finds whatever it leaves.
    pub(crate) fn collect_garbage(&self) {
        let ids = std::mem::take(&mut *self.garbage.lock());
        if ids.is_empty() {
            return;
        }
        match self.transact(Durability::Buffered, |txn| Self::drop_trees(txn, ids)) {
            Ok(kept) => self.add_garbage(kept),
            Err(error) => {
                self.log_error("dropped indexes keep their space until a restart", &error)
            }
        }
    }
}

/// A temporary table does not outlive a crash, so nobody needs to wait for its sync.
pub(crate) fn durability_of(table: &Table) -> Durability {
    if table.is_temporary { Durability::Buffered } else { Durability::Durable }
}
