//! Gives concurrent transactions automatic keys and ids for trees, without a lock that lasts.
//!
//! A number that a transaction takes is gone even if that rolls back. Only commits store them, so
//! each request says what was stored when its transaction looked.

use std::collections::BTreeMap;

use fewsync_disk::sync::Mutex;

use crate::Result;
use crate::catalog::Catalog;
use crate::ids::TreeId;

#[derive(Default)]
pub(super) struct Numbers(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each table's next automatic key, or `None` once all are gone.
    next_keys: BTreeMap<TreeId, Option<i64>>,
    /// How often a row has come with a key of its own that lay below its table's next.
    low_keys: u64,
    last_tree: Option<TreeId>,
}

pub(super) struct Claim {
    pub(super) key: i64,
    /// If no row had the key when it was claimed, the count of low keys at that time.
    fresh_at: Option<u64>,
}

impl Numbers {
    /// Claims `given`, or else the table's next key if it has one left.
    pub(super) fn claim(
        &self,
        table: TreeId,
        stored: Option<i64>,
        given: Option<i64>,
    ) -> Option<Claim> {
        let state = &mut *self.0.lock();
        let next = state.next_keys.entry(table).or_insert(stored);
        *next = next.zip(stored).map(|(next, stored)| next.max(stored));
        let key = given.or(*next)?;
        if next.is_some_and(|next| key >= next) {
            *next = key.checked_add(1);
            return Some(Claim { key, fresh_at: Some(state.low_keys) });
        }
        state.low_keys += 1;
        Some(Claim { key, fresh_at: None })
    }

    /// The key that a claim would get now.
    pub(super) fn next_key(&self, table: TreeId, stored: Option<i64>) -> Option<i64> {
        let next = self.0.lock().next_keys.get(&table).copied().unwrap_or(stored);
        next.zip(stored).map(|(next, stored)| next.max(stored))
    }

    /// Whether no row can have the key, which the caller has locked since claiming it. In between,
    /// another transaction may have given its row that very key.
    pub(super) fn is_fresh(&self, claim: &Claim) -> bool {
        claim.fresh_at == Some(self.0.lock().low_keys)
    }

    /// Keeps ids up to `last` for a prepared transaction that recovery found.
    pub(super) fn reserve_ids(&self, last: TreeId) {
        let mut state = self.0.lock();
        state.last_tree = state.last_tree.max(Some(last));
    }

    pub(super) fn new_ids(&self, catalog: &Catalog, count: usize) -> Result<Vec<TreeId>> {
        let mut state = self.0.lock();
        let ids = catalog.new_ids_after(state.last_tree.unwrap_or(TreeId::CATALOG), count)?;
        state.last_tree = state.last_tree.max(ids.last().copied());
        Ok(ids)
    }
}
