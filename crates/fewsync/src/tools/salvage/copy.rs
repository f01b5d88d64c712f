//! Fills the new database. Its tables have their old ids, and no indexes until the end.

use std::ops::Bound;
use std::sync::Arc;

use super::Loss;
use super::conversions::Conversions;
use super::leaf::{Hole, LeafRemains};
use super::patches::drop_stale_patches;
use crate::catalog::{Catalog, Definition, TableDef};
use crate::commit::{Op, RecordKind, StageId, Staged};
use crate::ids::TreeId;
use crate::lsm::leaves::Leaf;
use crate::range::{Direction, KeyRange};
use crate::txn::Session;
use crate::version::BatchCursor;
use crate::{Database, ErrorKind, Index, Result, Value};

pub(super) struct Copy<'a> {
    db: &'a Database,
    /// The damaged database's, as far as its log has been read.
    catalog: Arc<Catalog>,
    losses: &'a mut Vec<Loss>,
    /// Leaves with doubtful rows. They are read again at the end, when ids are free for their tables.
    doubtful: Vec<(TreeId, Arc<Leaf>)>,
    /// Leaves with rows that do not fit yet. A root from the middle of a checkpoint has older schemas.
    early: Vec<(TreeId, Arc<Leaf>)>,
    /// Operations that belong to no table that is known, or do not fit it.
    strays: u64,
    conversions: Conversions,
}

/// `definition` with no indexes.
fn bare(definition: &Definition, name: &str, id: TreeId) -> Result<Definition> {
    Ok(match definition {
        Definition::Tree(_, compression) => Definition::Tree(id, *compression),
        Definition::Table(table) => {
            let bare = TableDef::new(name, table.schema.clone(), id, [])?;
            Definition::Table(Arc::new(bare.with_dropped(&table.dropped())?))
        }
    })
}

fn fits(catalog: &Catalog, tree: TreeId, key: &[u8], value: &[u8]) -> bool {
    Op::Put { key, value }.check_sizes().is_ok()
        && match catalog.by_id(tree.owner()) {
            Some((_, Definition::Table(table))) if !tree.holds_patches() => {
                table.verify_row(key, value).is_ok()
            }
            found => found.is_some(),
        }
}

/// The keys of the catalog that hold large and prepared transactions. They are copied while the log
/// is read, since a commit may need them, and removed at the end.
fn transaction_keys() -> [KeyRange; 2] {
    [StageId::all_keys(), Catalog::prepared_keys()]
}

fn is_of_a_transaction(key: &[u8]) -> bool {
    transaction_keys().iter().any(|keys| keys.contains(key))
}

/// Says whether the entry fits.
fn put(txn: &mut Session, tree: TreeId, key: &[u8], value: &[u8]) -> Result<bool> {
    if !fits(txn.catalog(), tree, key, value) {
        return Ok(false);
    }
    txn.restore(tree, Op::Put { key, value }).map(|()| true)
}

impl<'a> Copy<'a> {
    pub(super) fn begin(
        db: &'a Database,
        catalog: Catalog,
        losses: &'a mut Vec<Loss>,
    ) -> Result<Self> {
        let mut txn = db.session()?;
        for (name, definition) in catalog.definitions() {
            txn.define(name, &bare(definition, name, definition.id())?, &[])?;
        }
        txn.commit()?;
        let mut conversions = Conversions::default();
        catalog.tables().for_each(|table| conversions.add(table));
        Ok(Self {
            db,
            conversions,
            catalog: Arc::new(catalog),
            losses,
            doubtful: Vec::new(),
            early: Vec::new(),
            strays: 0,
        })
    }

    pub(super) fn lose(&mut self, loss: Loss) {
        self.losses.push(loss);
    }

    pub(super) fn leaf(&mut self, tree: TreeId, leaf: &Arc<Leaf>) -> Result<()> {
        if self.conversions.has(tree) {
            let mut txn = self.db.session()?;
            self.conversions.copy_leaf(&mut txn, tree, &LeafRemains::of(leaf)?)?;
            return txn.commit();
        }
        // Indexes are built again, and what is in no schema yet comes from the log.
        if tree != TreeId::CATALOG && self.catalog.by_id(tree.owner()).is_none() {
            return Ok(());
        }
        let (remains, mut txn, mut all_fit) = (LeafRemains::of(leaf)?, self.db.session()?, true);
        for (key, value) in &remains.certain {
            match value {
                Some(value) if tree != TreeId::CATALOG => {
                    all_fit &= put(&mut txn, tree, key, value)?
                }
                Some(value)
                    if Catalog::is_counter(key)
                        || is_of_a_transaction(key)
                        || key == Catalog::SCHEMA_VERSION_KEY =>
                {
                    txn.restore(tree, Op::Put { key, value })?
                }
                _ => {}
            }
        }
        for hole in &remains.holes {
            self.losses.push(self.describe(tree, hole));
        }
        if !all_fit {
            self.early.push((tree, Arc::clone(leaf)));
        }
        if !remains.doubtful.is_empty() {
            self.doubtful.push((tree, Arc::clone(leaf)));
        }
        txn.commit()
    }

