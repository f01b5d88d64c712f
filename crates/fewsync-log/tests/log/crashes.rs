//! Seeded histories of appends, releases, failed calls, kills and power cuts, against a model.

use fastrand::Rng;
use fewsync_disk::{Fault, FlushMethod, SimDisk};
use fewsync_log::{Durability, Log, Position};

use crate::{options, records};

#[derive(Default)]
struct Model {
    start: Position,
    /// Everything appended since `start`, with where it ends.
    appended: Vec<(Position, Vec<u8>)>,
    durable: Position,
    written: Position,
}

impl Model {
    fn accept_recovered(&mut self, log: &Log, found: &[Vec<u8>]) -> Result<(), String> {
        let end = log.stats().end;
        self.appended.retain(|(record_end, _)| *record_end <= end);
        if end < self.written || !found.iter().eq(self.appended.iter().map(|(_, bytes)| bytes)) {
            return Err(format!("the log ends at {end}, and must reach {}", self.written));
        }
        (self.durable, self.written) = (end, end);
        Ok(())
    }

    fn step(&mut self, log: &Log, rng: &mut Rng) -> fewsync_log::Result<()> {
        // Equal sizes make a new record end just where an abandoned one begins.
        let len = [0, 488, 488, 488, rng.usize(..3000), rng.usize(..20_000), rng.usize(..200_000)]
            [rng.usize(..6) + usize::from(rng.u8(..8) == 0)];
        let record = vec![rng.u8(1..); len];
        let end = log.append(&record)?;
        self.appended.push((end, record));
        let level = Durability::ALL[rng.usize(..3)];
        log.commit(end, level)?;
        if level == Durability::Durable {
            self.durable = end;
        }
        if level != Durability::Buffered {
            self.written = end;
        }
        if rng.u8(..12) == 0 {
            self.start = self.durable;
            self.appended.retain(|(end, _)| *end > self.durable);
            log.release(self.start);
        }
        if rng.bool() {
            log.maintain()?;
        }
        Ok(())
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
        let opened =
            options(&disk).flush(method.into()).start(model.start).spare_bytes(0).open("/");
        let opened = opened.and_then(|log| Ok((records(&log)?, log)));
        match &opened {
            Ok((found, log)) => {
                model.accept_recovered(log, found)?;
                let finished = (0..rng.u8(..40)).all(|_| model.step(log, &mut rng).is_ok());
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
        for seed in 0..seeds(600) {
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
        "log.files",
        "log.prepare",
        "log.prepare.name",
        "slots.create",
    ];
    for site in sites {
        assert!((0..2000).any(|seed| run(seed, FlushMethod::Auto, site).is_err()), "{site}");
    }
    assert!((0..100).any(|seed| run(seed, FlushMethod::Nosync, "").is_err()));
}
