use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fewsync_disk::codec::{Decoder, put_varint};

use crate::ids::Seq;
use crate::lsm::run::{Object, Run};
use crate::store::{Layout, Store};

/// What a reader loses to a leaf's deltas, in rough nanoseconds.
pub(crate) const DEVICE_READ_HEAT: u64 = 25_000;
pub(crate) const SEEK_HEAT: u64 = 1000;
pub(crate) const FILTER_HEAT: u64 = 100;
pub(crate) const SKIP_HEAT: u64 = 30;

/// About an eighth of what merging costs, likewise. It runs on another core, and spares the readers
/// more than is counted here, because fewer runs leave more room in the cache.
const MERGE_HEAT_PER_ENTRY: u64 = 4;
const BYTES_PER_MERGE_HEAT: u64 = 4;

/// The keys from `start` up to the next leaf's: a base run, and a few deltas over it.
pub(crate) struct Leaf {
    pub(crate) start: Box<[u8]>,
    /// Newest first.
    pub(crate) runs: Vec<Arc<Run>>,
    /// The share, in 255ths, of the usual room for deltas that it gets before its next merge.
    /// Leaves that are born together get different shares, so that they do not merge together.
    pub(crate) patience: u8,
    heat: AtomicU64,
    /// These two are kept, because adding them up visits every large value.
    weight: u64,
    disk_bytes: u64,
}

impl Leaf {
    pub(crate) fn new(start: &[u8], runs: Vec<Arc<Run>>, patience: u8) -> Arc<Self> {
        let weight = runs.iter().map(|run| run.weight()).sum();
        let disk_bytes = runs.iter().map(|run| run.disk_bytes()).sum();
        Arc::new(Self { start: start.into(), runs, patience, heat: 0.into(), weight, disk_bytes })
    }

    /// Appends its entry in the directory, without its start.
    pub(crate) fn encode(&self, layout: &mut Layout, out: &mut Vec<u8>) {
        out.push(self.patience);
        put_varint(out, self.runs.len() as u64);
        self.runs.iter().for_each(|run| run.encode(layout, out));
    }

    /// Takes each run's pages out of the free map.
    pub(crate) fn decode(
        store: &Arc<Store>,
        start: &[u8],
        fields: &mut Decoder<'_>,
    ) -> Option<Arc<Self>> {
        let patience = fields.u8()?;
        let runs = fields.list(|fields| Run::decode(store, fields).map(Arc::new))?;
        Some(Self::new(start, runs, patience))
    }

    /// What it takes of the data file.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    /// The size of its blocks.
    pub(crate) fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    /// The size of its blocks and large values.
    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.runs.iter().flat_map(|run| run.objects())
    }

    pub(crate) fn seq(&self) -> Seq {
        self.runs.iter().map(|run| run.seq).max().unwrap_or_default()
    }

    /// Whether much of what it holds may be dead, going by counts: a quarter is deleted, or the
    /// deltas, however small, have entries enough to replace half of the base's.
    pub(crate) fn may_be_wasteful(&self) -> bool {
        let tombstones: u64 = self.runs.iter().map(|run| run.tombstones).sum();
        let entries: u64 = self.runs.iter().map(|run| run.entries).sum();
        let in_base = self.runs.last().map_or(0, |base| base.entries);
        (tombstones > 0 && 4 * tombstones >= entries - tombstones)
            || 2 * (entries - in_base) > in_base
    }

    /// Says whether this made it hot.
    pub(crate) fn add_heat(&self, heat: u64) -> bool {
        let before = self.heat.fetch_add(heat, Relaxed);
        (before + 1..=before + heat).contains(&self.merge_cost())
    }

    /// Whether readers have lost enough time to earn a merge. This bounds the work that they cause
    /// by the work that they did.
    pub(crate) fn is_hot(&self) -> bool {
        self.runs.len() > 1 && self.heat.load(Relaxed) >= self.merge_cost()
    }

    pub(crate) fn cool(&self) {
        self.heat.store(0, Relaxed);
    }

    fn merge_cost(&self) -> u64 {
        let cost =
            |run: &Arc<Run>| run.entries * MERGE_HEAT_PER_ENTRY + run.bytes / BYTES_PER_MERGE_HEAT;
        self.runs.iter().map(cost).sum()
    }
}

/// What `old` keeps in the data file and `new` does not.
pub(crate) fn superseded_bytes(old: &[Arc<Leaf>], new: &[Arc<Leaf>]) -> u64 {
    let kept: HashSet<_> = new.iter().flat_map(|leaf| leaf.objects()).map(|o| o.seal.id).collect();
    let all = old.iter().flat_map(|leaf| leaf.objects());
    all.filter(|object| !kept.contains(&object.seal.id)).map(|object| object.bytes()).sum()
}
