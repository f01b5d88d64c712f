//! SQLite in WAL mode at `synchronous = full`, with one table whose row id is the key.
//!
//! It has one writer at a time, so the threads share one connection. With a connection each they
//! would poll for the write lock, split the memory, and lose their caches at each other's commits.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use fewsync::Durability;
use fewsync_bench::txn::{Txn, TxnEngine, Visit, Work};
use fewsync_bench::{EngineCounts, Error, Result};
use rusqlite::{Connection, OptionalExtension, Params};
use serde_json::{Map, Value, json};

use crate::failed;
use crate::sqlite::{CHECKPOINT_PAGES, connect};
use crate::{attempt, insert};

struct Sqlite {
    db: Mutex<Connection>,
    dir: PathBuf,
    memory_bytes: usize,
}

pub fn open(dir: &Path, memory_bytes: usize) -> Result<Box<dyn TxnEngine>> {
    let db = attempt(|| connect(dir, memory_bytes))?;
    db.execute_batch(
        "pragma locking_mode = exclusive; pragma journal_mode = wal;
         create table data (id integer primary key, value blob not null)",
    )
    .map_err(failed)?;
    Ok(Box::new(Sqlite { db: Mutex::new(db), dir: dir.into(), memory_bytes }))
}

impl Sqlite {
    fn lock(&self) -> Result<MutexGuard<'_, Connection>> {
        self.db.lock().map_err(|_| Error::Engine("a thread panicked".into()))
    }
}

impl TxnEngine for Sqlite {
    fn settings(&self) -> Map<String, Value> {
        let settings = json!({
            "engine": "sqlite",
            "version": rusqlite::version(),
            "page_cache": true,
            "journal_mode": "wal",
            "synchronous": "full",
            "wal_autocheckpoint": CHECKPOINT_PAGES,
        });
        insert::described(settings, self.memory_bytes, Durability::Durable)
    }

    /// Until it has settled, the connection is at `synchronous = normal`.
    fn load(&self, rows: &[(u64, Vec<u8>)]) -> Result<()> {
        self.transact(&mut |txn| rows.iter().try_for_each(|(key, value)| txn.put(*key, value)))
    }

    /// The log keeps its length, because overwriting a file syncs sooner than extending it.
    fn settle(&self) -> Result<()> {
        let sql = "pragma synchronous = full; pragma wal_checkpoint(restart)";
        self.lock()?.execute_batch(sql).map_err(failed)
    }

    fn transact(&self, work: Work<'_>) -> Result<()> {
        let db = self.lock()?;
        let mut txn = Statements(&db);
        txn.execute("begin immediate", [])?;
        let outcome = work(&mut txn).and_then(|()| txn.execute("commit", []));
        if db.is_autocommit() {
            return outcome;
        }
        outcome.and(txn.execute("rollback", []))
    }

    fn overlaps_writes(&self) -> bool {
        false
    }

    fn scan(&self, visit: Visit<'_>) -> Result<()> {
        let db = self.lock()?;
        let mut statement = db.prepare("select id, value from data order by id").map_err(failed)?;
        let mut rows = statement.query([]).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            let key: i64 = row.get(0).map_err(failed)?;
            visit(key.cast_unsigned(), row.get_ref(1).map_err(failed)?.as_blob().map_err(failed)?)?;
        }
        Ok(())
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}

struct Statements<'a>(&'a Connection);

impl Statements<'_> {
    fn execute(&self, sql: &str, values: impl Params) -> Result<()> {
        self.0.prepare_cached(sql).map_err(failed)?.execute(values).map(drop).map_err(failed)
    }
}

impl Txn for Statements<'_> {
    fn get(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        let mut statement =
            self.0.prepare_cached("select value from data where id = ?").map_err(failed)?;
        statement.query_row([key.cast_signed()], |row| row.get(0)).optional().map_err(failed)
    }

    fn get_for_update(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        self.get(key)
    }

    fn put(&mut self, key: u64, value: &[u8]) -> Result<()> {
        let sql = "insert into data values (?1, ?2) on conflict do update set value = ?2";
        self.execute(sql, (key.cast_signed(), value))
    }
}
