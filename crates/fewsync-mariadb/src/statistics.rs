//! Estimates for the optimizer. None is stored: a table is sampled at its first use, and again
//! once a tenth of its rows have changed. Commits keep the row count up to date in between.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use std::time::{Duration, Instant};

use fewsync::{Database, Tree};
use fewsync_disk::sync::Mutex;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::key::{self, Spans};
use crate::schema::{Index, KeyNumber, Schema};
use crate::sortable::prefix_end;
use crate::table::{IndexId, OpenTable};

/// An index is read at this many places, for this many entries. A smaller one is read whole.
const WINDOWS: u64 = 16;
const WINDOW_ENTRIES: usize = 64;
const SMALL_INDEX_ENTRIES: usize = 2 * WINDOWS as usize * WINDOW_ENTRIES;

/// The engine's estimates may be off by some dozens. That matters in a table up to this size, so
/// there a range up to this size is counted.
const SMALL_TABLE_ROWS: u64 = 10_000;
const COUNTED_ENTRIES: usize = 200;

/// A small table that is busy would otherwise be sampled all the time. One that has doubled does not wait.
const LEAST_PAUSE: Duration = Duration::from_secs(10);

/// How many bytes after their common prefix the search for a window tells keys apart by.
const SEARCH_BYTES: usize = 16;

pub(crate) struct Sample {
    /// It differs from that of the table's earlier samples.
    pub(crate) number: u64,
    taken_at: Instant,
    rows: u64,
    pub(crate) mean_row_bytes: u64,
    /// What each index takes, packed but not compressed.
    pub(crate) mean_entry_bytes: BTreeMap<IndexId, u64>,
    /// For each index and each number of its leading parts, how many rows share their values.
    pub(crate) rows_per_key: BTreeMap<IndexId, Vec<f64>>,
}

#[derive(Default)]
pub(crate) struct Statistics {
    rows: AtomicI64,
    /// Since the sample.
    changes: AtomicU64,
    samples: AtomicU64,
    sample: Mutex<Option<Arc<Sample>>>,
}

impl Statistics {
    pub(crate) fn count(&self, added_rows: i64, changes: u64) {
        self.rows.fetch_add(added_rows, Relaxed);
        self.changes.fetch_add(changes, Relaxed);
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows.load(Relaxed).max(0).unsigned_abs()
    }

    /// Has the next use take a new sample.
    pub(crate) fn forget(&self) {
        *self.sample.lock() = None;
    }

    fn is_due(&self, known: &Sample, changes: u64) -> bool {
        let rows = self.rows();
        changes > rows / 10 && (rows > 2 * known.rows || known.taken_at.elapsed() > LEAST_PAUSE)
    }

    pub(crate) fn sample(&self, catalog: &Catalog, table: &OpenTable) -> Result<Arc<Sample>> {
        let known = self.sample.lock().clone();
        // Whoever resets the count takes the sample, and the others go on with the old one.
        if let Some(known) = &known
            && !(self.is_due(known, self.changes.load(Relaxed))
                && self.is_due(known, self.changes.swap(0, Relaxed)))
        {
            return Ok(Arc::clone(known));
        }
        self.changes.store(0, Relaxed);
        let sample = Arc::new(self.take_sample(catalog, table, known.is_some())?);
        *self.sample.lock() = Some(Arc::clone(&sample));
        Ok(sample)
    }

    fn take_sample(&self, catalog: &Catalog, table: &OpenTable, has_count: bool) -> Result<Sample> {
        let snapshot = catalog.db.snapshot();
        let mut sample = Sample {
            number: self.samples.fetch_add(1, Relaxed) + 1,
            taken_at: Instant::now(),
            rows: 0,
            mean_row_bytes: 0,
            mean_entry_bytes: BTreeMap::new(),
            rows_per_key: BTreeMap::new(),
        };
        for key in table.schema.keys() {
            let (id, tree) = (table.tree(key).id, snapshot.tree(&table.tree(key).name)?);
            let mut sampler = Sampler::new(&table.schema, key, &tree);
            let estimate = tree.estimate_count::<&[u8]>(..)?;
            // One bad block must not keep statements from the rest of the table.
            let is_whole = sampler.read_index(estimate).unwrap_or_else(|error| {
                catalog.log_error("the optimizer's estimates for a table are incomplete", &error);
                false
            });
            let mean_bytes = sampler.bytes / sampler.entries.max(1);
            sample.mean_entry_bytes.insert(id, mean_bytes);
            sample.rows_per_key.insert(id, sampler.rows_per_key());
            if key == table.schema.primary {
                sample.mean_row_bytes = mean_bytes;
                let rows = match (is_whole, has_count) {
                    (true, _) => sampler.entries,
                    // Overwrites raise the estimate, and partial rollbacks mislead the count.
                    (false, true) => self.rows().clamp(estimate / 4, estimate + estimate / 4),
                    (false, false) => estimate,
                };
                self.rows.store(rows.cast_signed(), Relaxed);
                sample.rows = rows;
            }
        }
        Ok(sample)
    }
}

