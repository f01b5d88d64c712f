//! Seeded histories of batches, drops, cuts, failed calls, kills and power cuts, against a model.

use fastrand::Rng;
use fewsync_disk::{Fault, FlushMethod, SimDisk};
use fewsync_log::{Durability, Log, Position, Reader};

use crate::{options, records};

struct Stored {
    position: Position,
    end: Position,
    ends_batch: bool,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Model {
    start: Position,
    /// Everything appended since `start` and not cut.
    records: Vec<Stored>,
    durable: Position,
    written: Position,
    /// A drop and a cut that failed, and so may or may not have happened.
    dropping: Option<Position>,
    cutting: Option<Position>,
}

impl Model {
    fn drop_before(&mut self, position: Position) {
        self.start = position;
        self.records.retain(|record| record.position >= position);
    }

    fn cut_from(&mut self, position: Position) {
        self.records.retain(|record| record.position < position);
        self.records.last_mut().into_iter().for_each(|last| last.ends_batch = true);
        (self.durable, self.written) = (position, position);
    }

    fn accept_recovered(&mut self, log: &Log, found: &[Vec<u8>]) -> Result<(), String> {
        let (start, end) = (log.stats().start, log.stats().end);
        if self.dropping.take() == Some(start) {
            self.drop_before(start);
        }
        if self.cutting.take() == Some(end) {
            self.cut_from(end);
        }
        self.records.retain(|record| record.end <= end);
        let is_whole =
            self.records.last().map_or(end == start, |last| last.ends_batch && last.end == end);
        if start != self.start
            || end < self.written
            || !is_whole
            || !found.iter().eq(self.records.iter().map(|record| &record.bytes))
        {
            return Err(format!(
                "the log is {start}..{end}, and must be {}..{}",
                self.start, self.written
            ));
        }
        (self.durable, self.written) = (end, end);
        Ok(())
    }

    fn append(&mut self, log: &Log, rng: &mut Rng) -> fewsync_log::Result<()> {
        let record = |rng: &mut Rng| {
            // Equal sizes make a new record end just where an abandoned one begins.
            let len = match rng.u16(..2000) {
                0 => rng.usize(1 << 20..6 << 20),
                1..40 => rng.usize(..200_000),
                _ => [0, 488, 488, 488, rng.usize(..3000), rng.usize(..20_000)][rng.usize(..6)],
            };
            vec![rng.u8(1..); len]
        };
        let batch: Vec<_> = (0..[1, 1, 2, 4][rng.usize(..4)]).map(|_| record(rng)).collect();
        let placed = log.append_batch(&batch)?;
        let last = placed[placed.len() - 1];
        for (at, bytes) in placed.iter().zip(batch) {
            self.records.push(Stored {
                position: at.position,
                end: at.end,
                ends_batch: *at == last,
                bytes,
            });
        }
        let level = Durability::ALL[rng.usize(..3)];
        log.commit(placed[0], level)?;
        if level == Durability::Durable {
            self.durable = last.end;
        }
        if level != Durability::Buffered {
            self.written = last.end;
        }
        Ok(())
    }

    fn step(&mut self, log: &Log, follower: &mut Reader, rng: &mut Rng) -> fewsync_log::Result<()> {
        self.append(log, rng)?;
        let count = self.records.len();
        let boundary = |back: usize| self.records[count - 1 - back % count].position;
        match rng.u8(..24) {
            0 | 1 => {
                let position = if rng.bool() { log.stats().end } else { boundary(rng.usize(..)) };
                self.dropping = Some(position);
                log.drop_before(position)?;
                self.dropping = None;
                self.drop_before(position);
            }
            2 | 3 => {
                let position = boundary(if rng.bool() { rng.usize(..4) } else { rng.usize(..) });
                self.cutting = Some(position);
                log.cut_from(position)?;
                self.cutting = None;
                self.cut_from(position);
            }
            4..8 => self.follow(log, follower)?,
            8..20 => _ = log.maintain()?,
            _ => {}
        }
        Ok(())
    }

