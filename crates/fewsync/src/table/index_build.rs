//! Builds an index on a filled table by an external sort, within the memory budget.

use std::sync::Arc;

use super::definition::IndexDef;
use super::{Catalog, Definition, Index, TableDef, UniqueCheck};
use crate::Result;
use crate::checkpoint::{Leaf, LeafWriter};
use crate::engine::Engine;
use crate::ids::Seq;
use crate::key::{KeyRef, PREFIX_BYTES, prefix_of};
use crate::range::KeyRange;
use crate::read::{BatchCursor, Merge, Pin};
use crate::run::{Content, Run, RunBuilder};
use crate::store::Store;

/// The most runs that are merged at once, from memory and from the data file.
const MEMORY_FAN_IN: usize = 16;
const FILE_FAN_IN: usize = 16;

pub(crate) fn create_indexes(engine: &Arc<Engine>, name: &str, indexes: Vec<Index>) -> Result<()> {
    let mut turn = engine.begin_checkpointed()?;
    let mut table = TableDef::clone(turn.view.catalog.table(name)?);
    let (old_count, mut id) = (table.indexes.len(), turn.view.catalog.next_id());
    for index in indexes {
        table.add_index(index, id)?;
        id = id.next();
    }
    let pin = turn.pin();
    let build = |index: &IndexDef| Ok((index.id, build(&pin, &table, index)?));
    let trees = table.indexes[old_count..].iter().map(build).collect::<Result<_>>()?;
    turn.attach(
        trees,
        &Catalog::definition_key(name)?,
        &Definition::Table(Arc::new(table)).encode(),
    )
}

fn build(pin: &Arc<Pin>, table: &TableDef, index: &IndexDef) -> Result<Vec<Arc<Leaf>>> {
    let mut sorter = Sorter::new(&pin.readers.store);
    let mut entry = Vec::new();
    BatchCursor::new(Arc::clone(pin), table.id, KeyRange::default(), None).for_each(
        |key, value| {
            let mut fields = table.null_fields();
            table.split_row(key, value, &mut fields)?;
            entry.clear();
            index.put_entry(table, key, &fields, &mut entry)?;
            sorter.push(&entry)
        },
    )?;
    let leaves = sorter.finish()?;
    let mut unique = UniqueCheck::new(table, index);
    for leaf in leaves.iter().filter(|_| index.unique) {
        Merge::of_runs(&leaf.runs)?.drain(|key, _| unique.next(key.bytes).map(|()| true))?;
    }
    Ok(leaves)
}

/// A key that waits to be sorted. Only what follows its prefix is stored apart.
#[derive(Clone, Copy)]
struct Unsorted {
    prefix: [u8; PREFIX_BYTES],
    len: u32,
    tail_start: u32,
}

/// Sorts small chunks into dense runs in memory, merges those into runs on disk, and those into leaves.
struct Sorter<'a> {
    store: &'a Arc<Store>,
    writer: LeafWriter,
    chunk: Vec<Unsorted>,
    tails: Vec<u8>,
    in_memory: Vec<Arc<Run>>,
    /// By how many merges on disk they have been through.
    on_disk: Vec<Vec<Arc<Run>>>,
}

impl<'a> Sorter<'a> {
    fn new(store: &'a Arc<Store>) -> Self {
        let (chunk, tails, in_memory, on_disk) = Default::default();
        Self { store, writer: LeafWriter::new(store), chunk, tails, in_memory, on_disk }
    }

    #[inline]
    fn push(&mut self, key: &[u8]) -> Result<()> {
        let (len, tail_start) = (key.len() as u32, self.tails.len() as u32);
        self.chunk.push(Unsorted { prefix: prefix_of(key).to_le_bytes(), len, tail_start });
        self.tails.extend_from_slice(key.get(PREFIX_BYTES..).unwrap_or_default());
        let bytes = self.chunk.len() * size_of::<Unsorted>() + self.tails.len();
        if bytes >= self.store.budget.sort_chunk_bytes() { self.sort_chunk() } else { Ok(()) }
    }

    fn sort_chunk(&mut self) -> Result<()> {
        let prefix = |key: &Unsorted| u128::from_le_bytes(key.prefix);
        let tail = |key: &Unsorted| {
            &self.tails[key.tail_start as usize..]
                [..(key.len as usize).saturating_sub(PREFIX_BYTES)]
        };
        self.chunk.sort_unstable_by_key(prefix);
        let (mut builder, mut bytes) = (RunBuilder::in_memory(self.store), Vec::new());
        for tied in self.chunk.chunk_by_mut(|one, other| one.prefix == other.prefix) {
            tied.sort_unstable_by(|one, other| (tail(one), one.len).cmp(&(tail(other), other.len)));
            for unsorted in tied.iter() {
                bytes.clear();
                bytes.extend(prefix(unsorted).to_be_bytes());
                bytes.extend_from_slice(tail(unsorted));
                let key =
                    KeyRef { bytes: &bytes[..unsorted.len as usize], prefix: prefix(unsorted) };
                builder.push(key, Content::Inline(&[]))?;
            }
        }
        self.chunk.clear();
        self.tails.clear();
        self.in_memory.extend(builder.finish(Seq::default())?);
        self.store.rebalance();
        if self.in_memory.len() < MEMORY_FAN_IN {
            return Ok(());
        }
        let mut runs = std::mem::take(&mut self.in_memory);
        for tier in 0.. {
            let merged = self.writer.write_delta(
                &mut Merge::of_runs(&runs)?,
                Seq::default(),
                &mut |_| {},
            )?;
            self.on_disk.resize_with(self.on_disk.len().max(tier + 1), Vec::new);
            self.on_disk[tier].extend(merged);
            if self.on_disk[tier].len() < FILE_FAN_IN {
                break;
            }
            runs = std::mem::take(&mut self.on_disk[tier]);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Arc<Leaf>>> {
        self.sort_chunk()?;
        let runs: Vec<_> = self.on_disk.into_iter().flatten().chain(self.in_memory).collect();
        let expected = runs.iter().map(|run| run.bytes).sum();
        self.writer.write_bases(
            &mut Merge::of_runs(&runs)?,
            &[],
            Seq::default(),
            expected,
            &mut |_| {},
        )
    }
}
