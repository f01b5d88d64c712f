//! SQLite in WAL mode, with its own tables and indexes and prepared statements.

use std::path::{Path, PathBuf};

use fewsync::Durability;
use fewsync_bench::insert::{Connection, Engine, Found, IndexEntry, Purchase, SecondaryIndex};
use fewsync_bench::{EngineCounts, Result};
use rusqlite::{Params, TransactionBehavior, params, params_from_iter};
use serde_json::{Map, Value, json};

use crate::ticker::Ticker;
use crate::{Outcome, attempt, insert};

pub const CHECKPOINT_PAGES: usize = 16_384;

struct Sqlite {
    ticker: Ticker,
    dir: PathBuf,
    memory_bytes: usize,
    durability: Durability,
}

pub fn open(dir: &Path, memory_bytes: usize, durability: Durability) -> Result<Box<dyn Engine>> {
    // This connection keeps the log in being. At NORMAL, SQLite itself syncs only at checkpoints.
    let (keeper, log) = (attempt(|| connect(dir, 0))?, dir.join("data-wal"));
    attempt(|| Ok(keeper.execute_batch("pragma journal_mode = wal; pragma user_version = 1")?))?;
    let ticker = Ticker::start(move || {
        let _keeper = &keeper;
        Ok(std::fs::File::open(&log)?.sync_data()?)
    });
    Ok(Box::new(Sqlite { ticker, dir: dir.into(), memory_bytes, durability }))
}

pub fn connect(dir: &Path, cache_bytes: usize) -> Outcome<rusqlite::Connection> {
    let db = rusqlite::Connection::open(dir.join("data"))?;
    db.busy_timeout(std::time::Duration::from_secs(3600))?;
    db.execute_batch(&format!(
        "pragma synchronous = normal; pragma cache_size = -{}; pragma threads = 2;
         pragma wal_autocheckpoint = {CHECKPOINT_PAGES}; pragma journal_size_limit = {};
         pragma mmap_size = {}",
        cache_bytes >> 10,
        2 * CHECKPOINT_PAGES * 4096,
        1u64 << 40
    ))?;
    Ok(db)
}

impl Engine for Sqlite {
    fn settings(&self) -> Map<String, Value> {
        let settings = json!({
            "engine": "sqlite",
            "version": rusqlite::version(),
            "page_cache": true,
            "journal_mode": "wal",
            "wal_autocheckpoint": CHECKPOINT_PAGES,
        });
        insert::described(settings, self.memory_bytes, self.durability)
    }

    fn connect(&self, client: usize) -> Result<Box<dyn Connection + '_>> {
        let db = attempt(|| connect(&self.dir, self.memory_bytes / 2))?;
        let mut session =
            Session { db, table: format!("pi{client}"), ticker: &self.ticker, durable: false };
        if self.durability == Durability::Durable {
            session.make_commits_durable()?;
        }
        Ok(Box::new(session))
    }

    fn settle(&self) -> Result<()> {
        attempt(|| Ok(connect(&self.dir, 0)?.execute_batch("pragma wal_checkpoint(truncate)")?))
    }

    fn clean_up(&self) -> Result<()> {
        attempt(|| self.ticker.check())
    }

    fn overlaps_writes(&self) -> bool {
        false
    }

    fn directory(&self) -> Option<&Path> {
        Some(&self.dir)
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}

struct Session<'a> {
    ticker: &'a Ticker,
    durable: bool,
    db: rusqlite::Connection,
    table: String,
}

