//! Runs mixed work of a steady size, and fails unless memory, descriptors, files and latency stay level.
//!
//! ```sh
//! cargo run --release -p fewsync --example soak -- DIR [SECONDS]
//! ```
//!
//! It works in a new folder under DIR, for an hour by default. It needs Linux, for `/proc`.

use std::mem::replace;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fewsync::{
    Backups, Change, ColumnType, Database, Feed, Index, Migration, Options, Scan, Schema, Set,
    Timestamp,
};
use hdrhistogram::Histogram;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MEMORY_BYTES: usize = 32 << 20;
const ACCOUNTS: i64 = 500_000;
const EVENT_SECONDS: i64 = 10;

/// The run is judged by its last third against the one before. The first third warms it up.
const WINDOWS: usize = 12;

/// Each measure, and the factor by which it may grow.
const MEASURES: [(&str, f64); 5] = [
    ("MiB resident", 1.15),
    ("Descriptors", 1.15),
    ("MiB of files", 1.25),
    ("p50, µs", 1.5),
    ("p99, µs", 1.5),
];

fn create(path: &Path) -> Result<Database> {
    let db = Options::new().memory_bytes(MEMORY_BYTES).feed_bytes(128 << 20).open(path)?;
    let accounts = Schema::new()
        .column("id", ColumnType::Integer)
        .column("balance", ColumnType::Integer)
        .column("note", ColumnType::Text)
        .key(["id"])
        .index(Index::new("richest", ["balance"]).descending("balance"));
    let events = Schema::new()
        .column("id", ColumnType::Uuid)
        .column("account", ColumnType::Integer)
        .column("detail", ColumnType::Json)
        .column("until", ColumnType::Timestamp)
        .key(["id"])
        .expiry("until");
    db.alter(&Migration::new().create_table("accounts", accounts).create_table("events", events))?;
    let mut txn = db.write()?;
    for id in 0..ACCOUNTS {
        // A few rows are large, so that their updates are patches.
        let note = "n".repeat(if id % 200 == 0 { 8000 } else { 150 });
        txn.table("accounts")?.insert((id, 0, note))?;
    }
    txn.commit()?;
    Ok(db)
}

/// Moves money between two accounts, and records that in a row that expires.
fn transfer(db: &Database) -> fewsync::Result<()> {
    let (from, to) = (fastrand::i64(0..ACCOUNTS), fastrand::i64(0..ACCOUNTS));
    let amount = fastrand::i64(1..1000);
    db.transact(|txn| {
        let mut accounts = txn.table("accounts")?;
        for (id, change) in [(from, -amount), (to, amount)] {
            let balance: i64 = accounts.get(id)?.expect("accounts stay").get("balance")?;
            accounts.update(id, Set::new("balance", balance + change))?;
        }
        let until = Timestamp::new(Timestamp::now().seconds() + EVENT_SECONDS, 0);
        txn.table("events")?.insert((uuid::Uuid::new_v4(), from, [to, amount], until)).map(drop)
    })
}

fn audit(db: &Database) -> Result {
    let (accounts, mut count, mut total) = (db.snapshot().table("accounts")?, 0, 0);
    for row in accounts.scan(Scan::index("richest").columns(&["balance"]))? {
        (count, total) = (count + 1, total + row?.get::<i64>("balance")?);
    }
    match (count, total) {
        (ACCOUNTS, 0) => Ok(()),
        _ => Err(format!("{count} accounts hold {total}, and not {ACCOUNTS} accounts 0").into()),
    }
}

/// Reads one commit, or a part of one, and gives the number of transfers in it.
fn next_transfers(feed: &mut Feed) -> Result<Option<usize>> {
    let is_event = |change: &&Change| matches!(change, Change::Insert { .. });
    let commit = feed.next_within(Duration::from_millis(100))?;
    Ok(commit.map(|commit| commit.changes.iter().filter(is_event).count()))
}

/// The rarer jobs, once each.
fn chores(db: &Database, dir: &Path) -> Result {
    let mut txn = db.begin()?;
    let mut scratch = txn.tree("scratch")?;
    // This is enough to spill.
    (0..100_000_u32).try_for_each(|key| scratch.put(key.to_be_bytes(), [0; 200]))?;
    txn.prepare("scratch")?;
    db.commit_prepared("scratch")?.sync()?;

    let by_account = Index::new("by_account", ["account"]);
    let retyped = |to| Migration::new().retype_column("events", "account", to);
    db.alter(&retyped(ColumnType::Decimal).create_index("events", by_account))?;
    db.alter(&retyped(ColumnType::Integer).drop_index("events", "by_account"))?;

    audit(db)?;
    let reader = Command::new(std::env::current_exe()?).arg("--read").arg(dir).status()?;
    if reader.success() { Ok(()) } else { Err("the reader failed".into()) }
}

