//! Updates of some columns, and the patches that spare large rows a rewrite.

use std::collections::BTreeMap;

use fastrand::Rng;
use fewsync::{
    Change, ColumnType as Type, Condition, Database, ErrorKind, FeedPosition, Index, Isolation,
    Scan, Schema, Set, Table, TableMut,
};
use fewsync_disk::SimDisk;
use serde::{Deserialize, Serialize};

use crate::{assert_fails, open, options, seeds};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Document {
    id: i64,
    title: String,
    body: String,
    views: i64,
    notes: Option<String>,
}

fn document(id: i64, body_bytes: usize) -> Document {
    Document {
        id,
        title: format!("title {id}"),
        body: "b".repeat(body_bytes),
        views: 0,
        notes: None,
    }
}

fn schema() -> Schema {
    let schema = Schema::new().column("id", Type::Integer).column("title", Type::Text);
    let schema = schema.column("body", Type::Text).defaulted("views", Type::Integer, 0);
    schema.nullable("notes", Type::Text).key(["id"])
}

fn create(db: &Database, schema: Schema, rows: impl IntoIterator<Item = Document>) {
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("docs", schema).unwrap();
    rows.into_iter().for_each(|row| _ = table.insert(row).unwrap());
    txn.commit().unwrap();
}

fn all(table: &Table) -> Vec<Document> {
    table.scan(Scan::all()).unwrap().map(|row| row.unwrap().decode().unwrap()).collect()
}

fn stored(db: &Database) -> Vec<Document> {
    all(&db.snapshot().table("docs").unwrap())
}

fn view_once(db: &Database, id: i64, views: i64) {
    assert!(db.transact(|txn| txn.table("docs")?.update(id, Set::new("views", views))).unwrap());
}

#[test]
fn a_narrower_struct_leaves_the_other_columns_and_a_refused_update_leaves_all() {
    #[derive(Serialize, Deserialize)]
    struct Heading {
        id: i64,
        title: String,
    }
    let db = open(&SimDisk::new(1));
    let rows = Vec::from_iter((1..=3).map(|id| Document { views: 99, ..document(id, 5) }));
    create(&db, schema().index(Index::unique("by_title", ["title"])), rows.clone());
    let mut txn = db.begin().unwrap();
    let mut table = txn.table("docs").unwrap();
    let heading = |id| Heading { id, title: "new".into() };
    assert_fails(table.update(1, heading(2)), ErrorKind::Invalid, "primary key");
    assert_fails(table.update(1, Set::new("body", ())), ErrorKind::Invalid, "not nullable");
    assert_fails(table.update(9, Set::new("view", 1)), ErrorKind::Invalid, "no column \"view\"");
    assert_fails(table.update(1, "new"), ErrorKind::Invalid, "must name its columns");
    assert_fails(table.update(1, (1, "new")), ErrorKind::Invalid, "must name its columns");
    assert_fails(
        table.update(1, Set::new("views", 1).and("views", 2)),
        ErrorKind::Invalid,
        "two fields",
    );
    assert_fails(
        table.update_rows(Scan::all(), Set::new("title", "new")),
        ErrorKind::Duplicate,
        "new",
    );
    assert!(!table.update(9, heading(9)).unwrap());
    assert_eq!(all(&table.view()), rows);
    assert_fails(
        table.get(1).unwrap().unwrap().get::<String>("notes"),
        ErrorKind::Invalid,
        "null, expected",
    );

    assert!(table.update(1, heading(1)).unwrap());
    let later = Scan::index("by_title").filter(Condition::starts_with("title", "title"));
    assert_eq!(table.update_rows(later, Set::new("views", 0).and("notes", "seen")).unwrap(), 2);
    txn.commit().unwrap();
    let seen = |id| Document { notes: Some("seen".into()), ..document(id, 5) };
    assert_eq!(
        stored(&db),
        [Document { title: "new".into(), ..rows[0].clone() }, seen(2), seen(3)]
    );
    db.check().unwrap();
}

