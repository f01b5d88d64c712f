//! Seeded histories of interleaved transactions, against a model.
//!
//! Each call must give what its level promises at that moment. Besides, a serializable transaction
//! must give the same when it is run again alone, at the place of its commit.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use fewsync::{
    ColumnType, Database, ErrorKind, Index, Isolation, Lock, Result, Savepoint, Scan, Schema,
    Table, Transaction, Tree,
};
use fewsync_disk::{SimDisk, seeds};

use crate::{LEVELS, options};

const KEYS: i64 = 60;
const GROUPS: i64 = 12;

/// An id, a group that is indexed, a tag that is unique, and the stamp of the write.
type Row = [i64; 4];

/// The table's rows under their ids, and the tree's entries under `KEYS` and up, as rows.
type State = BTreeMap<i64, Row>;

#[derive(Clone, Copy, Debug)]
enum Call {
    Get(i64),
    Group { group: i64, is_locking: bool },
    Last { before: i64 },
    Insert(Row),
    Upsert(Row),
    Replace(Row),
    Delete(i64),
    DeleteGroup(i64),
    Put(i64, i64),
    DeleteRange(i64),
    Range(i64),
}

/// The rows that a call read or removed, or `None` for a duplicate.
type Answer = Option<Vec<Row>>;

impl Call {
    fn random(rng: &mut Rng) -> Self {
        let (id, group, stamp) = (rng.i64(0..KEYS), rng.i64(0..GROUPS), rng.i64(0..1 << 40));
        let row = [id, group, rng.i64(0..2 * KEYS), stamp];
        match rng.u8(..16) {
            0 | 1 => Self::Get(id),
            2 | 3 => Self::Group { group, is_locking: rng.u8(..4) == 0 },
            4 => Self::Last { before: id },
            5 | 6 => Self::Insert(row),
            7 | 8 => Self::Upsert(row),
            9 => Self::Replace(row),
            10 => Self::Delete(id),
            11 if rng.bool() => Self::DeleteGroup(group),
            11 => Self::DeleteRange(KEYS + id),
            12..=14 => Self::Put(KEYS + id, stamp),
            _ => Self::Range(KEYS + id),
        }
    }

    fn is_plain_read(self) -> bool {
        use Call::{Get, Group, Last, Range};
        matches!(self, Get(_) | Last { .. } | Range(_) | Group { is_locking: false, .. })
    }

    fn on_model(self, state: &mut State) -> Answer {
        let rows = Vec::from_iter(state.range(..KEYS).map(|(_, row)| *row));
        let those = |test: &dyn Fn(&Row) -> bool| Vec::from_iter(rows.iter().copied().filter(test));
        let mut found = Vec::new();
        match self {
            Self::Get(id) => found.extend(state.get(&id)),
            Self::Group { group, .. } => found = those(&|row| row[1] == group),
            Self::Last { before } => {
                found.extend(those(&|row| row[0] < before).iter().rev().take(2))
            }
            Self::Insert(new) if state.contains_key(&new[0]) => return None,
            Self::Insert(new) | Self::Upsert(new) | Self::Replace(new) => {
                let rivals = those(&|row| row[2] == new[2] && row[0] != new[0]);
                if !rivals.is_empty() && !matches!(self, Self::Replace(_)) {
                    return None;
                }
                state.retain(|_, row| !rivals.contains(row));
                state.insert(new[0], new);
            }
            Self::Delete(id) => found.extend(state.remove(&id).map(|_| Row::default())),
            Self::DeleteGroup(group) => {
                let gone = state.extract_if(..KEYS, |_, row| row[1] == group);
                found.extend(gone.map(|_| Row::default()));
            }
            Self::Put(key, stamp) => _ = state.insert(key, [key, 0, 0, stamp]),
            Self::DeleteRange(from) => state.retain(|key, _| !(from..from + 4).contains(key)),
            Self::Range(from) => found.extend(state.range(from..from + 6).map(|(_, row)| row)),
        }
        Some(found)
    }

