//! Verifies a whole database.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use fewsync_log::Log;

use crate::catalog::row_patch::MIN_KEPT_BYTES;
use crate::catalog::{IndexKeys, TableDef, UniqueCheck};
use crate::ids::TreeId;
use crate::lsm::leaves::Leaves;
use crate::lsm::run::{Filtered, Probe, Reading, Run, RunCursor, is_exact};
use crate::range::{Direction, KeyRange, is_before};
use crate::version::{BatchCursor, PinnedVersion};
use crate::{Database, ErrorKind, Result};

/// What [`Database::check`](crate::Database::check) verified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckReport {
    /// Trees of byte keys and values.
    pub trees: u64,
    /// Tables.
    pub tables: u64,
    /// Indexes.
    pub indexes: u64,
    /// Rows in all tables.
    pub rows: u64,
    /// Bytes of the data file.
    pub bytes: u64,
}

impl Database {
    /// Reads everything from the device, and verifies every checksum, the order of the keys, every
    /// row, and each index against its table.
    ///
    /// # Errors
    /// The first damage that it finds is the error.
    pub fn check(&self) -> Result<CheckReport> {
        let engine = self.engine()?;
        engine.maintenance.verify_directory()?;
        check_log(engine.log())?;
        check(&engine.newest())
    }
}

/// Verifies the log that is kept for the change feed. Opening has verified only what it replayed.
fn check_log(log: &Log) -> Result<()> {
    use fewsync_log::ErrorKind::{Closed, Dropped};
    let stats = log.stats();
    let read = || -> fewsync_log::Result<()> {
        let mut reader = log.read_from(stats.start)?;
        while reader.position() < stats.durable && reader.next_record()?.is_some() {}
        Ok(())
    };
    match read() {
        // A checkpoint has let go of it meanwhile.
        Err(error) if matches!(error.kind(), Dropped | Closed) => Ok(()),
        read => Ok(read?),
    }
}

fn check(pin: &Arc<PinnedVersion>) -> Result<CheckReport> {
    let mut report =
        CheckReport { trees: pin.catalog.trees().count() as u64, ..CheckReport::default() };
    let version = pin.version()?;
    let base = version.base.get();
    // What was dropped stays in the leaves until a checkpoint.
    let dropped = |tree| version.changes(&base, tree).next().map(|_| "what was dropped".into());
    for (tree, leaves) in &base.directory {
        let name = pin.catalog.describe(*tree).or_else(|| dropped(*tree));
        let name = name.ok_or_else(|| damage(pin, &format!("tree {} is in no schema", tree.0)))?;
        let checked = check_leaves(leaves, &pin.resources.style(&pin.catalog, *tree).filtered);
        checked.map_err(|error| in_tree(error.within(name), pin, *tree))?;
        report.bytes += leaves.disk_bytes();
    }
    drop((version, base));
    for table in pin.catalog.tables() {
        report.rows += check_table(pin, table).map_err(|error| error.in_table(&table.name))?;
        report.tables += 1;
        report.indexes += table.indexes.len() as u64;
    }
    Ok(report)
}

/// Names the table and the index that `tree` belongs to, if it is part of one.
fn in_tree(error: crate::Error, pin: &PinnedVersion, tree: TreeId) -> crate::Error {
    match (pin.catalog.index_by_id(tree), pin.catalog.table_by_id(tree.owner())) {
        (Some((table, index)), _) => error.in_table(&table.name).in_index(&index.name),
        (None, Ok(table)) => error.in_table(&table.name),
        (None, Err(_)) => error,
    }
}

fn damage(pin: &PinnedVersion, cause: &str) -> crate::Error {
    let (kind, path) = (fewsync_disk::ErrorKind::Damaged, pin.resources.store.file.path());
    fewsync_disk::Error::new(kind, path, format!("damaged: {cause}")).into()
}

fn check_leaves(leaves: &Leaves, filtered: &Filtered) -> Result<()> {
    for (number, leaf) in leaves.iter().enumerate() {
        for run in &leaf.runs {
            let (first, last) = check_run(run, filtered)?;
            if *first < *leaves.start_of(number) || !is_before(&last, leaves.end_of(number)) {
                return Err(run.damage(0, "a run lies outside its leaf"));
            }
        }
    }
    Ok(())
}

