//! Damage and a full disk are SQL errors, and the server goes on.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::server::Server;

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn damage_is_an_error_and_never_a_wrong_answer() {
    let mut server = Server::start(&["--fewsync-memory=1M"]);
    server.connect().run(
        "CREATE TABLE t (id INT PRIMARY KEY, s TEXT);
         INSERT INTO t SELECT seq, IF(seq = 77, 'the needle', REPEAT(MD5(seq), 9)) FROM seq_1_to_9000;
         CREATE TABLE later SELECT * FROM t WHERE id > 100;
         CREATE TABLE narrow (a INT); CREATE TABLE wide (a BIGINT)",
    );
    server.shut_down();
    let (path, needle) = (server.data().join("#fewsync/fewsync.data"), b"the needle");
    let mut bytes = fs::read(&path).unwrap();
    while let Some(at) = bytes.windows(needle.len()).position(|window| window == needle) {
        bytes[at] ^= 1;
    }
    fs::write(path, bytes).unwrap();
    fs::copy(server.data().join("test/wide.frm"), server.data().join("test/narrow.frm")).unwrap();
    server.start_again();

    let mut client = server.connect();
    client.assert_fails("SELECT s FROM t WHERE id = 77", 1877, "damaged");
    client.assert_fails("SELECT MAX(s) FROM t", 1877, "damaged");
    assert!(client.rows("CHECK TABLE t").ends_with("error,Corrupt"));
    assert_eq!(client.rows("SELECT LEFT(s, 32) = MD5(id) FROM t WHERE id = 8000"), "1");
    client.assert_fails("SELECT * FROM narrow", 1877, "other columns or keys");
    client.assert_sound("later");
    client.run("DROP TABLE t, narrow");
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_newer_format_is_refused() {
    let mut server = Server::start(&[]);
    server.shut_down();
    let db = fewsync::Database::open(server.data().join("#fewsync")).unwrap();
    db.transact(|txn| txn.tree("format")?.put("mariadb", 2u32.to_le_bytes())).unwrap();
    drop(db);
    assert!(!server.try_to_start());
    assert!(server.log().contains("the tables are in format 2"));
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn check_table_finds_an_index_that_lacks_a_row() {
    let mut server = Server::start(&[]);
    server.connect().run("CREATE TABLE t (id INT PRIMARY KEY, k INT, KEY by_k (k)) SELECT seq id, seq k FROM seq_1_to_9");
    server.shut_down();
    let db = fewsync::Database::open(server.data().join("#fewsync")).unwrap();
    let entry =
        db.snapshot().tree("index/2").unwrap().iter().next().unwrap().unwrap().key().to_vec();
    db.transact(|txn| txn.tree("index/2")?.delete(&entry)).unwrap();
    drop(db);
    server.start_again();
    let mut client = server.connect();
    let report = client.rows("CHECK TABLE t");
    assert!(
        report.contains("by_k does not agree with the rows: it has 8 entries for 9"),
        "{report}"
    );
    client.run("OPTIMIZE TABLE t");
    client.assert_sound("t");
}

/// A small file system in memory, which needs root.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Self {
        let status = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=48m", "tmpfs"])
            .arg(&path)
            .status();
        assert!(status.unwrap().success(), "this test must run as root");
        Self(path)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let status = Command::new("umount").arg("--lazy").arg(&self.0).status();
        assert!(std::thread::panicking() || status.unwrap().success());
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_full_disk_refuses_writes_until_deletes_make_room() {
    let mut server = Server::start(&["--fewsync-memory=4M"]);
    server.shut_down();
    let _disk = SmallDisk::mount(server.data().join("#fewsync"));
    server.start_again();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, k INT, b BLOB, KEY (k))");
    let insert = "INSERT INTO t (k, b) SELECT seq, RANDOM_BYTES(1000) FROM seq_1_to_200";
    let batches = (0..1000).take_while(|_| client.try_table(insert).is_ok()).count() as u64;
    assert!((20..1000).contains(&batches), "{batches}");
    client.assert_fails(
        "INSERT INTO t (k, b) SELECT seq, RANDOM_BYTES(1000) FROM seq_1_to_50000",
        1114,
        "#fewsync",
    );
    assert_eq!(client.number("SELECT COUNT(*) FROM t"), 200 * batches);

    client.run(&format!("SET GLOBAL fewsync_backup_to = '{}/backups'", server.dir().display()));

    client.run("DELETE FROM t ORDER BY id DESC LIMIT 200");
    server.crash_and_restart();
    let mut client = server.connect();
    assert_eq!(client.number("SELECT COUNT(*) FROM t"), 200 * (batches - 1));
    client.assert_sound("t");
    client.run("TRUNCATE t");
    client.run(insert);
}
