//! Scripts of two and three connections. Each must go as written on InnoDB and on FEWSYNC.
//!
//! A line is a connection's letter, a statement, and after `=>` its outcome if that is not empty.
//! `waits` says that it waits for a row's lock, and a later `...` stands for the rest of that statement.

use std::collections::BTreeMap;
use std::thread::JoinHandle;

use crate::server::{Client, ENGINES, Server, joined, wait_until};

const SCRIPTS: &str = include_str!("interleavings.txt");

const TABLE: &str = "CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, k INT, u INT, v INT, KEY (k), UNIQUE (u));
                     INSERT INTO t VALUES (10, 1, 1, 0), (20, 2, 2, 0), (30, 3, 3, 0), (40, 4, 4, 0)";

fn start(mut client: Client, sql: String) -> JoinHandle<(Client, String)> {
    std::thread::spawn(move || {
        let outcome = client.try_table(&sql);
        (client, outcome.map_or_else(|error| format!("error {}", error.code), |rows| joined(&rows)))
    })
}

fn play(server: &Server, engine: &str, script: &str) {
    let mut watcher = server.connect_for(engine);
    watcher.run(TABLE);
    let waits = if engine == "InnoDB" { "Innodb_row_lock_waits" } else { "Fewsync_lock_waits" };
    let (mut idle, mut busy) = (BTreeMap::new(), BTreeMap::new());
    let mut sql_for = BTreeMap::from([("$ENGINE".to_owned(), engine.to_owned())]);
    for line in script.lines().filter(|line| !line.starts_with('#')) {
        let (name, step) = line.split_once(": ").unwrap();
        let (sql, expected) = step.split_once(" => ").unwrap_or((step, ""));
        let waits_before = watcher.status(waits);
        let running = busy.remove(name).unwrap_or_else(|| {
            let client = idle.remove(name).unwrap_or_else(|| {
                let mut client = server.connect_for(engine);
                sql_for.insert(format!("${name}"), client.rows("SELECT CONNECTION_ID()"));
                client
            });
            start(client, sql_for.iter().fold(sql.into(), |sql, (from, to)| sql.replace(from, to)))
        });
        wait_until(line, || {
            running.is_finished() || (expected == "waits" && watcher.status(waits) > waits_before)
        });
        let outcome = if running.is_finished() {
            let (client, outcome) = running.join().unwrap();
            idle.insert(name, client);
            outcome
        } else {
            busy.insert(name, running);
            "waits".into()
        };
        assert_eq!(outcome, expected, "{engine}, at `{line}` in:\n{script}");
    }
    assert!(busy.is_empty(), "a statement still waits after:\n{script}");
    drop(idle);
    watcher.assert_sound("t");
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn scripts_go_the_same_way_with_the_binlog_and_the_thread_pool() {
    let options = [
        "--log-bin=binlog",
        "--log-bin-trust-function-creators",
        "--thread-handling=pool-of-threads",
        "--fewsync-lock-wait-timeout=10",
    ];
    let server = Server::start(&options);
    for script in SCRIPTS.split("\n\n") {
        play(&server, "FEWSYNC", script);
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn scripts_go_the_same_way_on_both_engines() {
    let server =
        Server::start(&["--innodb-lock-wait-timeout=10", "--fewsync-lock-wait-timeout=10"]);
    for script in SCRIPTS.split("\n\n") {
        for engine in ENGINES {
            play(&server, engine, script);
        }
    }
}
