//! RocksDB, with a column family for each tree.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, BoundColumnFamily, Cache, DB, DBCompressionType,
    IngestExternalFileOptions, Options, ReadOptions, SstFileWriter, WaitForCompactOptions,
    WriteBatch, WriteBufferManager, WriteOptions,
};
use serde_json::{Value, json};

use crate::Outcome;
use crate::insert::{Bytes, Changes, Store, Visit};

const FILE_BYTES: u64 = 16 << 20;

/// The size of a memtable by default. A larger one is slower to write and to read.
const MEMTABLE_BYTES: usize = 64 << 20;

/// The options that every benchmark gives RocksDB. One cache holds the whole memory budget.
pub struct Tuning {
    cache: Cache,
    memory_bytes: usize,
}

impl Tuning {
    pub fn new(memory_bytes: usize) -> Self {
        Self { cache: Cache::new_hyper_clock_cache(memory_bytes, 0), memory_bytes }
    }

    pub fn set_database_options(&self, options: &mut Options) {
        let memtables = WriteBufferManager::new_write_buffer_manager_with_cache(
            self.memory_bytes / 4 * 3,
            false,
            self.cache.clone(),
        );
        options.create_if_missing(true);
        options.set_write_buffer_manager(&memtables);
        options.set_use_direct_reads(true);
        options.set_use_direct_io_for_flush_and_compaction(true);
        options.set_max_background_jobs(4);
        options.set_recycle_log_file_num(4);
        options.set_max_total_wal_size(2 * self.memory_bytes as u64);
    }

    fn write_buffer_bytes(&self) -> usize {
        (self.memory_bytes / 4).min(MEMTABLE_BYTES)
    }

    pub fn family_options(&self, is_table: bool, is_compressed: bool) -> Options {
        let mut blocks = BlockBasedOptions::default();
        blocks.set_block_cache(&self.cache);
        blocks.set_cache_index_and_filter_blocks(true);
        blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);
        blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        blocks.set_partition_filters(is_table);
        blocks.set_pin_top_level_index_and_filter(true);
        blocks.set_index_block_restart_interval(16);
        if is_table {
            blocks.set_bloom_filter(10.0, false);
        }
        let mut options = Options::default();
        options.set_block_based_table_factory(&blocks);
        options.set_optimize_filters_for_hits(true);
        options.set_write_buffer_size(self.write_buffer_bytes());
        // With more than three, RocksDB throttles writes to 16 MB/s before the last one fills.
        options.set_max_write_buffer_number(3);
        options.set_level_compaction_dynamic_level_bytes(true);
        options.set_max_bytes_for_level_base(4 * self.write_buffer_bytes() as u64);
        options.set_target_file_size_base(FILE_BYTES);
        options.set_compression_type(if is_compressed {
            DBCompressionType::Lz4
        } else {
            DBCompressionType::None
        });
        // As MyRocks does, so that long streaks of tombstones are compacted away.
        options.add_compact_on_deletion_collector_factory(150_000, 149_999, 0.0);
        options
    }
}

/// The version that the database in `dir` has logged.
pub fn version(dir: &Path) -> Option<String> {
    let log = std::fs::read_to_string(dir.join("LOG")).ok()?;
    Some(log.split_once("RocksDB version: ")?.1.lines().next()?.into())
}

pub struct Rocks<const COMPRESSED: bool> {
    db: DB,
    dir: PathBuf,
    tuning: Tuning,
    families: Mutex<Vec<String>>,
}

impl<const COMPRESSED: bool> Rocks<COMPRESSED> {
    fn family(&self, name: &str) -> Outcome<Arc<BoundColumnFamily<'_>>> {
        Ok(self.db.cf_handle(name).ok_or("a column family is missing")?)
    }

    fn family_options(&self, is_table: bool) -> Options {
        self.tuning.family_options(is_table, COMPRESSED)
    }
}

impl<const COMPRESSED: bool> Store for Rocks<COMPRESSED> {
    type Tree = String;

    fn open(dir: &Path, memory_bytes: usize) -> Outcome<Self> {
        let (tuning, mut options) = (Tuning::new(memory_bytes), Options::default());
        tuning.set_database_options(&mut options);
        let db = DB::open(&options, dir)?;
        Ok(Self { db, dir: dir.into(), tuning, families: Mutex::default() })
    }

