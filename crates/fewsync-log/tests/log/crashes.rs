//! Seeded histories of batches, drops, cuts, failed calls, kills and power cuts, against a model.

use std::rc::Rc;

use fastrand::Rng;
use fewsync_disk::{Fault, FlushMethod, SimDisk, seeds};
use fewsync_log::{Durability, Log, Position, Reader};

use crate::{options, records};

#[derive(Clone)]
struct Stored {
    position: Position,
    end: Position,
    ends_batch: bool,
    bytes: Rc<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct Plan {
    seed: u64,
    method: FlushMethod,
    omitted_sync: &'static str,
    lives: usize,
    cuts_at_each_call: bool,
    /// For the first life, in place of a random one.
    fault: Option<(u64, Fault)>,
}

const PLAN: Plan = Plan {
    seed: 0,
    method: FlushMethod::Auto,
    omitted_sync: "",
    lives: 25,
    cuts_at_each_call: false,
    fault: None,
};

const SAFE_METHODS: [FlushMethod; 3] = [FlushMethod::Auto, FlushMethod::Fsync, FlushMethod::ODsync];

#[derive(Clone)]
struct Model {
    plan: Plan,
    disk: SimDisk,
    cuts: u64,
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
    fn open(&self, disk: &SimDisk) -> fewsync_log::Result<(Vec<Vec<u8>>, Log)> {
        let log = options(disk).flush(self.plan.method).spare_bytes(0).open("/a/log")?;
        Ok((records(&log)?, log))
    }

