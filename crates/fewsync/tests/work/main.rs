//! What reads and writes cost, counted in allocations, blocks and bytes, and never in time.

mod directory;
mod fixtures;
mod growth;
mod reads;
mod space;
mod unique;

use fewsync::{Database, Durability, Options, TreeMut};
use fewsync_disk::{SimDisk, Volume};

const MIB: usize = 1 << 20;

/// With no threads, all the work is the caller's and is counted.
fn options(disk: &SimDisk, memory_bytes: usize) -> Options {
    Options::new()
        .volume(Volume::new(disk.clone()))
        .memory_bytes(memory_bytes)
        .durability(Durability::Buffered)
        .background_threads(false)
}

fn open(memory_bytes: usize) -> Database {
    options(&SimDisk::new(1), memory_bytes).open("/db").unwrap()
}

/// Commits what `change` does to the tree "t".
fn commit(db: &Database, change: impl FnOnce(&mut TreeMut<'_>) -> fewsync::Result<()>) {
    let mut txn = db.write().unwrap();
    change(&mut txn.tree("t").unwrap()).unwrap();
    txn.commit().unwrap();
}

/// Gives each key `value`, a hundred to a commit.
fn fill(db: &Database, keys: impl Iterator<Item = u64>, value: &[u8]) {
    for keys in Vec::from_iter(keys).chunks(100) {
        commit(db, |tree| keys.iter().try_for_each(|key| tree.put(key.to_be_bytes(), value)));
    }
}

/// A different number for each, in no order.
fn scattered(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn settle(db: &Database) {
    while db.maintain().unwrap() {}
}

#[derive(Clone, Copy, Debug)]
struct Work {
    allocations: u64,
    /// The most that was allocated at once, beyond what was before.
    peak_bytes: u64,
    /// Looks at the cache.
    blocks: u64,
    reads: u64,
    read_bytes: u64,
    written_bytes: u64,
}

fn work_of(db: &Database, work: impl FnOnce()) -> Work {
    let before = db.stats();
    let allocated = allocation_counter::measure(work);
    let after = db.stats();
    let io = after.data_io - before.data_io;
    Work {
        allocations: allocated.count_total,
        peak_bytes: allocated.bytes_max,
        blocks: after.cache_hits + after.cache_misses - before.cache_hits - before.cache_misses,
        reads: io.reads,
        read_bytes: io.bytes_read,
        written_bytes: io.bytes_written,
    }
}
