//! PostgreSQL. As in the original, its queries are prepared.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use postgres::config::Host;
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::ToSql;
use postgres::{Client, Config, NoTls, Row, Statement};
use serde_json::{Map, Value};

use super::{CONNECT_TIMEOUT, KEEPALIVE, Tables};
use crate::insert::{Connection, Engine, Found, IndexEntry, Purchase, SecondaryIndex};
use crate::{EngineCounts, Error, Result};

const RECORDED_SETTINGS: &str = "'fsync', 'synchronous_commit', 'wal_sync_method', 'full_page_writes', 'wal_level', \
    'wal_compression', 'shared_buffers', 'max_wal_size', 'checkpoint_timeout', 'autovacuum', 'data_checksums'";

pub(super) struct Server {
    config: Config,
    tables: Tables,
    settings: Map<String, Value>,
    directory: Option<PathBuf>,
}

fn failure(error: postgres::Error) -> Error {
    super::failure("PostgreSQL", &error)
}

impl Server {
    pub(super) fn new(url: &str) -> Result<Self> {
        let mut config: Config = url.parse().map_err(|_| super::malformed_url())?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.connect_timeout(CONNECT_TIMEOUT).keepalives_idle(KEEPALIVE);
        let mut client = config.connect(NoTls).map_err(failure)?;
        let query = format!(
            "select name, current_setting(name) from pg_settings where name in ({RECORDED_SETTINGS}, 'server_version', 'data_directory')"
        );
        let pair = |row: &Row| {
            Ok((
                row.try_get::<_, String>(0)?.replace("server_", ""),
                row.try_get::<_, String>(1)?.into(),
            ))
        };
        let settings = client.query(&query, &[]).and_then(|rows| rows.iter().map(pair).collect());
        let mut settings: Map<_, _> = settings.map_err(failure)?;
        settings.insert("engine".into(), "PostgreSQL".into());
        let is_local = config
            .get_hosts()
            .iter()
            .all(|host| !matches!(host, Host::Tcp(name) if !super::is_loopback(name)));
        let directory = super::local_directory(
            is_local,
            settings.remove("data_directory").as_ref().and_then(Value::as_str),
        );
        Ok(Self { config, tables: Tables::new(), settings, directory })
    }

    fn open(&self) -> Result<Client> {
        self.config.connect(NoTls).map_err(failure)
    }
}

impl Engine for Server {
    fn settings(&self) -> Map<String, Value> {
        self.settings.clone()
    }

    fn connect(&self, client: usize) -> Result<Box<dyn Connection + '_>> {
        Ok(Box::new(Session {
            server: self,
            client: self.open()?,
            table: self.tables.name(client),
            prepared: HashMap::new(),
        }))
    }

    fn settle(&self) -> Result<()> {
        let mut client = self.open()?;
        self.tables.for_each(|table| {
            client.batch_execute(&format!("vacuum (analyze) {table}")).map_err(failure)
        })?;
        match client.batch_execute("checkpoint") {
            // An ordinary user may run the benchmark, and may not ask for this.
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(()),
            done => done.map_err(failure),
        }
    }

    fn clean_up(&self) -> Result<()> {
        self.tables.drop_all(|statement| self.open()?.batch_execute(statement).map_err(failure))
    }

    fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    fn counts(&self) -> EngineCounts {
        let query = "select sum(pg_total_relation_size(name::regclass))::bigint from unnest($1::text[]) name";
        let size = || {
            let names = self.tables.created.lock().clone();
            self.open()
                .ok()?
                .query_one(query, &[&names])
                .ok()?
                .try_get::<_, i64>(0)
                .ok()?
                .try_into()
                .ok()
        };
        EngineCounts { disk_bytes: size(), ..EngineCounts::default() }
    }
}

struct Session<'a> {
    server: &'a Server,
    client: Client,
    table: String,
    prepared: HashMap<String, Statement>,
}

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

