//! The keys that recent commits changed, for transactions under snapshot isolation.
//!
//! Runs keep no version for each entry, so "has this changed since my snapshot?" is answered from
//! here. Nothing is kept while no such transaction is open. Exclusive transactions need not be
//! kept either, since none commits while a concurrent one is open.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use fewsync_disk::sync::Mutex;

use super::Target;
use super::locks::hull;
use crate::commit::Ordered;
use crate::engine::Engine;
use crate::ids::{Seq, TreeId};
use crate::range::KeyRange;

/// What an entry takes besides its keys.
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// A tree's ranges are searched one by one, so beyond this many they are summed up as one.
const MAX_RANGES: usize = 64;

pub(super) struct RecentCommits {
    limit_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many open transactions read each snapshot.
    snapshots: BTreeMap<Seq, usize>,
    trees: BTreeMap<TreeId, Changes>,
    /// The memory that the single keys take.
    bytes: usize,
}

/// A tree's changed keys and ranges, each with the last commit that changed it.
#[derive(Default)]
struct Changes {
    keys: BTreeMap<Vec<u8>, Seq>,
    ranges: Vec<(KeyRange, Seq)>,
}

impl RecentCommits {
    pub(super) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, state: Mutex::default() }
    }

    /// Takes a snapshot, and keeps the commits after it until it is [closed](Self::close_snapshot).
    /// It is taken under the lock, so a commit is either in it or finds it listed.
    pub(super) fn open_snapshot(&self, engine: &Engine) -> Arc<Ordered> {
        let mut state = self.state.lock();
        let ordered = engine.pipeline.ordered();
        *state.snapshots.entry(ordered.version.seq).or_default() += 1;
        ordered
    }

    pub(super) fn close_snapshot(&self, seq: Seq) {
        let mut state = self.state.lock();
        let resources = state.snapshots.get_mut(&seq).expect("a snapshot is closed once");
        *resources -= 1;
        if *resources == 0 {
            state.snapshots.remove(&seq);
        }
        if state.snapshots.is_empty() {
            *state = State::default();
        }
    }

    /// Whether an open snapshot lacks the commit at `seq`, which is in the ordered state by now.
    pub(super) fn wants(&self, seq: Seq) -> bool {
        self.state.lock().snapshots.first_key_value().is_some_and(|(oldest, _)| *oldest < seq)
    }

    /// The commit still holds its lock on `target`.
    pub(super) fn add(&self, tree: TreeId, target: Target<'_>, seq: Seq) {
        let state = &mut *self.state.lock();
        let changes = state.trees.entry(tree).or_default();
        match target {
            Target::Key(key) => {
                state.bytes += ENTRY_OVERHEAD_BYTES + key.len();
                changes.keys.insert(key.into_owned(), seq);
            }
            Target::Range(range) => changes.ranges.push((range.into_owned(), seq)),
        }
        if changes.ranges.len() > MAX_RANGES {
            changes.ranges = Vec::from_iter(summary(changes.ranges.drain(..)));
        }
        if state.bytes > self.limit_bytes {
            state.shrink(self.limit_bytes / 2);
        }
    }

    /// It may say yes in error once changes have been summed up, but never no.
    pub(super) fn has_changed(&self, tree: TreeId, target: &Target<'_>, since: Seq) -> bool {
        let state = self.state.lock();
        let Some(changes) = state.trees.get(&tree).filter(|_| !target.is_empty()) else {
            return false;
        };
        let is_hit = |range| Target::Range(Cow::Borrowed(range)).overlaps(target);
        changes.keys.range::<[u8], _>(target.bounds()).any(|(_, seq)| *seq > since)
            || changes.ranges.iter().any(|(range, seq)| *seq > since && is_hit(range))
    }
}

fn summary(changes: impl Iterator<Item = (KeyRange, Seq)>) -> Option<(KeyRange, Seq)> {
    changes.reduce(|(one, seq), (other, other_seq)| (hull(one, other), seq.max(other_seq)))
}

impl State {
    /// Forgets what every snapshot has. If that is not enough, each tree's keys become one range.
    fn shrink(&mut self, wanted_bytes: usize) {
        let oldest = self.snapshots.keys().next().copied().unwrap_or(Seq::PRIVATE);
        for changes in self.trees.values_mut() {
            changes.keys.retain(|_, seq| *seq > oldest);
            changes.ranges.retain(|(_, seq)| *seq > oldest);
        }
        let keys = self.trees.values().flat_map(|changes| changes.keys.keys());
        self.bytes = keys.map(|key| ENTRY_OVERHEAD_BYTES + key.len()).sum();
        if self.bytes > wanted_bytes {
            for changes in self.trees.values_mut() {
                let keys = std::mem::take(&mut changes.keys).into_iter();
                let ranges = keys.map(|(key, seq)| (Target::Key(key.into()).to_range(), seq));
                changes.ranges.extend(summary(ranges));
            }
            self.bytes = 0;
        }
    }
}
