//! SQLite in WAL mode, with a table without row ids. Each thread has a connection.

mod users;

use std::path::Path;
use std::sync::Mutex;

use fewsync_bench::Error;
use fewsync_bench::kv::table::Users;
use fewsync_bench::kv::{KvEngine, Reader, Visit, Writer};
use fewsync_bench::{EngineCounts, Result};
use rusqlite::{Connection, Params};
use serde_json::{Map, Value, json};

use super::Home;
use crate::attempt;
use crate::failed;

struct Sqlite {
    /// The connections that no thread is using, each with whether it syncs its commits.
    idle: Mutex<Vec<(Connection, bool)>>,
    home: Home,
}

pub fn open(dir: &Path, memory_bytes: Option<usize>) -> Result<Box<dyn KvEngine>> {
    let store = Sqlite { idle: Mutex::default(), home: Home::new(dir, memory_bytes) };
    let create = "pragma journal_mode = wal;
                  create table entries (key blob primary key, value blob not null) without rowid";
    store.connect()?.execute_batch(create).map_err(failed)?;
    Ok(Box::new(store))
}

impl Sqlite {
    /// A new connection, whose commits wait for no sync.
    fn connect(&self) -> Result<Connection> {
        let Home { dir, memory_bytes } = &self.home;
        attempt(|| {
            let Some(bytes) = memory_bytes else {
                let db = Connection::open(dir.join("data"))?;
                return Ok(db.execute_batch("pragma synchronous = normal").map(|()| db)?);
            };
            crate::sqlite::connect(dir, *bytes)
        })
    }

    fn with_connection(
        &self,
        work: impl FnOnce(&Connection, &mut bool) -> Result<()>,
    ) -> Result<()> {
        let idle = || self.idle.lock().map_err(|_| Error::Engine("a thread panicked".into()));
        let kept = idle()?.pop();
        let (db, mut syncs) = kept.map_or_else(|| self.connect().map(|db| (db, false)), Ok)?;
        work(&db, &mut syncs)?;
        idle()?.push((db, syncs));
        Ok(())
    }
}

fn execute(db: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}

/// After an error the connection must be dropped.
fn transaction(db: &Connection, work: impl FnOnce() -> Result<()>) -> Result<()> {
    execute(db, "begin", []).map_err(failed)?;
    work()?;
    execute(db, "commit", []).map_err(failed)
}

impl KvEngine for Sqlite {
    fn settings(&self) -> Map<String, Value> {
        self.home.described(json!({
            "engine": "sqlite",
            "version": rusqlite::version(),
            "page_cache": true,
            "journal_mode": "wal",
        }))
    }

    fn write(
        &self,
        is_durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        self.with_connection(|db, syncs| {
            if std::mem::replace(syncs, is_durable) != is_durable {
                let level = if is_durable { "full" } else { "normal" };
                db.pragma_update(None, "synchronous", level).map_err(failed)?;
            }
            transaction(db, || work(&mut Statements(db)))
        })
    }

    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()> {
        self.with_connection(|db, _| transaction(db, || work(&mut Statements(db))))
    }

    fn create_table(&self) -> Result<Option<Box<dyn Users + '_>>> {
        Ok(Some(Box::new(users::Table::create(self.connect()?).map_err(failed)?)))
    }

    fn counts(&self) -> EngineCounts {
        self.home.counts()
    }
}

struct Statements<'a>(&'a Connection);

impl Writer for Statements<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let sql = "insert into entries values (?1, ?2) on conflict do update set value = ?2";
        execute(self.0, sql, (key, value)).map_err(failed)
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        execute(self.0, "delete from entries where key = ?", [key]).map_err(failed)
    }
}

impl Statements<'_> {
    fn query(&self, sql: &str, key: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql).map_err(failed)?;
        let mut rows = statement.query([key]).map_err(failed)?;
        for _ in 0..limit {
            let Some(row) = rows.next().map_err(failed)? else { break };
            let bytes = |column| row.get_ref(column).map_err(failed)?.as_blob().map_err(failed);
            visit(bytes(0)?, bytes(1)?)?;
        }
        Ok(())
    }
}

impl Reader for Statements<'_> {
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()> {
        self.query("select key, value from entries where key = ?", key, 1, visit)
    }

    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        self.query("select key, value from entries where key >= ? order by key", from, limit, visit)
    }
}
