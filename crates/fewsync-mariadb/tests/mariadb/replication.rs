//! A primary and a replica, with GTIDs and parallel apply, and a crash of each.

use fastrand::Rng;
use fewsync_test_postgres::free_port;

use crate::server::{Client, Server, effort};

const DEADLOCK: u16 = 1213;

/// Few rows, so that transactions which the replica runs together get in each other's way.
fn write(mut client: Client, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..60 * effort() {
        let (one, other) = (rng.u8(..12), rng.u8(..12));
        let sql = match rng.u8(..5) {
            0 => format!("REPLACE INTO t VALUES ({one}, {other}, 'new')"),
            1 => format!("DELETE FROM t WHERE k = {one}"),
            2 => format!("INSERT INTO heap (k) VALUES ({one}), ({other})"),
            3 => format!("UPDATE heap SET k = k + 1 WHERE k = {one}"),
            _ => format!(
                "BEGIN; UPDATE t SET s = MD5(s) WHERE id >= {one}; INSERT IGNORE INTO t VALUES ({other}, {one}, ''); COMMIT"
            ),
        };
        if let Err(error) = client.try_table(&sql) {
            assert_eq!(error.code, DEADLOCK, "{error:?}");
        }
    }
}

fn replicate(primary_engine: &str, replica_engine: &str, format: &str) {
    let port = free_port();
    let mut primary = Server::start(&[
        "--log-bin=binlog",
        "--sync-binlog=1",
        "--skip-networking=0",
        "--bind-address=127.0.0.1",
        &format!("--port={port}"),
        &format!("--binlog-format={format}"),
        &format!("--default-storage-engine={primary_engine}"),
    ]);
    let mut replica = Server::start(&[
        "--server-id=2",
        "--slave-parallel-threads=4",
        "--slave-parallel-mode=optimistic",
        // A wait that the engine fails to report would outlast the test.
        "--fewsync-lock-wait-timeout=1000",
        &format!("--default-storage-engine={replica_engine}"),
    ]);
    replica.connect().run(&format!(
        "ALTER TABLE mysql.gtid_slave_pos ENGINE = {replica_engine};
         CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port}, master_user = 'root',
                          master_use_gtid = slave_pos, master_connect_retry = 1;
         START SLAVE"
    ));
    primary.connect().run(
        "CREATE TABLE t (id INT PRIMARY KEY, k INT, s TEXT, UNIQUE (k));
         CREATE TABLE heap (id INT AUTO_INCREMENT, k INT, KEY (id), KEY (k))",
    );
    for round in 0..3 {
        std::thread::scope(|scope| {
            for client in 0..3 {
                let connection = primary.connect();
                scope.spawn(move || write(connection, 3 * round + client));
            }
            if round == 1 {
                replica.crash_and_restart();
            }
        });
        if round == 0 {
            primary.crash_and_restart();
            primary.connect().run("ALTER TABLE t ADD KEY (s(4)); XA START 'x'; DELETE FROM t LIMIT 20; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'");
        }
    }
    let (mut source, mut copy) = (primary.connect(), replica.connect());
    let position = source.rows("SELECT @@gtid_binlog_pos");
    let caught_up = copy.rows(&format!("SELECT MASTER_GTID_WAIT('{position}', 40)"));
    assert_eq!(caught_up, "0", "{}", copy.rows("SHOW SLAVE STATUS"));
    for table in ["t", "heap"] {
        let all = format!("SELECT * FROM {table} ORDER BY id");
        assert_eq!(copy.rows(&all), source.rows(&all));
        copy.assert_sound(table);
        assert_eq!(copy.table(&format!("SHOW TABLE STATUS LIKE '{table}'"))[0][1], replica_engine);
    }
    assert!(copy.number("SELECT COUNT(*) FROM heap") > 50);
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn fewsync_replicates_statements_to_fewsync() {
    replicate("FEWSYNC", "FEWSYNC", "MIXED");
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn innodb_replicates_rows_to_fewsync() {
    replicate("InnoDB", "FEWSYNC", "ROW");
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn fewsync_replicates_rows_to_innodb() {
    replicate("FEWSYNC", "InnoDB", "ROW");
}
