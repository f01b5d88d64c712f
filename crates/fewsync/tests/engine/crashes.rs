//! Seeded histories against the model, with rollbacks, prepares, readers, failed calls and power cuts.

use fastrand::Rng;
use fewsync::{
    Change, Database, Durability, ErrorKind, FeedPosition, FlushMethod, Index, Snapshot,
    Transaction,
};
use fewsync_disk::{Fault, PAGE_BYTES, SimDisk};

use crate::model::{Model, Stop, expect};
use crate::{options, seeds};

#[derive(Clone, Copy)]
struct Plan {
    seed: u64,
    method: FlushMethod,
    levels: &'static [Durability],
    omitted_sync: &'static str,
    lives: usize,
    /// The most in one life.
    steps: usize,
    cuts_at_each_call: bool,
    /// For the first life, in place of random ones.
    fault: Option<(u64, Fault)>,
}

#[derive(Debug, Default, PartialEq)]
struct Tally {
    checkpoints: u64,
    spills: u64,
    cuts: u64,
    calls_of_first_life: u64,
}

struct History {
    plan: Plan,
    disk: SimDisk,
    rng: Rng,
    /// Every state that a recovery may still find, oldest first. The oldest is durable.
    states: Vec<Model>,
    /// The version that survives the death of the process.
    written: u64,
    /// The version of the last acknowledged prepare. Each recovery commits what it finds prepared.
    prepared: u64,
    /// A prepared transaction could not be committed, and holds its locks for the rest of this life.
    is_in_doubt: bool,
    /// Where a reader of the change feed has got to, and the version there.
    followed: (FeedPosition, u64),
    tally: Tally,
}

impl History {
    fn newest(&self) -> &Model {
        &self.states[self.states.len() - 1]
    }

    /// Gives the version that this leads to.
    fn commit_all_prepared(&self, db: &Database) -> Result<u64, Stop> {
        db.prepared()?.iter().try_for_each(|id| db.commit_prepared(id)?.sync())?;
        let version = Model::version_of(&db.snapshot())?;
        expect("a prepared transaction is lost", version < self.prepared, false).map(|()| version)
    }

    /// Cuts the power at each call since the last time. It comes before each new promise.
    fn cut_everywhere(&mut self) {
        let recover = |disk: &SimDisk| {
            let db = options(disk).flush(self.plan.method).open("/data/db")?;
            let version = self.commit_all_prepared(&db)?;
            let state = self.states.iter().find(|state| state.version == version);
            state
                .ok_or_else(|| Stop::Wrong(format!("recovered version {version}")))?
                .compare(&db.snapshot())?;
            db.check()?;
            // Closing would only take time.
            disk.fail_after(0, Fault::Halt);
            Ok::<_, Stop>(())
        };
        let cuts =
            self.disk.cut_at_each_moment(|disk| recover(disk).map_err(|stop| format!("{stop:?}")));
        self.tally.cuts += cuts.unwrap_or_else(|wrong| panic!("seed {}: {wrong}", self.plan.seed));
    }

    fn promise(&mut self, level: Durability) {
        self.cut_everywhere();
        if level != Durability::Buffered {
            self.written = self.newest().version;
        }
        if level == Durability::Durable {
            self.states.drain(..self.states.len() - 1);
        }
    }

    /// What an opening finds must be a prefix of the commits, and no shorter than was promised.
    fn accept(&mut self, db: &Database, is_durable: bool) -> Result<(), Stop> {
        self.cut_everywhere();
        let version = Model::version_of(&db.snapshot())?;
        let found = self
            .states
            .iter()
            .position(|state| state.version == version && version >= self.written);
        let found = found.ok_or_else(|| {
            Stop::Wrong(format!("recovered version {version}, promised {}", self.written))
        })?;
        if is_durable {
            self.states.truncate(found + 1);
            self.promise(Durability::Durable);
            return self.newest().compare(&db.snapshot());
        }
        self.states[found].compare(&db.snapshot())
    }

