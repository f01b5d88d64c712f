//! Commits trees that were written straight to the data file, such as new indexes.

use std::sync::Arc;

use super::checkpointer::Holding;
use super::record::Op;
use super::{Engine, Turn};
use crate::Result;
use crate::ids::TreeId;
use crate::leaves::{Directory, Leaf, Leaves};
use crate::read::{Base, BaseCell};

impl Engine {
    /// The turn, with an empty memtable: all of the budget is free, and the leaves are complete.
    pub(crate) fn begin_checkpointed(self: &Arc<Self>) -> Result<Turn> {
        let mut turn = self.begin()?;
        self.checkpoint_holding(&mut turn)?;
        Ok(turn)
    }
}

impl Turn {
    /// Adds `trees` and one catalog entry in a single root switch, without the log. The turn came
    /// from [`Engine::begin_checkpointed`] and has changed nothing.
    pub(crate) fn attach(
        mut self,
        trees: Vec<(TreeId, Vec<Arc<Leaf>>)>,
        key: &[u8],
        value: &[u8],
    ) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        let checkpointer = &mut *engine.checkpointer.lock();
        engine.state.lock().check()?;
        self.apply(TreeId::CATALOG, Op::Put { key, value })?;
        let mut directory = self.view.base.get().directory.clone();
        let layers =
            self.view.memtable[&TreeId::CATALOG].to_layers(engine.store(), self.view.seq)?;
        engine.flush_catalog(&mut directory, &layers, &self.view)?;
        trees.into_iter().for_each(|(tree, leaves)| Leaves::set(&mut directory, tree, leaves));
        engine.switch_root(checkpointer, directory.clone(), Holding::All(&self.view)).map_err(
            |error| {
                let is_final = engine.state.lock().refusal.is_some();
                if is_final { error.outcome_unknown() } else { error }
            },
        )?;

        self.rebase(directory);
        Ok(())
    }

    /// Makes `directory`, which a restore wrote, the whole of an empty database.
    pub(crate) fn adopt(mut self, directory: Directory) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        let _checkpointer = engine.checkpointer.lock();
        self.view.seq.advance();
        self.view.base = BaseCell::new(Base { directory: directory.clone(), ..Base::default() });
        self.view.catalog = self.pin().load_catalog()?;
        self.rebase(directory);
        Ok(())
    }

    fn rebase(&mut self, directory: Directory) {
        self.view.memtable = Arc::default();
        self.view.base = BaseCell::new(Base { directory, ..Base::default() });
        self.bytes = 0;
        self.keep_changes().for_each(drop);
        self.engine.state.lock().base = Arc::clone(&self.view.base);
        self.engine.publish(self.pin_committed());
    }
}
