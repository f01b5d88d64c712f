//! The benchmark's statements on fewsync, through its public interface.

use std::path::{Path, PathBuf};

use fewsync::{
    ColumnType, Database, Durability, FlushSettings, Index, Options, Row, Scan, Schema, Table,
    Timestamp,
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Connection, Engine, Found, IndexEntry, Purchase, SecondaryIndex};
use crate::{EngineCounts, Result, TransactionKind};

const FOUND_COLUMNS: &[&str] = &["transactionid", "productid", "data"];

/// A fewsync database in this process.
#[derive(Debug)]
pub struct Embedded {
    pub(crate) db: Database,
    pub(crate) dir: PathBuf,
    pub(crate) kind: TransactionKind,
    settings: Map<String, Value>,
}

impl Embedded {
    /// Creates a database in `dir`. The original benchmark commits at [`Durability::Written`].
    pub fn create(
        dir: &Path,
        memory_bytes: usize,
        durability: Durability,
        flush: FlushSettings,
    ) -> Result<Self> {
        Self::open(dir, Some(memory_bytes), durability, flush)
    }

    /// Creates a database in `dir` with the default options, which set no budget.
    pub fn with_defaults(dir: &Path) -> Result<Self> {
        Self::open(dir, None, Durability::Durable, FlushSettings::default())
    }

    fn open(
        dir: &Path,
        memory_bytes: Option<usize>,
        durability: Durability,
        flush: FlushSettings,
    ) -> Result<Self> {
        let options = Options::new().durability(durability).flush(flush);
        let db = memory_bytes.into_iter().fold(options, Options::memory_bytes).open(dir)?;
        let settings: [(&str, Value); 10] = [
            ("engine", "fewsync".into()),
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("memory_bytes", memory_bytes.into()),
            ("durability", durability.name().into()),
            ("flush_method", flush.method.name().into()),
            ("data_file_buffering", flush.data_file_buffering.into()),
            ("data_file_write_through", flush.data_file_write_through.into()),
            ("log_file_buffering", flush.log_file_buffering.into()),
            ("log_file_write_through", flush.log_file_write_through.into()),
            ("direct_io", db.stats().direct_io.into()),
        ];
        let settings = settings.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Ok(Self { db, dir: dir.into(), kind: TransactionKind::Write, settings })
    }

    /// Chooses its transactions, which are otherwise [`TransactionKind::Write`].
    pub fn through(self, kind: TransactionKind) -> Self {
        Self { kind, ..self }
    }
}

impl Engine for Embedded {
    fn settings(&self) -> Map<String, Value> {
        let mut settings = self.settings.clone();
        settings.insert("transactions".into(), self.kind.name().into());
        settings
    }

    fn connect(&self, client: usize) -> Result<Box<dyn Connection + '_>> {
        let table = format!("pi{client}");
        Ok(Box::new(Session { db: &self.db, kind: self.kind, table, durable: false }))
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.checkpoint()?)
    }

    /// Both kinds of transaction run on one thread, so that their rates show only what each costs.
    fn overlaps_writes(&self) -> bool {
        false
    }

    fn directory(&self) -> Option<&Path> {
        Some(&self.dir)
    }

    fn counts(&self) -> EngineCounts {
        let stats = self.db.stats();
        let io = stats.data_io + stats.log_io;
        EngineCounts {
            syncs: Some(io.syncs),
            bytes_written: Some(io.bytes_written),
            bytes_read: Some(io.bytes_read),
            disk_bytes: Some(stats.data_file_bytes + stats.log_file_bytes),
            peak_resident_bytes: crate::machine::peak_resident_bytes(std::process::id()),
        }
    }
}

struct Session<'a> {
    db: &'a Database,
    kind: TransactionKind,
    table: String,
    durable: bool,
}

#[derive(Serialize)]
struct NewRow<'a> {
    transactionid: Option<i64>,
    dateandtime: Option<Timestamp>,
    cashregisterid: i32,
    customerid: i32,
    productid: i32,
    price: i32,
    data: &'a str,
}

