//! The locks that transactions hold. It knows nothing of waiting.
//!
//! While only one transaction uses a tree, its locks on keys can be in nobody's way, so they are
//! only listed. They are sorted into the tree's map when a second transaction comes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::key_list::KeyList;
use super::ranges::{Ranges, hull};
use super::{Mode, Request, Target, TransactionId};
use crate::ids::TreeId;
use crate::range::KeyRange;

/// What a lock takes besides its keys: map nodes, counts and the allocator's headers.
const LOCK_OVERHEAD_BYTES: usize = 128;

pub(super) struct Held {
    trees: BTreeMap<TreeId, TreeLocks>,
    owners: BTreeMap<TransactionId, Owner>,
    /// Beyond this, a transaction's locks are traded for ranges.
    bytes_per_owner: usize,
}

type Holders = SmallVec<[(TransactionId, Mode); 1]>;

#[derive(Default)]
struct TreeLocks {
    keys: BTreeMap<Arc<[u8]>, Holders>,
    ranges: BTreeMap<(TransactionId, Mode), Ranges>,
    /// The only transaction that has asked for any of these. Only it can have listed keys here.
    sole_user: Option<TransactionId>,
}

#[derive(Default)]
struct Owner {
    trees: BTreeMap<TreeId, Holding>,
    bytes: usize,
    /// The size of its locks after they were last joined into ranges. The next try comes at twice that.
    bytes_kept: usize,
}

/// What one transaction has in one tree.
#[derive(Default)]
struct Holding {
    keys: Vec<Arc<[u8]>>,
    /// Locks that are not in the tree's map. A key may come more than once.
    listed: KeyList,
    bytes: usize,
}

impl Held {
    pub(super) fn new(bytes_per_owner: usize) -> Self {
        Self { trees: BTreeMap::new(), owners: BTreeMap::new(), bytes_per_owner }
    }

    pub(super) fn bytes(&self) -> usize {
        self.owners.values().map(|owner| owner.bytes).sum()
    }

    /// Gives the lock without a search if no other transaction uses its tree, and says whether it
    /// did. Nobody may be waiting for a lock on that tree.
    pub(super) fn take_if_alone(&mut self, request: &Request<'_>) -> bool {
        let Request { txn, tree, target, mode } = request;
        let alone = || TreeLocks { sole_user: Some(*txn), ..TreeLocks::default() };
        if self.trees.entry(*tree).or_insert_with(alone).sole_user != Some(*txn) {
            return false;
        }
        let Target::Key(key) = target else {
            self.insert_if_new(request);
            return true;
        };
        let owner = self.owners.entry(*txn).or_default();
        let holding = owner.trees.entry(*tree).or_default();
        if holding.listed.push(key, *mode) {
            holding.bytes += LOCK_OVERHEAD_BYTES + key.len();
            owner.bytes += LOCK_OVERHEAD_BYTES + key.len();
        }
        true
    }

    /// Must come before another transaction looks at the locks on `tree`.
    pub(super) fn share(&mut self, tree: TreeId) {
        let Some(txn) = self.trees.get_mut(&tree).and_then(|locks| locks.sole_user.take()) else {
            return;
        };
        let owner = self.owners.get_mut(&txn).expect("a tree's user has locks");
        let holding = owner.trees.get_mut(&tree).expect("a tree's user has locks there");
        let listed = std::mem::take(&mut holding.listed);
        let bytes: usize = listed.iter().map(|(key, _)| LOCK_OVERHEAD_BYTES + key.len()).sum();
        holding.bytes -= bytes;
        owner.bytes -= bytes;
        for (key, mode) in listed.iter() {
            self.insert_if_new(&Request { txn, tree, target: Target::Key(key.into()), mode });
        }
    }

    fn share_trees_of(&mut self, txn: TransactionId) {
        let trees = self.owners.get(&txn).into_iter().flat_map(|owner| owner.trees.keys());
        Vec::from_iter(trees.copied()).into_iter().for_each(|tree| self.share(tree));
    }

    fn insert_if_new(&mut self, request: &Request<'_>) {
        if !self.covers(request) {
            self.insert(request);
        }
    }

    /// Whether the transaction has this lock already, or a stronger one.
    pub(super) fn covers(&self, Request { txn, tree, target, mode }: &Request<'_>) -> bool {
        let Some(locks) = self.trees.get(tree) else { return false };
        let has_key = |key: &[u8]| {
            let mut holders = locks.keys.get(key).into_iter().flatten();
            holders.any(|(holder, held)| holder == txn && held >= mode)
        };
        let mut ranges = locks.ranges.range((*txn, *mode)..=(*txn, Mode::Exclusive));
        matches!(target, Target::Key(key) if has_key(key))
            || ranges.any(|(_, ranges)| ranges.covers(target))
    }

    /// The other transactions whose locks are in the way. One may come more than once.
    pub(super) fn blockers(&self, request: &Request<'_>) -> impl Iterator<Item = TransactionId> {
        let is_in_the_way = |(holder, held): &(TransactionId, Mode)| {
            *holder != request.txn && held.excludes(request.mode)
        };
        self.trees.get(&request.tree).into_iter().flat_map(move |locks| {
            debug_assert!(locks.sole_user.is_none_or(|user| user == request.txn));
            let keys = locks.keys.range::<[u8], _>(request.target.bounds());
            let by_key =
                keys.flat_map(|(_, holders)| holders).filter(move |lock| is_in_the_way(lock));
            let ranges = locks.ranges.iter().filter(move |(lock, _)| is_in_the_way(lock));
            let by_range = ranges.filter(|(_, ranges)| ranges.overlaps(&request.target));
            by_key.chain(by_range.map(|(lock, _)| lock)).map(|(holder, _)| *holder)
        })
    }

