//! MySQL and MariaDB.

use std::path::{Path, PathBuf};

use mysql::prelude::Queryable;
use mysql::{Conn, Opts, OptsBuilder, Row};
use serde_json::{Map, Value};

use super::{CONNECT_TIMEOUT, KEEPALIVE, Tables};
use crate::insert::{Connection, Engine, Found, IndexEntry, Purchase, SecondaryIndex};
use crate::{EngineCounts, Error, Result, machine};

/// Those that a server lacks are left out.
const RECORDED_VARIABLES: &str = "'version', 'version_comment', 'default_storage_engine', 'innodb_buffer_pool_size', \
    'innodb_flush_log_at_trx_commit', 'innodb_flush_method', 'innodb_doublewrite', 'innodb_use_fdatasync', \
    'innodb_data_file_buffering', 'innodb_data_file_write_through', 'innodb_log_file_buffering', \
    'innodb_log_file_write_through', 'innodb_log_file_size', 'innodb_redo_log_capacity', 'innodb_io_capacity', \
    'rocksdb_flush_log_at_trx_commit', 'rocksdb_block_cache_size', 'rocksdb_default_cf_options', \
    'fewsync_flush_log_at_trx_commit', 'fewsync_flush_method', 'fewsync_memory', 'log_bin', 'sync_binlog'";

pub(crate) struct Server {
    opts: Opts,
    tables: Tables,
    settings: Map<String, Value>,
    directory: Option<PathBuf>,
    process: Option<u32>,
    /// A statement that settling begins with.
    settling: Option<&'static str>,
}

fn failure(error: mysql::Error) -> Error {
    // The driver's own text wraps each cause in the name of its variant.
    let cause: &dyn std::error::Error = match &error {
        mysql::Error::IoError(cause) => cause,
        mysql::Error::CodecError(cause) => cause,
        mysql::Error::MySqlError(cause) => cause,
        mysql::Error::DriverError(cause) => cause,
        other => other,
    };
    super::failure(
        if error.is_connectivity_error() { "no connection to the MySQL server" } else { "MySQL" },
        cause,
    )
}

impl Server {
    pub(crate) fn new(url: &str) -> Result<Self> {
        let given = Opts::from_url(url).map_err(|_| super::malformed_url())?;
        if given.get_db_name().is_none_or(str::is_empty) {
            return Err(Error::Setup(
                "the engine's URL names no database; end it with /DATABASE".into(),
            ));
        }
        let password =
            given.get_pass().map(String::from).or_else(|| std::env::var("MYSQL_PWD").ok());
        let is_local =
            given.get_socket().is_some() || super::is_loopback(&given.get_ip_or_hostname());
        let opts: Opts = OptsBuilder::from_opts(given)
            .pass(password)
            .prefer_socket(false)
            .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
            .tcp_keepalive_time_ms(Some(KEEPALIVE.as_millis() as u32))
            .init(vec![
                "set autocommit = 1, auto_increment_increment = 1, auto_increment_offset = 1",
            ])
            .into();
        // A port that accepts and then says nothing, as another kind of server does, must not hang.
        let greeted = OptsBuilder::from_opts(opts.clone()).read_timeout(Some(CONNECT_TIMEOUT));
        let mut conn = Conn::new(greeted).map_err(failure)?;
        let query = format!("show global variables where variable_name in ({RECORDED_VARIABLES})");
        let mut settings: Map<_, _> = conn
            .query_map(query, |(name, value): (String, String)| (name, value.into()))
            .map_err(failure)?
            .into_iter()
            .collect();
        let is_mariadb = settings
            .get("version")
            .and_then(Value::as_str)
            .is_some_and(|version| version.contains("MariaDB"));
        settings.insert("engine".into(), if is_mariadb { "MariaDB" } else { "MySQL" }.into());
        let (directory, pid_file): (Option<String>, Option<String>) =
            conn.query_first("select @@datadir, @@pid_file").map_err(failure)?.unwrap_or_default();
        let directory = super::local_directory(is_local, directory.as_deref());
        let pid = directory
            .as_ref()
            .zip(pid_file)
            .and_then(|(directory, file)| std::fs::read_to_string(directory.join(file)).ok());
        Ok(Self {
            opts,
            tables: Tables::new(),
            settings,
            directory,
            process: pid.and_then(|pid| pid.trim().parse().ok()),
            settling: None,
        })
    }

    pub(crate) fn settling_by(self, settling: Option<&'static str>) -> Self {
        Self { settling, ..self }
    }

    pub(crate) fn execute(&self, statement: &str) -> Result<()> {
        self.open()?.query_drop(statement).map_err(failure)
    }

    /// The one value that a query gives.
    pub(crate) fn text(&self, query: &str) -> Result<String> {
        Ok(self.open()?.query_first(query).map_err(failure)?.unwrap_or_default())
    }

    /// The storage engine that new tables get, as the names of its variables spell it.
    fn storage_engine(&self) -> String {
        let name = self.settings.get("default_storage_engine").and_then(Value::as_str);
        name.unwrap_or("innodb").to_lowercase()
    }

    fn open(&self) -> Result<Conn> {
        Conn::new(self.opts.clone()).map_err(failure)
    }