#[test]
fn changing_a_small_column_does_not_write_a_large_one() {
    const BODY_BYTES: usize = 1 << 20;
    let db = open(&SimDisk::new(1));
    create(
        &db,
        schema().index(Index::new("by_views", ["views"])),
        (0..8).map(|id| document(id, BODY_BYTES)),
    );
    db.checkpoint().unwrap();
    let before = db.stats();
    for views in 1..=5 {
        (0..7).for_each(|id| view_once(&db, id, views));
        db.transact(|txn| txn.table("docs")?.upsert(Document { views, ..document(7, BODY_BYTES) }))
            .unwrap();
        db.checkpoint().unwrap();
    }
    let after = db.stats();
    assert!(after.committed_bytes - before.committed_bytes < 10_000);
    assert!((after.data_io - before.data_io).bytes_written < BODY_BYTES as u64 / 4);
    assert!(
        stored(&db)
            .into_iter()
            .eq((0..8).map(|id| Document { views: 5, ..document(id, BODY_BYTES) }))
    );
}

fn change(table: &mut TableMut<'_>, model: &mut BTreeMap<i64, Document>, rng: &mut Rng) {
    let (id, number) = (rng.i64(0..12), rng.i64(0..1000));
    let text = rng.lowercase().to_string().repeat([3, 300, 5000, 40_000][rng.usize(..4)]);
    let (row, is_there) = (model.get(&id).cloned(), model.contains_key(&id));
    let new = match rng.u8(..12) {
        0 => return assert_eq!(table.delete(id).unwrap(), model.remove(&id).is_some()),
        1 => {
            let count = table.delete_rows(Scan::matching(Condition::eq("id", id))).unwrap();
            return assert_eq!(count == 1, model.remove(&id).is_some());
        }
        2 | 3 => {
            let new =
                Document { body: text, title: format!("title {}", number % 12), ..document(id, 0) };
            if table.schema().indexes.iter().any(|index| index.unique) {
                model.retain(|_, other| other.title != new.title);
            }
            table.replace(&new).map(|_| Some(new))
        }
        4 => table
            .update(id, Set::new("body", &text))
            .map(|_| row.map(|row| Document { body: text, ..row })),
        5 | 6 => {
            let updated = table.update(id, Set::new("notes", &text));
            updated.map(|_| row.map(|row| Document { notes: Some(text), ..row }))
        }
        _ => {
            assert_eq!(table.update(id, Set::new("views", number)).unwrap(), is_there);
            Ok(row.map(|row| Document { views: number, ..row }))
        }
    };
    model.extend(new.unwrap().map(|row| (id, row)));
}

#[test]
fn patched_rows_read_back_through_every_way_in_and_out() {
    let levels = [Isolation::Serializable, Isolation::RepeatableRead, Isolation::ReadCommitted];
    for seed in seeds(8) {
        let (disk, rng, mut model) =
            (SimDisk::new(seed), &mut Rng::with_seed(seed), BTreeMap::new());
        let db = options(&disk).spill_bytes(100_000).open("/db").unwrap();
        let indexed = schema()
            .index(Index::unique("by_title", ["title"]))
            .index(Index::new("by_views", ["views"]));
        create(&db, if seed % 2 == 0 { schema() } else { indexed }, []);
        for _ in 0..80 {
            let begun =
                levels.get(rng.usize(..4)).map_or_else(|| db.write(), |it| db.begin_at(*it));
            let (mut txn, mut changed) = (begun.unwrap(), model.clone());
            let mut table = txn.table("docs").unwrap();
            (0..rng.usize(..12)).for_each(|_| change(&mut table, &mut changed, rng));
            assert!(all(&table.view()).iter().eq(changed.values()));
            if rng.u8(..5) > 0 {
                txn.commit().unwrap();
                model = changed;
            }
        }
        let (table, keys) = (db.snapshot().table("docs").unwrap(), Vec::from_iter(model.keys()));
        let rows = table.get_many(&keys).unwrap().into_iter().flatten();
        assert!(rows.map(|row| row.decode::<Document>().unwrap()).eq(model.values().cloned()));

        for copy in crate::migrations::copies(&disk, &db) {
            assert!(stored(&copy).iter().eq(model.values()), "seed {seed}");
        }
    }
}

