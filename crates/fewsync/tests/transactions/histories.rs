//! Seeded histories of interleaved transactions against a model, with savepoints, spills, prepares,
//! power cuts, backups and a reader of the change feed.
//!
//! Each call must give what its level promises at that moment. Besides, a serializable transaction
//! must give the same when it is run again alone, at the place of its commit.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use fewsync::{
    Backups, Database, ErrorKind, Feed, FeedPosition, Isolation, Options, Savepoint, Transaction,
};
use fewsync_disk::{SimDisk, Volume, seeds};

use crate::model::{Answer, Call, Row, State, create, follow, state_of};
use crate::{LEVELS, options};

/// The calls of a transaction that still count, and what they made of each key.
#[derive(Clone, Default)]
struct Work {
    calls: Vec<(Call, Answer)>,
    writes: BTreeMap<i64, Option<Row>>,
}

impl Work {
    fn over(&self, committed: &State) -> State {
        let mut state = committed.clone();
        for (key, row) in &self.writes {
            _ = row.map_or(state.remove(key), |row| state.insert(*key, row));
        }
        state
    }

    /// Says whether running it alone, here, would have given the same answers.
    fn commit(&self, committed: &mut State) -> bool {
        let mut alone = committed.clone();
        *committed = self.over(committed);
        self.calls.iter().all(|(call, answer)| call.on_model(&mut alone) == *answer)
            && alone == *committed
    }
}

struct Open {
    txn: Transaction,
    level: Isolation,
    began_at: State,
    work: Work,
    savepoints: Vec<(Savepoint, Work)>,
}

impl Open {
    fn call(&mut self, call: Call, committed: &State) {
        // Of all the calls, only this one may fail halfway.
        let undo = matches!(call, Call::DeleteGroup(_)).then(|| self.txn.savepoint());
        let answer = match call.on_engine(&mut self.txn) {
            Ok(answer) => answer,
            Err(error) => {
                let is_conflict = error.kind() == ErrorKind::Conflict;
                let may_conflict = self.level == Isolation::Snapshot && !call.is_plain_read();
                let may_wait = self.level == Isolation::Serializable || !call.is_plain_read();
                let is_timeout = error.kind() == ErrorKind::LockTimeout;
                assert!(if is_conflict { may_conflict } else { is_timeout && may_wait }, "{error}");
                return undo.iter().for_each(|undo| self.txn.rollback_to(undo).unwrap());
            }
        };
        let reads_snapshot = self.level == Isolation::Snapshot
            || (self.level == Isolation::RepeatableRead && call.is_plain_read());
        if reads_snapshot {
            assert_eq!(answer, call.on_model(&mut self.work.over(&self.began_at)), "{call:?}");
        }
        if !reads_snapshot || !call.is_plain_read() {
            let before = self.work.over(committed);
            let mut after = before.clone();
            assert_eq!(answer, call.on_model(&mut after), "{call:?} at {:?}", self.level);
            let keys = before.keys().chain(after.keys());
            for key in keys.filter(|key| before.get(key) != after.get(key)) {
                let is_current = self.began_at.get(key) == committed.get(key);
                assert!(is_current || self.level != Isolation::Snapshot, "an update was lost");
                self.work.writes.insert(*key, after.get(key).copied());
            }
        }
        // It also hides what only its snapshot still has.
        if let Call::DeleteRange(from) = call {
            self.work.writes.extend((from..from + 4).map(|key| (key, None)));
        }
        self.work.calls.push((call, answer));
    }
}

struct History {
    rng: Rng,
    disk: SimDisk,
    options: Options,
    db: Database,
    committed: State,
    open: Vec<Open>,
    is_exclusive: bool,
    prepared: BTreeMap<Vec<u8>, (Isolation, Work)>,
    /// Whether each prepared transaction that has ended was committed.
    decisions: BTreeMap<Vec<u8>, bool>,
    /// A reader of the change feed, and its copy of the state.
    feed: Option<(Feed, State)>,
    /// The level of each commit, and whether it was serializable.
    commits: Vec<(Isolation, bool)>,
    cuts: u64,
}

impl History {
    fn new(seed: u64) -> Self {
        let disk = SimDisk::new(seed);
        let options = options(&disk)
            .background_threads(false)
            .lock_timeout(Duration::ZERO)
            .spill_bytes([300, 50_000, 4 << 20][seed as usize % 3])
            .feed_bytes((seed % 2) * (4 << 20));
        let db = options.clone().open("/db").unwrap();
        create(&db);
        Self {
            rng: Rng::with_seed(seed),
            feed: db.changes_from(FeedPosition::START).ok().map(|feed| (feed, State::new())),
            disk,
            options,
            db,
            committed: State::new(),
            open: Vec::new(),
            is_exclusive: false,
            prepared: BTreeMap::new(),
            decisions: BTreeMap::new(),
            commits: Vec::new(),
            cuts: 0,
        }
    }

    fn begin(&mut self, levels: &[Isolation]) {
        self.is_exclusive =
            self.open.is_empty() && self.prepared.is_empty() && self.rng.u8(..3) == 0;
        let level =
            if self.is_exclusive { LEVELS[0] } else { levels[self.rng.usize(..levels.len())] };
        let txn =
            if self.is_exclusive { self.db.write() } else { self.db.begin_at(level) }.unwrap();
        let began_at = self.committed.clone();
        self.open.push(Open {
            txn,
            level,
            began_at,
            work: Work::default(),
            savepoints: Vec::new(),
        });
    }

