//! Measures what index builds, a change of type and another process's backup cost the writers.
//!
//! ```sh
//! cargo run --release -p fewsync --example beside_writers -- DIR [ROWS]
//! ```
//!
//! It works in a new folder under DIR. The writers run before, during and after each job. The rate
//! afterwards shows how much of their loss is the upkeep of the new index, which stays.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fewsync::{Backups, ColumnType, Database, Index, Migration, Options, Schema, Set};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const BASELINE: Duration = Duration::from_secs(5);

/// All commits are durable.
#[derive(Clone, Copy)]
struct Writers {
    name: &'static str,
    threads: u64,
    /// For each commit. One of each ten is an update of a random old row, unless `is_bulk`.
    rows: u64,
    is_bulk: bool,
}

const WRITERS: [Writers; 3] = [
    Writers { name: "1 x 1 row", threads: 1, rows: 1, is_bulk: false },
    Writers { name: "8 x 10 rows", threads: 8, rows: 10, is_bulk: false },
    Writers { name: "bulk, 1,000 rows", threads: 1, rows: 1000, is_bulk: true },
];

fn new_row(rng: &mut fastrand::Rng) -> ((), i64, i64, i64, &'static str) {
    ((), rng.i64(0..1_000_000), rng.i64(..), rng.i64(0..100_000), "placed, and not yet paid")
}

fn commit(
    db: &Database,
    writers: Writers,
    old_rows: i64,
    rng: &mut fastrand::Rng,
) -> fewsync::Result<()> {
    if writers.is_bulk {
        let mut txn = db.write()?;
        let mut orders = txn.table("orders")?;
        (0..writers.rows).try_for_each(|_| orders.insert(new_row(rng)).map(drop))?;
        return txn.commit();
    }
    db.transact(|txn| {
        let mut orders = txn.table("orders")?;
        (0..writers.rows).try_for_each(|_| match rng.u8(..10) {
            0 => orders
                .update(rng.i64(1..=old_rows), Set::new("customer", rng.i64(0..1_000_000)))
                .map(drop),
            _ => orders.insert(new_row(rng)).map(drop),
        })
    })
}

/// Gives the rows written a second while `job` ran, the longest transaction, and the job's time.
fn beside(
    db: &Database,
    writers: Writers,
    rows: i64,
    job: impl FnOnce() -> Result<()>,
) -> Result<(f64, Duration, Duration)> {
    let (is_over, began) = (AtomicBool::new(false), Instant::now());
    let write = || {
        let (mut rng, mut written, mut longest) = (fastrand::Rng::new(), 0, Duration::ZERO);
        while !is_over.load(Relaxed) {
            let began = Instant::now();
            commit(db, writers, rows, &mut rng)?;
            (written, longest) = (written + writers.rows, longest.max(began.elapsed()));
        }
        Ok::<_, fewsync::Error>((written, longest))
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..writers.threads).map(|_| scope.spawn(write)));
        let done = job();
        is_over.store(true, Relaxed);
        let (mut written, mut longest) = (0, Duration::ZERO);
        for thread in threads {
            let (own, own_longest) = thread.join().expect("a writer does not panic")?;
            (written, longest) = (written + own, longest.max(own_longest));
        }
        let time = began.elapsed();
        done.map(|()| (written as f64 / time.as_secs_f64(), longest, time))
    })
}

fn filled(path: &Path, rows: i64) -> Result<Database> {
    let integers = ["id", "customer", "token", "cents"].into_iter();
    let schema =
        integers.fold(Schema::new(), |schema, name| schema.column(name, ColumnType::Integer));
    let schema = schema.column("status", ColumnType::Text).auto_key("id");
    let (db, rng) = (Database::open(path)?, &mut fastrand::Rng::with_seed(1));
    db.migrate(1, &Migration::new().create_table("orders", schema))?;
    (0..rows / 1000).try_for_each(|_| commit(&db, WRITERS[2], rows, rng))?;
    db.checkpoint()?;
    Ok(db)
}

fn idle() -> Result<()> {
    std::thread::sleep(BASELINE);
    Ok(())
}

fn run(job: &str, db: &Database, dir: &Path) -> Result<()> {
    let retype = Migration::new().retype_column("orders", "cents", ColumnType::Decimal);
    match job {
        "index" => db.create_indexes("orders", [Index::new("new", ["customer"])])?,
        "unique index" => db.create_indexes("orders", [Index::unique("new", ["token"])])?,
        "retype" => db.alter(&retype)?,
        _ => {
            let backup = Command::new(std::env::current_exe()?).arg("--back-up").arg(dir).status();
            if !backup?.success() {
                return Err("the backup failed".into());
            }
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let (parent, rows) = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [flag, dir] if flag == "--back-up" => {
            let db = Options::new().read_only(true).open(Path::new(dir).join("db"))?;
            return Ok(db.backup(&Backups::directory(Path::new(dir).join("backups"))).map(drop)?);
        }
        [dir] => (dir.clone(), 10_000_000),
        [dir, rows] => (dir.clone(), rows.parse::<i64>()?.max(1000)),
        _ => return Err("usage: beside_writers DIR [ROWS]".into()),
    };
    println!(
        "| Writers | Job | Its time | Rows a second before | During | After | Ratio to before | Ratio to after | Longest commit before | During |"
    );
    for writers in WRITERS {
        for job in ["index", "unique index", "retype", "backup"] {
            let dir = tempfile::tempdir_in(&parent)?;
            let db = filled(&dir.path().join("db"), rows)?;
            // Bulk writers would multiply the table in that time, so their baseline has its own.
            let other =
                writers.is_bulk.then(|| filled(&dir.path().join("other"), rows)).transpose()?;
            let (before, usual, _) = beside(other.as_ref().unwrap_or(&db), writers, rows, idle)?;
            drop(other);
            let (during, longest, time) = beside(&db, writers, rows, || run(job, &db, dir.path()))?;
            let (after, ..) = beside(&db, writers, rows, idle)?;
            let (name, to_before, to_after) = (writers.name, during / before, during / after);
            println!(
                "| {name} | {job} | {time:.1?} | {before:.0} | {during:.0} | {after:.0} | {to_before:.2} | {to_after:.2} | {usual:.0?} | {longest:.0?} |"
            );
        }
    }
    Ok(())
}