    fn on_engine(self, txn: &mut Transaction) -> Result<Answer> {
        let key = |key: i64| [key as u8];
        // The padding fills heads and memtables, and some of it is stored apart as large values.
        let padding = |stamp: i64| "x".repeat([0, 0, 900, 40_000][stamp as usize % 4]);
        let padded = |[id, group, tag, stamp]: Row| (id, group, tag, stamp, padding(stamp));
        let in_group = |group| Scan::index("by_group").prefix(group);
        let removed = |count| vec![Row::default(); count];
        let mut table = txn.table("rows")?;
        let found = match self {
            Self::Get(id) => table.get(id).map(|row| row.iter().map(row_of).collect()),
            Self::Group { group, is_locking: false } => rows_in(&table.view(), in_group(group)),
            Self::Group { group, .. } => rows_in(&table.locking(Lock::shared()), in_group(group)),
            Self::Last { before } => {
                rows_in(&table.view(), Scan::all().before(before).reverse().limit(2))
            }
            Self::Insert(row) => table.insert(padded(row)).map(|_| Vec::new()),
            Self::Upsert(row) => table.upsert(padded(row)).map(|_| Vec::new()),
            Self::Replace(row) => table.replace(padded(row)).map(|_| Vec::new()),
            Self::Delete(id) => table.delete(id).map(|was_there| removed(was_there.into())),
            Self::DeleteGroup(group) => {
                table.delete_rows(in_group(group)).map(|count| removed(count as usize))
            }
            Self::Put(at, stamp) => {
                let value = [&stamp.to_be_bytes(), padding(stamp).as_bytes()].concat();
                txn.tree("t")?.put(key(at), value).map(|()| Vec::new())
            }
            Self::DeleteRange(from) => {
                txn.tree("t")?.delete_range(key(from)..key(from + 4)).map(|()| Vec::new())
            }
            Self::Range(from) => entries_in(&txn.tree("t")?.view(), from, from + 6),
        };
        match found {
            Err(error) if error.kind() == ErrorKind::Duplicate => Ok(None),
            found => found.map(Some),
        }
    }
}

fn row_of(row: &fewsync::Row) -> Row {
    ["id", "group", "tag", "stamp"].map(|column| row.get(column).unwrap())
}

fn rows_in(table: &Table, scan: Scan<'_>) -> Result<Vec<Row>> {
    table.scan(scan)?.map(|row| Ok(row_of(&row?))).collect()
}

fn entries_in(tree: &Tree, from: i64, before: i64) -> Result<Vec<Row>> {
    let as_row = |key: &[u8], value: &[u8]| {
        [key[0].into(), 0, 0, i64::from_be_bytes(*value.first_chunk().unwrap())]
    };
    let entries = tree.range([from as u8]..[before as u8]);
    entries.map(|entry| entry.map(|entry| as_row(entry.key(), entry.value()))).collect()
}

fn state_of(db: &Database) -> State {
    let snapshot = db.snapshot();
    let rows = rows_in(&snapshot.table("rows").unwrap(), Scan::all()).unwrap();
    let entries = entries_in(&snapshot.tree("t").unwrap(), 0, 255).unwrap();
    rows.into_iter().chain(entries).map(|row| (row[0], row)).collect()
}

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
                return undo.iter().for_each(|undo| self.txn.roll_back_to(undo).unwrap());
            }
        };
        if self.level == Isolation::Snapshot {
            assert_eq!(answer, call.on_model(&mut self.work.over(&self.began_at)), "{call:?}");
        }
        if self.level != Isolation::Snapshot || !call.is_plain_read() {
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
        self.work.calls.push((call, answer));
    }

    /// Says whether running it alone, here, would have given the same answers.
    fn commit(self, committed: &mut State) -> bool {
        self.txn.commit().unwrap();
        let mut alone = committed.clone();
        *committed = self.work.over(committed);
        self.work.calls.iter().all(|(call, answer)| call.on_model(&mut alone) == *answer)
            && alone == *committed
    }
}

