//! A database fills its volume, and another file takes whatever is left.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use fewsync::{ColumnType, Database, ErrorKind, Index, Options, Scan, Schema};

use super::{Setting, ensure, payload};
use crate::Result;

const BATCH: u64 = 200;

fn insert(db: &Database, first: u64) -> fewsync::Result<()> {
    let mut txn = db.write()?;
    let mut rows = txn.table("rows")?;
    (first..first + BATCH)
        .try_for_each(|id| rows.insert((id, id % 1000, payload(id, 1500))).map(drop))?;
    txn.commit()
}

fn take_the_rest(path: &Path) -> Result {
    let mut file = File::options().create(true).append(true).open(path)?;
    for size in [1 << 20, 4096] {
        while file.write_all(&vec![1; size]).and_then(|()| file.sync_data()).is_ok() {}
    }
    Ok(())
}

fn verify(db: &Database, mut ids: impl Iterator<Item = u64>) -> Result {
    for row in db.snapshot().table("rows")?.scan(Scan::all())? {
        let (id, _, body): (u64, u64, Vec<u8>) = row?.decode()?;
        ensure(
            ids.next() == Some(id) && body == payload(id, 1500),
            format_args!("row {id} is wrong"),
        )?;
    }
    db.check()?;
    ensure(ids.next().is_none(), "rows are missing")
}

pub(super) fn run(setting: &Setting) -> Result {
    let (filler, open) =
        (setting.dir.join("filler"), || Options::new().open(setting.dir.join("db")));
    File::create(&filler)?;
    // This is `chattr +C`, without which btrfs needs free space even to overwrite. Others refuse it.
    let _ = rustix::fs::ioctl_setflags(File::open(&setting.dir)?, rustix::fs::IFlags::NOCOW);
    let db = open()?;
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("group", ColumnType::Integer)
        .column("body", ColumnType::Bytes)
        .key(["id"])
        .index(Index::new("by_group", ["group"]));
    let mut txn = db.write()?;
    txn.create_table("rows", schema)?;
    txn.commit()?;
    // A refusal makes the next transaction give back what it can, so two in a row are final.
    let (mut count, mut refusals) = (0, 0);
    while refusals < 2 {
        match insert(&db, count) {
            Ok(()) => (count, refusals) = (count + BATCH, 0),
            Err(error) if error.kind() == ErrorKind::Full => refusals += 1,
            Err(error) => return Err(error.into()),
        }
    }
    println!("full after {count} rows, in a data file of {} MiB", db.stats().data_file_bytes >> 20);
    take_the_rest(&filler)?;
    db.close()?;
    take_the_rest(&filler)?;

    let db = open()?;
    verify(&db, 0..count)?;
    for first in (0..count).step_by(BATCH as usize) {
        let mut txn = db.write()?;
        (first..first + BATCH)
            .step_by(2)
            .try_for_each(|id| txn.table("rows")?.delete(id).map(drop))?;
        txn.commit()?;
    }
    let added = count..count + count / 5 / BATCH * BATCH;
    added.clone().step_by(BATCH as usize).try_for_each(|first| insert(&db, first))?;
    db.close()?;
    verify(&open()?, (1..count).step_by(2).chain(added.clone()))?;
    println!("it reopened, read all, deleted every other row, and wrote {} more", added.count());
    Ok(())
}
