//! Two writers at all three levels, through checkpoints, schema changes, compactions and backups.

use fewsync::{
    Backups, ColumnType, Compression, Database, Durability, Index, Migration, Options, Scan, Schema,
};

use super::{Setting, ensure, payload};
use crate::Result;

const COMMITS_PER_WRITER: usize = 300;

/// The table holds the rows of this many commits, in a scattered order.
const WINDOW: u64 = 400;
const ROWS_PER_COMMIT: u64 = 3;

fn rows_of(commit: u64) -> impl Iterator<Item = (u64, u64, Vec<u8>)> {
    let numbers = commit * ROWS_PER_COMMIT..(commit + 1) * ROWS_PER_COMMIT;
    numbers.map(move |n| (n.wrapping_mul(0x9e37_79b9) % (1 << 32), commit, payload(n, 50_000)))
}

fn number_in(stored: Option<Vec<u8>>) -> u64 {
    stored.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes)
}

/// Gives the number of the last commit.
fn verify(db: &Database) -> Result<u64> {
    db.check()?;
    let snapshot = db.snapshot();
    if snapshot.table_names().is_empty() {
        return Ok(0);
    }
    let last = number_in(snapshot.tree("count")?.get("last")?);
    let mut wanted: Vec<_> = (last.saturating_sub(WINDOW) + 1..=last).flat_map(rows_of).collect();
    wanted.sort();
    let found = snapshot.table("rows")?.scan(Scan::all())?.map(|row| row?.decode());
    let is_right = found.collect::<fewsync::Result<Vec<(u64, u64, Vec<u8>)>>>()? == wanted;
    ensure(is_right, format_args!("the rows are not those of commit {last}")).map(|()| last)
}

fn commit(db: &Database) -> Result<u64> {
    let mut txn = db.write()?;
    if !txn.contains("rows") {
        let schema = Schema::new()
            .column("id", ColumnType::Integer)
            .column("commit", ColumnType::Integer)
            .column("body", ColumnType::Bytes)
            .key(["id"])
            .index(Index::new("by_commit", ["commit"]));
        txn.create_table("rows", schema)?;
    }
    let number = number_in(txn.tree("count")?.get("last")?) + 1;
    txn.tree("count")?.put("last", number.to_le_bytes())?;
    let mut rows = txn.table("rows")?;
    rows_of(number).try_for_each(|row| rows.insert(row).map(drop))?;
    rows.delete_rows(Scan::index("by_commit").prefix(number.saturating_sub(WINDOW)))?;
    let level = Durability::ALL[[0, 0, 1, 0, 2][number as usize % 5]];
    txn.set_durability(level);
    txn.commit()?;
    if level == Durability::Durable {
        println!("commit {number}");
    }
    Ok(number)
}

fn keep_house(db: &Database, backups: &Backups, chore: usize, last: u64) -> Result {
    let schema = db.snapshot().table("rows")?.schema().clone();
    match chore % 4 {
        0 if schema.indexes.len() == 1 => {
            db.create_indexes("rows", [Index::unique("late", ["commit", "id"])])?;
        }
        0 => {
            let mut txn = db.write()?;
            txn.drop_index("rows", "late")?;
            txn.set_compression("rows", Compression::ALL[last as usize % 2])?;
            txn.commit()?;
        }
        1 => db.compact()?,
        2 => {
            let is_signed = schema.columns[1].column_type == ColumnType::Integer;
            let other = if is_signed { ColumnType::Unsigned } else { ColumnType::Integer };
            db.alter(&Migration::new().retype_column("rows", "commit", other))?;
        }
        _ => {
            db.backup(backups)?;
            println!("backup {last}");
            backups.keep_newest(2)?;
        }
    }
    Ok(())
}

pub(super) fn run(setting: &Setting) -> Result {
    let options = Options::new().memory_bytes(1 << 20).flush(setting.method);
    // A reader must find every commit too, before any writer has recovered the files.
    if setting.acknowledged("commit") > 0 {
        let reader = options.clone().read_only(true).open(setting.dir.join("db"))?;
        setting.require("commit", verify(&reader)?)?;
    }
    let db = options.clone().open(setting.dir.join("db"))?;
    setting.require("commit", verify(&db)?)?;
    let backups = Backups::directory(setting.dir.join("backups"));
    if setting.only_checks {
        return match setting.acknowledged("backup") {
            0 => Ok(()),
            _ => setting
                .require("backup", verify(&options.restore(&backups, setting.dir.join("new"))?)?),
        };
    }
    std::thread::scope(|scope| {
        let other = scope.spawn(|| (0..COMMITS_PER_WRITER).try_for_each(|_| commit(&db).map(drop)));
        for count in 1..=COMMITS_PER_WRITER {
            let last = commit(&db)?;
            if count % 35 == 0 {
                keep_house(&db, &backups, count / 35, last)?;
            }
        }
        other.join().map_err(|_| "a writer panicked")?
    })?;
    Ok(db.close()?)
}
