//! `kill -9` must lose no acknowledged commit, and leave each table whole and in step with the binlog.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;

use crate::server::{Client, ENGINES, Server, effort, wait_until};

const ACCOUNTS: u64 = 20;
const DEADLOCK: u16 = 1213;

fn create_bank(client: &mut Client, accounts_engine: &str) {
    client.run(&format!(
        "CREATE TABLE accounts (id INT PRIMARY KEY, cents INT, KEY (cents)) ENGINE = {accounts_engine};
         CREATE TABLE transfers (id BIGINT, payer INT, payee INT, note TEXT, UNIQUE (id), KEY (payer, note(5)));
         INSERT INTO accounts SELECT seq, 0 FROM seq_1_to_{ACCOUNTS}"
    ));
}

/// Makes transfers until the server is gone, and gives those that it acknowledged.
fn transfer(mut client: Client, seed: u64, next_id: &AtomicU64) -> Vec<u64> {
    let (mut rng, mut acknowledged) = (Rng::with_seed(seed), Vec::new());
    loop {
        let (id, payer, payee) =
            (next_id.fetch_add(1, Relaxed), rng.u64(1..=ACCOUNTS), rng.u64(1..=ACCOUNTS));
        let outcome = client.try_table(&format!(
            "BEGIN;
             UPDATE accounts SET cents = cents - 1 WHERE id = {payer};
             INSERT INTO transfers VALUES ({id}, {payer}, {payee}, REPEAT(SHA1({id}), {}));
             UPDATE accounts SET cents = cents + 1 WHERE id = {payee};
             COMMIT",
            rng.u32(..200)
        ));
        match outcome {
            Ok(_) => acknowledged.push(id),
            Err(error) if error.code == DEADLOCK => {}
            Err(error) if error.code == 0 => return acknowledged,
            Err(error) => panic!("{error:?}"),
        }
    }
}

fn numbers(client: &mut Client, sql: &str) -> BTreeSet<u64> {
    client.table(sql).iter().map(|row| row[0].parse().unwrap()).collect()
}

fn transfers_in_binlog(client: &mut Client) -> BTreeSet<u64> {
    let mut ids = BTreeSet::new();
    for file in client.table("SHOW BINARY LOGS") {
        let mut open = None;
        for event in client.table(&format!("SHOW BINLOG EVENTS IN '{}'", file[0])) {
            if let Some((_, values)) = event[5].split_once("INSERT INTO transfers VALUES (") {
                open = values.split(',').next().map(|id| id.parse::<u64>().unwrap());
            } else if event[2] == "Xid" {
                ids.extend(open.take());
            }
        }
    }
    ids
}

fn assert_balanced(client: &mut Client) {
    let unbalanced = "SELECT id FROM accounts a WHERE cents <>
                      (SELECT SUM(payee = a.id) - SUM(payer = a.id) FROM transfers)";
    assert_eq!(client.rows(unbalanced), "");
}