    fn read_counts(&self) -> Result<EngineCounts> {
        let status: Vec<(String, String)> =
            self.open()?.query("show global status").map_err(failure)?;
        let count =
            |wanted: &str| status.iter().find(|(name, _)| name == wanted)?.1.parse::<u64>().ok();
        let [syncs, bytes_read, bytes_written] = match &*self.storage_engine() {
            // Whether `Innodb_data_written` counts the log and the doublewrite area varies by version.
            "innodb" => [count("Innodb_data_fsyncs"), count("Innodb_data_read"), None],
            "fewsync" => {
                ["Fewsync_syncs", "Fewsync_bytes_read", "Fewsync_bytes_written"].map(count)
            }
            _ => [None; 3],
        };
        Ok(EngineCounts {
            syncs,
            bytes_read,
            bytes_written,
            disk_bytes: self.directory.as_deref().and_then(machine::directory_bytes),
            peak_resident_bytes: self.process.and_then(machine::peak_resident_bytes),
        })
    }
}

impl Engine for Server {
    fn settings(&self) -> Map<String, Value> {
        self.settings.clone()
    }

    fn connect(&self, client: usize) -> Result<Box<dyn Connection + '_>> {
        Ok(Box::new(Session { server: self, conn: self.open()?, table: self.tables.name(client) }))
    }

    fn settle(&self) -> Result<()> {
        self.settling.map_or(Ok(()), |statement| self.execute(statement))?;
        self.tables.for_each(|table| self.execute(&format!("analyze table {table}")))
    }

    fn clean_up(&self) -> Result<()> {
        self.tables.drop_all(|statement| self.execute(statement))
    }

    fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    fn counts(&self) -> EngineCounts {
        self.read_counts().unwrap_or_default()
    }
}

struct Session<'a> {
    server: &'a Server,
    conn: Conn,
    table: String,
}

fn text(row: &Row, column: usize) -> Option<&str> {
    let mysql::Value::Bytes(bytes) = row.as_ref(column)? else { return None };
    str::from_utf8(bytes).ok()
}

impl Session<'_> {
    fn execute(&mut self, statement: &str) -> Result<()> {
        self.conn.query_drop(statement).map_err(failure)
    }

    /// `visit` gives `None` for a row that it cannot read.
    fn stream(&mut self, query: &str, mut visit: impl FnMut(&Row) -> Option<()>) -> Result<()> {
        for row in self.conn.query_iter(query).map_err(failure)? {
            let row = row.map_err(failure)?;
            visit(&row).ok_or_else(|| Error::Wrong(format!("{query} gave {row:?}")))?;
        }
        Ok(())
    }

    fn entries(
        &mut self,
        index: SecondaryIndex,
        condition: &str,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let source = format!("{} force index ({})", self.table, index.name());
        self.stream(&super::index_query(&source, index, condition, limit), |row| {
            let number = |column| match index.columns()[column] {
                "dateandtime" => {
                    Some(text(row, column)?.parse::<fewsync::Timestamp>().ok()?.seconds())
                }
                _ => text(row, column)?.parse().ok(),
            };
            visit([number(0)?, number(1)?, number(2)?]);
            Some(())
        })
    }

    fn rows(&mut self, tail: &str, visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        self.stream(&super::row_query(&self.table, tail), |row| {
            visit(Found {
                transactionid: text(row, 0)?.parse().ok()?,
                productid: text(row, 1)?.parse().ok()?,
                data: text(row, 2)?,
            });
            Some(())
        })
    }

    fn key(&mut self, aggregate: &str) -> Result<Option<i64>> {
        let query = format!("select {aggregate}(transactionid) from {}", self.table);
        Ok(self.conn.query_first(query).map_err(failure)?.flatten())
    }
}

impl Connection for Session<'_> {
    fn create_table(&mut self) -> Result<()> {
        self.execute(&super::create_table(
            &self.table,
            "bigint not null auto_increment",
            "datetime",
        ))?;
        self.server.tables.created.lock().push(self.table.clone());
        Ok(())
    }

    fn create_indexes(&mut self) -> Result<()> {
        let clauses = SecondaryIndex::ALL
            .map(|index| format!("add index {} ({})", index.name(), index.columns().join(", ")));
        self.execute(&format!("alter table {} {}", self.table, clauses.join(", ")))
    }

    fn make_commits_durable(&mut self) -> Result<()> {
        let name = format!("{}_flush_log_at_trx_commit", self.server.storage_engine());
        if self.server.settings.get(&name).is_none_or(|found| found == "1") {
            return Ok(());
        }
        Err(Error::Setup(format!(
            "durable commits need a server with {name}=1; leave that step out"
        )))
    }

    fn insert(&mut self, rows: &[Purchase]) -> Result<()> {
        self.execute(&super::insert(&self.table, rows))
    }

    fn delete_oldest(&mut self, from: i64, count: usize) -> Result<usize> {
        self.execute(&format!(
            "delete from {} where transactionid >= {from} order by transactionid limit {count}",
            self.table
        ))?;
        Ok(self.conn.affected_rows() as usize)
    }

    fn first_key(&mut self) -> Result<Option<i64>> {
        self.key("min")
    }

    fn last_key(&mut self) -> Result<Option<i64>> {
        self.key("max")
    }

    fn range_query(
        &mut self,
        index: SecondaryIndex,
        constant: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        self.entries(index, &super::range_condition(index, &constant), limit, visit)
    }

    fn cold_query(
        &mut self,
        product: i32,
        customer: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        // The optimizer makes a range of this form, and not of a comparison of tuples.
        let condition = format!(
            "(productid = {product} and customerid >= {customer}) or productid > {product}"
        );
        self.entries(SecondaryIndex::MarketSegment, &condition, limit, visit)
    }

    fn point_query(&mut self, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        let keys: Vec<_> = keys.iter().map(i64::to_string).collect();
        self.rows(&format!("where transactionid in ({})", keys.join(",")), visit)
    }

    fn read_table(&mut self, visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        self.rows("order by transactionid", visit)
    }
}
