//! Keeps a copy of a table in a second database, by following the change feed.
//!
//! The copy holds its own position, and changes it in the same transaction as its rows. So after any
//! crash, each commit has been applied exactly once. When the table's schema changes, it is copied anew.
//!
//! ```sh
//! cargo run -p fewsync --example feed_consumer -- shop.db copy.db
//! ```

use std::time::Duration;

use fewsync::{
    Change, ColumnType, Commit, Database, ErrorKind, Feed, FeedPosition, Options, Result, Scan,
    Schema, Transaction,
};

const TABLE: &str = "prices";

fn save_position(mut txn: Transaction, position: FeedPosition) -> Result<()> {
    txn.tree("feed")?.put("position", position.to_string())?;
    txn.commit()
}

/// Copies the table as one snapshot has it, and gives the feed of all that comes after.
fn start_afresh(source: &Database, copy: &Database) -> Result<Feed> {
    let snapshot = source.snapshot();
    let (feed, table) = (source.changes_after(&snapshot)?, snapshot.table(TABLE)?);
    let mut txn = copy.write()?;
    if txn.contains(TABLE) {
        txn.drop_table(TABLE)?;
    }
    // The feed brings the source's deletes of expired rows, so the copy makes none of its own.
    let mut schema = table.schema().clone();
    schema.expiry = None;
    let mut rows = txn.create_table(TABLE, schema)?;
    for row in table.scan(Scan::all())? {
        rows.insert(row?.values()?)?;
    }
    save_position(txn, feed.position()).map(|()| feed)
}

fn resume(source: &Database, copy: &Database) -> Result<Feed> {
    let saved = copy.write()?.tree("feed")?.get("position")?;
    let Some(saved) = saved else { return start_afresh(source, copy) };
    match source.changes_from(String::from_utf8_lossy(&saved).parse()?) {
        Err(error) if error.kind() == ErrorKind::FellBehind => start_afresh(source, copy),
        feed => feed,
    }
}

fn changes_schema(change: &Change) -> bool {
    match change {
        Change::Alter { table: name, .. } | Change::Create { name, .. } => name == TABLE,
        Change::Rename { from, to, .. } => from == TABLE || to == TABLE,
        Change::Drop { name, .. } => name == TABLE,
        _ => false,
    }
}

fn apply(commit: Commit, copy: &Database) -> Result<()> {
    let mut txn = copy.write()?;
    for change in commit.changes {
        match change {
            Change::Insert { table, row, .. } | Change::Update { table, row, .. }
                if table == TABLE =>
            {
                txn.table(TABLE)?.upsert(row.values()?)?;
            }
            Change::Delete { table, key, .. } if table == TABLE => {
                _ = txn.table(TABLE)?.delete(key)?
            }
            Change::Clear { table, .. } if table == TABLE => txn.clear_table(TABLE)?,
            _ => {}
        }
    }
    save_position(txn, commit.position)
}

/// Applies commits until none has come for `patience`, and gives their number.
fn follow(source: &Database, copy: &Database, patience: Duration) -> Result<usize> {
    let (mut feed, mut applied) = (resume(source, copy)?, 0);
    loop {
        match feed.next_within(patience) {
            Ok(Some(commit)) if commit.changes.iter().any(changes_schema) => {
                feed = start_afresh(source, copy)?
            }
            Ok(Some(commit)) => applied += apply(commit, copy).map(|()| 1)?,
            Ok(None) => return Ok(applied),
            Err(error) if error.kind() == ErrorKind::FellBehind => {
                feed = start_afresh(source, copy)?
            }
            Err(error) => return Err(error),
        }
    }
}

fn set_price(shop: &Database, item: &str, cents: i64) -> Result<()> {
    let mut txn = shop.write()?;
    if !txn.contains(TABLE) {
        let schema =
            Schema::new().column("item", ColumnType::Text).column("cents", ColumnType::Integer);
        txn.create_table(TABLE, schema.key(["item"]))?;
    }
    txn.table(TABLE)?.upsert((item, cents))?;
    txn.commit()
}

fn main() -> Result<()> {
    let path = |number, default: &str| std::env::args().nth(number).unwrap_or(default.into());
    let shop = Options::new().feed_bytes(64 << 20).open(path(1, "shop.db"))?;
    let copy = Database::open(path(2, "copy.db"))?;
    set_price(&shop, "tea", 250)?;
    std::thread::scope(|scope| {
        let writer =
            scope.spawn(|| (0..1000).try_for_each(|cents| set_price(&shop, "cake", cents)));
        println!("applied {} commits", follow(&shop, &copy, Duration::from_millis(500))?);
        writer.join().expect("the writer does not panic")
    })?;
    copy.snapshot()
        .table(TABLE)?
        .scan(Scan::all())?
        .try_for_each(|row| row.map(|row| println!("{row:?}")))
}

#[test]
fn the_copy_resumes_after_a_restart_and_starts_afresh_when_it_must() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::new().memory_bytes(256 << 10).feed_bytes(100_000);
    let after = |work: &dyn Fn(&Database) -> Result<()>| {
        let shop = options.clone().open(dir.path().join("shop"))?;
        work(&shop)?;
        let copy = Database::open(dir.path().join("copy"))?;
        let applied = follow(&shop, &copy, Duration::ZERO)?;
        let rows = |db: &Database| -> Result<Vec<_>> {
            db.snapshot().table(TABLE)?.scan(Scan::all())?.map(|row| row?.values()).collect()
        };
        assert_eq!(rows(&copy)?, rows(&shop)?);
        Ok::<_, fewsync::Error>(applied)
    };
    assert_eq!(after(&|shop| set_price(shop, "tea", 1))?, 0);
    let write = |shop: &Database| {
        set_price(shop, "cake", 2)?;
        shop.transact(|txn| txn.table(TABLE)?.delete("tea")).map(drop)
    };
    assert_eq!(after(&write)?, 2);
    let alter = |shop: &Database| {
        let mut txn = shop.write()?;
        txn.add_column(TABLE, fewsync::Column::defaulted("stock", ColumnType::Integer, 9))?;
        txn.drop_column(TABLE, "cents")?;
        txn.commit().and(set_price(shop, "cake", 3))
    };
    assert_eq!(after(&alter)?, 0);
    assert_eq!(
        after(&|shop| (0..100).try_for_each(|n| set_price(shop, &"x".repeat(10_000), n)))?,
        0
    );
    Ok(())
}
