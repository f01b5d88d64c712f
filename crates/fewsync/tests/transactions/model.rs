//! The calls that seeded histories make, on the engine and on a model of it.

use std::collections::BTreeMap;

use fastrand::Rng;
use fewsync::{
    Change, ColumnType, Database, ErrorKind, Index, Lock, Result, Scan, Schema, Table, Transaction,
    Tree, Value,
};

pub const KEYS: i64 = 60;
const GROUPS: i64 = 12;

/// An id, a group that is indexed, a tag that is unique, and the stamp of the write.
pub type Row = [i64; 4];

/// The table's rows under their ids, and the tree's entries under `KEYS` and up, as rows.
pub type State = BTreeMap<i64, Row>;

#[derive(Clone, Copy, Debug)]
pub enum Call {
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
pub type Answer = Option<Vec<Row>>;

impl Call {
    pub fn random(rng: &mut Rng) -> Self {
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

    pub fn is_plain_read(self) -> bool {
        use Call::{Get, Group, Last, Range};
        matches!(self, Get(_) | Last { .. } | Range(_) | Group { is_locking: false, .. })
    }

    pub fn on_model(self, state: &mut State) -> Answer {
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

    pub fn on_engine(self, txn: &mut Transaction) -> Result<Answer> {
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

pub fn state_of(db: &Database) -> State {
    let snapshot = db.snapshot();
    let rows = rows_in(&snapshot.table("rows").unwrap(), Scan::all()).unwrap();
    let entries = entries_in(&snapshot.tree("t").unwrap(), 0, 255).unwrap();
    rows.into_iter().chain(entries).map(|row| (row[0], row)).collect()
}

pub fn create(db: &Database) {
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

/// Makes a change that the feed gave to a copy of the state.
pub fn follow(copy: &mut State, change: &Change) {
    match change {
        Change::Insert { row, .. } | Change::Update { row, .. } => {
            let was_there = copy.insert(row_of(row)[0], row_of(row)).is_some();
            assert_eq!(was_there, matches!(change, Change::Update { .. }));
        }
        Change::Delete { key, .. } => {
            assert!(matches!(key[..], [Value::Integer(id)] if copy.remove(&id).is_some()))
        }
        Change::Put { key, value, .. } => {
            copy.insert(
                key[0].into(),
                [key[0].into(), 0, 0, i64::from_be_bytes(*value.first_chunk().unwrap())],
            );
        }
        Change::DeleteRange { start, end: Some(end), .. } => {
            copy.retain(|key, _| !(start[0]..end[0]).contains(&(*key as u8)))
        }
        other => assert!(matches!(other, Change::Create { .. }), "{other:?}"),
    }
}
