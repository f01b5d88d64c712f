//! LMDB, through heed. It has no cache of its own, so no budget binds it.

use std::ops::Bound;
use std::path::Path;

use fewsync_bench::kv::{KvEngine, Reader, Visit, Writer};
use fewsync_bench::{EngineCounts, Result};
use heed::{RoTxn, RwTxn};
use serde_json::{Map, Value};

use super::Home;
use crate::attempt;
use crate::failed;
use crate::insert::Store;
use crate::lmdb::Lmdb;

type Tree = <Lmdb as Store>::Tree;

struct Mapped {
    db: Lmdb,
    tree: Tree,
    home: Home,
}

pub fn open(dir: &Path, memory_bytes: Option<usize>) -> Result<Box<dyn KvEngine>> {
    let db = attempt(|| Lmdb::open(dir, 0))?;
    let tree = attempt(|| db.tree("entries", true))?;
    Ok(Box::new(Mapped { db, tree, home: Home::new(dir, memory_bytes) }))
}

impl KvEngine for Mapped {
    fn settings(&self) -> Map<String, Value> {
        self.home.described(self.db.settings())
    }

    fn write(
        &self,
        is_durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        let mut writing = Writing(self.db.env.write_txn().map_err(failed)?, self.tree);
        work(&mut writing)?;
        self.db.commit(writing.0, is_durable).map_err(failed)
    }

    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()> {
        let txn = self.db.env.read_txn().map_err(failed)?;
        work(&mut View(&txn, self.tree))
    }

    fn counts(&self) -> EngineCounts {
        self.home.counts()
    }
}

struct Writing<'a>(RwTxn<'a>, Tree);

impl Writer for Writing<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.1.put(&mut self.0, key, value).map_err(failed)
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.1.delete(&mut self.0, key).map(drop).map_err(failed)
    }
}

struct View<'a>(&'a RoTxn<'a>, Tree);

impl Reader for View<'_> {
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()> {
        self.1.get(self.0, key).map_err(failed)?.map_or(Ok(()), |value| visit(key, value))
    }

    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        let range = (Bound::Included(from), Bound::Unbounded);
        for entry in self.1.range(self.0, &range).map_err(failed)?.take(limit) {
            let (key, value) = entry.map_err(failed)?;
            visit(key, value)?;
        }
        Ok(())
    }
}