    /// Cuts the power at each call since the last time. It comes before each new promise.
    fn cut_everywhere(&mut self) {
        let cuts = self.disk.cut_at_each_moment(|disk| {
            let (found, log) = self.open(disk).map_err(|error| error.to_string())?;
            Self { written: self.durable, ..self.clone() }.accept_recovered(&log, &found)
        });
        self.cuts += cuts.unwrap_or_else(|loss| panic!("seed {}: {loss}", self.plan.seed));
    }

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
            || !found.iter().eq(self.records.iter().map(|record| &*record.bytes))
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
                bytes: bytes.into(),
            });
        }
        let level = Durability::ALL[rng.usize(..3)];
        let is_doomed = self.disk.has_failed_sync();
        log.commit(placed[0], level)?;
        assert!(!is_doomed, "seed {}: a commit returned after a failed sync", self.plan.seed);
        self.cut_everywhere();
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
                self.cut_everywhere();
                self.dropping = None;
                self.drop_before(position);
            }
            2 | 3 => {
                let position = boundary(if rng.bool() { rng.usize(..4) } else { rng.usize(..) });
                self.cutting = Some(position);
                log.cut_from(position)?;
                self.cut_everywhere();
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
                    assert!(stored.is_some_and(|stored| *stored.bytes == found.bytes));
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

impl Model {
    /// One life of the process. The log is left in `opened`, so that it outlives the crash.
    fn live(
        &mut self,
        rng: &mut Rng,
        faulty: bool,
        opened: &mut Option<Log>,
    ) -> Result<(), String> {
        let (found, log) = match self.open(&self.disk) {
            Ok((found, log)) => (found, opened.insert(log)),
            Err(error) if faulty && error.kind() != fewsync_log::ErrorKind::Damaged => {
                return Ok(());
            }
            Err(error) => return Err(error.to_string()),
        };
        self.cut_everywhere();
        self.accept_recovered(log, &found)?;
        let mut follower = log.read_from(self.start).map_err(|error| error.to_string())?;
        let finished = (0..rng.u8(..30)).all(|_| self.step(log, &mut follower, rng).is_ok());
        if !finished {
            // Only an append is tried, since the model cannot tell what a failed drop or cut did.
            if self.dropping.or(self.cutting).is_none() {
                let _ = self.append(log, rng);
            }
        } else if rng.u8(..4) == 0 && log.close().is_ok() {
            self.cut_everywhere();
            (self.durable, self.written) = (log.stats().end, log.stats().end);
        }
        Ok(())
    }
}

/// Gives the number of power cuts, and of calls in the first life.
fn run(plan: Plan) -> Result<(u64, u64), String> {
    let (mut rng, disk) = (Rng::with_seed(plan.seed), SimDisk::new(plan.seed));
    disk.omit_sync(plan.omitted_sync);
    disk.set_holes(plan.seed % 5 != 3);
    disk.set_short_calls(rng.bool());
    disk.set_direct_alignment([1, 512, 4096][rng.usize(..3)]);
    if plan.cuts_at_each_call {
        disk.keep_moments();
    }
    let (start, records, durable, written, dropping, cutting) = Default::default();
    let mut model = Model {
        plan,
        disk: disk.clone(),
        cuts: 0,
        start,
        records,
        durable,
        written,
        dropping,
        cutting,
    };
    let mut first_calls = None;
    for life in 0..plan.lives {
        let random =
            (rng.u64(..150), [Fault::Halt, Fault::Halt, Fault::Io, Fault::Full][rng.usize(..4)]);
        let random = Some(random).filter(|_| rng.u8(..4) > 0 && plan.fault.is_none());
        let (fault, mut opened) = (plan.fault.filter(|_| life == 0).or(random), None);
        fault.inspect(|(calls, fault)| disk.fail_after(*calls, *fault));
        model.live(&mut rng, fault.is_some(), &mut opened)?;
        if disk.has_failed_sync() {
            model.written = model.durable;
        }
        first_calls.get_or_insert(disk.calls());
        disk.fail_after(0, Fault::Halt);
        drop(opened);
        model.cut_everywhere();
        if rng.u8(..3) == 0 {
            disk.kill_process();
        } else {
            disk.cut_power();
            model.written = model.durable;
            // Only a later life checks what this cut left.
            model.cuts += u64::from(life + 1 < plan.lives);
        }
    }
    Ok((model.cuts, first_calls.unwrap_or(0)))
}

fn passed(plan: Plan) -> (u64, u64) {
    run(plan).unwrap_or_else(|loss| {
        panic!("{}, seed {}, {:?}: {loss}", plan.method, plan.seed, plan.fault)
    })
}

#[test]
fn every_safe_method_keeps_a_prefix_that_holds_all_that_was_promised() {
    for method in SAFE_METHODS {
        seeds(400).for_each(|seed| _ = passed(Plan { seed, method, ..PLAN }));
    }
}

#[test]
fn a_cut_at_each_call_loses_nothing() {
    let plan = |seed| Plan {
        seed,
        method: SAFE_METHODS[seed as usize % 3],
        lives: 6,
        cuts_at_each_call: true,
        ..PLAN
    };
    let cuts: u64 = seeds(12).map(|seed| passed(plan(seed)).0).sum();
    println!("the log: {cuts} cuts");
    assert!(cuts > 10 * seeds(12).count() as u64);
}

#[test]
fn whichever_call_fails_nothing_is_lost_and_a_failed_sync_is_final() {
    let mut runs = 0;
    for seed in seeds(6) {
        for fault in [Fault::Io, Fault::Full, Fault::Short] {
            let plan = |calls| Plan {
                seed,
                method: SAFE_METHODS[seed as usize % 3],
                lives: 2,
                fault: Some((calls, fault)),
                ..PLAN
            };
            runs += (0..).take_while(|calls| passed(plan(*calls)).1 > *calls).count();
        }
    }
    println!("the log: {runs} failed calls");
    assert!(runs > 30);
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
            !matches!(
                std::panic::catch_unwind(|| run(Plan { seed, omitted_sync: site, ..PLAN })),
                Ok(Ok(_))
            )
        };
        assert!((0..2000).any(loses), "{site}");
    }
    assert!((0..100).any(|seed| run(Plan { seed, method: FlushMethod::Nosync, ..PLAN }).is_err()));
}