    fn transact(&mut self, db: &Database) -> Result<(), Stop> {
        // Some histories use only `write`, and so must skip no automatic key.
        let mut model = self.newest().clone();
        model.may_skip_keys = self.plan.seed % 7 != 3;
        let mut txn =
            if model.may_skip_keys && self.rng.bool() { db.begin()? } else { db.write()? };
        model.begin(&mut txn)?;
        let changes = [1, 10, 40, 400][self.rng.usize(..4)];
        for _ in 0..self.rng.usize(..changes) {
            model.change(&mut txn, &mut self.rng)?;
        }
        if self.rng.u8(..6) == 0 {
            return Ok(());
        }
        if txn.id().is_some() && self.rng.u8(..4) == 0 {
            return self.commit_in_two_phases(db, txn, model);
        }
        let level = self.plan.levels[self.rng.usize(..self.plan.levels.len())];
        txn.set_durability(level);
        let (is_doomed, committed) = (self.disk.has_failed_sync(), txn.commit());
        expect("a commit after a failed sync", is_doomed && committed.is_ok(), false)?;
        if committed.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
            self.states.push(model);
        }
        committed?;
        self.promise(level);
        Ok(())
    }

    fn commit_in_two_phases(
        &mut self,
        db: &Database,
        txn: Transaction,
        model: Model,
    ) -> Result<(), Stop> {
        let (is_doomed, prepared) = (self.disk.has_failed_sync(), txn.prepare("it"));
        expect("a prepare after a failed sync", is_doomed && prepared.is_ok(), false)?;
        if prepared.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
            self.states.push(model);
            self.is_in_doubt = true;
        }
        prepared?;
        self.cut_everywhere();
        self.prepared = self.newest().version;
        // This lets the log forget the prepare, so that the root alone has it.
        if self.rng.u8(..3) == 0 {
            db.checkpoint()?;
        }
        db.commit_prepared("it")?;
        self.is_in_doubt = false;
        Ok(())
    }

    /// A snapshot in another process, whose lease keeps the writer from reusing its blocks.
    fn read_from_outside(&mut self) -> Result<(Snapshot, Model), Stop> {
        let reader = options(&self.disk.new_process()).read_only(true).open("/data/db")?;
        let snapshot = reader.snapshot();
        let version = Model::version_of(&snapshot)?;
        let state = self.states.iter().find(|state| state.version == version);
        let state = state.ok_or_else(|| Stop::Wrong(format!("a reader has version {version}")))?;
        Ok((snapshot, state.clone()))
    }

    /// The feed must give each commit once, and what it gives must be durable.
    fn follow(&mut self, db: &Database) -> Result<(), Stop> {
        let mut feed = match db.changes_from(self.followed.0) {
            Err(error) if error.kind() == ErrorKind::FellBehind => {
                let snapshot = db.snapshot();
                let feed = db.changes_after(&snapshot)?;
                self.followed = (feed.position(), Model::version_of(&snapshot)?);
                feed
            }
            Err(error) if error.kind() == ErrorKind::Invalid => {
                return Err(Stop::Wrong(error.to_string()));
            }
            feed => feed?,
        };
        while self.rng.u8(..20) > 0
            && let Some(commit) = feed.try_next()?
        {
            // An index build is a commit of its own, which the model does not count.
            let is_build = matches!(commit.changes[..], [Change::Alter { .. }]);
            self.followed = (commit.position, self.followed.1 + u64::from(!is_build));
            let version = commit.changes.iter().find_map(|change| match change {
                Change::Put { tree, value, .. } if tree == "meta" => Some(&value[..]),
                _ => None,
            });
            let wanted = self.followed.1.to_le_bytes();
            expect("the feed's commit", version, (!is_build).then_some(&wanted[..]))?;
        }
        self.cut_everywhere();
        self.states.retain(|state| state.version >= self.followed.1);
        Ok(())
    }

    fn step(&mut self, db: &Database, snapshots: &mut Vec<(Snapshot, Model)>) -> Result<(), Stop> {
        match self.rng.u8(..100) {
            0..50 => self.transact(db)?,
            50..60 => _ = db.maintain()?,
            60..63 => {
                db.checkpoint()?;
                self.promise(Durability::Durable);
            }
            63 if self.newest().version > 0 => {
                let count = db.snapshot().table("rows")?.schema().indexes.len();
                if count < 4 {
                    db.create_indexes("rows", [Index::new(format!("late{count}"), ["group"])])?;
                }
            }
            64..67 => {
                snapshots.truncate(3);
                snapshots.push((db.snapshot(), self.newest().clone()));
            }
            67..69 => {
                snapshots.truncate(3);
                snapshots.push(self.read_from_outside()?);
            }
            69..80 if !snapshots.is_empty() => {
                let (snapshot, model) = &snapshots[self.rng.usize(..snapshots.len())];
                model.sample(snapshot, &mut self.rng)?;
            }
            80..82 => {
                db.compact()?;
                self.promise(Durability::Durable);
            }
            82..86 if db.stats().feed_bytes > 0 => self.follow(db)?,
            _ => self.states[self.states.len() - 1].sample(&db.snapshot(), &mut self.rng)?,
        }
        Ok(())
    }

    /// One life of the process. The database is left in `opened`, so that it outlives the crash.
    fn live(&mut self, disk: &SimDisk, opened: &mut Option<Database>) -> Result<(), Stop> {
        let memory = [256 << 10, 256 << 10, 1 << 20][self.rng.usize(..3)];
        let options = options(disk).flush(self.plan.method).memory_bytes(memory);
        let options = options.feed_bytes(self.plan.seed % 2 * (200 << 10));
        if self.states[0].version > 0 && self.rng.u8(..8) == 0 {
            self.accept(&options.clone().read_only(true).open("/data/db")?, false)?;
        }
        let db = opened.insert(options.open("/data/db")?);
        self.commit_all_prepared(db)?;
        self.is_in_doubt = false;
        self.accept(db, true)?;
        let mut snapshots = Vec::new();
        for _ in 0..self.rng.usize(..self.plan.steps) {
            match self.step(db, &mut snapshots) {
                // A call that failed must leave the database right, whether or not it can write.
                Err(Stop::Failed(error))
                    if matches!(error.kind(), ErrorKind::Io | ErrorKind::Full)
                        && !self.is_in_doubt
                        && self.rng.u8(..8) > 0 => {}
                stepped => stepped?,
            }
        }
        snapshots.iter().try_for_each(|(snapshot, model)| model.compare(snapshot))?;
        db.check()?;
        if self.rng.u8(..3) == 0 {
            db.clone().close()?;
            self.promise(Durability::Durable);
        }
        Ok(())
    }
}