#[test]
fn a_patch_counts_as_a_change_of_its_row_at_each_level() {
    let db = open(&SimDisk::new(1));
    create(&db, schema(), [document(1, 9000)]);
    let mut old = db.begin_at(Isolation::Snapshot).unwrap();
    view_once(&db, 1, 1);
    assert_fails(old.table("docs").unwrap().delete_rows(Scan::all()), ErrorKind::Conflict, "docs");
    drop(old);

    // Its snapshot has a patch, which another then makes obsolete.
    let mut old = db.begin_at(Isolation::RepeatableRead).unwrap();
    db.transact(|txn| txn.table("docs")?.upsert(document(1, 8000))).unwrap();
    let mut table = old.table("docs").unwrap();
    table.update(1, Set::new("views", 2)).unwrap();
    assert_eq!(all(&table.view()), [Document { views: 2, ..document(1, 8000) }]);
}

#[test]
fn the_feed_gives_whole_rows_and_old_ones_if_asked() {
    for (old_rows, body_bytes) in [(false, 9000), (true, 9000), (true, 200)] {
        let db = options(&SimDisk::new(1)).feed_bytes(1 << 20).open("/db").unwrap();
        create(&db, schema().feed_old_rows(old_rows), [document(1, body_bytes)]);
        let mut feed = db.changes_after(&db.snapshot()).unwrap();
        view_once(&db, 1, 7);
        db.transact(|txn| txn.table("docs")?.delete_rows(Scan::all())).unwrap();
        let mut next = || feed.try_next().unwrap().unwrap().changes;
        let ([Change::Update { row, old: before, .. }], [Change::Delete { old: deleted, .. }]) =
            (&next()[..], &next()[..])
        else {
            panic!("the feed has other changes");
        };
        let viewed = Document { views: 7, ..document(1, body_bytes) };
        assert_eq!(row.decode::<Document>().unwrap(), viewed);
        let olds = [before, deleted].map(|row| row.as_ref().map(|row| row.decode().unwrap()));
        assert_eq!(olds, [document(1, body_bytes), viewed].map(|row| old_rows.then_some(row)));
    }
}

#[test]
fn a_feed_that_was_off_does_not_make_up_a_patched_row() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    create(&db, schema(), [document(1, 9000)]);
    view_once(&db, 1, 7);
    let db = options(&disk.fork(1)).feed_bytes(1 << 20).open("/db").unwrap();
    let mut feed = db.changes_from(FeedPosition::START).unwrap();
    feed.try_next().unwrap().unwrap();
    assert_fails(feed.try_next(), ErrorKind::FellBehind, "while the change feed was off");
}

#[test]
fn the_oldest_position_is_where_a_feed_can_still_begin() {
    assert_fails(open(&SimDisk::new(1)).oldest_feed_position(), ErrorKind::Invalid, "is off");
    let db = options(&SimDisk::new(1)).feed_bytes(100_000).open("/db").unwrap();
    let first = db.oldest_feed_position().unwrap();
    (0..1000u32).for_each(|n| crate::put(&db, n.to_be_bytes(), [0; 1000]).unwrap());
    let oldest = db.oldest_feed_position().unwrap();
    assert!(FeedPosition::START <= first && first < oldest);
    assert_fails(db.changes_from(first), ErrorKind::FellBehind, "no longer");
    let mut feed = db.changes_from(oldest).unwrap();
    assert!((100..1000).contains(&std::iter::from_fn(|| feed.try_next().unwrap()).count()));
}