    fn step(&mut self, number: u32) {
        let at = self.rng.usize(..self.open.len());
        let (one, is_shared) = (&mut self.open[at], !self.is_exclusive);
        match self.rng.u16(..430) {
            0..35 => {
                let Open { txn, level, work, .. } = self.open.swap_remove(at);
                txn.commit().unwrap();
                self.commits.push((level, work.commit(&mut self.committed)));
                assert_eq!(state_of(&self.db), self.committed);
                self.follow_feed();
                assert!(self.feed.as_ref().is_none_or(|(_, copy)| *copy == self.committed));
            }
            35..48 if is_shared => {
                let Open { txn, level, work, .. } = self.open.swap_remove(at);
                txn.prepare(number.to_string()).unwrap();
                self.prepared.insert(number.to_string().into(), (level, work));
            }
            48..55 => drop(self.open.swap_remove(at)),
            55..75 => one.savepoints.push((one.txn.savepoint(), one.work.clone())),
            75..95 if !one.savepoints.is_empty() => {
                one.savepoints.truncate(self.rng.usize(1..=one.savepoints.len()));
                let (savepoint, work) = one.savepoints.last().unwrap();
                one.txn.rollback_to(savepoint).unwrap();
                one.work = work.clone();
            }
            95..105 if is_shared => _ = self.db.maintain().unwrap(),
            105..107 if is_shared => self.db.checkpoint().unwrap(),
            107 if is_shared => self.db.compact().unwrap(),
            108..111 => {
                let cut = self.disk.fork(self.rng.u64(..));
                cut.cut_power();
                self.cuts += 1;
                self.verify(&self.options.clone().volume(Volume::new(cut)).open("/db").unwrap());
            }
            111 if is_shared => self.back_up(),
            112..140 if !self.prepared.is_empty() => self.end_prepared(),
            _ => one.call(Call::random(&mut self.rng), &self.committed),
        }
    }

    fn end_prepared(&mut self) {
        let id = self.prepared.keys().nth(self.rng.usize(..self.prepared.len())).unwrap().clone();
        let ((level, work), commits) = (self.prepared.remove(&id).unwrap(), self.rng.u8(..4) > 0);
        end(&self.db, &id, commits);
        self.decisions.insert(id, commits);
        if commits {
            self.commits.push((level, work.commit(&mut self.committed)));
        }
        assert_eq!(state_of(&self.db), self.committed);
    }

    fn follow_feed(&mut self) {
        let Some((feed, copy)) = &mut self.feed else { return };
        while let Some(commit) = feed.try_next().unwrap() {
            commit.changes.iter().for_each(|change| follow(copy, change));
        }
    }

    /// A copy may have lost the last decisions, and nothing else.
    fn verify(&self, copy: &Database) {
        for id in copy.prepared().unwrap() {
            if !self.prepared.contains_key(&id) {
                end(copy, &id, self.decisions[&id]);
            }
        }
        let mut expected = self.committed.clone();
        assert_eq!(state_of(copy), expected);
        for (id, (_, work)) in &self.prepared {
            end(copy, id, true);
            expected = work.over(&expected);
        }
        assert_eq!(state_of(copy), expected);
        copy.check().unwrap();
    }

    fn back_up(&self) {
        let volume = Volume::new(SimDisk::new(1));
        let backups = Backups::directory_on(volume.clone(), "/backups");
        self.db.backup(&backups).unwrap();
        self.verify(&self.options.clone().volume(volume).restore(&backups, "/restored").unwrap());
    }

    fn reopen(mut self) -> Self {
        self.open.clear();
        self.db.sync().unwrap();
        self.follow_feed();
        let saved = self.feed.take().map(|(feed, copy)| (feed.position(), copy));
        self.db.close().unwrap();
        let db = self.options.clone().open("/db").unwrap();
        let feed =
            saved.map(|(position, copy)| (db.changes_from(position).unwrap().in_parts(), copy));
        Self { db, feed, ..self }
    }
}

fn end(db: &Database, id: &[u8], commits: bool) {
    if commits { db.commit_prepared(id) } else { db.rollback_prepared(id) }.unwrap();
}

fn history(seed: u64, levels: &[Isolation]) -> History {
    let mut history = History::new(seed);
    for number in 0..1500 {
        let has_room = !history.is_exclusive && history.open.len() < 4;
        if history.open.is_empty() || (has_room && history.rng.u8(..6) == 0) {
            history.begin(levels);
        }
        history.step(number);
        history.follow_feed();
        if history.rng.u16(..400) == 0 {
            history = history.reopen();
        }
    }
    history.open.clear();
    while !history.prepared.is_empty() {
        history.end_prepared();
    }
    let stats = history.db.stats();
    assert_eq!((stats.open_transactions, stats.prepared_transactions, stats.lock_bytes), (0, 0, 0));
    history.db.check().unwrap();
    history
}

#[test]
fn each_level_keeps_its_promise_beside_the_others() {
    let mut all_cuts = 0;
    for seed in seeds(36) {
        println!("FEWSYNC_SEEDS={seed}..{}", seed + 1);
        let History { commits, cuts, .. } = history(seed, &LEVELS);
        all_cuts += cuts;
        assert!(commits.len() > 80 && !commits.contains(&(Isolation::Serializable, false)));
    }
    println!("concurrent transactions: {all_cuts} cuts");
}

/// The weaker levels are the same code with the locks of reads left out.
#[test]
fn the_check_fails_a_history_whose_reads_take_no_locks() {
    let is_serializable =
        |level| history(2, &[level]).commits.iter().all(|(_, is_serial)| *is_serial);
    assert_eq!(LEVELS.map(is_serializable), [true, false, false, false]);
}