    pub(super) fn insert(&mut self, request: &Request<'_>) {
        debug_assert!(self.blockers(request).next().is_none());
        let Request { txn, tree, target, mode } = request;
        let (locks, owner) =
            (self.trees.entry(*tree).or_default(), self.owners.entry(*txn).or_default());
        let holding = owner.trees.entry(*tree).or_default();
        let key_bytes = match target {
            Target::Key(key) => {
                let key = Arc::<[u8]>::from(&**key);
                let holders = locks.keys.entry(Arc::clone(&key)).or_default();
                if let Some((_, held)) = holders.iter_mut().find(|(holder, _)| holder == txn) {
                    *held = (*held).max(*mode);
                    return;
                }
                holders.push((*txn, *mode));
                holding.keys.push(key);
                target.start().len()
            }
            Target::Range(range) => {
                locks.ranges.entry((*txn, *mode)).or_default().insert(KeyRange::clone(range));
                range.start.len() + range.end.as_ref().map_or(0, Vec::len)
            }
        };
        holding.bytes += LOCK_OVERHEAD_BYTES + key_bytes;
        owner.bytes += LOCK_OVERHEAD_BYTES + key_bytes;
    }

    pub(super) fn release(&mut self, txn: TransactionId) {
        for (tree, holding) in self.owners.remove(&txn).unwrap_or_default().trees {
            self.release_in(txn, tree, holding);
        }
    }

    fn release_in(&mut self, txn: TransactionId, tree: TreeId, holding: Holding) {
        let locks = self.trees.get_mut(&tree).expect("a tree is listed while it has locks");
        for key in holding.keys {
            let holders = locks.keys.get_mut(&key).expect("a holder's keys are listed");
            holders.retain(|(holder, _)| *holder != txn);
            if holders.is_empty() {
                locks.keys.remove(&key);
            }
        }
        locks.ranges.remove(&(txn, Mode::Shared));
        locks.ranges.remove(&(txn, Mode::Exclusive));
        if locks.keys.is_empty() && locks.ranges.is_empty() {
            self.trees.remove(&tree);
        }
    }

    /// Every lock that a transaction has.
    pub(super) fn of(&mut self, txn: TransactionId) -> Vec<Request<'static>> {
        self.share_trees_of(txn);
        let trees = self.owners.get(&txn).into_iter().flat_map(|owner| owner.trees.keys());
        trees.flat_map(|tree| self.of_tree(txn, *tree)).collect()
    }

    fn of_tree(&self, txn: TransactionId, tree: TreeId) -> Vec<Request<'static>> {
        let (locks, mut all) = (&self.trees[&tree], Vec::new());
        for key in &self.owners[&txn].trees[&tree].keys {
            let own = locks.keys[key].iter().find(|(holder, _)| *holder == txn);
            let mode = own.expect("a holder is listed with its keys").1;
            all.push(Request { txn, tree, target: Target::Key(key.to_vec().into()), mode });
        }
        for (&(_, mode), ranges) in locks.ranges.range((txn, Mode::Shared)..=(txn, Mode::Exclusive))
        {
            all.extend(ranges.iter().map(|range| Request {
                txn,
                tree,
                target: Target::Range(Cow::Owned(range)),
                mode,
            }));
        }
        all
    }

    /// If a transaction has very many locks, joins neighbouring ones into ranges. It leaves out the
    /// gaps in which another has a lock, so this never waits.
    #[inline]
    pub(super) fn escalate_if_due(&mut self, txn: TransactionId) {
        let is_due = |held: &Self| {
            let owner = held.owners.get(&txn);
            owner.is_some_and(|owner| owner.bytes >= held.bytes_per_owner.max(2 * owner.bytes_kept))
        };
        if is_due(self) {
            // The lists may be long only because they repeat keys.
            self.share_trees_of(txn);
            if is_due(self) {
                self.escalate(txn);
            }
        }
    }

    #[cold]
    fn escalate(&mut self, txn: TransactionId) {
        let owner = &self.owners[&txn];
        // A range of names would keep others from tables that this transaction never used.
        let is_large = |holding: &Holding| holding.bytes * 2 * owner.trees.len() >= owner.bytes;
        let large =
            owner.trees.iter().filter(|(tree, own)| **tree != TreeId::CATALOG && is_large(own));
        for tree in Vec::from_iter(large.map(|(tree, _)| *tree)) {
            let joined = self.joined(self.of_tree(txn, tree));
            let owner = self.owners.get_mut(&txn).expect("it was there");
            let holding = owner.trees.remove(&tree).expect("it was there");
            owner.bytes -= holding.bytes;
            self.release_in(txn, tree, holding);
            joined.iter().for_each(|request| self.insert_if_new(request));
        }
        self.owners.entry(txn).and_modify(|owner| owner.bytes_kept = owner.bytes);
    }

    /// Fewer locks that cover one transaction's `locks` on one tree. The exclusive ones come first.
    fn joined(&self, mut locks: Vec<Request<'static>>) -> Vec<Request<'static>> {
        locks.sort_by(|one, other| {
            (other.mode, one.target.start()).cmp(&(one.mode, other.target.start()))
        });
        locks.dedup_by(|next, last| {
            if last.mode != next.mode {
                return false;
            }
            let (before, after) = (last.target.to_range(), next.target.to_range());
            let gap =
                before.end.clone().map(|start| KeyRange { start, end: Some(after.start.clone()) });
            let is_free = gap.filter(|gap| !gap.is_empty()).is_none_or(|gap| {
                self.blockers(&Request { target: Target::Range(Cow::Owned(gap)), ..*last })
                    .next()
                    .is_none()
            });
            if is_free {
                last.target = Target::Range(Cow::Owned(hull(before, after)));
            }
            is_free
        });
        locks
    }
}
