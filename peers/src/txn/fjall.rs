//! fjall's two kinds of transaction, with one keyspace.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fewsync::Durability;
use fewsync_bench::txn::{Txn, TxnEngine, Visit, Work, decode_key};
use fewsync_bench::{EngineCounts, Result};
use fjall::config::CompressionPolicy;
use fjall::{
    Database, Keyspace, KeyspaceCreateOptions, OptimisticTxDatabase, OptimisticWriteTx,
    PersistMode, Readable, SingleWriterTxDatabase, SingleWriterTxKeyspace, SingleWriterWriteTx,
};
use serde_json::{Map, Value, json};

use crate::failed;
use crate::insert;

const KEYSPACE: &str = "rows";
const SYNCED: Option<PersistMode> = Some(PersistMode::SyncData);

struct Fjall {
    kind: Kind,
    rows: Keyspace,
    dir: PathBuf,
    memory_bytes: usize,
}

enum Kind {
    SingleWriter(SingleWriterTxDatabase, SingleWriterTxKeyspace),
    Optimistic(OptimisticTxDatabase),
}

pub fn open_single_writer(dir: &Path, memory_bytes: usize) -> Result<Box<dyn TxnEngine>> {
    let builder = SingleWriterTxDatabase::builder(dir).cache_size(cache_bytes(memory_bytes));
    let db = builder.open().map_err(failed)?;
    let keyspace = db.keyspace(KEYSPACE, || options(memory_bytes)).map_err(failed)?;
    let (rows, kind) = (keyspace.inner().clone(), Kind::SingleWriter(db, keyspace));
    Ok(Box::new(Fjall { kind, rows, dir: dir.into(), memory_bytes }))
}

pub fn open_optimistic(dir: &Path, memory_bytes: usize) -> Result<Box<dyn TxnEngine>> {
    let builder = OptimisticTxDatabase::builder(dir).cache_size(cache_bytes(memory_bytes));
    let db = builder.open().map_err(failed)?;
    let rows = db.keyspace(KEYSPACE, || options(memory_bytes)).map_err(failed)?.inner().clone();
    Ok(Box::new(Fjall { kind: Kind::Optimistic(db), rows, dir: dir.into(), memory_bytes }))
}

fn cache_bytes(memory_bytes: usize) -> u64 {
    memory_bytes as u64 / 2
}

/// One memtable fills while another is flushed.
fn memtable_bytes(memory_bytes: usize) -> u64 {
    memory_bytes as u64 / 4
}

/// The rows are random bytes, which compression would only slow down.
fn options(memory_bytes: usize) -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .max_memtable_size(memtable_bytes(memory_bytes))
        .expect_point_read_hits(true)
        .data_block_compression_policy(CompressionPolicy::disabled())
}

impl Fjall {
    fn database(&self) -> &Database {
        match &self.kind {
            Kind::SingleWriter(db, _) => db.inner(),
            Kind::Optimistic(db) => db.inner(),
        }
    }
}

impl TxnEngine for Fjall {
    fn settings(&self) -> Map<String, Value> {
        let settings = json!({
            "engine": "fjall",
            "version": crate::locked_version("fjall"),
            "page_cache": true,
            "transactions": if self.overlaps_writes() { "optimistic" } else { "single writer" },
            "cache_size": cache_bytes(self.memory_bytes),
            "max_memtable_size": memtable_bytes(self.memory_bytes),
        });
        insert::described(settings, self.memory_bytes, Durability::Durable)
    }

    fn load(&self, rows: &[(u64, Vec<u8>)]) -> Result<()> {
        let mut batch = self.database().batch();
        for (key, value) in rows {
            batch.insert(&self.rows, key.to_be_bytes(), &value[..]);
        }
        batch.commit().map_err(failed)
    }

    fn settle(&self) -> Result<()> {
        self.database().persist(PersistMode::SyncData).map_err(failed)?;
        self.rows.rotate_memtable_and_wait().map_err(failed)?;
        while self.database().active_compactions() > 0 {
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn transact(&self, work: Work<'_>) -> Result<()> {
        match &self.kind {
            Kind::SingleWriter(db, rows) => {
                let mut txn = SingleWriter(db.write_tx().durability(SYNCED), rows);
                work(&mut txn)?;
                txn.0.commit().map_err(failed)
            }
            Kind::Optimistic(db) => loop {
                let mut txn =
                    Optimistic(db.write_tx().map_err(failed)?.durability(SYNCED), &self.rows);
                work(&mut txn)?;
                let has_conflict = txn.0.commit().map_err(failed)?.is_err();
                if !has_conflict {
                    return Ok(());
                }
            },
        }
    }

    fn overlaps_writes(&self) -> bool {
        matches!(self.kind, Kind::Optimistic(_))
    }

    fn scan(&self, visit: Visit<'_>) -> Result<()> {
        for entry in self.rows.iter() {
            let (key, value) = entry.into_inner().map_err(failed)?;
            visit(decode_key(&key)?, &value)?;
        }
        Ok(())
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}

fn read(from: &impl Readable, rows: &Keyspace, key: u64) -> Result<Option<Vec<u8>>> {
    Ok(from.get(rows, key.to_be_bytes()).map_err(failed)?.map(|value| value.to_vec()))
}

struct SingleWriter<'a>(SingleWriterWriteTx<'a>, &'a SingleWriterTxKeyspace);

impl Txn for SingleWriter<'_> {
    fn get(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        read(&self.0, self.1.inner(), key)
    }

    fn get_for_update(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        self.get(key)
    }

    fn put(&mut self, key: u64, value: &[u8]) -> Result<()> {
        self.0.insert(self.1, key.to_be_bytes(), value);
        Ok(())
    }
}

struct Optimistic<'a>(OptimisticWriteTx, &'a Keyspace);

impl Txn for Optimistic<'_> {
    fn get(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        read(&self.0, self.1, key)
    }

    /// The commit validates every read.
    fn get_for_update(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        self.get(key)
    }

    fn put(&mut self, key: u64, value: &[u8]) -> Result<()> {
        self.0.insert(self.1, key.to_be_bytes(), value);
        Ok(())
    }
}
