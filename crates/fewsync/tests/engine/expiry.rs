//! Rows that go by themselves.

use std::time::{Duration, Instant};

use fewsync::{
    Change, ColumnType as Type, Database, ErrorKind, Index, Migration, Scan, Schema, Set, Timestamp,
};
use fewsync_disk::SimDisk;

use crate::{assert_fails, open, options, settle};

const PAST: &str = "2020-01-01";
const FUTURE: &str = "9000-01-01";

fn schema() -> Schema {
    let schema = Schema::new().column("id", Type::Integer).nullable("until", Type::Timestamp);
    schema.key(["id"]).index(Index::unique("by_id", ["id"]))
}

/// Of each three rows one has expired, one will, and one never does.
fn create(db: &Database, schema: Schema, rows: usize) {
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("t", schema).unwrap();
    (0..rows)
        .for_each(|id| _ = table.insert((id, [Some(PAST), Some(FUTURE), None][id % 3])).unwrap());
    txn.commit().unwrap();
}

fn ids(db: &Database) -> Vec<usize> {
    let rows = db.snapshot().table("t").unwrap().scan(Scan::index("by_id")).unwrap();
    rows.map(|row| row.unwrap().get("id").unwrap()).collect()
}

#[test]
fn only_rows_whose_time_has_passed_go_whichever_order_finds_them() {
    let descending = Index::new("latest", ["until", "id"]).descending("until");
    let schemas =
        [(schema(), 2), (schema().index(descending), 2), (schema().key(["until", "id"]), 1)];
    for (schema, indexes) in schemas {
        let db = options(&SimDisk::new(1)).feed_bytes(1 << 20).open("/db").unwrap();
        create(&db, schema.expiry("until"), 7500);
        let mut feed = db.changes_after(&db.snapshot()).unwrap();
        settle(&db);
        assert!(ids(&db).into_iter().eq((0..7500).filter(|id| id % 3 > 0)));
        assert_eq!(db.sync().and(db.check()).unwrap().indexes, indexes);
        let changes = std::iter::from_fn(|| feed.try_next().unwrap()).flat_map(|it| it.changes);
        assert_eq!(changes.filter(|change| matches!(change, Change::Delete { .. })).count(), 2500);
    }
}

#[test]
fn a_row_that_a_writer_holds_is_left_and_may_get_more_time() {
    let db = open(&SimDisk::new(1));
    create(&db, schema().expiry("until"), 7);
    let mut txn = db.begin().unwrap();
    txn.table("t").unwrap().update(0, Set::new("until", FUTURE)).unwrap();
    settle(&db);
    txn.commit().unwrap();
    settle(&db);
    assert_eq!(ids(&db), [0, 1, 2, 4, 5]);
}

#[test]
fn an_expiry_is_set_on_a_filled_table_follows_a_rename_and_ends() {
    let db = open(&SimDisk::new(1));
    create(&db, schema(), 6);
    let set = |column| Migration::new().set_expiry("t", column);
    assert_fails(db.alter(&set(Some("id"))), ErrorKind::Invalid, "only a timestamp");
    db.alter(&set(Some("until")).rename_column("t", "until", "ends")).unwrap();
    assert_fails(
        db.write().unwrap().drop_index("t", "by_expiry"),
        ErrorKind::Invalid,
        "end the expiry",
    );
    settle(&db);
    assert_eq!(ids(&db), [1, 2, 4, 5]);
    db.alter(&set(None).drop_index("t", "by_expiry")).unwrap();
    db.transact(|txn| txn.table("t")?.insert((0, PAST))).unwrap();
    settle(&db);
    assert_eq!(ids(&db), [0, 1, 2, 4, 5]);
}

#[test]
fn a_thread_does_it_from_the_first_table_on_and_after_an_opening() {
    let disk = SimDisk::new(1);
    let await_ids = |db: &Database, wanted: &[usize]| {
        let began = Instant::now();
        while ids(db) != wanted {
            assert!(began.elapsed() < Duration::from_secs(60), "{:?}", ids(db));
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let db = options(&disk).background_threads(true).open("/db").unwrap();
    create(&db, schema().expiry("until"), 3);
    await_ids(&db, &[1, 2]);
    db.close().unwrap();

    open(&disk)
        .transact(|txn| txn.table("t")?.update(1, Set::new("until", Timestamp::now())))
        .unwrap();
    assert_eq!(
        ids(&options(&disk).background_threads(true).read_only(true).open("/db").unwrap()),
        [1, 2]
    );
    await_ids(&options(&disk).background_threads(true).open("/db").unwrap(), &[2]);
}

#[test]
fn a_cap_on_transactions_only_makes_its_batches_smaller() {
    let disk = SimDisk::new(1);
    create(&open(&disk), schema().expiry("until"), 3000);
    let db = options(&disk).transaction_bytes(2000).open("/db").unwrap();
    settle(&db);
    assert_eq!(ids(&db).len(), 2000);
    db.close().unwrap();
}

#[test]
fn a_row_that_is_too_large_to_delete_is_reported_and_keeps_no_other() {
    let disk = SimDisk::new(1);
    let schema = schema().nullable("text", Type::Text).expiry("until");
    create(&open(&disk), schema, 7);
    let db = open(&disk);
    db.transact(|txn| txn.table("t")?.update(0, Set::new("text", "x".repeat(50_000)))).unwrap();
    // With this, a delete logs the whole row.
    db.alter(&Migration::new().set_feed_old_rows("t", true)).and_then(|()| db.close()).unwrap();
    let db = options(&disk).transaction_bytes(20_000).open("/db").unwrap();
    settle(&db);
    assert_eq!(ids(&db), [0, 1, 2, 4, 5]);
    assert_fails(db.close(), ErrorKind::Limit, "could not expire");
}
