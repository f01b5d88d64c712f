//! Syncs, plans, dumps, and data from an earlier release.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::server::{Client, ENGINES, Server, script};

/// The syncs that running `sql` a hundred times takes.
fn syncs_of_100(client: &mut Client, sql: &str) -> u64 {
    let before = client.status("Fewsync_syncs");
    for _ in 0..100 {
        client.run(sql);
    }
    client.status("Fewsync_syncs") - before
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_commit_takes_one_sync_of_the_engines() {
    for options in [&[][..], &["--log-bin=binlog", "--sync-binlog=1"]] {
        let server = Server::start(options);
        let mut client = server.connect();
        client.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, k INT, KEY (k))");
        let insert = "INSERT INTO t (k) VALUES (1)";
        // The log's timer and a new file of it may add a few.
        for sql in [
            insert,
            &format!("BEGIN; {insert}; {insert}; COMMIT; BEGIN; SELECT MAX(k) FROM t; COMMIT"),
        ] {
            let syncs = syncs_of_100(&mut client, sql);
            assert!((100..125).contains(&syncs), "{syncs} with {options:?}");
        }
        for level in [0, 2] {
            client.run(&format!("SET GLOBAL fewsync_flush_log_at_trx_commit = {level}"));
            assert!(syncs_of_100(&mut client, insert) < 25);
        }
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_new_unique_value_seldom_reads_a_block_and_an_old_one_is_found() {
    let mut server = Server::start(&["--fewsync-memory=4M"]);
    server.connect().run(
        "CREATE TABLE t (id INT PRIMARY KEY, a CHAR(64), b VARBINARY(64), c INT, UNIQUE (a));
         INSERT INTO t SELECT seq, SHA2(seq, 256), SHA2(-seq, 256), 1 FROM seq_1_to_40000;
         ALTER TABLE t ADD UNIQUE (b DESC, c)",
    );
    server.shut_down();
    server.start_again();
    let mut client = server.connect();
    let insert = |from: u32| {
        let numbers = format!("seq_{from}_to_{}", from + 999);
        format!("INSERT INTO t SELECT seq, SHA2(seq, 256), SHA2(-seq, 256), 1 FROM {numbers}")
    };
    client.run(&insert(50_000));
    let before = client.status("Fewsync_cache_misses");
    client.run(&insert(60_000));
    let misses = client.status("Fewsync_cache_misses") - before;
    assert!(misses < 200, "{misses}");
    for values in ["UPPER(SHA2(seq, 256)), NULL", "NULL, SHA2(-seq, 256)"] {
        client.run(&format!(
            "INSERT IGNORE INTO t SELECT -seq, {values}, 1 FROM seq_1_to_40000_step_7"
        ));
        assert_eq!(client.affected_rows(), 0);
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn the_optimizer_chooses_as_for_innodb() {
    let mut server = Server::start(&["--fewsync-memory=1M"]);
    for engine in ENGINES {
        server.connect_for(engine).run(
            "CREATE TABLE customers (id INT PRIMARY KEY, city INT, name VARCHAR(40), KEY (city), KEY (name));
             INSERT INTO customers SELECT seq, seq % 20, MD5(seq) FROM seq_1_to_1000;
             CREATE TABLE orders (id INT PRIMARY KEY, customer INT, state INT, day INT, note CHAR(50),
                                  KEY (customer, day), KEY (state), KEY (day));
             INSERT INTO orders SELECT seq, CRC32(seq) % 1000, seq % 3, seq DIV 100, SHA1(seq) FROM seq_1_to_30000;
             SET use_stat_tables = NEVER; ANALYZE TABLE customers, orders",
        );
    }
    // No figure is stored, so they must be as good after a restart.
    server.shut_down();
    server.start_again();
    let mut clients = ENGINES.map(|engine| server.connect_for(engine));
    for query in [
        "* FROM orders WHERE id = 7",
        "* FROM orders WHERE id BETWEEN 100 AND 300",
        "* FROM orders WHERE customer = 7 AND state = 1",
        "* FROM orders WHERE day BETWEEN 10 AND 12 AND state = 1",
        "* FROM orders WHERE day > 10",
        "* FROM orders WHERE customer = 7 OR day = 7",
        "* FROM orders ORDER BY day DESC LIMIT 10",
        "day FROM orders WHERE customer < 500",
        "state, MAX(id) FROM orders GROUP BY state",
        "* FROM customers WHERE name LIKE 'ab%'",
        "* FROM orders o JOIN customers c ON c.id = o.customer WHERE c.city = 3",
        "* FROM orders o JOIN customers c ON c.id = o.customer WHERE o.day = 3",
    ] {
        let [expected, found] =
            clients.each_mut().map(|client| client.table(&format!("EXPLAIN SELECT {query}")));
        // Each step's table, kind of access and index.
        let [one, other] = [&expected, &found]
            .map(|plan| Vec::from_iter(plan.iter().map(|it| [&it[2], &it[3], &it[5]])));
        assert_eq!(other, one, "{query}\n{expected:?}\n{found:?}");
    }
    let rows = clients[1].number("SELECT table_rows FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'orders'");
    assert!((27_000..33_000).contains(&rows), "{rows}");
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_dump_beside_a_writer_matches_its_binlog_position() {
    let server = Server::start(&["--log-bin=binlog"]);
    let (mut client, mut writer, is_done) =
        (server.connect(), server.connect(), AtomicBool::new(false));
    client.run("CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY); CREATE TABLE b LIKE a; CREATE DATABASE copy");
    let path = server.dir().join("dump.sql");
    std::thread::scope(|scope| {
        let both = "BEGIN; INSERT INTO a VALUES (); INSERT INTO b VALUES (); COMMIT";
        writer.run(both);
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                writer.run(both);
            }
        });
        let mut dump = script();
        dump.arg("dump").arg(server.dir()).args([
            "--single-transaction",
            "--master-data=2",
            "--gtid",
            "test",
        ]);
        let status = dump.stdout(File::create(&path).unwrap()).status();
        is_done.store(true, Relaxed);
        assert!(status.unwrap().success());
    });
    let mut restore = script();
    restore
        .arg("client")
        .arg(server.dir())
        .arg("--database=copy")
        .stdin(File::open(&path).unwrap());
    assert!(restore.status().unwrap().success());

    let dump = fs::read_to_string(path).unwrap();
    let position = dump.split_once("gtid_slave_pos='0-1-").unwrap().1.split_once('\'').unwrap().0;
    // The first three events were the DDL.
    let commits = position.parse::<u64>().unwrap() - 3;
    let counts = client.rows("SELECT COUNT(*) FROM copy.a; SELECT COUNT(*) FROM copy.b");
    assert_eq!(counts, format!("{commits}; {commits}"));
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn only_inserts_of_unknown_size_are_logged_as_rows() {
    let server = Server::start(&["--log-bin=binlog", "--binlog-format=MIXED"]);
    let mut client = server.connect();
    client.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, k INT)");
    client.run("INSERT INTO t (k) VALUES (1), (2); DELETE FROM t WHERE k = 1");
    assert!(!client.rows("SHOW BINLOG EVENTS").contains("_rows_v1"));
    client.run("INSERT INTO t (k) SELECT 3");
    assert!(client.rows("SHOW BINLOG EVENTS").contains("Write_rows_v1"));
}

/// `fixtures/format-1.sql` made the archive, which must never change.
#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn format_1_is_still_read() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let mut server = Server::start(&[]);
    server.shut_down();
    fs::remove_dir_all(server.data().join("#fewsync")).unwrap();
    let mut unpack = Command::new("tar");
    unpack.arg("-xzf").arg(fixtures.join("format-1.tar.gz")).arg("-C").arg(server.data());
    assert!(unpack.status().unwrap().success());
    server.start_again();

    let mut client = server.connect();
    assert_eq!(client.rows("XA RECOVER; XA COMMIT 'kept', 'branch', 3"), "3,4,6,keptbranch");
    // The same statements on InnoDB give what the tables must hold.
    let mut oracle = server.connect_for("InnoDB");
    oracle.run(&fs::read_to_string(fixtures.join("format-1.sql")).unwrap());
    oracle.run("XA COMMIT 'kept', 'branch', 3");
    for table in ["kinds", "heap", "parts"] {
        client.assert_sound(table);
        let all =
            format!("INSERT INTO {table} (id) VALUES (NULL); SELECT * FROM {table} ORDER BY id");
        assert_eq!(client.rows(&all), oracle.rows(&all));
    }
}