    fn describe(&self, tree: TreeId, Hole { keys, cause }: &Hole) -> Loss {
        let Some((name, definition)) = self.catalog.by_id(tree.owner()) else {
            return Loss::general(format!(
                "no row, but perhaps a prepared transaction, and automatic keys of deleted rows may be given out again: {cause}"
            ));
        };
        let show = |key: &[u8]| match definition {
            // A bound that was shortened may end within its first field.
            Definition::Table(table)
                if let values = table.describe_key(key)
                    && !values.is_empty() =>
            {
                values
            }
            _ => format!("\"{}\"", key[..key.len().min(60)].escape_ascii()),
        };
        let edge = |bound: &Bound<Vec<u8>>, [included, excluded]: [&str; 2]| match bound {
            Bound::Included(key) => format!("{included} {}", show(key)),
            Bound::Excluded(key) => format!("{excluded} {}", show(key)),
            Bound::Unbounded => String::new(),
        };
        let which = match keys {
            (Bound::Included(first), Bound::Included(last)) if first == last => show(first),
            (low, high) => format!(
                "what lay {} and {}",
                edge(low, ["from", "after"]),
                edge(high, ["up to", "before"])
            ),
        };
        let part = if tree.holds_patches() { "later updates to large rows, in " } else { "" };
        Loss::of(name, format!("{part}{which}: {cause}"))
    }

    pub(super) fn commit(&mut self, record: &[u8]) -> Result<()> {
        let Ok((kind, ops)) = RecordKind::of(record) else {
            self.strays += 1;
            return Ok(());
        };
        if let RecordKind::Staged(staged) = kind {
            self.apply_staged(staged)?;
        }
        self.apply(ops)
    }