/// About how many entries lie from `start` up to `end`.
pub(crate) fn entries_between(
    db: &Database,
    table: &OpenTable,
    key: KeyNumber,
    start: &[u8],
    end: Option<&[u8]>,
) -> Result<u64> {
    let tree = db.snapshot().tree(&table.tree(key).name)?;
    let range = (Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded));
    let (rows, mut counted) = (table.stored.statistics.rows(), 0);
    if rows <= SMALL_TABLE_ROWS {
        let mut entries = tree.range::<&[u8]>(range).keys_only();
        while counted < COUNTED_ENTRIES {
            if entries.next_ref()?.is_none() {
                return Ok(counted as u64);
            }
            counted += 1;
        }
    }
    Ok(tree.estimate_count::<&[u8]>(range)?.min(rows).max(counted as u64))
}

struct Sampler<'a> {
    schema: &'a Schema,
    index: &'a Index,
    tree: &'a Tree,
    entries: u64,
    bytes: u64,
    /// For each number of leading parts, how many distinct values the entries that were read stand for.
    distinct: Vec<f64>,
}

impl<'a> Sampler<'a> {
    fn new(schema: &'a Schema, key: KeyNumber, tree: &'a Tree) -> Self {
        let index = schema.index(key);
        Self { schema, index, tree, entries: 0, bytes: 0, distinct: vec![0.0; index.parts.len()] }
    }

    fn rows_per_key(&self) -> Vec<f64> {
        let per_key =
            |distinct: &f64| if *distinct > 0.0 { self.entries as f64 / distinct } else { 1.0 };
        self.distinct.iter().map(per_key).collect()
    }

    /// Says whether it has read every entry.
    fn read_index(&mut self, estimate: u64) -> Result<bool> {
        if estimate < SMALL_INDEX_ENTRIES as u64 && !self.read(&[], SMALL_INDEX_ENTRIES)? {
            return Ok(true);
        }
        self.read_windows(estimate).map(|()| false)
    }

    fn read_windows(&mut self, estimate: u64) -> Result<()> {
        let mut ends = self.tree.iter().keys_only();
        let (Some(first), Some(last)) = (ends.next().transpose()?, ends.next_back().transpose()?)
        else {
            return self.read(&[], WINDOW_ENTRIES).map(drop);
        };
        for window in 0..WINDOWS {
            let start = self.key_at(estimate * window / WINDOWS, first.key(), last.key())?;
            self.read(&start, WINDOW_ENTRIES)?;
        }
        Ok(())
    }

    /// A key with about `rank` entries before it, found by bisection and without a read.
    fn key_at(&self, mut rank: u64, first: &[u8], last: &[u8]) -> Result<Vec<u8>> {
        let shared = first.iter().zip(last).take_while(|(one, other)| one == other).count();
        let key_of = |number: u128| [&first[..shared], &number.to_be_bytes()].concat();
        let mut number = 0;
        for bit in (0..8 * SEARCH_BYTES).rev() {
            if rank < WINDOW_ENTRIES as u64 {
                break;
            }
            let passed = self.tree.estimate_count(key_of(number)..key_of(number | 1 << bit))?;
            if passed <= rank {
                (number, rank) = (number | 1 << bit, rank - passed);
            }
        }
        Ok(key_of(number))
    }

    /// Reads up to `most` entries from `start` on, and says whether it stopped for that limit.
    fn read(&mut self, start: &[u8], most: usize) -> Result<bool> {
        let mut cursor = self.tree.range(start..);
        let (mut last_key, mut last_spans) = (Vec::new(), Spans::new());
        let (mut groups, mut count) = (vec![0u32; self.distinct.len()], 0);
        while count < most
            && let Some((key, value)) = cursor.next_ref()?
        {
            last_spans = key::split(self.schema, self.index, key)?;
            for (span, groups) in last_spans.iter().zip(&mut groups) {
                *groups += u32::from(!last_key.starts_with(&key[..span.range.end]));
            }
            key.clone_into(&mut last_key);
            count += 1;
            self.bytes += (key.len() + value.len()) as u64;
        }
        self.entries += count as u64;
        let is_cut = count == most;
        for ((span, groups), distinct) in last_spans.iter().zip(groups).zip(&mut self.distinct) {
            *distinct += match (is_cut, groups) {
                (false, _) => groups.into(),
                // The window shows too little of such large groups, so one of them is measured.
                (true, 1 | 2) => {
                    let (prefix, tree) = (&last_key[..span.range.end], self.tree);
                    let end = prefix_end(prefix).map_or(Bound::Unbounded, Bound::Excluded);
                    let size = tree.estimate_count((Bound::Included(prefix.to_vec()), end))?;
                    count as f64 / size.max(count as u64 / 2) as f64
                }
                // The first group began before the window.
                (true, _) => f64::from(groups - 1) * count as f64 / (count - 1) as f64,
            };
        }
        Ok(is_cut)
    }
}
