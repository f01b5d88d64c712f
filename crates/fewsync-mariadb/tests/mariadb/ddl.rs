//! Definitions: what is refused, what changes in place, and the features that the server builds on an engine.

use crate::server::{ENGINES, Server, joined};

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn what_is_not_supported_is_refused() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (id INT PRIMARY KEY, p INT, s TEXT, KEY (p)); INSERT INTO t VALUES (1, 1, 'a');
         CREATE TABLE parent (id INT PRIMARY KEY) ENGINE = InnoDB;
         CREATE TABLE child (p INT REFERENCES parent (id)) ENGINE = InnoDB",
    );
    for (sql, code, words) in [
        ("CREATE TABLE u (p INT, FOREIGN KEY (p) REFERENCES t (id))", 1478, "FOREIGN KEY"),
        ("CREATE TABLE u (p INT REFERENCES t (id))", 1478, "FOREIGN KEY"),
        ("CREATE TABLE u (p INT REFERENCES t (id)) SELECT 1 p", 1478, "FOREIGN KEY"),
        ("CREATE TEMPORARY TABLE u (p INT REFERENCES t (id))", 1478, "FOREIGN KEY"),
        (
            "SET STATEMENT foreign_key_checks = 0 FOR CREATE TABLE u (p INT REFERENCES t (id))",
            1478,
            "FOREIGN KEY",
        ),
        ("EXECUTE IMMEDIATE 'CREATE TABLE u (p INT REFERENCES t (id))'", 1478, "FOREIGN KEY"),
        ("CREATE TABLE u (p INT REFERENCES t (id)) PARTITION BY HASH (p)", 1506, "FOREIGN KEY"),
        ("ALTER TABLE t ADD FOREIGN KEY (p) REFERENCES t (id)", 1478, "FOREIGN KEY"),
        ("ALTER TABLE t ADD q INT REFERENCES t (id)", 1478, "FOREIGN KEY"),
        ("ALTER TABLE child ENGINE = FEWSYNC", 1217, "foreign key"),
        ("ALTER TABLE parent ENGINE = FEWSYNC", 1217, "foreign key"),
        ("CREATE TABLE u (p INT REFERENCES t (id)) ENGINE = InnoDB", 1005, "Foreign key"),
        ("ALTER TABLE t ADD FULLTEXT (s)", 1214, "FULLTEXT"),
        ("CREATE TABLE u (g POINT NOT NULL, SPATIAL KEY (g))", 1178, "GEOMETRY"),
        ("CREATE TABLE u (a INT) DATA DIRECTORY = '/tmp'", 1478, "DATA DIRECTORY"),
        ("CREATE TABLE u (a INT) ENCRYPTED = YES", 1911, "ENCRYPTED"),
        ("CREATE TABLE u (a VARCHAR(800) PRIMARY KEY)", 1071, "3072"),
        (
            "CREATE TABLE u (s VARCHAR(700) COLLATE utf8mb4_uca1400_as_cs PRIMARY KEY) SELECT REPEAT('\u{fdfa}', 700) s",
            1296,
            "limit",
        ),
        (
            "CREATE TABLE u (s BIGINT UNSIGNED AS ROW START, e BIGINT UNSIGNED AS ROW END,
                             PERIOD FOR SYSTEM_TIME (s, e), a INT) WITH SYSTEM VERSIONING",
            4110,
            "TIMESTAMP",
        ),
        ("CREATE SEQUENCE u", 1478, "SEQUENCE"),
        ("CREATE TABLE u (s CHAR(9) COLLATE cp1250_czech_cs, KEY (s))", 1478, "cp1250_czech_cs"),
        ("FLUSH TABLES t FOR EXPORT", 1031, "FEWSYNC"),
        ("ALTER TABLE t DISCARD TABLESPACE", 1031, "FEWSYNC"),
        ("ALTER TABLE t ADD KEY (p, id), LOCK = NONE", 1846, "LOCK=NONE is not supported"),
        ("ALTER TABLE t ADD q INT, ALGORITHM = INPLACE", 1846, "must copy"),
    ] {
        client.assert_fails(sql, code, words);
    }
    if client.rows("SELECT VERSION()").starts_with("11.") {
        client.assert_fails(
            "CREATE TABLE u (v VECTOR(2) NOT NULL, VECTOR KEY (v))",
            1478,
            "VECTOR",
        );
    }
    server.connect().assert_fails("BACKUP STAGE START", 1235, "set fewsync_backup_to");
    client.run("SET fewsync_allow_backup_stage = ON; BACKUP STAGE START; BACKUP STAGE END");
    assert_eq!(client.rows("SHOW TABLES; SELECT * FROM t"), "child; parent; t; 1,1,a");
    assert_eq!(client.status("Fewsync_indexes"), 2);
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn indexes_change_in_place() {
    let mut server = Server::start(&["--fewsync-memory=1M"]);
    let mut client = server.connect();
    for (table, partitions) in [("t", ""), ("p", "PARTITION BY HASH (a) PARTITIONS 3")] {
        client.run(&format!(
            "CREATE TABLE {table} (id INT AUTO_INCREMENT, a INT, s VARCHAR(40), PRIMARY KEY (id, a)) {partitions};
             INSERT INTO {table} SELECT seq, seq % 10, MD5(seq % 19999) FROM seq_1_to_20000"
        ));
        let mut alter = |change: &str| client.try_table(&format!("ALTER TABLE {table} {change}"));
        alter("ADD KEY x (a), ADD UNIQUE y (s, a), ALGORITHM = NOCOPY").unwrap();
        alter("RENAME KEY x TO z, RENAME COLUMN s TO text, AUTO_INCREMENT = 30000, ALGORITHM = INSTANT").unwrap();
        alter("DROP KEY z, ADD KEY z (a DESC, text(3)), ALGORITHM = NOCOPY").unwrap();
        let duplicate = alter("ADD KEY w (id), ADD UNIQUE v (a), ALGORITHM = NOCOPY").unwrap_err();
        assert_eq!(duplicate.message, "Duplicate entry '0' for key 'v'");
    }
    assert_eq!(client.status("Fewsync_indexes"), 4 * 3);
    server.crash_and_restart();

    let mut client = server.connect();
    for table in ["t", "p"] {
        client.assert_sound(table);
        assert_eq!(
            client.rows(&format!(
                "SELECT id FROM {table} FORCE INDEX (y) WHERE text = MD5(1) ORDER BY id"
            )),
            "1; 20000"
        );
        assert_eq!(
            client.number(&format!(
                "INSERT INTO {table} (a) VALUES (1); SELECT MAX(id) FROM {table}"
            )),
            30000
        );
    }
    client.run("DROP DATABASE test");
    assert_eq!(client.status("Fewsync_indexes"), 0);
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn an_index_moves_between_virtual_columns_of_one_type() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for columns in ["b INT, v2 INT AS (id * 100)", "v2 INT AS (id * 100), b INT"] {
        client.run(&format!(
            "CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, v1 INT AS (id + 1000), {columns}, KEY k1 (v1));
             INSERT INTO t (id, b) VALUES (1, 7), (2, 8);
             ALTER TABLE t DROP KEY k1, ADD KEY k2 (v2)"
        ));
        assert_eq!(client.rows("SELECT id, b FROM t FORCE INDEX (k2) WHERE v2 = 100"), "1,7");
    }
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_table_that_a_dump_has_finished_can_be_changed() {
    let server = Server::start(&[]);
    let (mut dump, mut other) = (server.connect(), server.connect());
    other.run(
        "SET lock_wait_timeout = 0; CREATE TABLE t (a INT) SELECT 1 a; CREATE TABLE u SELECT 1 a",
    );
    dump.run(
        "START TRANSACTION WITH CONSISTENT SNAPSHOT; SAVEPOINT s; SELECT * FROM t; ROLLBACK TO s",
    );
    other.run("ALTER TABLE t ADD KEY (a); TRUNCATE t; DROP TABLE t");
    dump.run("SELECT * FROM u LOCK IN SHARE MODE; ROLLBACK TO s");
    other.assert_fails("DROP TABLE u", 1205, "");
    dump.run("COMMIT");
    assert_eq!(other.status("Fewsync_indexes"), 1);
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn a_table_far_larger_than_memory_goes_to_and_from_innodb() {
    let server = Server::start(&["--fewsync-memory=1M"]);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (id INT PRIMARY KEY, k CHAR(32), b BLOB, KEY (k)) ENGINE = InnoDB;
         INSERT INTO t SELECT seq, MD5(seq), REPEAT(SHA1(seq), 25) FROM seq_1_to_30000",
    );
    let checksum = client.rows("CHECKSUM TABLE t");
    client.run("ALTER TABLE t ENGINE = FEWSYNC");
    client.assert_sound("t");
    // This fails at its last row, long after it has spilled.
    client.run("BEGIN; DELETE FROM t WHERE id = 1");
    client.assert_fails(
        "UPDATE t SET k = 'x', id = IF(id = 30000, 2, id)",
        1062,
        "'2' for key 'PRIMARY'",
    );
    assert_eq!(client.rows("SELECT COUNT(*), SUM(k = 'x') FROM t; ROLLBACK"), "29999,0");
    assert_eq!(client.rows("CHECKSUM TABLE t"), checksum);
    assert!(client.rows("OPTIMIZE TABLE t").ends_with("optimize,status,OK"));
    client.run("ALTER TABLE t ENGINE = InnoDB");
    assert_eq!(client.rows("CHECKSUM TABLE t"), checksum);
}

#[test]
#[ignore = "needs the plugin: run scripts/mariadb test"]
fn the_servers_features_work_as_on_innodb() {
    let server = Server::start(&[]);
    let mut clients = ENGINES.map(|engine| server.connect_for(engine));
    for line in include_str!("features.sql")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("--"))
    {
        let [expected, found] = clients.each_mut().map(|client| {
            client.try_table(line).map(|rows| joined(&rows)).map_err(|error| error.code)
        });
        assert_eq!(found, expected, "{line}");
        assert_eq!(found.is_err(), line.ends_with("-- fails"), "{line}: {found:?}");
    }
}
