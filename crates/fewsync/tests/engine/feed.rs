//! The change feed. The crash tests follow it too.

use std::time::Duration;

use fewsync::{
    Change, Column, ColumnType, Database, Durability, ErrorKind, Feed, FeedPosition, Index, Schema,
};
use fewsync_disk::{SimDisk, Volume};
use fewsync_log::{Host, LogOptions, Position};

use crate::{assert_fails, open, options, put};

fn open_with_feed(disk: &SimDisk, bytes: u64) -> Database {
    options(disk).feed_bytes(bytes).open("/db").unwrap()
}

fn describe(change: &Change) -> String {
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let width = |schema: &Schema| schema.columns.len();
    match change {
        Change::Insert { table, row, .. } => format!("insert {table} {row:?}"),
        Change::Update { table, row, .. } => format!("update {table} {row:?}"),
        Change::Delete { table, key, .. } => format!("delete {table} {key:?}"),
        Change::Clear { table, .. } => format!("clear {table}"),
        Change::Put { tree, key, value, .. } => format!("put {tree} {} {}", text(key), text(value)),
        Change::DeleteKey { tree, key, .. } => format!("delete {tree} {}", text(key)),
        Change::DeleteRange { tree, start, end, .. } => {
            format!("delete {tree} {} {:?}", text(start), end.as_deref().map(text))
        }
        Change::Create { name, schema, .. } => {
            format!("create {name} {:?}", schema.as_ref().map(width))
        }
        Change::Alter { table, schema, .. } => format!("alter {table} {}", width(schema)),
        Change::Rename { from, to, .. } => format!("rename {from} {to}"),
        Change::Drop { name, .. } => format!("drop {name}"),
        other => panic!("{other:?}"),
    }
}

fn drain(feed: &mut Feed) -> Vec<(FeedPosition, String)> {
    let commits = std::iter::from_fn(|| feed.try_next().unwrap());
    let joined = |changes: &[Change]| Vec::from_iter(changes.iter().map(describe)).join("; ");
    commits.map(|commit| (commit.position, joined(&commit.changes))).collect()
}

fn write_history(db: &Database) -> fewsync::Result<()> {
    let schema = Schema::new().column("n", ColumnType::Integer).index(Index::unique("by_n", ["n"]));
    type Step<'a> = &'a dyn Fn(&mut fewsync::Transaction) -> fewsync::Result<()>;
    let steps: [Step<'_>; 7] = [
        &|txn| txn.create_table("a", schema.clone())?.insert((5,)).map(drop),
        &|txn| txn.table("a")?.replace((5,)).map(drop),
        &|txn| {
            txn.add_column("a", Column::defaulted("m", ColumnType::Integer, 1))?;
            txn.rename_table("a", "b")?;
            txn.table("b")?.insert((6,)).map(drop)
        },
        &|txn| txn.clear_table("b").and_then(|()| txn.drop_index("b", "by_n")),
        &|txn| txn.drop_table("b").and_then(|()| txn.tree("b")?.put("k", "v")),
        &|txn| txn.tree("b")?.delete("k").and_then(|()| txn.tree("b")?.delete_range("x".."y")),
        &|txn| {
            let mut table = txn.create_table("a", schema.clone().key(["n"]))?;
            table.insert((1,)).and_then(|_| table.upsert((1,))).map(drop)
        },
    ];
    for (number, step) in steps.into_iter().enumerate() {
        db.write()?.tree("rolled back")?;
        let mut txn = db.write()?;
        step(&mut txn)?;
        txn.commit()?;
        if number == 4 {
            db.compact()?;
        }
    }
    Ok(())
}

#[test]
fn each_change_has_the_names_and_columns_of_its_time_from_any_position_after_any_restart() {
    let disk = SimDisk::new(1);
    let db = open_with_feed(&disk, 1 << 20);
    let mut live = db.changes_from(FeedPosition::START).unwrap();
    write_history(&db).unwrap();
    let all = drain(&mut live);
    let wanted = [
        r#"create a Some(1); insert a {"n": Integer(5)}"#,
        r#"delete a [Integer(1)]; insert a {"n": Integer(5)}"#,
        r#"alter a 2; rename a b; insert b {"n": Integer(6), "m": Integer(1)}"#,
        "clear b; alter b 2",
        "drop b; create b None; put b k v",
        r#"delete b k; delete b x Some("y")"#,
        r#"create a Some(1); insert a {"n": Integer(1)}; update a {"n": Integer(1)}"#,
    ];
    assert_eq!(Vec::from_iter(all.iter().map(|(_, changes)| changes)), wanted);

    let crashed = disk.fork(1);
    crashed.cut_power();
    assert_fails(
        options(&crashed).read_only(true).open("/db").unwrap().changes_from(FeedPosition::START),
        ErrorKind::ReadOnly,
        "not closed",
    );
    db.close().unwrap();
    assert_fails(live.next_within(Duration::MAX), ErrorKind::Closed, "closed");
    // These openings do not ask for the feed.
    for db in [open(&crashed), options(&disk).read_only(true).open("/db").unwrap()] {
        assert_eq!(drain(&mut db.changes_from(FeedPosition::START).unwrap()), all);
        for (number, (position, _)) in all.iter().enumerate() {
            let saved = serde_json::to_string(position).unwrap();
            let mut feed = db.changes_from(serde_json::from_str(&saved).unwrap()).unwrap();
            assert_eq!(drain(&mut feed), all[number + 1..]);
        }
    }
}

