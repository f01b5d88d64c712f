//! Indexes that are built on filled tables.

use fewsync::{ColumnType, Database, Durability, Index, Options, Scan, Schema};
use fewsync_disk::SimDisk;

use crate::options;

/// Short and long values, many of which tie in their first sixteen bytes.
fn value(rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut value = vec![[1, 0xff][rng.usize(..2)]; rng.usize(..24)];
    value.extend((0..rng.usize(..4)).map(|_| [0, 1, 7, 0xff][rng.usize(..4)]));
    value
}

fn check_build(options: Options, rows: i64) {
    let db: Database = options.durability(Durability::Buffered).open("/db").unwrap();
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("bytes", ColumnType::Bytes)
        .column("n", ColumnType::Integer)
        .auto_key("id");
    let mut txn = db.write().unwrap();
    txn.create_table("t", schema).unwrap();
    txn.commit().unwrap();
    let mut rng = fastrand::Rng::with_seed(rows as u64);
    let mut all: Vec<_> =
        (1..=rows).map(|id| (id, value(&mut rng), rng.i64(..) >> rng.u8(..64))).collect();
    for batch in all.chunks(500) {
        let mut txn = db.write().unwrap();
        let mut table = txn.table("t").unwrap();
        batch.iter().for_each(|row| _ = table.insert(row).unwrap());
        txn.commit().unwrap();
    }

    db.create_indexes("t", [Index::new("by_bytes", ["bytes"]), Index::new("by_n", ["n"])]).unwrap();

    let ids = |index| {
        let rows = db.snapshot().table("t").unwrap().scan(Scan::index(index).columns(&["id"]));
        rows.unwrap().map(|row| row.unwrap().get::<i64>("id").unwrap())
    };
    all.sort_by(|one, other| one.1.cmp(&other.1));
    assert!(ids("by_bytes").eq(all.iter().map(|row| row.0)));
    all.sort_by_key(|row| (row.2, row.0));
    assert!(ids("by_n").eq(all.iter().map(|row| row.0)));
    let table = db.snapshot().table("t").unwrap();
    for (id, bytes, _) in all.iter().step_by(997) {
        assert_eq!(table.scan(Scan::index("by_bytes").prefix((bytes, id))).unwrap().count(), 1);
    }
}

#[test]
fn a_sort_in_many_passes_orders_short_and_long_entries() {
    for rows in [0, 1, 150_000] {
        check_build(options(&SimDisk::new(1)), rows);
    }
}

#[test]
fn a_sort_on_several_threads_loses_nothing_between_their_parts() {
    check_build(
        options(&SimDisk::new(1)).memory_bytes(32 << 20).background_threads(true),
        1_500_000,
    );
}
