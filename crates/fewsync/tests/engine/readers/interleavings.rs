//! A seeded writer that acts between any two system calls of its readers, and is killed at any of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fewsync::{Durability, Snapshot};
use fewsync_disk::Fault;

use super::*;

const KEYS: u8 = 120;

/// Each key, and the commit that last wrote it.
type Model = BTreeMap<u8, u32>;

fn value_of(key: u8, commit: u32) -> Vec<u8> {
    // A few are large enough to be stored apart.
    let repeats = if (commit + u32::from(key)).is_multiple_of(199) { 9000 } else { 200 };
    commit.to_be_bytes().repeat(repeats)
}

fn commits_in(snapshot: &Snapshot) -> usize {
    let count = snapshot.tree("count").unwrap().get("").unwrap().unwrap();
    u32::from_be_bytes(count.try_into().unwrap()) as usize
}

struct World {
    disk: SimDisk,
    rng: fastrand::Rng,
    writer: Option<(Database, SimDisk)>,
    /// The state after each commit that may have happened.
    history: Vec<Model>,
    /// The last commit that was acknowledged as durable.
    acknowledged: usize,
    /// The last commit that a reader may show without its being durable, since its writer died.
    orphaned: usize,
    cuts: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let (disk, rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        let db = options(&disk).feed_bytes(seed % 2 * 100_000).open("/db").unwrap();
        let mut txn = db.write().unwrap();
        txn.tree("t").unwrap();
        txn.tree("count").unwrap().put("", 0u32.to_be_bytes()).unwrap();
        txn.commit().unwrap();
        let history = vec![Model::new()];
        Self { disk, rng, writer: None, history, acknowledged: 0, orphaned: 0, cuts: 0 }
    }

    fn start_writer(&mut self) {
        let process = self.disk.new_process();
        let db = options(&process).spill_bytes(20_000).open("/db").unwrap();
        let recovered = commits_in(&db.snapshot());
        assert!(recovered >= self.acknowledged);
        self.history.truncate(recovered + 1);
        (self.acknowledged, self.writer) = (recovered, Some((db, process)));
    }

    fn commit(&mut self, db: &Database) -> Result<()> {
        let (number, mut model) = (self.history.len() as u32, self.history.last().unwrap().clone());
        let mut txn = if self.rng.bool() { db.write()? } else { db.begin()? };
        let first = self.rng.u8(..KEYS);
        // Neighbouring tombstones make scans remember dead spans.
        for key in (first..KEYS).take(self.rng.usize(..4) / 3 * 30) {
            txn.tree("t")?.delete([key])?;
            model.remove(&key);
        }
        for _ in 0..[2, 8, 8, 40][self.rng.usize(..4)] {
            let key = self.rng.u8(..KEYS);
            txn.tree("t")?.put([key], value_of(key, number))?;
            model.insert(key, number);
        }
        txn.tree("count")?.put("", number.to_be_bytes())?;
        let level = Durability::ALL[self.rng.usize(..Durability::ALL.len())];
        txn.set_durability(level);
        self.history.push(model);
        txn.commit()?;
        if level == Durability::Durable {
            self.acknowledged = number as usize;
        }
        Ok(())
    }

    fn work(&mut self, db: &Database) -> Result<()> {
        match self.rng.u8(..12) {
            0 => db.compact(),
            1 | 2 => db.checkpoint(),
            3 => db.maintain().map(drop),
            _ => self.commit(db),
        }
    }

    fn step(&mut self) {
        let Some((db, process)) = self.writer.take() else { return self.start_writer() };
        match self.rng.u8(..30) {
            0 => db.close().unwrap(),
            1 | 2 => {
                process.fail_after(self.rng.u64(..30), Fault::Halt);
                while self.work(&db).is_ok() {}
                process.end_process();
                self.orphaned = self.history.len() - 1;
            }
            _ => {
                self.work(&db).unwrap();
                self.writer = Some((db, process));
            }
        }
    }

    /// What a power cut would leave now.
    fn commits_after_a_cut(&mut self) -> usize {
        let cut = self.disk.fork(self.rng.u64(..));
        cut.cut_power();
        self.cuts += 1;
        let snapshot = open(&cut).snapshot();
        assert_is(&snapshot, &self.history[commits_in(&snapshot)]);
        commits_in(&snapshot)
    }
}

#[track_caller]
fn assert_is(snapshot: &Snapshot, model: &Model) {
    let wanted = model.iter().map(|(key, commit)| (vec![*key], value_of(*key, *commit)));
    assert!(entries(snapshot) == Vec::from_iter(wanted), "it is not the state after that commit");
}

/// Opens a reader or has it catch up, and checks how far it has come.
fn advance(world: &Mutex<World>, disk: &SimDisk, db: Option<Database>) -> (Database, Model) {
    let acknowledged = world.lock().unwrap().acknowledged;
    let db = db.inspect(|db| _ = db.catch_up().unwrap()).unwrap_or_else(|| read_only(disk));
    let seen = commits_in(&db.snapshot());
    let mut world = world.lock().unwrap();
    assert!(seen >= acknowledged, "it sees {seen} of {acknowledged} acknowledged commits");
    if seen > world.acknowledged.max(world.orphaned) {
        assert!(seen <= world.commits_after_a_cut(), "it sees a commit that is not durable");
    }
    (db, world.history[seen].clone())
}

/// Gives the number of power cuts.
fn run(seed: u64) -> u64 {
    let world = Arc::new(Mutex::new(World::new(seed)));
    let (shared, mut rng) = (Arc::clone(&world), fastrand::Rng::with_seed(seed));
    let disk = world.lock().unwrap().disk.new_process().before_each_call(move || {
        let mut world = shared.lock().unwrap();
        if world.rng.u8(..40) == 0 {
            (0..world.rng.u8(1..5)).for_each(|_| world.step());
        }
    });
    let (mut reader, mut old) = (None, Vec::new());
    for _ in 0..12 {
        (0..rng.u8(..4)).for_each(|_| world.lock().unwrap().step());
        let (db, model) = advance(&world, &disk, reader.take().filter(|_| rng.u8(..4) > 0));
        // Some are first read only later, when nothing of them is cached.
        if rng.bool() {
            assert_is(&db.snapshot(), &model);
        }
        if rng.u8(..6) == 0 {
            db.check().unwrap();
        }
        old.push((db.snapshot(), model));
        if old.len() > 2 {
            let (snapshot, model) = old.swap_remove(rng.usize(..old.len()));
            assert_is(&snapshot, &model);
        }
        reader = Some(db);
    }
    let mut world = world.lock().unwrap();
    assert!(world.commits_after_a_cut() >= world.acknowledged);
    world.cuts
}

#[test]
fn readers_see_whole_durable_prefixes_whatever_the_writer_does_meanwhile() {
    println!("readers: {} cuts", seeds(16).map(run).sum::<u64>());
}