    fn settings(&self) -> Value {
        json!({
            "engine": "rocksdb",
            "version": version(&self.dir),
            "page_cache": false,
        "caveat": "it is built without io_uring, so it reads the blocks of a batch one by one",
            "compression": if COMPRESSED { "lz4" } else { "none" },
            "write_buffer_size": self.tuning.write_buffer_bytes(),
        })
    }

    fn tree(&self, name: &str, is_table: bool) -> Outcome<String> {
        let mut families = self.families.lock().map_err(|_| "a client panicked")?;
        if !families.iter().any(|family| family == name) {
            self.db.create_cf(name, &self.family_options(is_table))?;
            families.push(name.into());
        }
        Ok(name.into())
    }

    fn write(&self, trees: &[String], changes: &Changes, durable: bool) -> Outcome {
        let mut batch = WriteBatch::default();
        for ((tree, puts), deletes) in trees.iter().zip(&changes.puts).zip(&changes.deletes) {
            let family = self.family(tree)?;
            puts.iter().for_each(|(key, value)| batch.put_cf(&family, key, value));
            deletes.iter().for_each(|key| batch.single_delete_cf(&family, key));
        }
        let mut options = WriteOptions::default();
        options.set_sync(durable);
        options.set_memtable_insert_hint_per_batch(true);
        Ok(self.db.write_opt(batch, &options)?)
    }

    fn load(&self, tree: &String, keys: impl Iterator<Item = Outcome<Bytes>>) -> Outcome {
        let (options, mut keys, mut paths) =
            (self.family_options(false), keys.peekable(), Vec::new());
        while keys.peek().is_some() {
            let (mut file, path) = (
                SstFileWriter::create(&options),
                self.dir.join(format!("{tree}.{}.load", paths.len())),
            );
            file.open(&path)?;
            while file.file_size() < FILE_BYTES
                && let Some(key) = keys.next()
            {
                file.put(key?, [])?;
            }
            file.finish()?;
            paths.push(path);
        }
        let mut ingestion = IngestExternalFileOptions::default();
        ingestion.set_move_files(true);
        Ok(self.db.ingest_external_file_cf_opts(&self.family(tree)?, &ingestion, paths)?)
    }

    fn scan(&self, tree: &String, from: &[u8], limit: usize, visit: Visit<'_>) -> Outcome {
        let mut options = ReadOptions::default();
        if limit > 1000 {
            options.set_readahead_size(2 << 20);
            options.fill_cache(false);
        }
        let mut entries = self.db.raw_iterator_cf_opt(&self.family(tree)?, options);
        entries.seek(from);
        for left in (0..limit).rev() {
            let Some((key, value)) = entries.item() else { break };
            visit(key, value);
            if left > 0 {
                entries.next();
            }
        }
        Ok(entries.status()?)
    }

    fn last(&self, tree: &String, visit: Visit<'_>) -> Outcome {
        let mut entries = self.db.raw_iterator_cf(&self.family(tree)?);
        entries.seek_to_last();
        entries.item().into_iter().for_each(|(key, value)| visit(key, value));
        Ok(entries.status()?)
    }

    fn get_many(&self, tree: &String, keys: &[Bytes], visit: Visit<'_>) -> Outcome {
        let mut options = ReadOptions::default();
        options.set_async_io(true);
        let values = self.db.batched_multi_get_cf_opt(&self.family(tree)?, keys, true, &options);
        for (key, value) in keys.iter().zip(values) {
            value?.into_iter().for_each(|value| visit(key, &value));
        }
        Ok(())
    }

    fn sync(&self) -> Outcome {
        Ok(self.db.flush_wal(true)?)
    }

    /// As the original does for MyRocks: flush the memtables, and compact level 0.
    fn settle(&self) -> Outcome {
        let families = self.families.lock().map_err(|_| "a client panicked")?;
        let compact_at = |files: &str| {
            families.iter().try_for_each(|name| -> Outcome {
                let trigger = [("level0_file_num_compaction_trigger", files)];
                Ok(self.db.set_options_cf(&self.family(name)?, &trigger)?)
            })
        };
        let mut options = WaitForCompactOptions::default();
        options.set_flush(true);
        compact_at("1")?;
        self.db.wait_for_compact(&options)?;
        compact_at("4")
    }
}