/// What the other process does.
fn read(dir: &Path) -> Result {
    let db = Options::new().memory_bytes(MEMORY_BYTES).read_only(true).open(dir.join("db"))?;
    let backups = Backups::directory(dir.join("backups"));
    backups.verify(db.backup(&backups)?.number)?;
    backups.keep_newest(1)?;
    db.catch_up()?;
    audit(&db)
}

/// The process's memory, its descriptors and the database's files, as in `MEASURES`.
fn usage(db: &Database) -> Result<[f64; 3]> {
    let (status, stats) = (std::fs::read_to_string("/proc/self/status")?, db.stats());
    if let Some(error) = stats.last_background_error {
        return Err(error.into());
    }
    let resident = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
    Ok([
        resident.ok_or("no VmRSS")?.parse::<f64>()? / 1024.0,
        std::fs::read_dir("/proc/self/fd")?.count() as f64,
        ((stats.data_file_bytes + stats.log_file_bytes) >> 20) as f64,
    ])
}

/// Prints a line for each window, with its highest usage, and gives the lines' figures.
fn watch(db: &Database, window: Duration, micros: &Mutex<Histogram<u64>>) -> Result<Vec<[f64; 5]>> {
    println!("| Transfers a second | {} |", MEASURES.map(|(name, _)| name).join(" | "));
    let measure = |_| {
        let (began, mut figures) = (Instant::now(), [0.0_f64; 5]);
        while began.elapsed() < window {
            std::thread::sleep(Duration::from_millis(200));
            figures.iter_mut().zip(usage(db)?).for_each(|(most, now)| *most = most.max(now));
        }
        let micros = replace(&mut *micros.lock().expect("no job panics"), Histogram::new(3)?);
        if micros.is_empty() {
            return Err("nothing commits".into());
        }
        figures[3..].copy_from_slice(&[0.5, 0.99].map(|at| micros.value_at_quantile(at) as f64));
        let rate = micros.len() as f64 / window.as_secs_f64();
        println!("| {rate:.0} | {} |", figures.map(|figure| format!("{figure:.0}")).join(" | "));
        Ok(figures)
    };
    (0..WINDOWS).map(measure).collect()
}

fn judge(windows: &[[f64; 5]]) -> Result {
    for (at, (name, allowed)) in MEASURES.into_iter().enumerate() {
        let sum = |third| windows.chunks(WINDOWS / 3).nth(third).into_iter().flatten();
        let [middle, last] = [1, 2].map(|third| sum(third).map(|it| it[at]).sum::<f64>());
        if last > middle * allowed {
            return Err(format!("{name} grew {:.2} times", last / middle).into());
        }
    }
    println!("Everything stayed level.");
    Ok(())
}

fn soak(dir: &Path, time: Duration) -> Result {
    let db = &create(&dir.join("db"))?;
    let micros = &Mutex::new(Histogram::new(3)?);
    let is_over = &AtomicBool::new(false);
    let (committed, followed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let write = || {
        let began = Instant::now();
        transfer(db)?;
        committed.fetch_add(1, Relaxed);
        let took = began.elapsed().as_micros() as u64;
        Ok(micros.lock().expect("no job panics").record(took)?)
    };
    let feed = Mutex::new(db.changes_after(&db.snapshot())?.in_parts());
    let follow = || {
        let transfers = next_transfers(&mut feed.lock().expect("no job panics"))?;
        Result::Ok(transfers.map(|count| followed.fetch_add(count, Relaxed)).is_some())
    };
    let jobs: [&(dyn Fn() -> Result + Sync); 6] =
        [&write, &write, &write, &write, &|| follow().map(drop), &|| chores(db, dir)];
    let windows = std::thread::scope(|scope| {
        let repeat = |job: &dyn Fn() -> Result| {
            while !is_over.load(Relaxed) {
                job().inspect_err(|_| is_over.store(true, Relaxed))?;
            }
            Result::Ok(())
        };
        let threads = jobs.map(|job| scope.spawn(move || repeat(job)));
        let windows = watch(db, time / WINDOWS as u32, micros);
        is_over.store(true, Relaxed);
        threads.into_iter().try_for_each(|job| job.join().expect("no job panics")).and(windows)
    })?;
    while follow()? {}
    let (committed, followed) = (committed.load(Relaxed), followed.load(Relaxed));
    if followed != committed {
        return Err(format!("the feed has {followed} of {committed} transfers").into());
    }
    println!("The feed has all {committed} transfers.");
    audit(db)?;
    db.check()?;
    judge(&windows)
}

fn main() -> Result {
    let (parent, seconds) = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [flag, dir] if flag == "--read" => return read(Path::new(dir)),
        [dir] => (dir.clone(), 3600),
        [dir, seconds] => (dir.clone(), seconds.parse()?),
        _ => return Err("usage: soak DIR [SECONDS]".into()),
    };
    soak(tempfile::tempdir_in(parent)?.path(), Duration::from_secs(seconds))
}