fn run(plan: Plan) -> Result<Tally, String> {
    let disk = SimDisk::new(plan.seed);
    let mut history = History {
        plan,
        disk: disk.clone(),
        rng: Rng::with_seed(!plan.seed),
        states: vec![Model::default()],
        written: 0,
        prepared: 0,
        is_in_doubt: false,
        followed: (FeedPosition::START, 0),
        tally: Tally::default(),
    };
    disk.omit_sync(plan.omitted_sync);
    disk.set_holes(plan.seed % 5 != 3);
    disk.set_short_calls(history.rng.bool());
    disk.set_direct_alignment([1, 512, 4096][history.rng.usize(..3)]);
    // On a small disk the engine keeps a reserve.
    disk.set_capacity([usize::MAX, 500 << 20][history.rng.usize(..2)]);
    if plan.cuts_at_each_call {
        disk.keep_moments();
    }

    for life in 0..plan.lives {
        let rng = &mut history.rng;
        let (soon, kind) = (
            [60, 600, 3000][rng.usize(..3)],
            [Fault::Halt, Fault::Halt, Fault::Io, Fault::Full][rng.usize(..4)],
        );
        let random =
            Some((rng.u64(..soon), kind)).filter(|_| rng.u8(..4) > 0 && plan.fault.is_none());
        let (fault, mut opened) = (plan.fault.filter(|_| life == 0).or(random), None);
        fault.inspect(|(calls, fault)| disk.fail_after(*calls, *fault));
        match history.live(&disk, &mut opened) {
            Err(Stop::Wrong(what)) => return Err(what),
            // After a failed sync, the pages that it dropped may read as damage.
            Err(Stop::Failed(error))
                if fault.is_none()
                    || (error.kind() == ErrorKind::Damaged && !disk.has_failed_sync()) =>
            {
                return Err(error.to_string());
            }
            _ => {}
        }
        if disk.has_failed_sync() {
            history.written = history.states[0].version;
        }
        if life == 0 {
            history.tally.calls_of_first_life = disk.calls();
        }
        disk.fail_after(0, Fault::Halt);
        history.tally.checkpoints += opened.as_ref().map_or(0, |db| db.stats().checkpoints);
        history.tally.spills += opened.take().map_or(0, |db| db.stats().spills);
        history.cut_everywhere();
        if history.rng.u8(..3) == 0 {
            disk.kill_process();
        } else {
            disk.cut_power();
            history.written = history.states[0].version;
            // Only a later life checks what this cut left.
            history.tally.cuts += u64::from(life + 1 < plan.lives);
        }
    }
    Ok(history.tally)
}

const PLAN: Plan = Plan {
    seed: 0,
    method: FlushMethod::Auto,
    levels: Durability::ALL,
    omitted_sync: "",
    lives: 12,
    steps: 120,
    cuts_at_each_call: false,
    fault: None,
};