impl Session<'_> {
    fn read(&self) -> Result<Table> {
        Ok(self.db.snapshot().table(&self.table)?)
    }

    fn key_at(&self, scan: Scan<'_>) -> Result<Option<i64>> {
        Ok(self.read()?.scan(scan.limit(1))?.next().transpose()?.and_then(|row| row.auto_key()))
    }
}

impl Connection for Session<'_> {
    fn create_table(&mut self) -> Result<()> {
        let schema = Schema::new()
            .column("transactionid", ColumnType::Integer)
            .nullable("dateandtime", ColumnType::Timestamp)
            .column("cashregisterid", ColumnType::Integer)
            .column("customerid", ColumnType::Integer)
            .column("productid", ColumnType::Integer)
            .column("price", ColumnType::Integer)
            .nullable("data", ColumnType::Text)
            .auto_key("transactionid");
        let mut txn = self.db.write()?;
        txn.create_table(&self.table, schema)?;
        Ok(txn.commit()?)
    }

    fn create_indexes(&mut self) -> Result<()> {
        let indexes = SecondaryIndex::ALL.map(|index| Index::new(index.name(), *index.columns()));
        Ok(self.db.create_indexes(&self.table, indexes)?)
    }

    fn make_commits_durable(&mut self) -> Result<()> {
        self.durable = true;
        Ok(())
    }

    fn insert(&mut self, rows: &[Purchase]) -> Result<()> {
        self.kind.transact(self.db, |txn| {
            if self.durable {
                txn.set_durability(Durability::Durable);
            }
            let mut table = txn.table(&self.table)?;
            for row in rows {
                table.insert(NewRow {
                    transactionid: None,
                    dateandtime: Timestamp::new(row.dateandtime, 0),
                    cashregisterid: row.cashregisterid,
                    customerid: row.customerid,
                    productid: row.productid,
                    price: row.price,
                    data: row.data(),
                })?;
            }
            Ok(())
        })
    }

    fn delete_oldest(&mut self, from: i64, count: usize) -> Result<usize> {
        self.kind.transact(self.db, |txn| {
            let oldest = Scan::all().from(from).limit(count);
            Ok(txn.table(&self.table)?.delete_rows(oldest)? as usize)
        })
    }

    fn first_key(&mut self) -> Result<Option<i64>> {
        self.key_at(Scan::all())
    }

    fn last_key(&mut self) -> Result<Option<i64>> {
        self.key_at(Scan::all().reverse())
    }

    fn range_query(
        &mut self,
        index: SecondaryIndex,
        constant: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let scan = Scan::index(index.name()).columns(index.columns()).limit(limit);
        let scan = if index.is_strict() { scan.after(constant) } else { scan.from(constant) };
        for row in self.read()?.scan(scan)? {
            visit(if index == SecondaryIndex::Pdc {
                let (price, time, customer): (i64, Timestamp, i64) = row?.decode()?;
                [price, time.seconds(), customer]
            } else {
                row?.decode()?
            });
        }
        Ok(())
    }

    fn cold_query(
        &mut self,
        product: i32,
        customer: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let index = SecondaryIndex::MarketSegment;
        let scan = Scan::index(index.name()).columns(index.columns()).from((product, customer));
        Ok(self
            .read()?
            .scan(scan.limit(limit))?
            .try_for_each(|row| row?.decode().map(&mut *visit))?)
    }

    fn point_query(&mut self, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Selected<'a> {
            transactionid: i64,
            productid: i32,
            data: &'a str,
        }
        for row in self.read()?.get_many(keys)?.iter().flatten() {
            let Selected { transactionid, productid, data } = row.decode()?;
            visit(Found { transactionid, productid, data });
        }
        Ok(())
    }

    fn read_table(&mut self, visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        for row in self.read()?.scan(Scan::all().columns(FOUND_COLUMNS))? {
            let row: Row = row?;
            let (transactionid, productid, data) = row.decode()?;
            visit(Found { transactionid, productid, data });
        }
        Ok(())
    }
}
