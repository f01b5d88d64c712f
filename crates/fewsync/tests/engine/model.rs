//! An in-memory model of two trees and a table, and random operations on it and on a database.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use fastrand::Rng;
use fewsync::limits::MAX_KEY_BYTES;
use fewsync::{ColumnType, ErrorKind, Index, Scan, Schema, Snapshot, Table, Transaction, Tree};

use crate::altered::Altered;

const TREES: [&str; 2] = ["left", "right"];

type Map = BTreeMap<Vec<u8>, Arc<[u8]>>;
/// The columns `id`, `group`, `tag` and `body`.
type Record = (i64, Option<i64>, Option<String>, Vec<u8>);

/// Why a history stopped.
#[derive(Debug)]
pub enum Stop {
    Failed(fewsync::Error),
    Wrong(String),
}

impl From<fewsync::Error> for Stop {
    fn from(error: fewsync::Error) -> Self {
        Self::Failed(error)
    }
}

pub fn expect<T: PartialEq>(what: &str, found: T, wanted: T) -> Result<(), Stop> {
    if found == wanted {
        Ok(())
    } else {
        Err(Stop::Wrong(format!("{what} differs from the model")))
    }
}

/// The key that the model gives a row without one: the next, or where keys `may_skip`, any later
/// one that the database has `assigned`.
pub fn next_key(last: i64, assigned: Option<i64>, may_skip: bool) -> i64 {
    assigned.filter(|key| may_skip && *key > last).unwrap_or(last + 1)
}

#[derive(Clone, Default)]
pub struct Model {
    /// Counts commits. Zero is the empty database.
    pub version: u64,
    /// A concurrent transaction does not give back the automatic keys of rows that it never commits.
    pub may_skip_keys: bool,
    trees: [Map; 2],
    rows: BTreeMap<i64, Arc<Record>>,
    last_id: i64,
    queue: (u32, u32),
    altered: Altered,
}

fn key(rng: &mut Rng) -> Vec<u8> {
    let number = rng.u16(..3000).to_be_bytes();
    match rng.u16(..1000) {
        0 => Vec::new(),
        1 => [&vec![7; [4094, MAX_KEY_BYTES - 2][rng.usize(..2)]][..], &number].concat(),
        2..100 => vec![[0, 255][rng.usize(..2)]; rng.usize(..20)],
        100..300 => [&b"a shared prefix of some length"[..rng.usize(14..18)], &number].concat(),
        _ => number.to_vec(),
    }
}

fn value(rng: &mut Rng) -> Vec<u8> {
    let len = match rng.u16(..1000) {
        0..3 => [32_767, 32_768, 32_769, 70_000][rng.usize(..4)],
        3..13 => rng.usize(4060..4100),
        13..60 => [0, 127, 128][rng.usize(..3)],
        _ => rng.usize(..200),
    };
    vec![rng.u8(..); len]
}

fn bounds(rng: &mut Rng) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let one = key(rng);
    let near = [&one[..one.len().saturating_sub(1)], &[rng.u8(..)]].concat();
    let mut keys = [one, if rng.bool() { near } else { key(rng) }];
    keys.sort();
    let [low, high] = keys.map(|key| match rng.u8(..16) {
        0 => Bound::Unbounded,
        1..8 => Bound::Excluded(key),
        _ => Bound::Included(key),
    });
    (low, high)
}

fn within<'a>(
    map: &'a Map,
    range: &'a (Bound<Vec<u8>>, Bound<Vec<u8>>),
) -> impl DoubleEndedIterator<Item = (&'a Vec<u8>, &'a Arc<[u8]>)> {
    use std::ops::RangeBounds;
    map.iter().filter(|(key, _)| range.contains(*key))
}

impl Model {
    /// The first thing that each transaction does.
    pub fn begin(&mut self, txn: &mut Transaction) -> Result<(), Stop> {
        if self.version == 0 {
            let schema = Schema::new()
                .column("id", ColumnType::Integer)
                .nullable("group", ColumnType::Integer)
                .nullable("tag", ColumnType::Text)
                .column("body", ColumnType::Bytes)
                .auto_key("id")
                .index(Index::new("by_group", ["group"]))
                .index(Index::unique("by_tag", ["tag"]));
            txn.create_table("rows", schema)?;
            TREES.iter().try_for_each(|name| txn.tree(name).map(drop))?;
        }
        self.version += 1;
        Ok(txn.tree("meta")?.put("version", self.version.to_le_bytes())?)
    }

    /// Commits some random changes.
    pub fn commit(&mut self, db: &fewsync::Database, changes: usize) {
        let (mut txn, mut rng) = (db.write().unwrap(), Rng::with_seed(self.version + 5));
        self.begin(&mut txn).unwrap();
        (0..changes).for_each(|_| self.change(&mut txn, &mut rng).unwrap());
        txn.commit().unwrap();
    }

