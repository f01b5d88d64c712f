//! fjall, with a keyspace for each tree.

use std::path::Path;

use fjall::config::FilterPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use serde_json::{Value, json};

use crate::Outcome;
use crate::insert::{Bytes, Changes, Store, Visit};

pub struct Fjall {
    db: Database,
    memory_bytes: usize,
}

impl Store for Fjall {
    type Tree = Keyspace;

    fn open(dir: &Path, memory_bytes: usize) -> Outcome<Self> {
        Ok(Self {
            db: Database::builder(dir).cache_size(memory_bytes as u64 / 2).open()?,
            memory_bytes,
        })
    }

    fn settings(&self) -> Value {
        json!({
            "engine": "fjall",
            "version": crate::locked_version("fjall"),
            "page_cache": true,
            "cache_size": self.memory_bytes / 2,
            "max_memtable_size": self.memory_bytes / 8,
        })
    }

    fn tree(&self, name: &str, is_table: bool) -> Outcome<Keyspace> {
        let options = KeyspaceCreateOptions::default()
            .max_memtable_size(self.memory_bytes as u64 / 8)
            .expect_point_read_hits(true);
        let options =
            if is_table { options } else { options.filter_policy(FilterPolicy::disabled()) };
        Ok(self.db.keyspace(name, || options)?)
    }

    fn write(&self, trees: &[Keyspace], changes: &Changes, durable: bool) -> Outcome {
        let mode = if durable { PersistMode::SyncData } else { PersistMode::Buffer };
        let mut batch = self.db.batch().durability(Some(mode));
        for ((tree, puts), deletes) in trees.iter().zip(&changes.puts).zip(&changes.deletes) {
            puts.iter().for_each(|(key, value)| batch.insert(tree, &key[..], &value[..]));
            deletes.iter().for_each(|key| batch.remove(tree, &key[..]));
        }
        Ok(batch.commit()?)
    }

    fn load(&self, tree: &Keyspace, mut keys: impl Iterator<Item = Outcome<Bytes>>) -> Outcome {
        let mut ingestion = tree.start_ingestion()?;
        keys.try_for_each(|key| -> Outcome { Ok(ingestion.write(&key?[..], &[][..])?) })?;
        Ok(ingestion.finish()?)
    }

    fn scan(&self, tree: &Keyspace, from: &[u8], limit: usize, visit: Visit<'_>) -> Outcome {
        for entry in tree.range(from..).take(limit) {
            let (key, value) = entry.into_inner()?;
            visit(&key, &value);
        }
        Ok(())
    }

    fn last(&self, tree: &Keyspace, visit: Visit<'_>) -> Outcome {
        if let Some(entry) = tree.last_key_value() {
            let (key, value) = entry.into_inner()?;
            visit(&key, &value);
        }
        Ok(())
    }

    fn get_many(&self, tree: &Keyspace, keys: &[Bytes], visit: Visit<'_>) -> Outcome {
        for key in keys {
            tree.get(key)?.into_iter().for_each(|value| visit(key, &value));
        }
        Ok(())
    }

    fn sync(&self) -> Outcome {
        Ok(self.db.persist(PersistMode::SyncData)?)
    }

    fn settle(&self) -> Outcome {
        for name in self.db.list_keyspace_names() {
            self.db.keyspace(&name, KeyspaceCreateOptions::default)?.rotate_memtable_and_wait()?;
        }
        while self.db.active_compactions() > 0 {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        Ok(())
    }
}
