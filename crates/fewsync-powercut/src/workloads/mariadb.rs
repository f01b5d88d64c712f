//! Transfers from several connections to a MariaDB server with the binlog on, in FEWSYNC tables.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};

use super::{Setting, ensure};
use crate::Result;

const WRITERS: u64 = 4;
const TRANSACTIONS_PER_WRITER: u64 = 150;
const ACCOUNTS: u64 = 6;

/// Little memory makes checkpoints, and small binlogs make the server forget the older ones.
const OPTIONS: [&str; 6] = [
    "--log-bin=binlog",
    "--sync-binlog=1",
    "--max-binlog-size=64K",
    "--fewsync-memory=1M",
    "--skip-rocksdb",
    "--skip-innodb",
];

/// Only transfers reach the binlog, so that its last GTID counts them.
const CREATE: &str = "SET sql_log_bin = 0;
    CREATE TABLE accounts (id INT PRIMARY KEY, cents INT, KEY (cents));
    CREATE TABLE transfers (writer INT, number INT, payer INT, payee INT, note TEXT,
                            PRIMARY KEY (writer, number), KEY (payer, note(5)));
    INSERT INTO accounts VALUES (0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0)";

fn connect(dir: &Path) -> mysql::Result<Conn> {
    let options = OptsBuilder::new().user(Some("root")).db_name(Some("test"));
    Conn::new(options.socket(dir.join("sock").to_str()))
}

/// The guest's end ends the server too.
fn start(dir: &Path, log: &Path) -> Result<(Child, Conn)> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/mariadb");
    let mut serve = Command::new(script);
    serve.arg("serve").arg(dir).args(OPTIONS).stdout(Stdio::null()).stderr(File::create(log)?);
    let mut server = serve.spawn()?;
    while server.try_wait()?.is_none() {
        match connect(dir) {
            Ok(conn) => return Ok((server, conn)),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    Err("the server did not start".into())
}

fn write(dir: &Path, writer: u64) -> Result {
    let (mut conn, mut rng) = (connect(dir)?, fastrand::Rng::with_seed(writer));
    for number in 1..=TRANSACTIONS_PER_WRITER {
        // The lower account comes first, so that there is no deadlock.
        let payer = rng.u64(..ACCOUNTS - 1);
        let (payee, repeats) = (rng.u64(payer + 1..ACCOUNTS), rng.u8(..200));
        let note = format!("REPEAT(SHA1({number}), {repeats})");
        for statement in [
            "BEGIN".into(),
            format!("INSERT INTO transfers VALUES ({writer}, {number}, {payer}, {payee}, {note})"),
            format!("UPDATE accounts SET cents = cents - 1 WHERE id = {payer}"),
            format!("UPDATE accounts SET cents = cents + 1 WHERE id = {payee}"),
            "COMMIT".into(),
        ] {
            conn.query_drop(statement)?;
        }
        println!("writer{writer} {number}");
    }
    Ok(())
}

fn number(conn: &mut Conn, query: &str) -> Result<u64> {
    Ok(conn.query_first(query)?.ok_or("a query gave no row")?)
}

fn check(conn: &mut Conn, setting: &Setting) -> Result {
    for table in ["accounts", "transfers"] {
        let lines: Vec<(String, String, String, String)> =
            conn.query(format!("CHECK TABLE {table}"))?;
        ensure(lines.iter().all(|line| line.3 == "OK"), format_args!("{lines:?}"))?;
    }
    for writer in 0..WRITERS {
        let of = |what| format!("SELECT {what} FROM transfers WHERE writer = {writer}");
        let last = number(conn, &of("IFNULL(MAX(number), 0)"))?;
        setting.require(&format!("writer{writer}"), last)?;
        ensure(number(conn, &of("COUNT(*)"))? == last, "a writer's transfers have a gap")?;
    }
    let balanced = "SELECT COUNT(*) FROM accounts a WHERE cents =
                    (SELECT IFNULL(SUM(payee = a.id) - SUM(payer = a.id), 0) FROM transfers)";
    ensure(number(conn, balanced)? == ACCOUNTS, "the accounts disagree with the transfers")?;
    let stored = number(conn, "SELECT COUNT(*) FROM transfers")?;
    let logged = number(conn, "SELECT CAST(SUBSTRING_INDEX(@@gtid_binlog_pos, '-', -1) AS INT)")?;
    ensure(stored == logged, format_args!("{stored} transfers are stored, and {logged} are logged"))
}

fn serve_and_work(setting: &Setting, log: &Path) -> Result {
    let dir = &setting.dir.join("server");
    let (mut server, mut conn) = start(dir, log)?;
    if setting.only_checks {
        check(&mut conn, setting)?;
    } else {
        CREATE.split(';').try_for_each(|statement| conn.query_drop(statement))?;
        // Cuts begin here. Until now the server was making its own files, and promised nothing.
        println!("created 1");
        std::thread::scope(|scope| {
            let writers = (0..WRITERS).map(|writer| scope.spawn(move || write(dir, writer)));
            let mut writers = Vec::from_iter(writers).into_iter();
            writers.try_for_each(|thread| thread.join().map_err(|_| "a writer panicked")?)
        })?;
    }
    Ok(server.kill().and_then(|()| server.wait()).map(drop)?)
}

pub(super) fn run(setting: &Setting) -> Result {
    std::env::var_os("FEWSYNC_PLUGIN").ok_or("run this by scripts/mariadb powercut")?;
    let log = tempfile::NamedTempFile::new()?;
    serve_and_work(setting, log.path()).map_err(|error| {
        let said = std::fs::read(log.path()).unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        let errors = Vec::from_iter(said.lines().filter(|line| line.contains("[ERROR]")));
        format!("{}\n{error}", errors.join("\n")).into()
    })
}