/// Gives its first and last key.
fn check_run(run: &Run, filtered: &Filtered) -> Result<(Vec<u8>, Vec<u8>)> {
    run.verify_index_and_filter()?;
    let mut cursor = RunCursor::new(run, Reading::Bulk);
    let (mut entries, mut tombstones) = (0, 0);
    let (mut first, mut last, mut value) = (Vec::new(), Vec::new(), Vec::new());
    let mut found = cursor.seek(Some(&[]), Direction::Forward)?;
    while found {
        let key = cursor.key().bytes;
        if entries == 0 {
            key.clone_into(&mut first);
        }
        if (entries > 0 && *key <= *last) || !cursor.agrees_with_index() {
            return Err(cursor.damage("a key is out of order"));
        }
        if !run.passes_filter(filtered.probe(key).unwrap_or(Probe::for_key(key)))? {
            return Err(cursor.damage("a key is missing from its run's filter"));
        }
        key.clone_into(&mut last);
        value.clear();
        cursor.content().append_to(&mut value)?;
        entries += 1;
        tombstones += u64::from(cursor.content().is_tombstone());
        found = cursor.step(Direction::Forward)?;
    }
    let bounds = |key: &[u8], bound: &[u8]| key == bound || (!is_exact(bound) && run.may_hold(key));
    if (entries, tombstones) != (run.entries, run.tombstones)
        || !(bounds(&first, &run.first) && bounds(&last, &run.last))
    {
        return Err(run.damage(0, "a run differs from its entry in the directory"));
    }
    Ok((first, last))
}

/// The number of a set of keys, and a hash of them that ignores their order. Comparing these needs
/// no memory and no random reads.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Digest {
    count: u64,
    sum: u64,
}

impl Digest {
    fn add(&mut self, key: &[u8]) {
        let mut hasher = DefaultHasher::new();
        hasher.write(key);
        self.count += 1;
        self.sum = self.sum.wrapping_add(hasher.finish());
    }
}

/// Gives the number of rows.
fn check_table(pin: &Arc<PinnedVersion>, table: &TableDef) -> Result<u64> {
    let walk = |tree: TreeId| BatchCursor::new(Arc::clone(pin), tree, KeyRange::default(), None);
    let mut expected = vec![Digest::default(); table.indexes.len()];
    let (mut rows, mut keys) = (0, IndexKeys::default());
    walk(table.id).for_each(|key, value| {
        rows += 1;
        table.verify_row(key, value)?;
        keys.derive(table, key, Some(value))?;
        expected.iter_mut().zip(keys.iter()).for_each(|(digest, (_, key))| digest.add(key));
        Ok(())
    })?;
    // A patch without its row would be laid over the next row with that key.
    walk(table.id.patches()).keys_only(true).for_each(|key, _| {
        match pin.get(table.id, key)? {
            Some(value) if value.len() >= MIN_KEPT_BYTES => Ok(()),
            _ => Err(damage(pin, &format!("table {:?} has a patch with no row", table.name))),
        }
    })?;
    for (index, expected) in table.indexes.iter().zip(expected) {
        let (mut found, mut unique) = (Digest::default(), UniqueCheck::new(table, index));
        let walked = walk(index.id).for_each(|key, _| {
            found.add(key);
            unique.next(key)
        });
        walked.map_err(|error| match error.kind() {
            ErrorKind::Duplicate => damage(pin, &error.to_string()).in_index(&index.name),
            _ => error.in_index(&index.name),
        })?;
        if found != expected {
            let (index, table, entries) = (&index.name, &table.name, found.count);
            let cause = format!(
                "index {index:?} does not match table {table:?}: {entries} entries for {rows} rows"
            );
            return Err(damage(pin, &cause).in_index(index));
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use fewsync_disk::{SimDisk, Volume};

    use crate::commit::Op;
    use crate::{ColumnType, ErrorKind, Index, Options, Schema};

    #[test]
    fn an_index_entry_that_was_swapped_for_another_is_found() {
        let db = Options::new().volume(Volume::new(SimDisk::new(1))).open("/db").unwrap();
        let schema =
            Schema::new().column("n", ColumnType::Integer).index(Index::new("by_n", ["n"]));
        let mut txn = db.write().unwrap();
        txn.create_table("t", schema).unwrap().insert((7,)).unwrap();
        txn.commit().unwrap();
        assert_eq!(db.check().unwrap().rows, 1);

        let mut txn = db.session().unwrap();
        let index = txn.catalog().table("t").unwrap().indexes[0].id;
        txn.change(index, Op::EVERYTHING).unwrap();
        txn.change(index, Op::Put { key: &[0x20, 0x20], value: &[] }).unwrap();
        txn.commit().unwrap();

        let error = db.check().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains("index \"by_n\" does not match table \"t\""), "{error}");
    }
}