impl Session<'_> {
    fn query(
        &self,
        sql: &str,
        values: impl Params,
        mut visit: impl FnMut(&rusqlite::Row<'_>) -> Outcome,
    ) -> Result<()> {
        attempt(|| {
            let mut statement = self.db.prepare_cached(sql)?;
            let mut rows = statement.query(values)?;
            while let Some(row) = rows.next()? {
                visit(row)?;
            }
            Ok(())
        })
    }

    fn entries(
        &self,
        index: SecondaryIndex,
        condition: &str,
        values: impl Params,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let (table, columns, name) = (&self.table, index.columns().join(", "), index.name());
        let sql = format!(
            "select {columns} from {table} indexed by {table}_{name} where {condition} order by {columns} limit {limit}"
        );
        self.query(&sql, values, |row| {
            visit([row.get(0)?, row.get(1)?, row.get(2)?]);
            Ok(())
        })
    }

    fn rows(&self, clause: &str, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        let sql = format!("select transactionid, productid, data from {} {clause}", self.table);
        self.query(&sql, params_from_iter(keys), |row| {
            let data = row.get_ref(2)?.as_str()?;
            visit(Found { transactionid: row.get(0)?, productid: row.get(1)?, data });
            Ok(())
        })
    }

    fn extreme_key(&self, function: &str) -> Result<Option<i64>> {
        let sql = format!("select {function}(transactionid) from {}", self.table);
        attempt(|| Ok(self.db.prepare_cached(&sql)?.query_row([], |row| row.get(0))?))
    }
}

impl Connection for Session<'_> {
    fn create_table(&mut self) -> Result<()> {
        let sql = format!(
            "create table {} (transactionid integer primary key, dateandtime integer,
             cashregisterid integer not null, customerid integer not null,
             productid integer not null, price integer not null, data text)",
            self.table
        );
        attempt(|| Ok(self.db.execute_batch(&sql)?))
    }

    fn create_indexes(&mut self) -> Result<()> {
        SecondaryIndex::ALL.iter().try_for_each(|index| {
            let (table, name, columns) = (&self.table, index.name(), index.columns().join(", "));
            let sql = format!("create index {table}_{name} on {table} ({columns})");
            attempt(|| Ok(self.db.execute_batch(&sql)?))
        })
    }

    fn make_commits_durable(&mut self) -> Result<()> {
        self.durable = true;
        attempt(|| Ok(self.db.execute_batch("pragma synchronous = full")?))
    }

    fn insert(&mut self, rows: &[Purchase]) -> Result<()> {
        let sql = format!("insert into {} values (null, ?, ?, ?, ?, ?, ?)", self.table);
        attempt(|| {
            let txn = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut statement = txn.prepare_cached(&sql)?;
            for row in rows {
                let Purchase { dateandtime, cashregisterid, customerid, productid, price, .. } =
                    row;
                statement.execute(params![
                    dateandtime,
                    cashregisterid,
                    customerid,
                    productid,
                    price,
                    row.data()
                ])?;
            }
            drop(statement);
            txn.commit()?;
            self.ticker.note_commit(self.durable);
            Ok(())
        })
    }

    fn delete_oldest(&mut self, from: i64, count: usize) -> Result<usize> {
        let sql = format!(
            "delete from {0} where transactionid in
             (select transactionid from {0} where transactionid >= ? order by 1 limit {count})",
            self.table
        );
        let deleted = attempt(|| Ok(self.db.prepare_cached(&sql)?.execute([from])?));
        self.ticker.note_commit(self.durable);
        deleted
    }

    fn first_key(&mut self) -> Result<Option<i64>> {
        self.extreme_key("min")
    }

    fn last_key(&mut self) -> Result<Option<i64>> {
        self.extreme_key("max")
    }

    fn range_query(
        &mut self,
        index: SecondaryIndex,
        constant: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let condition =
            format!("{} {} ?", index.columns()[0], if index.is_strict() { ">" } else { ">=" });
        self.entries(index, &condition, [constant], limit, visit)
    }

    fn cold_query(
        &mut self,
        product: i32,
        customer: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let condition = "(productid, customerid) >= (?, ?)";
        self.entries(SecondaryIndex::MarketSegment, condition, [product, customer], limit, visit)
    }

    fn point_query(&mut self, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        self.rows(
            &format!("where transactionid in ({})", vec!["?"; keys.len()].join(",")),
            keys,
            visit,
        )
    }

    fn read_table(&mut self, visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        self.rows("order by transactionid", &[], visit)
    }
}