fn open(disk: &SimDisk) -> Database {
    let options = options(disk).background_threads(false).lock_timeout(Duration::ZERO);
    options.open("/db").unwrap()
}

fn create(db: &Database) {
    let integers = ["id", "group", "tag", "stamp"].into_iter();
    let schema = integers
        .fold(Schema::new(), |schema, name| schema.column(name, ColumnType::Integer))
        .column("padding", ColumnType::Text)
        .key(["id"])
        .index(Index::new("by_group", ["group"]))
        .index(Index::unique("by_tag", ["tag"]));
    let mut txn = db.begin().unwrap();
    txn.create_table("rows", schema).unwrap();
    txn.tree("t").unwrap();
    txn.commit().unwrap();
}

/// Runs a history at `levels`. Gives the level of each commit, and whether it was serializable.
fn history(seed: u64, levels: &[Isolation]) -> Vec<(Isolation, bool)> {
    let (disk, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed));
    let (mut db, mut committed) = (open(&disk), State::new());
    let (mut all, mut commits) = (Vec::<Open>::new(), Vec::new());
    create(&db);
    let mut is_exclusive = false;
    for _ in 0..1500 {
        if all.is_empty() || (!is_exclusive && all.len() < 4 && rng.u8(..6) == 0) {
            is_exclusive = all.is_empty() && rng.u8(..3) == 0;
            let level = if is_exclusive { LEVELS[0] } else { levels[rng.usize(..levels.len())] };
            let txn = if is_exclusive { db.write() } else { db.begin_at(level) }.unwrap();
            let began_at = committed.clone();
            all.push(Open { txn, level, began_at, work: Work::default(), savepoints: Vec::new() });
        }
        let at = rng.usize(..all.len());
        let one = &mut all[at];
        match rng.u16(..400) {
            0..45 => {
                commits.push((one.level, all.swap_remove(at).commit(&mut committed)));
                assert_eq!(state_of(&db), committed);
            }
            45..55 => drop(all.swap_remove(at)),
            55..75 => one.savepoints.push((one.txn.savepoint(), one.work.clone())),
            75..95 if !one.savepoints.is_empty() => {
                one.savepoints.truncate(rng.usize(1..=one.savepoints.len()));
                let (savepoint, work) = one.savepoints.last().unwrap();
                one.txn.roll_back_to(savepoint).unwrap();
                one.work = work.clone();
            }
            95..105 if !is_exclusive => _ = db.maintain().unwrap(),
            105..107 if !is_exclusive => db.checkpoint().unwrap(),
            107 if !is_exclusive => db.compact().unwrap(),
            108..111 => {
                let cut = disk.fork(rng.u64(..));
                cut.cut_power();
                let recovered = open(&cut);
                assert_eq!(state_of(&recovered), committed);
                recovered.check().unwrap();
            }
            111 => {
                all.clear();
                db.close().unwrap();
                db = open(&disk);
            }
            _ => one.call(Call::random(&mut rng), &committed),
        }
    }
    all.clear();
    assert_eq!((db.stats().open_transactions, db.stats().lock_bytes), (0, 0));
    db.check().unwrap();
    commits
}

#[test]
fn each_level_keeps_its_promise_beside_the_others() {
    for seed in seeds(40) {
        println!("FEWSYNC_SEEDS={seed}..{}", seed + 1);
        let commits = history(seed, &LEVELS);
        assert!(commits.len() > 100 && !commits.contains(&(Isolation::Serializable, false)));
    }
}

/// The weaker levels are the same code with the locks of reads left out.
#[test]
fn the_check_fails_a_history_whose_reads_take_no_locks() {
    let is_serializable = |level| history(1, &[level]).iter().all(|(_, is_serial)| *is_serial);
    assert_eq!(LEVELS.map(is_serializable), [true, false, false]);
}
