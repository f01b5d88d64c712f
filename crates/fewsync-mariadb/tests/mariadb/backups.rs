//! Online backups, and servers and replicas that are restored from them.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fewsync_test_postgres::free_port;

use crate::server::{Client, Server, wait_until};

/// Gives the note and any warning.
fn back_up(client: &mut Client, to: &Path) -> String {
    client.rows(&format!("SET GLOBAL fewsync_backup_to = '{}'; SHOW WARNINGS", to.display()))
}

fn restore_from(backups: &Path) -> String {
    format!("--fewsync-restore-from={}", backups.display())
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_backup_beside_writers_seeds_a_replica_at_its_position() {
    let port = free_port();
    let listen = ["--skip-networking=0", "--bind-address=127.0.0.1", &format!("--port={port}")];
    let primary =
        Server::start(&[&["--log-bin=binlog", "--fewsync-memory=1M"], &listen[..]].concat());
    let (mut client, backups) = (primary.connect(), primary.dir().join("backups"));
    client.run(
        "CREATE TABLE counts (id INT PRIMARY KEY, n INT, KEY (n)) SELECT seq id, 0 n FROM seq_0_to_2;
         CREATE TABLE altered (a INT) SELECT seq a FROM seq_1_to_3000",
    );
    let (is_done, commits) = (&AtomicBool::new(false), &AtomicU64::new(0));
    let note = std::thread::scope(|scope| {
        // A commit that the replica repeats or skips leaves another count.
        let updates = [0, 1, 2].map(|id| format!("UPDATE counts SET n = n + 1 WHERE id = {id}"));
        for sql in updates.into_iter().chain(["ALTER TABLE altered FORCE".into()]) {
            let mut writer = primary.connect();
            scope.spawn(move || {
                while !is_done.load(Relaxed) {
                    writer.run(&sql);
                    commits.fetch_add(1, Relaxed);
                }
            });
        }
        wait_until("the writers are under way", || commits.load(Relaxed) > 100);
        let note = client.try_table(&format!(
            "SET GLOBAL fewsync_backup_to = '{}'; SHOW WARNINGS",
            backups.display()
        ));
        let goal = commits.load(Relaxed) + 100;
        wait_until("the writers go on", || commits.load(Relaxed) > goal);
        is_done.store(true, Relaxed);
        note.unwrap().concat().concat()
    });

    for start in
        ["master_use_gtid = slave_pos", "master_log_file = 'FILE', master_log_pos = OFFSET"]
    {
        let replica = Server::start(&["--server-id=2", &restore_from(&backups)]);
        let mut copy = replica.connect();
        let [file, offset, gtid] = ["binlog_file", "binlog_position", "gtid"]
            .map(|name| copy.rows(&format!("SELECT @@fewsync_restored_{name}")));
        assert!(note.ends_with(&format!("at {file}:{offset}, GTID '{gtid}'")), "{note}");
        assert_eq!(client.rows(&format!("SELECT BINLOG_GTID_POS('{file}', {offset})")), gtid);
        assert_eq!(copy.status("Fewsync_indexes"), 3);
        assert!(
            copy.number("SELECT SUM(n) FROM counts") < client.number("SELECT SUM(n) FROM counts")
        );

        let start = start.replace("FILE", &file).replace("OFFSET", &offset);
        copy.run(&format!(
            "SET GLOBAL gtid_slave_pos = @@fewsync_restored_gtid;
             CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port}, master_user = 'root', {start};
             START SLAVE"
        ));
        let end = client.rows("SELECT @@gtid_binlog_pos");
        assert_eq!(copy.rows(&format!("SELECT MASTER_GTID_WAIT('{end}', 40)")), "0");
        for table in ["counts", "altered"] {
            let all = format!("SELECT * FROM {table} ORDER BY 1");
            assert_eq!(copy.rows(&all), client.rows(&all));
            copy.assert_sound(table);
        }
        let own_backups = replica.dir().join("backups");
        assert!(back_up(&mut copy, &own_backups).contains("GTID 'unknown'"));
        copy.assert_fails("STOP SLAVE; SET GLOBAL gtid_slave_pos = 'unknown'", 1941, "GTID");
        assert!(back_up(&mut copy, &own_backups).ends_with(&format!("GTID '{end}'")));
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_restore_has_definitions_and_prepared_transactions_and_no_other_engines_tables() {
    let server = Server::start(&[]);
    let (mut client, backups) = (server.connect(), server.dir().join("backups"));
    client.run(
        "CREATE DATABASE `shop-é` CHARACTER SET latin2; USE `shop-é`;
         CREATE TABLE `it's` (id INT AUTO_INCREMENT PRIMARY KEY, n INT) PARTITION BY HASH (id) PARTITIONS 3;
         CREATE TRIGGER twice BEFORE INSERT ON `it's` FOR EACH ROW SET NEW.n = 2 * NEW.n;
         CREATE VIEW total AS SELECT SUM(n) FROM `it's`;
         CREATE TABLE other (n INT) ENGINE = InnoDB;
         CREATE TRIGGER others BEFORE INSERT ON other FOR EACH ROW SET NEW.n = 0;
         CREATE TEMPORARY TABLE scratch (n INT);
         CREATE TABLE mysql.left_out (n INT);
         INSERT INTO `it's` (n) VALUES (1), (2)",
    );
    server.connect().run(
        "XA START 'x'; INSERT INTO `shop-é`.`it's` (n) VALUES (30);
         INSERT INTO mysql.left_out VALUES (1); XA END 'x'; XA PREPARE 'x'",
    );
    let said = back_up(&mut client, &backups);
    assert!(said.contains("without a binlog") && said.contains("1 in all, such as shop"), "{said}");

    let mut restored = Server::start(&[&restore_from(&backups)]);
    restored.kill();
    assert!(!restored.try_to_start());
    assert!(restored.log().contains("start without fewsync_restore_from"));
    restored.set_options(&[]);
    restored.start_again();
    let mut copy = restored.connect();
    assert_eq!(
        copy.rows("USE `shop-é`; SHOW TABLES; SELECT @@character_set_database"),
        "it's; total; latin2"
    );
    copy.run("XA COMMIT 'x'; INSERT INTO `it's` (n) VALUES (400)");
    assert_eq!(copy.rows("SELECT * FROM total; SELECT MAX(id) FROM `it's`"), "866; 4");
    copy.run(
        "DROP TRIGGER twice; CREATE TABLE other (n INT) ENGINE = InnoDB;
         CREATE TRIGGER others BEFORE INSERT ON other FOR EACH ROW SET NEW.n = 0",
    );
    // The files are written once, and not at each start.
    restored.crash_and_restart();
    assert_eq!(restored.connect().table("SHOW TRIGGERS FROM `shop-é`").len(), 1);
    assert_eq!(restored.connect().status("Fewsync_indexes"), 3);
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_backup_does_not_wait_for_running_writes() {
    let server = Server::start(&[]);
    let [mut holder, mut waiter, mut client] = [(); 3].map(|()| server.connect());
    holder.run("CREATE TABLE t (id INT PRIMARY KEY) SELECT 1 id; BEGIN; DELETE FROM t");
    let waiter = std::thread::spawn(move || waiter.run("DELETE FROM t"));
    wait_until("the second delete waits", || client.status("Fewsync_lock_waits") > 0);
    client.run("SET lock_wait_timeout = 5");
    assert!(back_up(&mut client, &server.dir().join("backups")).contains("backup 1"));
    holder.run("COMMIT");
    waiter.join().unwrap();
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn later_backups_copy_what_changed_and_no_table_is_overwritten() {
    let server = Server::start(&["--fewsync-backups-to-keep=2"]);
    let (mut client, backups) = (server.connect(), server.dir().join("backups"));
    client.run("CREATE TABLE t (id INT PRIMARY KEY, s TEXT) SELECT seq id, SHA2(seq, 512) s FROM seq_1_to_20000");
    let copied = [0, 1, 2].map(|round| {
        client.run(&format!("INSERT INTO t VALUES (-{round}, 'new')"));
        let note = back_up(&mut client, &backups);
        note.split("copied ").nth(1).unwrap().split(' ').next().unwrap().parse::<u64>().unwrap()
    });
    assert!(copied[0] > 2_000_000 && copied[2] < copied[0] / 10, "{copied:?}");
    let kept = [1, 2, 3].map(|number| backups.join(format!("backup-{number:08}")).exists());
    assert_eq!(kept, [false, true, true]);

    let set = |path: &str| format!("SET GLOBAL fewsync_backup_to = {path}");
    client.assert_fails(&set("'backups'"), 1231, "absolute");
    client.assert_fails(&set("NULL"), 1231, "absolute");
    client.assert_fails(&set("CONCAT(@@datadir, 'b')"), 1231, "outside the data directory");
    client.assert_fails(&set("CONCAT(@@pid_file, '/b')"), 1296, "pid");
    let elsewhere = set(&format!("'{}'", backups.display()));
    client.assert_fails(
        &format!("BEGIN; DELETE FROM t LIMIT 1; {elsewhere}"),
        1231,
        "no transaction",
    );
    // No failure has left the server's backup lock behind.
    client.run("ROLLBACK; SET lock_wait_timeout = 5; CREATE TABLE later (a INT)");

    let older = Server::start(&[&restore_from(&backups), "--fewsync-restore-number=2"]);
    assert_eq!(older.connect().number("SELECT COUNT(*) FROM t"), 20002);

    let mut target = Server::start(&[]);
    target.connect().run("CREATE TABLE t (a INT) ENGINE = InnoDB");
    target.shut_down();
    let (own, only_rows) = (target.data().join("#fewsync"), target.dir().join("rows"));
    fewsync::Database::open(&own)
        .unwrap()
        .backup(&fewsync::Backups::directory(&only_rows))
        .unwrap();
    for (from, words) in [(Path::new("rows"), "absolute"), (&only_rows, "lacks the tables'")] {
        target.set_options(&[&restore_from(from)]);
        fs::rename(&own, target.dir().join(words)).unwrap();
        assert!(!target.try_to_start() && target.log().contains(words));
        fs::create_dir_all(&own).unwrap();
    }
    fs::remove_dir_all(own).unwrap();
    target.set_options(&[&restore_from(&backups)]);
    assert!(!target.try_to_start());
    assert!(target.log().contains("t.frm is not the backup's file"));
    fs::remove_file(target.data().join("test/t.frm")).unwrap();
    target.start_again();
    assert_eq!(target.connect().number("SELECT COUNT(*) FROM t"), 20003);
}
