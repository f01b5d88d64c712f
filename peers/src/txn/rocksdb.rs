//! RocksDB's pessimistic `TransactionDB`, with one column family.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fewsync::Durability;
use fewsync_bench::txn::{Txn, TxnEngine, Visit, Work, decode_key};
use fewsync_bench::{EngineCounts, Error, Result};
use rocksdb::properties::{self, PropName};
use rocksdb::{
    ReadOptions, Transaction, TransactionDB, TransactionDBOptions, TransactionOptions,
    WriteBatchWithTransaction, WriteOptions,
};
use serde_json::{Map, Value, json};

use crate::failed;
use crate::insert;
use crate::rocksdb::{Tuning, version};

/// The same as fewsync's. A queue for a hot row can outlast RocksDB's default of one second.
const LOCK_TIMEOUT_MS: i64 = 50_000;

struct Rocks {
    db: TransactionDB,
    dir: PathBuf,
    memory_bytes: usize,
    synced: WriteOptions,
    /// The defaults: no snapshot to validate against, and no search for deadlocks.
    transactions: TransactionOptions,
}

pub fn open(dir: &Path, memory_bytes: usize) -> Result<Box<dyn TxnEngine>> {
    let tuning = Tuning::new(memory_bytes);
    // The rows are random bytes, which compression would only slow down.
    let mut options = tuning.family_options(true, false);
    tuning.set_database_options(&mut options);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);
    // At zero, a `TransactionDB` keeps flushed memtables to validate snapshots, at the cache's cost.
    options.set_max_write_buffer_size_to_maintain(1);
    let mut locking = TransactionDBOptions::default();
    locking.set_txn_lock_timeout(LOCK_TIMEOUT_MS);
    let db = TransactionDB::open(&options, &locking, dir).map_err(failed)?;
    let (mut synced, transactions) = (WriteOptions::default(), TransactionOptions::default());
    synced.set_sync(true);
    Ok(Box::new(Rocks { db, dir: dir.into(), memory_bytes, synced, transactions }))
}

impl Rocks {
    fn has(&self, property: &PropName) -> Result<bool> {
        Ok(self.db.property_int_value(property).map_err(failed)?.is_some_and(|count| count > 0))
    }
}

impl TxnEngine for Rocks {
    fn settings(&self) -> Map<String, Value> {
        let settings = json!({
            "engine": "rocksdb",
            "version": version(&self.dir),
            "page_cache": false,
            "transactions": "pessimistic",
            "compression": "none",
        });
        insert::described(settings, self.memory_bytes, Durability::Durable)
    }

    fn load(&self, rows: &[(u64, Vec<u8>)]) -> Result<()> {
        let mut batch = WriteBatchWithTransaction::<true>::default();
        for (key, value) in rows {
            batch.put(key.to_be_bytes(), value);
        }
        // The load is logged, so that the timed phase has log files to recycle.
        self.db.write(batch).map_err(failed)
    }

    fn settle(&self) -> Result<()> {
        self.db.flush().map_err(failed)?;
        while self.has(properties::COMPACTION_PENDING)?
            || self.has(properties::NUM_RUNNING_COMPACTIONS)?
        {
            if self.has(properties::BACKGROUND_ERRORS)? {
                return Err(Error::Engine("a compaction of RocksDB's failed".into()));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Rows are locked in order and before they are read, so no try meets a deadlock or a conflict.
    fn transact(&self, work: Work<'_>) -> Result<()> {
        let mut txn = Locking(self.db.transaction_opt(&self.synced, &self.transactions));
        work(&mut txn)?;
        txn.0.commit().map_err(failed)
    }

    fn overlaps_writes(&self) -> bool {
        true
    }

    fn scan(&self, visit: Visit<'_>) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_readahead_size(2 << 20);
        options.fill_cache(false);
        let mut entries = self.db.raw_iterator_opt(options);
        entries.seek_to_first();
        while let Some((key, value)) = entries.item() {
            visit(decode_key(key)?, value)?;
            entries.next();
        }
        entries.status().map_err(failed)
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}

struct Locking<'a>(Transaction<'a, TransactionDB>);

impl Txn for Locking<'_> {
    fn get(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        self.0.get(key.to_be_bytes()).map_err(failed)
    }

    fn get_for_update(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        self.0.get_for_update(key.to_be_bytes(), true).map_err(failed)
    }

    fn put(&mut self, key: u64, value: &[u8]) -> Result<()> {
        self.0.put(key.to_be_bytes(), value).map_err(failed)
    }
}