const SAFE_METHODS: [FlushMethod; 3] = [FlushMethod::Auto, FlushMethod::Fsync, FlushMethod::ODsync];

fn passed(plan: Plan) -> Tally {
    run(plan).unwrap_or_else(|wrong| panic!("seed {}, {:?}: {wrong}", plan.seed, plan.fault))
}

fn run_all(plan: Plan, usual_seeds: u64) {
    let tallies: Vec<_> = seeds(usual_seeds).map(|seed| passed(Plan { seed, ..plan })).collect();
    if seeds(usual_seeds) == (0..usual_seeds) {
        assert!(tallies.iter().map(|tally| tally.checkpoints).sum::<u64>() > 5 * usual_seeds);
        assert!(tallies.iter().any(|tally| tally.spills > 0));
    }
}

#[test]
fn a_cut_at_each_call_loses_nothing() {
    let plan = |seed| Plan {
        seed,
        method: SAFE_METHODS[seed as usize % 3],
        lives: 3,
        steps: 60,
        cuts_at_each_call: true,
        ..PLAN
    };
    let cuts: u64 = seeds(4).map(|seed| passed(plan(seed)).cuts).sum();
    println!("the engine: {cuts} cuts");
    assert!(cuts > 20);
}

#[test]
fn whichever_call_fails_nothing_is_lost_and_a_failed_sync_is_final() {
    let mut runs = 0;
    for seed in seeds(2) {
        for fault in [Fault::Io, Fault::Full, Fault::Short] {
            let method = SAFE_METHODS[seed as usize % 3];
            let plan = |calls| Plan {
                seed,
                method,
                lives: 2,
                steps: 25,
                fault: Some((calls, fault)),
                ..PLAN
            };
            runs +=
                (0..).take_while(|calls| passed(plan(*calls)).calls_of_first_life > *calls).count();
        }
    }
    println!("the engine: {runs} failed calls");
    assert!(runs > 60);
}

/// Some history goes wrong under `plan`, and is right with every sync in place.
fn assert_caught(plan: Plan) {
    let seed = (0..1000).find(|&seed| run(Plan { seed, ..plan }).is_err());
    let seed =
        seed.unwrap_or_else(|| panic!("{} {}: nothing was lost", plan.method, plan.omitted_sync));
    run(Plan { seed, ..PLAN }).unwrap();
}

#[test]
fn durable_commits_survive() {
    run_all(Plan { levels: &[Durability::Durable], ..PLAN }, 30);
}

#[test]
fn written_commits_survive_the_process_and_leave_a_prefix() {
    run_all(Plan { levels: &[Durability::Written], ..PLAN }, 30);
}

#[test]
fn buffered_commits_leave_a_prefix() {
    run_all(Plan { levels: &[Durability::Buffered], ..PLAN }, 30);
}

#[test]
fn mixed_levels_keep_their_promises_under_each_safe_method() {
    for method in SAFE_METHODS {
        run_all(Plan { method, ..PLAN }, 20);
    }
}

#[test]
fn leaving_out_a_sync_is_caught() {
    let sites = [
        "log.commit",
        "checkpoint.data",
        "checkpoint.root",
        "data.trim",
        "create.name",
        "create.data",
        "create.root",
    ];
    for omitted_sync in sites {
        assert_caught(Plan { omitted_sync, ..PLAN });
    }
}

#[test]
fn the_unsafe_methods_are_caught() {
    for method in [FlushMethod::Nosync, FlushMethod::ODirectNoFsync] {
        assert_caught(Plan { method, ..PLAN });
    }
}

#[test]
fn a_seed_replays_the_same_history() {
    assert_eq!(run(PLAN), run(PLAN));
}

/// A cut between the halves of a short write-through can leave such a file.
#[test]
fn a_data_file_that_ends_within_a_page_still_grows_with_a_gap() {
    let (disk, path) = (SimDisk::new(0), std::path::Path::new("/db/fewsync.data"));
    crate::open(&disk).close().unwrap();
    disk.damage(path, |bytes| bytes.resize(PAGE_BYTES + 512, 1)).unwrap();
    let db = crate::open(&disk);
    crate::put(&db, "key", [7; 50_000]).unwrap();
    db.checkpoint().unwrap();
    let is_blank = |page: &[u8]| page.iter().all(|byte| *byte == 0);
    let blank: Vec<_> = disk.files()[path].chunks(PAGE_BYTES).map(is_blank).collect();
    assert_eq!(blank[..4], [false, false, true, false]);
    db.check().unwrap();
}