fn kill_under_load(
    accounts_engine: &str,
    options: &[&str],
    mut check: impl FnMut(&mut Client, &BTreeSet<u64>),
) {
    let mut server = Server::start(&[&["--fewsync-memory=1M"], options].concat());
    create_bank(&mut server.connect(), accounts_engine);
    let (next_id, mut acknowledged) = (&AtomicU64::new(1), BTreeSet::new());
    for round in 0..3 * effort() {
        let goal = next_id.load(Relaxed) + Rng::with_seed(round).u64(100..600);
        std::thread::scope(|scope| {
            let writers = [0, 1, 2, 3].map(|number| {
                let client = server.connect();
                scope.spawn(move || transfer(client, 4 * round + number, next_id))
            });
            wait_until("enough transfers are made", || next_id.load(Relaxed) > goal);
            server.kill();
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
        server.start_again();
        let mut client = server.connect();
        let stored = numbers(&mut client, "SELECT id FROM transfers");
        assert_eq!(Vec::from_iter(acknowledged.difference(&stored)), [&0; 0], "these were lost");

        client.assert_sound("accounts");
        client.assert_sound("transfers");
        assert_eq!(client.status("Fewsync_prepared_transactions"), 0);
        check(&mut client, &stored);
    }
    assert!(acknowledged.len() > 100);
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn no_acknowledged_commit_is_lost() {
    kill_under_load("FEWSYNC", &[], |client, _| assert_balanced(client));
}

/// Without a binlog, the server's recovery rolls back each part that is only prepared, even if the
/// other engine has committed its own. So the accounts need not balance.
#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn no_acknowledged_commit_over_two_engines_is_lost() {
    kill_under_load("InnoDB", &[], |_, _| {});
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn the_tables_and_the_binlog_agree_after_a_kill() {
    // Small files make the server ask for checkpoints, and forget the older files in its recovery.
    let options = ["--log-bin=binlog", "--sync-binlog=1", "--max-binlog-size=64K"];
    for accounts_engine in ENGINES {
        kill_under_load(accounts_engine, &options, |client, stored| {
            assert_eq!(*stored, transfers_in_binlog(client));
            assert_balanced(client);
        });
    }
}

/// Each leaves `t` and `p` with the same rows, and their cycle can be entered anywhere.
const DDL: [&str; 9] = [
    "ALTER TABLE t ADD UNIQUE IF NOT EXISTS b (b), ADD KEY IF NOT EXISTS ab (a, b)",
    "ALTER TABLE p ADD KEY IF NOT EXISTS b (b)",
    "ALTER TABLE t ADD COLUMN IF NOT EXISTS c INT",
    "CREATE OR REPLACE TABLE s SELECT * FROM t",
    "RENAME TABLE t TO old, p TO t, old TO p",
    "ALTER TABLE t DROP KEY IF EXISTS b, DROP KEY IF EXISTS ab",
    "TRUNCATE TABLE s",
    "ALTER TABLE p DROP COLUMN IF EXISTS c, FORCE",
    "CREATE OR REPLACE TEMPORARY TABLE m (KEY (a)) SELECT * FROM t",
];

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn ddl_is_whole_or_absent_after_a_kill() {
    let mut server = Server::start(&["--log-bin=binlog"]);
    server.connect().run(
        "CREATE TABLE t (a INT PRIMARY KEY, b INT) SELECT seq a, -CAST(seq AS SIGNED) b FROM seq_1_to_2000;
         CREATE TABLE p LIKE t; INSERT INTO p SELECT * FROM t",
    );
    for round in 0..6 * effort() {
        let (mut client, mut rng, done) =
            (server.connect(), Rng::with_seed(round), &AtomicU64::new(0));
        client.run("CREATE TABLE IF NOT EXISTS s LIKE t");
        let goal = rng.u64(..DDL.len() as u64);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for sql in DDL.iter().cycle() {
                    match client.try_table(sql) {
                        Ok(_) => done.fetch_add(1, Relaxed),
                        Err(error) => return assert_eq!(error.code, 0, "{sql}: {error:?}"),
                    };
                }
            });
            wait_until("enough DDL is done", || done.load(Relaxed) >= goal);
            std::thread::sleep(Duration::from_micros(rng.u64(..20_000)));
            server.kill();
        });
        server.start_again();
        let mut client = server.connect();
        let tables = client.rows("SHOW TABLES");
        assert!(tables == "p; s; t" || tables == "p; t", "{tables}");
        for table in tables.split("; ") {
            client.assert_sound(table);
            let rows = client.rows(&format!("SELECT COUNT(*), SUM(a + b) FROM {table}"));
            assert!(rows == "2000,0" || (table == "s" && rows == "0,NULL"), "{table}: {rows}");
        }
        // No tree is left over. The table `s` may have only its hidden key.
        let indexes = client.number(
            "SELECT COUNT(DISTINCT table_name, IFNULL(index_name, '')) FROM information_schema.tables
             LEFT JOIN information_schema.statistics USING (table_schema, table_name) WHERE table_schema = 'test'",
        );
        assert_eq!(client.status("Fewsync_indexes"), indexes);
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn prepared_transactions_and_counters_outlive_a_kill() {
    let mut server = Server::start(&["--fewsync-lock-wait-timeout=0"]);
    server.connect().run(
        "CREATE TABLE t (id INT AUTO_INCREMENT, KEY (id DESC)); INSERT INTO t VALUES (), ();
         CREATE TABLE gone (id INT AUTO_INCREMENT PRIMARY KEY); INSERT INTO gone VALUES (NULL), (70); DELETE FROM gone;
         CREATE TABLE preset (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 500",
    );
    server.connect().run(
        "XA START 'a', 'b', 7; INSERT INTO t VALUES (); XA END 'a', 'b', 7; XA PREPARE 'a', 'b', 7",
    );
    let mut open = server.connect();
    open.run("XA START 'c'; INSERT INTO t VALUES (); XA END 'c'; XA PREPARE 'c'");
    server.crash_and_restart();

    let mut client = server.connect();
    let mut prepared = client.table("XA RECOVER");
    prepared.sort();
    assert_eq!(prepared, [["1", "1", "0", "c"], ["7", "1", "1", "ab"]]);
    for sql in [
        "DROP TABLE t",
        "TRUNCATE t",
        "ALTER TABLE t ADD UNIQUE (id)",
        "ALTER TABLE t FORCE",
        "DELETE FROM t",
    ] {
        client.assert_fails(sql, 1205, "Lock wait timeout");
    }
    // The server ignores an XID's format when it looks for one.
    client.run("INSERT INTO t VALUES (); XA COMMIT 'a', 'b'; XA ROLLBACK 'c'");
    server.crash_and_restart();

    let mut client = server.connect();
    assert_eq!(client.rows("XA RECOVER"), "");
    assert_eq!(
        client.rows("INSERT INTO t VALUES (); SELECT id FROM t ORDER BY id"),
        "1; 2; 3; 5; 6"
    );
    assert_eq!(client.rows("INSERT INTO gone VALUES (); SELECT id FROM gone"), "71");
    assert_eq!(client.rows("INSERT INTO preset VALUES (); SELECT id FROM preset"), "500");
}
