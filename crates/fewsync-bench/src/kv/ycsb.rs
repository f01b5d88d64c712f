//! The core workloads of the Yahoo! Cloud Serving Benchmark (Cooper and others, SoCC 2010).

use fastrand::Rng;

use super::KvEngine;
use super::data::{Data, mix};
use super::zipf::Zipf;
use crate::Result;

const LONGEST_SCAN: usize = 100;

#[derive(Clone, Copy)]
enum Operation {
    Read,
    Update,
    Insert,
    Scan,
    ReadModifyWrite,
}

pub(super) struct Ycsb {
    /// The second of the two has this many operations in a hundred.
    operations: [Operation; 2],
    percent: u8,
    /// Whether the newest entries are the popular ones. Otherwise those are scattered.
    prefers_newest: bool,
    zipf: Zipf,
    entries: u64,
}

impl Ycsb {
    pub(super) fn new(letter: char, data: &Data) -> Self {
        use Operation::{Insert, Read, ReadModifyWrite, Scan, Update};
        let (operations, percent) = match letter {
            'a' => ([Read, Update], 50),
            'b' => ([Read, Update], 5),
            'c' => ([Read, Read], 0),
            'd' => ([Read, Insert], 5),
            'e' => ([Scan, Insert], 5),
            _ => ([Read, ReadModifyWrite], 50),
        };
        let entries = data.live.end - data.live.start;
        Self {
            operations,
            percent,
            prefers_newest: letter == 'd',
            zipf: Zipf::new(entries),
            entries,
        }
    }

    /// Does one operation in a transaction of its own.
    pub(super) fn step(&self, engine: &dyn KvEngine, data: &mut Data, rng: &mut Rng) -> Result<()> {
        let rank = self.zipf.rank(rng);
        let slot = data.slot_of(match self.prefers_newest {
            true => data.live.end - 1 - rank,
            false => data.live.start + mix(rank) % self.entries,
        });
        let operation = self.operations[usize::from(rng.u8(..100) < self.percent)];
        if matches!(operation, Operation::Read | Operation::ReadModifyWrite) {
            engine.read(&mut |reader| data.get(slot, reader))?;
        }
        match operation {
            Operation::Read => {}
            Operation::Update | Operation::ReadModifyWrite => {
                engine.write(false, &mut |writer| data.update(slot, writer))?;
            }
            Operation::Insert => engine.write(false, &mut |writer| data.add(writer))?,
            Operation::Scan => {
                let limit = rng.usize(1..=LONGEST_SCAN);
                engine.read(&mut |reader| data.scan(Some(slot), limit, reader).map(drop))?;
            }
        }
        Ok(())
    }
}