    fn follow(&self, log: &Log, follower: &mut Reader) -> fewsync_log::Result<()> {
        use fewsync_log::ErrorKind::{Cut, Damaged, Dropped, InvalidPosition};
        loop {
            match follower.next_record() {
                Ok(Some(found)) => {
                    let stored =
                        self.records.iter().find(|record| record.position == found.position);
                    assert!(stored.is_some_and(|stored| stored.bytes == found.bytes));
                    assert!(found.end <= log.stats().durable);
                }
                Ok(None) => {
                    assert!(follower.position() >= self.durable);
                    return Ok(());
                }
                Err(error) if matches!(error.kind(), Cut | Dropped) => {
                    *follower = log.read_from(self.start)?
                }
                Err(error) => {
                    assert!(!matches!(error.kind(), Damaged | InvalidPosition), "{error}");
                    return Err(error);
                }
            }
        }
    }
}

fn run(seed: u64, method: FlushMethod, omitted: &'static str) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let disk = SimDisk::new(seed);
    disk.omit_sync(omitted);
    disk.set_short_calls(rng.bool());
    disk.set_direct_alignment([1, 512, 4096][rng.usize(..3)]);
    let mut model = Model::default();
    for _ in 0..25 {
        let faulty = rng.u8(..4) > 0;
        if faulty {
            let fault = [Fault::Halt, Fault::Halt, Fault::Io, Fault::Full][rng.usize(..4)];
            disk.fail_after(rng.u64(..150), fault);
        }
        let opened = options(&disk).flush(method).spare_bytes(0).open("/a/log");
        let opened = opened.and_then(|log| Ok((records(&log)?, log)));
        match &opened {
            Ok((found, log)) => {
                model.accept_recovered(log, found)?;
                let mut follower = log.read_from(model.start).map_err(|error| error.to_string())?;
                let finished =
                    (0..rng.u8(..30)).all(|_| model.step(log, &mut follower, &mut rng).is_ok());
                if finished && rng.u8(..4) == 0 && log.close().is_ok() {
                    model.durable = log.stats().end;
                    model.written = model.durable;
                }
            }
            Err(error) if !faulty || error.kind() == fewsync_log::ErrorKind::Damaged => {
                return Err(error.to_string());
            }
            Err(_) => {}
        }
        if rng.u8(..3) == 0 {
            disk.kill_process();
        } else {
            disk.cut_power();
            model.written = model.durable;
        }
        // The old log's destructor must not reach the new process's disk.
        disk.fail_after(0, Fault::Halt);
        drop(opened);
        disk.kill_process();
    }
    Ok(())
}

/// `FEWSYNC_SEEDS` asks for a longer run.
fn seeds(default: u64) -> u64 {
    std::env::var("FEWSYNC_SEEDS").map_or(default, |count| count.parse().unwrap())
}

#[test]
fn every_safe_method_keeps_a_prefix_that_holds_all_that_was_promised() {
    for method in [FlushMethod::Auto, FlushMethod::Fsync, FlushMethod::ODsync] {
        for seed in 0..seeds(400) {
            run(seed, method, "").unwrap_or_else(|loss| panic!("{method}, seed {seed}: {loss}"));
        }
    }
}

#[test]
fn leaving_out_any_sync_loses_something() {
    let sites = [
        "log.commit",
        "log.recover",
        "log.epoch",
        "log.drop",
        "log.cut",
        "log.create.name",
        "log.files",
        "log.prepare",
        "log.prepare.name",
        "slots.create",
    ];
    for site in sites {
        let loses = |seed| {
            !matches!(std::panic::catch_unwind(|| run(seed, FlushMethod::Auto, site)), Ok(Ok(())))
        };
        assert!((0..2000).any(loses), "{site}");
    }
    assert!((0..100).any(|seed| run(seed, FlushMethod::Nosync, "").is_err()));
}