    /// Reads and checks everything.
    #[track_caller]
    pub fn assert_is(&self, db: &fewsync::Database) {
        assert_eq!(Self::version_of(&db.snapshot()).unwrap(), self.version);
        self.compare(&db.snapshot()).unwrap();
        db.check().unwrap();
    }

    pub fn version_of(snapshot: &Snapshot) -> fewsync::Result<u64> {
        if snapshot.tree_names().is_empty() {
            return Ok(0);
        }
        let stored = snapshot.tree("meta")?.get("version")?;
        Ok(stored.and_then(|bytes| bytes.try_into().ok()).map_or(u64::MAX, u64::from_le_bytes))
    }

    pub fn change(&mut self, txn: &mut Transaction, rng: &mut Rng) -> Result<(), Stop> {
        let number = rng.usize(..2);
        let (mut tree, map) = (txn.tree(TREES[number])?, &mut self.trees[number]);
        match rng.u16(..1000) {
            0..400 => {
                let (key, value) = (key(rng), value(rng));
                tree.put(&key, &value)?;
                map.insert(key, value.into());
            }
            400..480 => {
                let key = key(rng);
                tree.delete(&key)?;
                map.remove(&key);
            }
            480..484 => {
                let range = bounds(rng);
                tree.delete_range(range.clone())?;
                map.retain(|key, _| !std::ops::RangeBounds::contains(&range, key));
            }
            484..500 => {
                // A stretch of tombstones, made while a cursor is open.
                let (range, count) = (bounds(rng), rng.usize(..60));
                for entry in tree.view().range(range).take(count) {
                    let entry = entry?;
                    tree.delete(entry.key())?;
                    expect(
                        "a cursor's entry",
                        map.remove(entry.key()).as_deref(),
                        Some(entry.value()),
                    )?;
                }
            }
            500..600 => {
                let (head, tail) = &mut self.queue;
                let slot = |number: u32| [&b"queue"[..], &number.to_be_bytes()].concat();
                let (mut tree, map) = (txn.tree(TREES[0])?, &mut self.trees[0]);
                tree.put(slot(*tail), [1; 300])?;
                map.insert(slot(*tail), [1; 300].into());
                *tail += 1;
                if rng.u8(..4) > 0 {
                    tree.delete(slot(*head))?;
                    map.remove(&slot(*head));
                    *head += 1;
                }
            }
            600..640 => compare_tree(&tree.view(), map, rng)?,
            640..650 => self.compare_table(&txn.table("rows")?.view(), rng)?,
            650..710 => self.altered.change(txn, self.may_skip_keys, rng)?,
            _ => self.change_table(txn, rng)?,
        }
        Ok(())
    }

    fn change_table(&mut self, txn: &mut Transaction, rng: &mut Rng) -> Result<(), Stop> {
        let mut table = txn.table("rows")?;
        let group = rng.i64(-5..5);
        let id = rng.bool().then(|| rng.i64(-3..self.last_id + 3));
        let method = rng.u8(..100);
        if method < 10 {
            let id = id.unwrap_or(self.last_id);
            return expect("a delete", table.delete(id)?, self.rows.remove(&id).is_some());
        }
        if method < 12 {
            let deleted = table.delete_rows(Scan::index("by_group").prefix(group).limit(15))?;
            let doomed = self.rows.extract_if(.., |_, row| row.1 == Some(group)).take(15);
            return expect("a count of deleted rows", deleted, doomed.count() as u64);
        }
        let tag = rng.bool().then(|| format!("tag\0{}", rng.u16(..500)));
        let row = (id, rng.bool().then_some(group), tag, value(rng));
        let id = id.unwrap_or(self.last_id + 1);
        let rival = self
            .rows
            .values()
            .find(|old| old.0 != id && old.2.is_some() && old.2 == row.2)
            .map(|old| old.0);
        let (written, allowed) = match method {
            12..60 => (table.insert(&row), rival.is_none() && !self.rows.contains_key(&id)),
            60..80 => (table.upsert(&row), rival.is_none()),
            _ => (table.replace(&row), true),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::Duplicate => {
                expect("a refusal", false, allowed)
            }
            written => {
                let written = written?;
                let id = row.0.unwrap_or(next_key(self.last_id, written, self.may_skip_keys));
                expect("an accepted row", (written, true), (Some(id), allowed))?;
                rival.map(|rival| self.rows.remove(&rival));
                self.rows.insert(id, Arc::new((id, row.1, row.2, row.3)));
                self.last_id = self.last_id.max(id);
                Ok(())
            }
        }
    }

