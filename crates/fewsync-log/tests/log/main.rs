//! The log on the simulated disk.

mod crashes;
mod damage;
mod syncs;

use fewsync_disk::{SimDisk, Volume};
use fewsync_log::{Durability, Log, LogOptions, Position, Result};

fn options(disk: &SimDisk) -> LogOptions {
    LogOptions::new().volume(Volume::new(disk.clone())).background_thread(false).segment_bytes(0)
}

fn open(disk: &SimDisk) -> Log {
    options(disk).open("/").unwrap()
}

fn commit(log: &Log, record: &[u8]) -> Position {
    let end = log.append(record).unwrap();
    log.commit(end, Durability::Durable).unwrap();
    end
}

fn records(log: &Log) -> Result<Vec<Vec<u8>>> {
    let mut reader = log.read_from(log.stats().start)?;
    let mut records = Vec::new();
    while let Some(record) = reader.next_record()? {
        records.push(record.bytes.to_vec());
    }
    Ok(records)
}