#[test]
fn a_commit_comes_only_once_it_is_durable_and_a_snapshot_joins_the_feed_without_a_gap() {
    let disk = SimDisk::new(1);
    let db = options(&disk).feed_bytes(1).durability(Durability::Written).open("/db").unwrap();
    let mut feed = db.changes_from(FeedPosition::START).unwrap();
    put(&db, "first", "").unwrap();
    assert!(feed.next_within(Duration::from_millis(1)).unwrap().is_none());
    let snapshot = db.snapshot();
    put(&db, "second", "").unwrap();
    let mut joined = db.changes_after(&snapshot).unwrap();
    db.sync().unwrap();
    assert_eq!(drain(&mut joined), drain(&mut feed)[1..]);
}

#[test]
fn retention_is_capped_and_a_reader_that_fell_behind_is_told() {
    const KEPT: u64 = 500_000;
    let disk = SimDisk::new(1);
    let db = open_with_feed(&disk, KEPT);
    let [mut idle, mut busy] = [(); 2].map(|()| db.changes_from(FeedPosition::START).unwrap());
    let mut positions = Vec::new();
    for key in 0..5000u32 {
        put(&db, key.to_be_bytes(), [1; 1000]).unwrap();
        positions.push(busy.try_next().unwrap().unwrap().position);
        assert!(db.stats().log_file_bytes < KEPT + (1 << 20));
    }
    assert_fails(idle.try_next(), ErrorKind::FellBehind, "raise Options::feed_bytes");
    db.close().unwrap();
    let db = open(&disk);
    assert!(db.stats().log_io.bytes_read < KEPT / 2);
    assert_fails(db.changes_from(positions[4000]), ErrorKind::FellBehind, "snapshot");
    assert_eq!(drain(&mut db.changes_from(positions[4520]).unwrap()).len(), 479);
    drop(db);

    let db = open_with_feed(&disk, 0);
    assert_fails(db.changes_from(positions[4999]), ErrorKind::Invalid, "the change feed is off");
    db.compact().unwrap();
    assert_eq!(db.stats().log_file_bytes, 0);
}

#[test]
fn a_wrong_position_is_refused_and_damage_to_what_is_kept_is_found() {
    let disk = SimDisk::new(1);
    let db = open_with_feed(&disk, 1 << 20);
    put(&db, "key", "a value to find").unwrap();
    let end = db.changes_after(&db.snapshot()).unwrap().position().to_string();
    let (id, _) = end.split_once('-').unwrap();
    for wrong in [format!("{id}-7"), format!("{id}-99999"), "0123456789abcdef-0".into()] {
        assert_fails(db.changes_from(wrong.parse().unwrap()), ErrorKind::Invalid, "position");
    }
    assert_fails("12".parse::<FeedPosition>(), ErrorKind::Invalid, "not a position");
    db.close().unwrap();

    disk.damage("/db/log.00000".as_ref(), |bytes| bytes[4096 + 30] ^= 1).unwrap();
    let db = open(&disk);
    assert_fails(db.check(), ErrorKind::Damaged, "log.00000");
    assert_fails(
        db.changes_from(FeedPosition::START).unwrap().try_next(),
        ErrorKind::Damaged,
        "log.00000",
    );
}

#[test]
fn turning_the_feed_on_survives_a_power_cut() {
    let is_lost = |seed, omitted| {
        let disk = SimDisk::new(seed);
        disk.omit_sync(omitted);
        drop(open(&disk));
        let _db = open_with_feed(&disk, 1);
        disk.cut_power();
        open(&disk).stats().feed_bytes == 0
    };
    assert!(!(0..20).any(|seed| is_lost(seed, "")));
    assert!((0..20).any(|seed| is_lost(seed, "open.feed")));
}

/// fewsync writes no such record, but the log can hold one.
#[test]
fn it_passes_a_replayed_record_that_changed_nothing() {
    let disk = SimDisk::new(1);
    let db = open_with_feed(&disk, 1 << 20);
    put(&db, "a", "1").and_then(|()| db.checkpoint()).and_then(|()| db.close()).unwrap();
    let (_, data) =
        disk.files().into_iter().find(|(path, _)| path.ends_with("fewsync.data")).unwrap();
    let id = u64::from_le_bytes(data[12..20].try_into().unwrap());
    let host = Host { id, start: Position::START, durable: Position::START };
    let log = LogOptions::new().volume(Volume::new(disk.clone())).hosted(host).open("/db").unwrap();
    log.append(b"").and_then(|_| log.close()).unwrap();

    let db = open_with_feed(&disk, 1 << 20);
    let mut feed = db.changes_from(FeedPosition::START).unwrap();
    assert_eq!(drain(&mut feed).len(), 1);
    drop(db.write().unwrap());
    put(&db, "b", "2").unwrap();
    assert_eq!((drain(&mut feed).len(), crate::get(&db, "b")), (1, Some(b"2".into())));
}
