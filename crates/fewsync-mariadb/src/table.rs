//! A table as the engine knows it: some trees, and the signatures of what they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fewsync::{Database, TreeFilter};
use fewsync_disk::codec::{Decoder, put_bytes, put_varint};
use fewsync_disk::sync::Mutex;

use crate::counter::Counters;
use crate::error::{Error, Result};
use crate::key::unique_prefix_rule;
use crate::schema::{KeyNumber, Schema};
use crate::statistics::Statistics;

const TREE_PREFIX: &str = "index/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct IndexId(pub(crate) u64);

impl IndexId {
    pub(crate) fn tree_name(self) -> String {
        format!("{TREE_PREFIX}{}", self.0)
    }

    pub(crate) fn of_tree(name: &str) -> Option<Self> {
        name.strip_prefix(TREE_PREFIX)?.parse().ok().map(Self)
    }
}

/// Counts the times since the start that DDL has filled or emptied an index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(pub(crate) u64);

pub(crate) struct IndexTree {
    pub(crate) id: IndexId,
    pub(crate) name: String,
    pub(crate) signature: Vec<u8>,
    filled_at: AtomicU64,
    /// A secondary index gets it with its first description.
    filter: Mutex<Option<Arc<TreeFilter>>>,
}

impl IndexTree {
    pub(crate) fn new(id: IndexId, signature: Vec<u8>) -> Arc<Self> {
        let (name, filter) = (id.tree_name(), Mutex::new(None));
        Arc::new(Self { id, name, signature, filled_at: 0.into(), filter })
    }

    /// Gives the filter of a secondary index, which is `key` in `schema`. The signature has all that decides it.
    pub(crate) fn filter(
        &self,
        db: &Database,
        schema: &Schema,
        key: KeyNumber,
    ) -> Result<Option<Arc<TreeFilter>>> {
        let (mut filter, index) = (self.filter.lock(), schema.index(key));
        if filter.is_none() && key != schema.primary {
            let rule = index.is_unique.then(|| unique_prefix_rule(schema, index));
            *filter = Some(Arc::new(db.filter_tree(&self.name, rule)?));
        }
        Ok(filter.clone())
    }

    /// A snapshot from an earlier epoch lacks entries that it should have, and must not read this.
    pub(crate) fn filled_at(&self) -> Epoch {
        Epoch(self.filled_at.load(SeqCst))
    }

    pub(crate) fn set_filled_at(&self, epoch: Epoch) {
        self.filled_at.store(epoch.0, SeqCst);
    }
}

/// It keeps its identity through a rename. A change of its indexes makes a new one.
pub(crate) struct Table {
    /// That of its primary index.
    pub(crate) id: IndexId,
    pub(crate) is_temporary: bool,
    /// The id in the server's `.frm` file. After a crash it shows whether an `ALTER` was committed.
    pub(crate) frm_version: Vec<u8>,
    pub(crate) row_signature: Vec<u8>,
    pub(crate) indexes: Vec<Arc<IndexTree>>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) statistics: Statistics,
}

impl Table {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.is_temporary.into()];
        put_varint(&mut out, self.id.0);
        put_bytes(&mut out, &self.frm_version);
        put_bytes(&mut out, &self.row_signature);
        put_varint(&mut out, self.indexes.len() as u64);
        for index in &self.indexes {
            put_varint(&mut out, index.id.0);
            put_bytes(&mut out, &index.signature);
        }
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Decoder::new(bytes);
        let (is_temporary, id) = (input.u8()? != 0, IndexId(input.varint()?));
        let table = Self {
            id,
            is_temporary,
            frm_version: input.bytes()?.into(),
            row_signature: input.bytes()?.into(),
            indexes: input.list(|input| {
                Some(IndexTree::new(IndexId(input.varint()?), input.bytes()?.into()))
            })?,
            counters: Counters::new(id),
            statistics: Statistics::default(),
        };
        input.rest().is_empty().then_some(table)
    }

    /// For each index of `schema`, a tree of this table that holds just its entries, if one is left.
    pub(crate) fn match_indexes(&self, schema: &Schema) -> Vec<Option<Arc<IndexTree>>> {
        let mut unused = self.indexes.clone();
        let take = |key| {
            let signature = schema.index_signature(key);
            Some(unused.remove(unused.iter().position(|tree| tree.signature == signature)?))
        };
        schema.keys().map(take).collect()
    }
}

/// A table together with the server's description of it.
pub(crate) struct OpenTable {
    pub(crate) stored: Arc<Table>,
    pub(crate) schema: Schema,
    /// In the order of the schema's indexes.
    trees: Vec<Arc<IndexTree>>,
    filters: Vec<Option<Arc<TreeFilter>>>,
}

impl OpenTable {
    /// Fails unless the description is of what is stored, since rows would otherwise be misread.
    pub(crate) fn new(db: &Database, stored: Arc<Table>, schema: Schema) -> Result<Self> {
        let trees = Vec::from_iter(stored.match_indexes(&schema).into_iter().flatten());
        if stored.row_signature != schema.row_signature()
            || [stored.indexes.len(), schema.indexes.len()] != [trees.len(); 2]
        {
            let what = "the .frm file describes other columns or keys than the table has";
            return Err(Error::Damaged(what.into()));
        }
        let filters = schema.keys().zip(&trees).map(|(key, tree)| tree.filter(db, &schema, key));
        Ok(Self { filters: filters.collect::<Result<_>>()?, stored, schema, trees })
    }

    /// The primary index has none of its own.
    pub(crate) fn filter(&self, key: KeyNumber) -> Option<&TreeFilter> {
        self.filters[key.0].as_deref()
    }

    pub(crate) fn tree(&self, key: KeyNumber) -> &IndexTree {
        &self.trees[key.0]
    }

    pub(crate) fn rows(&self) -> &IndexTree {
        self.tree(self.schema.primary)
    }
}