    fn apply_staged(&mut self, staged: Staged) -> Result<()> {
        let (engine, mut reader) = (self.db.engine()?, staged.reader());
        loop {
            match reader.next_ops(|key| engine.newest().get(TreeId::CATALOG, key)) {
                Ok(Some(ops)) => self.apply(&ops)?,
                Ok(None) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    self.lose(Loss::general(format!(
                        "the rest of a large commit, whose start is applied: {error}"
                    )));
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn apply(&mut self, ops: &[u8]) -> Result<()> {
        let mut txn = self.db.session()?;
        for op in Op::all_in(ops).map_while(Result::ok) {
            let is_known = self.catalog.by_id(op.0.owner()).is_some() || self.conversions.has(op.0);
            if let (Ok(table), Some(change)) = (self.catalog.table_by_id(op.0), op.1.row()) {
                self.conversions.follow(&mut txn, table, change)?;
            }
            match op {
                (TreeId::CATALOG, Op::Put { key, value }) => {
                    self.define(&mut txn, key, Some(value))?
                }
                (TreeId::CATALOG, Op::Delete { key }) => self.define(&mut txn, key, None)?,
                // Indexes are built again.
                (tree, _) if !is_known && self.catalog.describe(tree).is_some() => {}
                (tree, Op::Put { key, value } | Op::Row { key, new: Some(value), .. }) => {
                    self.strays += u64::from(!put(&mut txn, tree, key, value)?);
                }
                // Its patch is an operation of its own.
                (_, Op::Patched { .. }) => {}
                (tree, Op::Row { key, .. }) if is_known => txn.restore(tree, Op::Delete { key })?,
                (tree, op) if is_known => txn.restore(tree, op)?,
                _ => {}
            }
        }
        txn.commit()
    }

    /// A lost commit may have dropped or renamed something, so nothing here relies on the ones before.
    fn define(&mut self, txn: &mut Session, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let Some(name) = Catalog::name_in(key) else {
            let op = value.map_or(Op::Delete { key }, |value| Op::Put { key, value });
            return txn.restore(TreeId::CATALOG, op);
        };
        let old = Arc::clone(&self.catalog);
        Catalog::apply(&mut self.catalog, key, value)?;
        let new = self.catalog.get(&name).cloned();
        if let Some(Definition::Table(table)) = &new {
            self.conversions.add(table);
            self.conversions.finish(txn, table.id, self.losses)?;
        }
        if let Some(replaced) =
            old.get(&name).filter(|old| new.as_ref().is_none_or(|new| new.id() != old.id()))
        {
            txn.remove(&name, replaced)?;
        }
        let Some(new) = new else { return Ok(()) };
        txn.define(&name, &bare(&new, &name, new.id())?, &[])?;
        if let Some((former, _)) = old.by_id(new.id()).filter(|(former, _)| *former != name) {
            let key = Catalog::definition_key(former)?;
            Catalog::apply(&mut self.catalog, &key, None)?;
            txn.restore(TreeId::CATALOG, Op::Delete { key: &key })?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.drop_prepared()?;
        let mut txn = self.db.session()?;
        self.conversions.discard(&mut txn)?;
        for table in self.catalog.tables() {
            drop_stale_patches(&mut txn, table, self.losses)?;
        }
        txn.commit()?;
        self.keep_doubtful()?;
        for table in Arc::clone(&self.db.engine()?.newest().catalog).tables() {
            self.raise_counter(table)?;
        }
        for table in Arc::clone(&self.catalog).tables() {
            table.schema.indexes.iter().try_for_each(|index| self.build(&table.name, index))?;
        }
        // A row that fits by now came again from the log, or its commit is listed as lost.
        for (tree, leaf) in
            self.early.iter().filter(|(tree, _)| self.catalog.by_id(*tree).is_some())
        {
            let rows = LeafRemains::of(leaf)?.certain.into_iter();
            let rows = rows.filter_map(|(key, value)| Some((key, value?)));
            self.strays +=
                rows.filter(|(key, value)| !fits(&self.catalog, *tree, key, value)).count() as u64;
        }
        if self.strays > 0 {
            let what =
                format!("{} later writes, to what a lost commit created or altered", self.strays);
            self.losses.push(Loss::general(what));
        }
        Ok(())
    }

    /// What they read and locked may be among the losses, and their indexes get new ids.
    fn drop_prepared(&mut self) -> Result<()> {
        let prepared = BatchCursor::new(
            self.db.engine()?.newest(),
            TreeId::CATALOG,
            Catalog::prepared_keys(),
            None,
        );
        prepared.for_each(|key, _| {
            let id = Catalog::prepared_id_in(key).unwrap_or_default().escape_ascii();
            self.losses.push(Loss::general(format!(
                "the prepared transaction \"{id}\", which is rolled back"
            )));
            Ok(())
        })?;
        let mut txn = self.db.session()?;
        for keys in transaction_keys() {
            txn.restore(
                TreeId::CATALOG,
                Op::DeleteRange { start: &keys.start, end: keys.end.as_deref() },
            )?;
        }
        txn.commit()
    }

    fn keep_doubtful(&mut self) -> Result<()> {
        for leaves in self.doubtful.chunk_by(|one, other| one.0 == other.0) {
            let (tree, mut txn, mut count) = (leaves[0].0, self.db.session()?, 0);
            let Some((name, definition)) = self.catalog.by_id(tree) else { continue };
            let stem = &name[..name.floor_char_boundary(1000)];
            let numbered = (2..).map(|number| format!("{stem} (doubtful {number})"));
            let side = [format!("{stem} (doubtful)")]
                .into_iter()
                .chain(numbered)
                .find(|side| !txn.contains(side));
            let (side, id) = (side.unwrap_or_default(), txn.new_ids(1)?[0]);
            // Its rows stay until the user has judged them, and their times may be outdated.
            let lasting = match definition {
                Definition::Table(table) => {
                    let mut table = TableDef::clone(table);
                    table.schema.expiry = None;
                    Definition::Table(Arc::new(table))
                }
                tree => tree.clone(),
            };
            txn.define(&side, &bare(&lasting, &side, id)?, &[])?;
            for (_, leaf) in leaves {
                for (key, value) in LeafRemains::of(leaf)?.doubtful {
                    if let (Some(value), None) = (value, txn.get(tree, &key)?) {
                        count += u64::from(put(&mut txn, id, &key, &value)?);
                    }
                }
                txn.commit()?;
                txn = self.db.session()?;
            }
            let what = format!(
                "{count} readable ones there may be outdated or deleted, and are in {side:?} instead"
            );
            self.losses.push(Loss::of(name, what));
        }
        Ok(())
    }

    fn raise_counter(&self, table: &TableDef) -> Result<()> {
        let mut txn = self.db.session()?;
        let mut rows = BatchCursor::new(txn.view(None), table.id, KeyRange::default(), Some(1));
        let Some(last) = rows.next_batch(Direction::Backward)?.filter(|_| table.assigns_keys())
        else {
            return Ok(());
        };
        let key = Catalog::counter_key(table.id);
        let next = Catalog::decode_counter(txn.get(TreeId::CATALOG, &key)?.as_deref());
        if let [Value::Integer(last)] = table.key_values(last.entry(0).0)?[..]
            && next.is_some_and(|next| next <= last)
        {
            let value = Catalog::counter_value(last.checked_add(1));
            txn.restore(TreeId::CATALOG, Op::Put { key: &key, value: &value })?;
        }
        txn.commit()
    }

    fn build(&mut self, table: &str, index: &Index) -> Result<()> {
        match self.db.create_indexes(table, [index.clone()]) {
            Err(error) if error.kind() == ErrorKind::Duplicate => {
                self.losses.push(Loss::of(
                    table,
                    format!("an index's uniqueness, since a delete is lost: {error}"),
                ));
                self.db.create_indexes(table, [Index { unique: false, ..index.clone() }])
            }
            built => built,
        }
    }
}
