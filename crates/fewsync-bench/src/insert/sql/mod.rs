//! The benchmark on a database server, with the original's statements.

mod mysql;
mod postgres;

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

use fewsync::Timestamp;
use parking_lot::Mutex;

pub(crate) use self::mysql::Server as MysqlServer;
use super::{Engine, Purchase, SecondaryIndex};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(15);

/// The server that a `mysql://`, `mariadb://` or `postgres://` URL names.
///
/// No message or result repeats the URL, since it may hold a password.
pub fn server(url: &str) -> Result<Box<dyn Engine>> {
    match url.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
        Some((scheme, rest)) if scheme == "mysql" || scheme == "mariadb" => {
            Ok(Box::new(mysql::Server::new(&format!("mysql://{rest}"))?))
        }
        Some((scheme, rest)) if scheme == "postgres" || scheme == "postgresql" => {
            Ok(Box::new(postgres::Server::new(&format!("postgres://{rest}"))?))
        }
        _ => Err(malformed_url()),
    }
}

fn malformed_url() -> Error {
    Error::Setup(
        "the engine's URL is malformed; write mysql://USER:PASSWORD@HOST:PORT/DATABASE or postgres://..., \
         with any of @ : / ? # % in the password percent-encoded"
            .into(),
    )
}

/// An error of a driver, with its causes, which hold what the server said.
fn failure(server: &str, error: &dyn std::error::Error) -> Error {
    let causes =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    Error::Engine(format!("{server}: {}", causes.collect::<Vec<_>>().join(": ")).into())
}

/// The tables of one run. Their names are random, and only those that it created are dropped.
struct Tables {
    prefix: String,
    created: Mutex<Vec<String>>,
}

impl Tables {
    fn new() -> Self {
        Self {
            prefix: format!("fewsync_{:012x}", RandomState::new().hash_one(0) >> 16),
            created: Mutex::default(),
        }
    }

    fn name(&self, client: usize) -> String {
        format!("{}_pi{client}", self.prefix)
    }

    fn for_each(&self, mut statement: impl FnMut(&str) -> Result<()>) -> Result<()> {
        self.created.lock().clone().iter().try_for_each(|table| statement(table))
    }

    fn drop_all(&self, mut execute: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let names = std::mem::take(&mut *self.created.lock()).join(", ");
        if names.is_empty() {
            return Ok(());
        }
        execute(&format!("drop table {names}"))
            .map_err(|error| Error::Setup(format!("cannot drop {names}: {error}")))
    }
}

/// A server's data directory, if the connection is local and the path means something here.
fn local_directory(is_local: bool, path: Option<&str>) -> Option<PathBuf> {
    path.map(PathBuf::from).filter(|path| is_local && path.exists())
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

fn create_table(table: &str, key_type: &str, time_type: &str) -> String {
    format!(
        "create table {table} (transactionid {key_type}, dateandtime {time_type}, cashregisterid int not null, \
         customerid int not null, productid int not null, price int not null, data varchar(4000), \
         primary key (transactionid))"
    )
}

/// Every value is the benchmark's own, and `data` has no character that needs escaping.
fn insert(table: &str, rows: &[Purchase]) -> String {
    let mut sql = format!(
        "insert into {table} (dateandtime, cashregisterid, customerid, productid, price, data) values "
    );
    let mut time = (None, String::new());
    for row in rows {
        if time.0 != Some(row.dateandtime) {
            let text = Timestamp::new(row.dateandtime, 0).unwrap_or_default().to_string();
            time = (Some(row.dateandtime), text.replace('T', " ").replace('Z', ""));
        }
        let Purchase { cashregisterid, customerid, productid, price, .. } = row;
        let _ = write!(
            sql,
            "('{}',{cashregisterid},{customerid},{productid},{price},'{}'),",
            time.1,
            row.data()
        );
    }
    sql.pop();
    sql
}

/// `source` is the table, with any hint.
fn index_query(source: &str, index: SecondaryIndex, condition: &str, limit: usize) -> String {
    let columns = index.columns().join(", ");
    format!("select {columns} from {source} where {condition} order by {columns} limit {limit}")
}

fn range_condition(index: SecondaryIndex, constant: &dyn std::fmt::Display) -> String {
    format!("{} {} {constant}", index.columns()[0], if index.is_strict() { ">" } else { ">=" })
}

fn row_query(table: &str, tail: &str) -> String {
    format!("select transactionid, productid, data from {table} {tail}")
}
