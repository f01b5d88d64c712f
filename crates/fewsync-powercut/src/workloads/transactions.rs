//! Concurrent transactions that move money between a few accounts. Some are prepared first, and some spill.

use fewsync::{Database, Lock, Options, Snapshot, Transaction};

use super::{Setting, ensure, payload};
use crate::Result;

const WRITERS: u8 = 4;
const TRANSACTIONS_PER_WRITER: u64 = 120;
const ACCOUNTS: u8 = 6;

/// Every so many of a writer's transactions replace all its bulk rows, which makes them spill.
const LARGE_EVERY: u64 = 25;
const BULK_ROWS: u8 = 200;

fn number_in(stored: Option<Vec<u8>>) -> i64 {
    stored.and_then(|bytes| bytes.try_into().ok()).map_or(0, i64::from_le_bytes)
}

/// What a writer's transaction adds to two accounts, the lower first.
fn transfer(writer: u8, number: u64) -> [(u8, i64); 2] {
    let mut rng = fastrand::Rng::with_seed(number << 8 | u64::from(writer));
    let (low, amount) = (rng.u8(..ACCOUNTS - 1), rng.i64(-1000..1000));
    [(low, amount), (rng.u8(low + 1..ACCOUNTS), -amount)]
}

fn bulk_row(number: u64, row: u8) -> Vec<u8> {
    payload(number << 8 | u64::from(row), 50_000)
}

/// Gives each writer's last number, from which all else must follow.
fn verify(snapshot: &Snapshot) -> Result<Vec<u64>> {
    let (counts, bulk) = (snapshot.tree("counts")?, snapshot.tree("bulk")?);
    let (mut balances, mut lasts) = ([0; ACCOUNTS as usize], Vec::new());
    for writer in 0..WRITERS {
        let last = number_in(counts.get([writer])?) as u64;
        for (account, amount) in (1..=last).flat_map(|number| transfer(writer, number)) {
            balances[usize::from(account)] += amount;
        }
        let large = last - last % LARGE_EVERY;
        for row in 0..BULK_ROWS {
            let is_right = bulk.get([writer, row])? == (large > 0).then(|| bulk_row(large, row));
            ensure(
                is_right,
                format_args!("row {row} of writer {writer} is not that of number {large}"),
            )?;
        }
        lasts.push(last);
    }
    for (account, wanted) in (0..).zip(balances) {
        let found = number_in(snapshot.tree("accounts")?.get([account])?);
        ensure(
            found == wanted,
            format_args!("account {account} has {found}, and should have {wanted}"),
        )?;
    }
    Ok(lasts)
}

fn work(txn: &mut Transaction, writer: u8, number: u64) -> fewsync::Result<()> {
    txn.tree("counts")?.put([writer], number.to_le_bytes())?;
    if number.is_multiple_of(LARGE_EVERY) {
        let mut bulk = txn.tree("bulk")?;
        (0..BULK_ROWS).try_for_each(|row| bulk.put([writer, row], bulk_row(number, row)))?;
    }
    let mut accounts = txn.tree("accounts")?;
    for (account, amount) in transfer(writer, number) {
        let balance = number_in(accounts.locking(Lock::exclusive()).get([account])?);
        accounts.put([account], (balance + amount).to_le_bytes())?;
    }
    Ok(())
}

/// A prepare is acknowledged as a commit is, since each recovery commits all that it finds prepared.
fn write(db: &Database, writer: u8, last: u64) -> fewsync::Result<()> {
    for number in last + 1..=last + TRANSACTIONS_PER_WRITER {
        let (mut txn, id) = (db.begin()?, format!("writer{writer} {number}"));
        work(&mut txn, writer, number)?;
        if number % 2 == 0 {
            txn.commit()?;
            println!("{id}");
        } else {
            txn.prepare(&id)?;
            println!("{id}");
            db.commit_prepared(&id)?;
        }
    }
    Ok(())
}

pub(super) fn run(setting: &Setting) -> Result {
    let options = Options::new().memory_bytes(1 << 20).spill_bytes(100_000).flush(setting.method);
    let db = options.open(setting.dir.join("transactions"))?;
    db.transact(|txn| {
        ["accounts", "bulk", "counts"].iter().try_for_each(|name| txn.tree(name).map(drop))
    })?;
    verify(&db.snapshot())?;
    for id in db.prepared()? {
        db.commit_prepared(id)?;
    }
    db.check()?;
    let lasts = verify(&db.snapshot())?;
    for (writer, last) in lasts.iter().enumerate() {
        setting.require(&format!("writer{writer}"), *last)?;
    }
    if setting.only_checks {
        return Ok(());
    }
    std::thread::scope(|scope| {
        let db = &db;
        let threads = Vec::from_iter(
            (0..).zip(lasts).map(|(writer, last)| scope.spawn(move || write(db, writer, last))),
        );
        threads.into_iter().try_for_each(|thread| -> Result {
            Ok(thread.join().map_err(|_| "a writer panicked")??)
        })
    })?;
    Ok(db.close()?)
}
