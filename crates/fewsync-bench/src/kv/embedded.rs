//! The map as one fewsync tree, through the public interface.

use fewsync::{Cursor, Durability, Tree, TreeMut};
use serde_json::{Map, Value};

use super::{KvEngine, Reader, Visit, Writer, table};
use crate::insert::{self, Embedded};
use crate::{EngineCounts, Result};

const TREE: &str = "entries";

impl KvEngine for Embedded {
    fn settings(&self) -> Map<String, Value> {
        insert::Engine::settings(self)
    }

    fn write(
        &self,
        is_durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        let mut txn = self.kind.start(&self.db)?;
        txn.set_durability(if is_durable { Durability::Durable } else { Durability::Written });
        work(&mut txn.tree(TREE)?)?;
        Ok(txn.commit()?)
    }

    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()> {
        work(&mut View { tree: self.db.snapshot().tree(TREE)?, cursor: None })
    }

    fn create_table(&self) -> Result<Option<Box<dyn table::Users + '_>>> {
        Ok(Some(Box::new(table::EmbeddedUsers::create(self)?)))
    }

    fn counts(&self) -> EngineCounts {
        insert::Engine::counts(self)
    }
}

impl Writer for TreeMut<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(TreeMut::put(self, key, value)?)
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        Ok(self.delete(key)?)
    }
}

struct View {
    tree: Tree,
    cursor: Option<Cursor>,
}

impl Reader for View {
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()> {
        self.tree.get_ref(key)?.map_or(Ok(()), |value| visit(key, &value))
    }

    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        let cursor = self.cursor.get_or_insert_with(|| self.tree.iter());
        cursor.seek(from..);
        for _ in 0..limit {
            let Some((key, value)) = cursor.next_ref()? else { break };
            visit(key, value)?;
        }
        Ok(())
    }
}
