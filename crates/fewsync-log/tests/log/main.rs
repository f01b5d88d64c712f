//! The log on the simulated disk.

mod crashes;
mod damage;
mod fixtures;
mod host;
mod reading;
mod syncs;
mod threads;

use fewsync_disk::{SimDisk, Volume};
use fewsync_log::{Appended, Durability, Log, LogOptions, Result};

fn options(disk: &SimDisk) -> LogOptions {
    LogOptions::new().volume(Volume::new(disk.clone())).background_threads(false).segment_bytes(0)
}

fn open(disk: &SimDisk) -> Log {
    options(disk).open("/").unwrap()
}

fn commit(log: &Log, record: &[u8]) -> Appended {
    let appended = log.append(record).unwrap();
    log.commit(appended, Durability::Durable).unwrap();
    appended
}

fn records(log: &Log) -> Result<Vec<Vec<u8>>> {
    let mut reader = log.read_from(log.stats().start)?;
    let mut records = Vec::new();
    while let Some(record) = reader.next_record()? {
        records.push(record.bytes.to_vec());
    }
    Ok(records)
}
