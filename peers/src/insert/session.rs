//! The benchmark's statements.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use fewsync::Durability;
use fewsync_bench::Result;
use fewsync_bench::insert::{Connection, Found, IndexEntry, Purchase, SecondaryIndex};

use super::encoding::{found, index_entry, index_key, row_key, row_value, wide};
use super::sort::{SortKey, sorted};
use super::{Bytes, Changes, KvEngine, Store, TABLE, TREES};
use crate::{Outcome, attempt};

const KEYS_PER_HAND_OVER: usize = 8192;

/// What a client's connections share.
#[derive(Default)]
pub(super) struct Table {
    last_id: AtomicI64,
    is_indexed: AtomicBool,
}

pub(super) struct Session<'a, S: Store> {
    engine: &'a KvEngine<S>,
    table: Arc<Table>,
    trees: Vec<S::Tree>,
    durable: bool,
    changes: Changes,
}

fn tree_of(index: SecondaryIndex) -> usize {
    1 + index as usize
}

impl<'a, S: Store> Session<'a, S> {
    pub(super) fn new(engine: &'a KvEngine<S>, client: usize) -> Outcome<Self> {
        let tree = |number| engine.store.tree(&format!("pi{client}_{number}"), number == TABLE);
        let mut tables = engine.tables.lock().map_err(|_| "a client panicked")?;
        Ok(Self {
            engine,
            table: Arc::clone(tables.entry(client).or_default()),
            trees: (0..TREES).map(tree).collect::<Outcome<_>>()?,
            durable: engine.durability == Durability::Durable,
            changes: Changes::default(),
        })
    }

    fn indexes(&self) -> &'static [SecondaryIndex] {
        if self.table.is_indexed.load(SeqCst) { &SecondaryIndex::ALL } else { &[] }
    }

    fn commit(&mut self) -> Result<()> {
        let written = self.engine.store.write(&self.trees, &self.changes, self.durable);
        self.engine.ticker.note_commit(self.durable);
        self.changes.puts.iter_mut().for_each(Vec::clear);
        self.changes.deletes.iter_mut().for_each(Vec::clear);
        attempt(|| written)
    }

    fn scan_index(
        &self,
        index: SecondaryIndex,
        from: &[u8],
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let visit = &mut |key: &[u8], _: &[u8]| visit(index_entry(index, key));
        attempt(|| self.engine.store.scan(&self.trees[tree_of(index)], from, limit, visit))
    }

    /// One pass over the table feeds a thread for each index. The sorts get half of the memory.
    fn build_indexes(&self) -> Outcome {
        let (engine, trees) = (self.engine, &self.trees);
        std::thread::scope(|scope| {
            let (mut feeds, mut builders) = (Vec::new(), Vec::new());
            for index in SecondaryIndex::ALL {
                let (feed, keys) = mpsc::sync_channel::<Vec<SortKey>>(16);
                feeds.push((index, feed, Vec::new()));
                builders.push(scope.spawn(move || {
                    let len = index_key(index, &[0; 8], &[0; 24]).len();
                    let keys =
                        sorted(keys.into_iter().flatten(), &engine.dir, engine.memory_bytes / 6)?;
                    engine.store.load(&trees[tree_of(index)], keys.map(|key| Ok(key?.bytes(len))))
                }));
            }
            // A builder that no longer listens has failed, and says why when it is joined.
            engine.store.scan(&trees[TABLE], &[], usize::MAX, &mut |key, value| {
                for (index, feed, keys) in &mut feeds {
                    keys.push(SortKey::new(&index_key(*index, key, value)));
                    if keys.len() == KEYS_PER_HAND_OVER {
                        let _ = feed
                            .send(std::mem::replace(keys, Vec::with_capacity(KEYS_PER_HAND_OVER)));
                    }
                }
            })?;
            feeds.into_iter().for_each(|(_, feed, keys)| _ = feed.send(keys));
            builders
                .into_iter()
                .try_for_each(|builder| builder.join().map_err(|_| "a sort panicked")?)
        })
    }
}

impl<S: Store> Connection for Session<'_, S> {
    /// Connecting made the trees.
    fn create_table(&mut self) -> Result<()> {
        Ok(())
    }

    fn create_indexes(&mut self) -> Result<()> {
        attempt(|| self.build_indexes())?;
        self.table.is_indexed.store(true, SeqCst);
        Ok(())
    }

    fn make_commits_durable(&mut self) -> Result<()> {
        self.durable = true;
        Ok(())
    }

    fn insert(&mut self, rows: &[Purchase]) -> Result<()> {
        let (first, indexes) =
            (self.table.last_id.fetch_add(rows.len() as i64, SeqCst) + 1, self.indexes());
        for (id, row) in (first..).zip(rows) {
            let (key, value) = (row_key(id), row_value(row));
            self.changes.puts[TABLE].push((key, value));
            for &index in indexes {
                self.changes.puts[tree_of(index)]
                    .push((index_key(index, &key, &value), Bytes::EMPTY));
            }
        }
        self.commit()
    }

    fn delete_oldest(&mut self, from: i64, count: usize) -> Result<usize> {
        let (indexes, deletes) = (self.indexes(), &mut self.changes.deletes);
        attempt(|| {
            self.engine.store.scan(&self.trees[TABLE], &row_key(from), count, &mut |key, value| {
                deletes[TABLE].push(Bytes::EMPTY.and(key));
                for &index in indexes {
                    deletes[tree_of(index)].push(index_key(index, key, value));
                }
            })
        })?;
        let deleted = deletes[TABLE].len();
        self.commit().map(|()| deleted)
    }

    fn first_key(&mut self) -> Result<Option<i64>> {
        let mut first = None;
        let visit = &mut |key: &[u8], _: &[u8]| first = Some(wide(key, 0));
        attempt(|| self.engine.store.scan(&self.trees[TABLE], &[], 1, visit))?;
        Ok(first)
    }

    fn last_key(&mut self) -> Result<Option<i64>> {
        let mut last = None;
        attempt(|| {
            self.engine.store.last(&self.trees[TABLE], &mut |key, _| last = Some(wide(key, 0)))
        })?;
        Ok(last)
    }

    fn range_query(
        &mut self,
        index: SecondaryIndex,
        constant: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let least = (constant + i32::from(index.is_strict())).max(0);
        self.scan_index(index, &least.to_be_bytes(), limit, visit)
    }

    fn cold_query(
        &mut self,
        product: i32,
        customer: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let from = [product, customer].map(i32::to_be_bytes);
        self.scan_index(SecondaryIndex::MarketSegment, from.as_flattened(), limit, visit)
    }

    fn point_query(&mut self, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        let mut keys: Vec<_> = keys.iter().map(|key| row_key(*key)).collect();
        keys.sort_unstable_by(|one, other| one[..].cmp(other));
        let visit = &mut |key: &[u8], value: &[u8]| visit(found(key, value));
        attempt(|| self.engine.store.get_many(&self.trees[TABLE], &keys, visit))
    }

    fn read_table(&mut self, visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        let visit = &mut |key: &[u8], value: &[u8]| visit(found(key, value));
        attempt(|| self.engine.store.scan(&self.trees[TABLE], &[], usize::MAX, visit))
    }
}
