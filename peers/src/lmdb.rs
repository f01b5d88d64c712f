//! LMDB, through heed. It has no cache of its own, so the memory setting does not bind it.

use std::ops::Bound;
use std::path::Path;

use heed::types::Bytes as Raw;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, PutFlags, RwTxn};
use serde_json::{Value, json};

use crate::Outcome;
use crate::insert::{Bytes, Changes, Store, TABLE, Visit};

const KEYS_PER_LOAD_COMMIT: usize = 250_000;

pub struct Lmdb {
    pub env: Env,
}

impl Lmdb {
    #[expect(unsafe_code)]
    pub fn commit(&self, txn: RwTxn<'_>, durable: bool) -> heed::Result<()> {
        let mode = if durable { heed::FlagSetMode::Disable } else { heed::FlagSetMode::Enable };
        // SAFETY: only one thread may set flags at a time, and this one holds the write lock.
        unsafe { self.env.set_flags(EnvFlags::NO_SYNC, mode)? };
        txn.commit()
    }
}

impl Store for Lmdb {
    type Tree = Database<'static, Raw, Raw>;

    #[expect(unsafe_code)]
    fn open(dir: &Path, _: usize) -> Outcome<Self> {
        let mut options = EnvOpenOptions::new();
        options.map_size(1 << 40).max_dbs(1024).max_readers(2048);
        // SAFETY: the folder is fresh and this process's own, so nothing else changes the mapped
        // file. Without syncs a power cut may damage it, and nothing reads it after one.
        Ok(Self { env: unsafe { options.flags(EnvFlags::NO_SYNC).open(dir)? } })
    }

    fn settings(&self) -> Value {
        json!({ "engine": "lmdb", "version": heed::lmdb_version().string, "page_cache": true, "caveat": "its written commits use MDB_NOSYNC, under which a power cut may damage it" })
    }

    fn tree(&self, name: &str, _: bool) -> Outcome<Self::Tree> {
        let created = self.env.create_databases_and_commit(self.env.write_txn()?, |opener, txn| {
            opener.create_database::<Raw, Raw>(txn, Some(name)).map(CommitOrAbort::<_, ()>::Commit)
        });
        Ok(created?.unwrap_commit())
    }

    fn write(&self, trees: &[Self::Tree], changes: &Changes, durable: bool) -> Outcome {
        let mut txn = self.env.write_txn()?;
        for (number, tree) in trees.iter().enumerate() {
            let flags = if number == TABLE { PutFlags::APPEND } else { PutFlags::empty() };
            for (key, value) in &changes.puts[number] {
                tree.put_with_flags(&mut txn, flags, key, value)?;
            }
            changes.deletes[number]
                .iter()
                .try_for_each(|key| tree.delete(&mut txn, key).map(drop))?;
        }
        Ok(self.commit(txn, durable)?)
    }

    fn load(&self, tree: &Self::Tree, keys: impl Iterator<Item = Outcome<Bytes>>) -> Outcome {
        let mut keys = keys.peekable();
        while keys.peek().is_some() {
            let mut txn = self.env.write_txn()?;
            for key in keys.by_ref().take(KEYS_PER_LOAD_COMMIT) {
                tree.put_with_flags(&mut txn, PutFlags::APPEND, &key?, &[])?;
            }
            txn.commit()?;
        }
        self.sync()
    }

    fn scan(&self, tree: &Self::Tree, from: &[u8], limit: usize, visit: Visit<'_>) -> Outcome {
        let txn = self.env.read_txn()?;
        // LMDB refuses an empty key, even as a bound.
        let start = if from.is_empty() { Bound::Unbounded } else { Bound::Included(from) };
        for entry in tree.range(&txn, &(start, Bound::Unbounded))?.take(limit) {
            let (key, value) = entry?;
            visit(key, value);
        }
        Ok(())
    }

    fn last(&self, tree: &Self::Tree, visit: Visit<'_>) -> Outcome {
        let txn = self.env.read_txn()?;
        tree.last(&txn)?.into_iter().for_each(|(key, value)| visit(key, value));
        Ok(())
    }

    fn get_many(&self, tree: &Self::Tree, keys: &[Bytes], visit: Visit<'_>) -> Outcome {
        let txn = self.env.read_txn()?;
        for key in keys {
            tree.get(&txn, key)?.into_iter().for_each(|value| visit(key, value));
        }
        Ok(())
    }

    fn sync(&self) -> Outcome {
        Ok(self.env.force_sync()?)
    }
}
