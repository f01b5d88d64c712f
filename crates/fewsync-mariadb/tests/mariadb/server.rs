//! Servers in folders of their own, started as a user would, and connections to them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder, Value};

pub const ENGINES: [&str; 2] = ["InnoDB", "FEWSYNC"];

/// InnoDB is only the oracle here, so it may be small and need not sync.
const QUICK_START: [&str; 6] = [
    "--skip-rocksdb",
    // From 11.6 on, InnoDB would otherwise refuse to lock a row that is newer than the snapshot.
    "--innodb-snapshot-isolation=0",
    "--innodb-log-file-size=4M",
    "--innodb-buffer-pool-size=16M",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-file-per-table=0",
];

pub fn script() -> Command {
    // Without it the script would begin a release build.
    assert!(std::env::var_os("FEWSYNC_PLUGIN").is_some(), "run this by scripts/mariadb test");
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/mariadb"))
}

pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// How many times the random tests repeat their usual work.
pub fn effort() -> u64 {
    std::env::var("FEWSYNC_EFFORT")
        .map_or(1, |times| times.parse().expect("FEWSYNC_EFFORT is a number"))
}

/// Dropping it kills it.
pub struct Server {
    child: Option<Child>,
    options: Vec<String>,
    dir: tempfile::TempDir,
}

impl Server {
    pub fn start(options: &[&str]) -> Self {
        let mut server =
            Self { child: None, options: Vec::new(), dir: tempfile::tempdir().unwrap() };
        server.set_options(options);
        server.start_again();
        server
    }

    /// For the next start.
    pub fn set_options(&mut self, options: &[&str]) {
        self.options = QUICK_START.iter().chain(options).map(|option| (*option).into()).collect();
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data(&self) -> PathBuf {
        self.dir().join("data")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap()).into()
    }

    pub fn start_again(&mut self) {
        assert!(self.try_to_start(), "the server did not start");
    }

    pub fn try_to_start(&mut self) -> bool {
        assert!(self.child.is_none());
        let log = File::options().append(true).create(true).open(self.dir().join("log")).unwrap();
        let mut command = script();
        command.arg("serve").arg(self.dir()).args(&self.options).stdin(Stdio::null()).stderr(log);
        self.child = Some(command.spawn().unwrap());
        wait_until("the server answers", || {
            self.child.take_if(|child| child.try_wait().unwrap().is_some());
            self.child.is_none() || self.try_to_connect().is_ok()
        });
        self.child.is_some()
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        let mut child = self.child.take().unwrap();
        assert!(child.try_wait().unwrap().is_none(), "the server had died by itself");
        child.kill().unwrap();
        child.wait().unwrap();
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }

    pub fn shut_down(&mut self) {
        self.connect().run("SHUTDOWN");
        wait_until("the server ends", || {
            self.child.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        assert!(self.child.take().unwrap().wait().unwrap().success());
    }

    fn try_to_connect(&self) -> mysql::Result<Conn> {
        let socket = self.dir().join("sock");
        Conn::new(
            OptsBuilder::new().socket(socket.to_str()).user(Some("root")).db_name(Some("test")),
        )
    }

    pub fn connect(&self) -> Client {
        Client(self.try_to_connect().unwrap())
    }

    /// A connection whose database is named after `engine`, and whose new tables get that engine.
    pub fn connect_for(&self, engine: &str) -> Client {
        let mut client = self.connect();
        client.run(&format!(
            "CREATE DATABASE IF NOT EXISTS {engine}; USE {engine}; SET default_storage_engine = {engine}"
        ));
        client
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).expect("the server is this process's child");
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines().filter(|line| !line.contains("[Note]")));
            eprintln!("The server's log:\n{}", lines.join("\n"));
        }
    }
}

pub struct Client(Conn);

#[derive(Debug)]
pub struct SqlError {
    /// Zero if the connection failed.
    pub code: u16,
    pub message: String,
}

fn text(value: Value) -> String {
    match value {
        Value::Bytes(bytes) => String::from_utf8(bytes)
            .unwrap_or_else(|other| other.as_bytes().escape_ascii().to_string()),
        other => other.as_sql(true),
    }
}

impl Client {
    /// Runs one or more statements, and gives the rows of all.
    pub fn try_table(&mut self, sql: &str) -> Result<Vec<Vec<String>>, SqlError> {
        let mut read = || {
            let (mut results, mut rows) = (self.0.query_iter(sql)?, Vec::new());
            while let Some(result) = results.iter() {
                for row in result {
                    rows.push(row?.unwrap().into_iter().map(text).collect());
                }
            }
            Ok(rows)
        };
        read().map_err(|error| match error {
            mysql::Error::MySqlError(error) => {
                SqlError { code: error.code, message: error.message }
            }
            other => SqlError { code: 0, message: other.to_string() },
        })
    }

    #[track_caller]
    pub fn table(&mut self, sql: &str) -> Vec<Vec<String>> {
        match self.try_table(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql:.500}: {error:?}"),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.table(sql);
    }

    /// The rows in the form `1,a; 2,b`.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> String {
        joined(&self.table(sql))
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> u64 {
        self.rows(sql).parse().unwrap()
    }

    #[track_caller]
    pub fn status(&mut self, name: &str) -> u64 {
        self.table(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))[0][1].parse().unwrap()
    }

    pub fn affected_rows(&self) -> u64 {
        self.0.affected_rows()
    }

    #[track_caller]
    pub fn assert_fails(&mut self, sql: &str, code: u16, words: &str) {
        let error = self.try_table(sql).expect_err(sql);
        assert!(error.code == code && error.message.contains(words), "{sql:.500}: {error:?}");
    }

    /// Each index must agree with the rows.
    #[track_caller]
    pub fn assert_sound(&mut self, table: &str) {
        let report = self.rows(&format!("CHECK TABLE {table}"));
        assert!(report.ends_with(",check,status,OK") && !report.contains(';'), "{report}");
    }
}

pub fn joined(rows: &[Vec<String>]) -> String {
    Vec::from_iter(rows.iter().map(|row| row.join(","))).join("; ")
}
