//! Each store as a list that grows durably, so that one test serves them all.

use std::io::Cursor;
use std::path::Path;

use fewsync::{Database, Options};
use fewsync_acceptor::Lsn;
use fewsync_acceptor::rig::{Boundary, Cluster, Layout, Lineage, Records, Tli, WalDir};
use fewsync_disk::Volume;
use fewsync_log::{Durability, Log, LogOptions};
use fewsync_openraft::LogStore;
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftLogStorageExt};
use openraft::{Entry, EntryPayload};
use pollster::block_on;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Enough that a hundred entries need new files.
const ENTRY_BYTES: usize = 20_000;

pub trait Store: Sized {
    fn open(dir: &Path) -> Result<Self>;
    /// Durably adds entry number `n`, which is the number of those before it.
    fn add(&mut self, n: u32) -> Result<()>;
    /// Checks every entry.
    fn count(&mut self) -> Result<u32>;

    #[track_caller]
    fn add_all(&mut self, numbers: std::ops::Range<u32>) {
        for n in numbers {
            self.add(n).unwrap();
        }
    }
}

fn content(n: u32) -> String {
    format!("{n:<ENTRY_BYTES$}")
}

pub struct Engine(pub Database);

impl Store for Engine {
    fn open(dir: &Path) -> Result<Self> {
        Ok(Self(Options::new().memory_bytes(1 << 20).feed_bytes(1 << 20).open(dir)?))
    }

    fn add(&mut self, n: u32) -> Result<()> {
        let mut txn = self.0.write()?;
        txn.tree("t")?.put(n.to_be_bytes(), content(n))?;
        Ok(txn.commit()?)
    }

    fn count(&mut self) -> Result<u32> {
        let mut count = 0;
        for entry in self.0.snapshot().tree("t")?.iter() {
            assert!(entry?.value() == content(count).as_bytes());
            count += 1;
        }
        Ok(count)
    }
}

pub struct Journal(pub Log);

impl Store for Journal {
    fn open(dir: &Path) -> Result<Self> {
        Ok(Self(LogOptions::new().segment_bytes(256 << 10).open(dir)?))
    }

    fn add(&mut self, n: u32) -> Result<()> {
        Ok(self.0.commit(self.0.append(content(n))?, Durability::Durable)?)
    }

    fn count(&mut self) -> Result<u32> {
        let (mut reader, mut count) = (self.0.read_from(self.0.stats().start)?, 0);
        while let Some(record) = reader.next_record()? {
            assert!(record.bytes == content(count).as_bytes());
            count += 1;
        }
        Ok(count)
    }
}

openraft::declare_raft_types!(pub Types);

pub struct Raft(LogStore<Types>);

impl Store for Raft {
    fn open(dir: &Path) -> Result<Self> {
        Ok(Self(LogStore::open(dir)?))
    }

    fn add(&mut self, n: u32) -> Result<()> {
        let log_id = openraft::testing::log_id(1, 1, n.into());
        let entry = Entry { log_id, payload: EntryPayload::Normal(content(n)) };
        block_on(self.0.save_vote(&openraft::Vote::new(n.into(), 1)))?;
        Ok(block_on(self.0.blocking_append([entry]))?)
    }

    fn count(&mut self) -> Result<u32> {
        let entries = block_on(self.0.try_get_log_entries(..))?;
        for (entry, n) in entries.iter().zip(0..) {
            assert!(entry.payload == EntryPayload::Normal(content(n)));
        }
        Ok(entries.len() as u32)
    }
}

/// A receiver's directory, which is recovered after each failure as the receiver does.
pub struct Wal {
    wal_dir: WalDir,
    has_failed: bool,
}

const WAL_START: Lsn = Lsn::new(1 << 20);

fn layout() -> Layout {
    Layout::of_version(170_005, 1 << 20).unwrap()
}

/// The WAL of the first `count` entries.
pub fn wal_of(count: u32) -> Vec<u8> {
    let mut records = Records::new(layout(), 7, Boundary { end: WAL_START, last: None });
    let mut wal = Vec::new();
    for n in 0..count {
        records.message(&mut wal, content(n).as_bytes());
    }
    wal
}

impl Wal {
    fn try_to_add(&mut self, n: u32) -> Result<()> {
        if self.has_failed {
            self.wal_dir.recover()?;
        }
        if self.wal_dir.received().is_none() {
            let cluster = Cluster { system_id: 7, layout: layout() };
            self.wal_dir.begin(cluster, Lineage::parse(Tli(1), b"")?, WAL_START)?;
        }
        let (wal, held) = (wal_of(n + 1), self.wal_dir.received().unwrap() - WAL_START);
        self.wal_dir.append(&wal[held as usize..])?;
        assert_eq!(self.wal_dir.flush()?, WAL_START + wal.len() as u64);
        Ok(())
    }
}

impl Store for Wal {
    fn open(dir: &Path) -> Result<Self> {
        let mut wal_dir = WalDir::lock(&Volume::default(), dir, true)?;
        wal_dir.recover()?;
        Ok(Self { wal_dir, has_failed: false })
    }

    fn add(&mut self, n: u32) -> Result<()> {
        let added = self.try_to_add(n);
        self.has_failed = added.is_err();
        added
    }

    /// Recovery has checked the records.
    fn count(&mut self) -> Result<u32> {
        let held = (self.wal_dir.received().unwrap() - WAL_START) as usize;
        let count = (0..=held / ENTRY_BYTES).rfind(|count| wal_of(*count as u32).len() == held);
        Ok(count.expect("the WAL ends with a whole entry") as u32)
    }
}