    /// A few random reads.
    pub fn sample(&self, snapshot: &Snapshot, rng: &mut Rng) -> Result<(), Stop> {
        expect("the version", Self::version_of(snapshot)?, self.version)?;
        if self.version == 0 {
            return Ok(());
        }
        self.altered.compare(snapshot)?;
        let number = rng.usize(..2);
        compare_tree(&snapshot.tree(TREES[number])?, &self.trees[number], rng)?;
        self.compare_table(&snapshot.table("rows")?, rng)
    }

    /// Reads everything.
    pub fn compare(&self, snapshot: &Snapshot) -> Result<(), Stop> {
        if self.version == 0 {
            return expect("the list of tables", snapshot.table_names().len(), 0);
        }
        for (name, map) in TREES.iter().zip(&self.trees) {
            let entries = snapshot.tree(name)?.iter().collect::<Result<Vec<_>, _>>()?;
            let same = entries
                .iter()
                .map(|e| (e.key(), e.value()))
                .eq(map.iter().map(|(k, v)| (&k[..], &v[..])));
            expect(name, same, true)?;
        }
        self.altered.compare(snapshot)?;
        let rows = records(&snapshot.table("rows")?, Scan::all())?;
        expect("the table", rows.iter().eq(self.rows.values().map(|row| &**row)), true)
    }

    fn compare_table(&self, table: &Table, rng: &mut Rng) -> Result<(), Stop> {
        let (from, limit) = (rng.bool().then(|| rng.i64(-6..6)), rng.usize(..80));
        let mut wanted: Vec<Record> =
            self.rows.values().filter(|row| row.1 >= from).map(|row| (**row).clone()).collect();
        wanted.sort_by_key(|row| row.1);
        // Indexes that were built later are on the same column.
        let indexes = &table.schema().indexes;
        let index = &indexes[rng.usize(..indexes.len())];
        let mut scan = Scan::index(if index.unique { "by_group" } else { &index.name })
            .from(from)
            .limit(limit);
        if rng.bool() {
            scan = scan.reverse();
            wanted.reverse();
        }
        wanted.truncate(limit);
        let covered = table.scan(scan.clone().columns(&["id", "group"]))?.map(|row| row?.decode());
        let pairs: Vec<_> = wanted.iter().map(|row| (row.0, row.1)).collect();
        expect("a covering scan", covered.collect::<Result<Vec<_>, _>>()?, pairs)?;
        expect("an index scan", records(table, scan)?, wanted)
    }
}

fn records(table: &Table, scan: Scan<'_>) -> fewsync::Result<Vec<Record>> {
    table.scan(scan)?.map(|row| row?.decode()).collect()
}

fn compare_tree(tree: &Tree, map: &Map, rng: &mut Rng) -> Result<(), Stop> {
    let keys: Vec<_> = (0..rng.usize(..40)).map(|_| key(rng)).collect();
    let wanted: Vec<_> = keys.iter().map(|key| map.get(key).map(|value| value.to_vec())).collect();
    expect("a batched get", tree.get_many(&keys)?, wanted)?;

    for key in keys.iter().take(3) {
        let found = tree.get_ref(key)?;
        expect("a get", found.as_deref(), map.get(key).map(|value| &value[..]))?;
    }

    let queue = (Bound::Included(b"queue".to_vec()), Bound::Excluded(b"queuf".to_vec()));
    let (range, mut cursor) = match bounds(rng) {
        _ if rng.u8(..3) == 0 => (queue, tree.prefix("queue")),
        range => (range.clone(), tree.range(range)),
    };
    let mut wanted = within(map, &range);
    let backward_percent = [0, 50, 100][rng.usize(..3)];
    for _ in 0..rng.usize(..100) {
        let (found, wanted) = match rng.u8(..100) < backward_percent {
            true => (cursor.next_back(), wanted.next_back()),
            false => (cursor.next(), wanted.next()),
        };
        let found = found.transpose()?;
        expect(
            "a scan",
            found.as_ref().map(|e| (e.key(), e.value())),
            wanted.map(|(k, v)| (&k[..], &v[..])),
        )?;
    }

    let range = bounds(rng);
    cursor.seek(range.clone());
    let mut wanted = within(map, &range);
    for _ in 0..rng.usize(..20) {
        let (found, wanted) = match rng.u8(..100) < backward_percent {
            true => (cursor.next_back_ref()?, wanted.next_back()),
            false => (cursor.next_ref()?, wanted.next()),
        };
        expect("a scan after a seek", found, wanted.map(|(k, v)| (&k[..], &v[..])))?;
    }
    Ok(())
}
