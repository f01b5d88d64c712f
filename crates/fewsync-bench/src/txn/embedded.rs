//! The workloads' store as one fewsync tree, through the public interface.

use fewsync::{Durability, Lock, TreeMut};
use serde_json::{Map, Value};

use super::{Txn, TxnEngine, Visit, Work, decode_key};
use crate::insert::{self, Embedded};
use crate::{EngineCounts, Result, TransactionKind};

const TREE: &str = "rows";

impl TxnEngine for Embedded {
    fn settings(&self) -> Map<String, Value> {
        insert::Engine::settings(self)
    }

    fn load(&self, rows: &[(u64, Vec<u8>)]) -> Result<()> {
        let mut txn = self.db.write()?;
        txn.set_durability(Durability::Buffered);
        let mut tree = txn.tree(TREE)?;
        for (key, value) in rows {
            tree.put(key.to_be_bytes(), value)?;
        }
        Ok(txn.commit()?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.checkpoint()?)
    }

    fn transact(&self, work: Work<'_>) -> Result<()> {
        self.kind.transact(&self.db, |txn| {
            txn.set_durability(Durability::Durable);
            work(&mut Rows { tree: txn.tree(TREE)?, kind: self.kind })
        })
    }

    fn overlaps_writes(&self) -> bool {
        self.kind == TransactionKind::Begin
    }

    fn scan(&self, visit: Visit<'_>) -> Result<()> {
        for entry in self.db.snapshot().tree(TREE)?.iter() {
            let entry = entry?;
            visit(decode_key(entry.key())?, entry.value())?;
        }
        Ok(())
    }

    fn counts(&self) -> EngineCounts {
        insert::Engine::counts(self)
    }
}

struct Rows<'a> {
    tree: TreeMut<'a>,
    kind: TransactionKind,
}

impl Txn for Rows<'_> {
    fn get(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        Ok(self.tree.get(key.to_be_bytes())?)
    }

    fn get_for_update(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        match self.kind {
            // It needs no lock, and so need not pay for a view.
            TransactionKind::Write => self.get(key),
            TransactionKind::Begin => {
                Ok(self.tree.locking(Lock::exclusive()).get(key.to_be_bytes())?)
            }
        }
    }

    fn put(&mut self, key: u64, value: &[u8]) -> Result<()> {
        Ok(self.tree.put(key.to_be_bytes(), value)?)
    }
}