impl Session<'_> {
    fn execute(&mut self, statement: &str) -> Result<()> {
        self.client.batch_execute(statement).map_err(failure)
    }

    fn stream(
        &mut self,
        query: String,
        parameters: Parameters<'_>,
        mut visit: impl FnMut(&Row) -> std::result::Result<(), postgres::Error>,
    ) -> Result<()> {
        if !self.prepared.contains_key(&query) {
            self.prepared.insert(query.clone(), self.client.prepare(&query).map_err(failure)?);
        }
        let rows = self.client.query_raw(&self.prepared[&query], parameters.iter().copied());
        rows.and_then(|rows| rows.for_each(|row| visit(&row))).map_err(failure)
    }

    fn entries(
        &mut self,
        index: SecondaryIndex,
        (condition, parameters): (&str, Parameters<'_>),
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        self.stream(super::index_query(&self.table, index, condition, limit), parameters, |row| {
            let seconds = |time: SystemTime| {
                time.duration_since(UNIX_EPOCH).map_or(-1, |since| since.as_secs() as i64)
            };
            let number = |column| match index.columns()[column] {
                "dateandtime" => row.try_get(column).map(seconds),
                _ => row.try_get::<_, i32>(column).map(i64::from),
            };
            visit([number(0)?, number(1)?, number(2)?]);
            Ok(())
        })
    }

    fn rows(
        &mut self,
        tail: &str,
        parameters: Parameters<'_>,
        visit: &mut dyn FnMut(Found<'_>),
    ) -> Result<()> {
        self.stream(super::row_query(&self.table, tail), parameters, |row| {
            visit(Found {
                transactionid: row.try_get(0)?,
                productid: row.try_get(1)?,
                data: row.try_get(2)?,
            });
            Ok(())
        })
    }

    fn key(&mut self, aggregate: &str) -> Result<Option<i64>> {
        let query = format!("select {aggregate}(transactionid) from {}", self.table);
        self.client.query_one(&query, &[]).and_then(|row| row.try_get(0)).map_err(failure)
    }
}

impl Connection for Session<'_> {
    fn create_table(&mut self) -> Result<()> {
        self.execute(&super::create_table(&self.table, "bigserial", "timestamp"))?;
        self.server.tables.created.lock().push(self.table.clone());
        Ok(())
    }

    fn create_indexes(&mut self) -> Result<()> {
        let table = self.table.clone();
        let statement = |index: SecondaryIndex| {
            format!(
                "create index {table}_{} on {table} ({})",
                index.name(),
                index.columns().join(", ")
            )
        };
        SecondaryIndex::ALL.into_iter().try_for_each(|index| self.execute(&statement(index)))
    }

    fn make_commits_durable(&mut self) -> Result<()> {
        if self.server.settings.get("fsync").is_some_and(|fsync| fsync != "on") {
            return Err(Error::Setup(
                "durable commits need a server with fsync on; leave that step out".into(),
            ));
        }
        self.execute("set synchronous_commit = on")
    }

    fn insert(&mut self, rows: &[Purchase]) -> Result<()> {
        self.execute(&super::insert(&self.table, rows))
    }

    fn delete_oldest(&mut self, from: i64, count: usize) -> Result<usize> {
        let table = &self.table;
        let statement = format!(
            "delete from {table} where transactionid in \
             (select transactionid from {table} where transactionid >= {from} order by transactionid limit {count})"
        );
        let deleted = |message: &postgres::SimpleQueryMessage| match message {
            postgres::SimpleQueryMessage::CommandComplete(rows) => *rows as usize,
            _ => 0,
        };
        Ok(self.client.simple_query(&statement).map_err(failure)?.iter().map(deleted).sum())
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
        self.entries(index, (&super::range_condition(index, &"$1"), &[&constant]), limit, visit)
    }

    fn cold_query(
        &mut self,
        product: i32,
        customer: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        self.entries(
            SecondaryIndex::MarketSegment,
            ("(productid, customerid) >= ($1, $2)", &[&product, &customer]),
            limit,
            visit,
        )
    }

    fn point_query(&mut self, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        let places: Vec<_> = (1..=keys.len()).map(|number| format!("${number}")).collect();
        let parameters: Vec<_> = keys.iter().map(|key| key as &(dyn ToSql + Sync)).collect();
        self.rows(&format!("where transactionid in ({})", places.join(",")), &parameters, visit)
    }

    fn read_table(&mut self, visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        self.rows("order by transactionid", &[], visit)
    }
}
