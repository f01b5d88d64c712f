//! The contents of the databases that the targets begin with.

use fewsync::{
    Column, ColumnType, Compression, Database, Index, Migration, Options, Result, Schema, Set,
    Timestamp,
};
use fewsync_disk::{SimDisk, Volume};

pub(crate) fn options(disk: &SimDisk) -> Options {
    Options::new()
        .volume(Volume::new(disk.clone()))
        .memory_bytes(fewsync::limits::MIN_MEMORY_BYTES)
        .feed_bytes(1 << 20)
        .background_threads(false)
}

/// Uses none of the format's optional features.
pub(crate) fn write_plain(db: &Database, round: i64) -> Result<()> {
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("name", ColumnType::Text)
        .nullable("ratio", ColumnType::Float)
        .column("at", ColumnType::Timestamp)
        .auto_key("id")
        .index(Index::unique("by_name", ["name"]))
        .index(Index::new("by_rest", ["ratio", "at"]));
    let mut txn = db.write()?;
    if round == 0 {
        txn.create_table("rows", schema)?;
    }
    let mut rows = txn.table("rows")?;
    for id in round * 100..round * 100 + [40, 3, 3][round as usize] {
        rows.insert((id, format!("name {id}"), id as f64, Timestamp::new(id, 0)))?;
    }
    rows.delete(round + 5)?;
    let name = format!("packed {round}");
    let packed = Schema::new().column("text", ColumnType::Text).compression(Compression::Lz4);
    txn.create_table(&name, packed)?.insert(("text ".repeat(50),))?;
    txn.add_column(&name, Column::defaulted("added", ColumnType::Text, "late"))?;
    let mut tree = txn.tree("bytes")?;
    (0..30).try_for_each(|key| tree.put([round as u8, key], [key]))?;
    tree.put([round as u8], vec![0; 33_000])?;
    tree.delete_range([0, round as u8 * 5]..[0, round as u8 * 5 + 2])?;
    txn.commit()
}

/// A column of each type. It has the same index names as the plain table.
pub(crate) fn typed_schema() -> Schema {
    Schema::new()
        .column("id", ColumnType::Integer)
        .nullable("u", ColumnType::Uuid)
        .nullable("m", ColumnType::Decimal)
        .nullable("n", ColumnType::Unsigned)
        .nullable("d", ColumnType::Date)
        .nullable("t", ColumnType::Text)
        .nullable("f", ColumnType::Float)
        .nullable("b", ColumnType::Boolean)
        .nullable("j", ColumnType::Json)
        .nullable("at", ColumnType::Timestamp)
        .nullable("x", ColumnType::Bytes)
        .key(["id"])
        .index(Index::unique("by_name", ["t", "u"]).descending("t"))
        .index(Index::new("by_rest", ["b", "m", "n", "d", "f"]).descending("m"))
}

/// Each column is null in some rows. Row 0 is large enough for its updates to be patches.
pub(crate) fn insert_typed(db: &Database, ids: std::ops::Range<i64>) -> Result<()> {
    let mut txn = db.write()?;
    for id in ids {
        let has = |column: i64| (id + column) % 7 != 0;
        txn.table("typed")?.insert((
            id,
            format!("{id:032x}"),
            has(1).then(|| format!("{}.50", id % 9 - 4)),
            has(2).then_some(id % 5),
            has(3).then(|| format!("2026-01-{:02}", 1 + id % 3)),
            has(4).then_some(["", "a", "a\0", "ab", "b", "é"][id as usize % 6]),
            has(5).then_some(id as f64 / 4.0 - 2.0),
            has(6).then_some(id % 2 == 0),
            vec![0; if id == 0 { 2500 } else { 1 }],
            Timestamp::new(4_000_000_000 + id, 0).filter(|_| has(0)),
        ))?;
    }
    txn.commit()
}

/// Has the later types, patches, migrations, old rows for the feed, and a prepared transaction.
pub(crate) fn write_extended(db: &Database, round: i64) -> Result<()> {
    let migration = match round {
        0 => Migration::new().create_table("typed", typed_schema().expiry("at")),
        1 => Migration::new().create_table("fed", typed_schema().feed_old_rows(true)),
        _ => Migration::new().retype_column("fed", "n", ColumnType::Text).drop_column("fed", "j"),
    };
    db.migrate(round as u64 + 1, &migration)?;
    insert_typed(db, round * 100..round * 100 + 10)?;
    db.transact(|txn| txn.table("typed")?.update(0, Set::new("n", round)))?;
    if round > 0 {
        db.transact(|txn| txn.table("fed")?.upsert((1, (), round)))?;
    }
    if round == 2 {
        let mut txn = db.begin()?;
        txn.table("typed")?.delete(1)?;
        txn.prepare("in doubt")?;
    }
    Ok(())
}
