//! Three appenders that share their syncs, while old records are dropped and their files reused.

use fewsync_log::{Durability, Log, LogOptions};
use parking_lot::Mutex;

use super::{Setting, ensure, payload};
use crate::Result;

const APPENDS_PER_THREAD: usize = 250;

/// The round rises with each cut, so a tail that one abandoned would show if it came back.
fn record(number: u64, round: u64) -> Vec<u8> {
    [&number.to_le_bytes()[..], &round.to_le_bytes(), &payload(number, 300_000)].concat()
}

/// Gives the number of the last record.
fn verify(log: &Log, setting: &Setting) -> Result<u64> {
    let (mut reader, mut last) = (log.read_from(log.stats().start)?, None);
    let mut round = 0;
    while let Some(found) = reader.next_record()? {
        let [number, own_round, ..] = found.bytes.as_chunks().0 else {
            return Err("a record is too short".into());
        };
        let number = u64::from_le_bytes(*number);
        round = u64::from_le_bytes(*own_round).max(round);
        // A drop is announced before it begins.
        let follows = last
            .map_or(number <= setting.acknowledged("dropping").max(1), |last| number == last + 1);
        ensure(
            follows && found.bytes == record(number, round),
            format_args!("record {number} is wrong"),
        )?;
        last = Some(number);
    }
    Ok(last.unwrap_or(0))
}

pub(super) fn run(setting: &Setting) -> Result {
    let options =
        LogOptions::new().flush(setting.method).segment_bytes(256 << 10).spare_bytes(512 << 10);
    let log = options.open(setting.dir.join("log"))?;
    let last = Mutex::new(verify(&log, setting)?);
    setting.require("record", *last.lock())?;
    if setting.only_checks {
        return Ok(());
    }
    let append = || -> Result {
        let mut last = last.lock();
        *last += 1;
        let (number, appended) = (*last, log.append(record(*last, setting.acks.len() as u64))?);
        drop(last);
        log.commit(appended, Durability::Durable)?;
        println!("record {number}");
        if number % 200 == 0 {
            println!("dropping {number}");
            log.drop_before(appended.position)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads =
            [(); 3].map(|()| scope.spawn(|| (0..APPENDS_PER_THREAD).try_for_each(|_| append())));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| "an appender panicked")?)
    })?;
    Ok(log.close()?)
}
