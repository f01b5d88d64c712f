//! redb. It has no level between durable and not, so a commit that is not durable does not survive
//! the process either, until the next timed sync.

use std::path::Path;

use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition};
use serde_json::{Value, json};

use crate::Outcome;
use crate::insert::{Bytes, Changes, Store, Visit};

pub struct Redb(Database);

fn definition(name: &str) -> TableDefinition<'_, &'static [u8], &'static [u8]> {
    TableDefinition::new(name)
}

impl Store for Redb {
    type Tree = String;

    fn open(dir: &Path, memory_bytes: usize) -> Outcome<Self> {
        Ok(Self(Database::builder().set_cache_size(memory_bytes).create(dir.join("data"))?))
    }

    fn settings(&self) -> Value {
        json!({ "engine": "redb", "version": crate::locked_version("redb"), "page_cache": true, "caveat": "its written commits do not survive the process until the next timed sync" })
    }

    fn tree(&self, name: &str, _: bool) -> Outcome<String> {
        let txn = self.0.begin_write()?;
        txn.open_table(definition(name))?;
        txn.commit()?;
        Ok(name.into())
    }

    fn write(&self, trees: &[String], changes: &Changes, durable: bool) -> Outcome {
        let mut txn = self.0.begin_write()?;
        txn.set_durability(if durable { Durability::Immediate } else { Durability::None })?;
        for ((tree, puts), deletes) in trees.iter().zip(&changes.puts).zip(&changes.deletes) {
            if puts.len() + deletes.len() > 0 {
                let mut table = txn.open_table(definition(tree))?;
                puts.iter()
                    .try_for_each(|(key, value)| table.insert(&key[..], &value[..]).map(drop))?;
                deletes.iter().try_for_each(|key| table.remove(&key[..]).map(drop))?;
            }
        }
        Ok(txn.commit()?)
    }

    fn load(&self, tree: &String, keys: impl Iterator<Item = Outcome<Bytes>>) -> Outcome {
        let txn = self.0.begin_write()?;
        let mut table = txn.open_table(definition(tree))?;
        let mut end = table.upper_bound_mut(std::ops::Bound::<&[u8]>::Unbounded)?;
        for key in keys {
            end.insert_before(&key?[..], &[][..])?;
        }
        end.close()?;
        drop(table);
        Ok(txn.commit()?)
    }

    fn scan(&self, tree: &String, from: &[u8], limit: usize, visit: Visit<'_>) -> Outcome {
        let table = self.0.begin_read()?.open_table(definition(tree))?;
        for entry in table.range(from..)?.take(limit) {
            let (key, value) = entry?;
            visit(key.value(), value.value());
        }
        Ok(())
    }

    fn last(&self, tree: &String, visit: Visit<'_>) -> Outcome {
        let table = self.0.begin_read()?.open_table(definition(tree))?;
        table.last()?.into_iter().for_each(|(key, value)| visit(key.value(), value.value()));
        Ok(())
    }

    fn get_many(&self, tree: &String, keys: &[Bytes], visit: Visit<'_>) -> Outcome {
        let table = self.0.begin_read()?.open_table(definition(tree))?;
        for key in keys {
            table.get(&key[..])?.into_iter().for_each(|value| visit(key, value.value()));
        }
        Ok(())
    }

    fn sync(&self) -> Outcome {
        Ok(self.0.begin_write()?.commit()?)
    }
}
