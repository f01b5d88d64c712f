//! The storage engines that are compared, each tuned as its documentation advises.

use std::str::FromStr;

use crate::{Error, Result};

/// The Insert Benchmark's advice for a load that is bound by I/O.
pub(crate) const INNODB_TUNING: [&str; 6] = [
    "--innodb-log-file-size=1G",
    "--innodb-io-capacity=10000",
    "--innodb-io-capacity-max=20000",
    "--innodb-flush-neighbors=0",
    "--innodb-lru-scan-depth=256",
    "--innodb-max-purge-lag=500000",
];

const MYROCKS_TUNING: [&str; 14] = [
    "--plugin-load-add=ha_rocksdb",
    "--rocksdb-use-direct-reads=1",
    "--rocksdb-use-direct-io-for-flush-and-compaction=1",
    // In a small cache they would push each other out.
    "--rocksdb-cache-index-and-filter-blocks=0",
    "--rocksdb-max-open-files=-1",
    "--rocksdb-max-background-jobs=4",
    "--rocksdb-block-size=16384",
    "--rocksdb-bytes-per-sync=4194304",
    "--rocksdb-wal-bytes-per-sync=4194304",
    "--rocksdb-compaction-sequential-deletes=199999",
    "--rocksdb-compaction-sequential-deletes-window=200000",
    "--rocksdb-compaction-sequential-deletes-count-sd=1",
    "--rocksdb-deadlock-detect=1",
    "--rocksdb-default-cf-options=compression_per_level=kNoCompression:kNoCompression:kLZ4Compression;\
     level_compaction_dynamic_level_bytes=true;optimize_filters_for_hits=true;\
     compaction_pri=kMinOverlappingRatio;\
     block_based_table_factory={filter_policy=bloomfilter:10:false;whole_key_filtering=1}",
];

/// A storage engine with its flush method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageEngine {
    /// With its safe `O_DIRECT`.
    InnoDb,
    /// With `O_DIRECT_NO_FSYNC`.
    InnoDbNoFsync,
    /// RocksDB.
    MyRocks,
    /// With its safe default.
    Fewsync,
}

impl StorageEngine {
    const ALL: [Self; 4] = [Self::InnoDb, Self::InnoDbNoFsync, Self::MyRocks, Self::Fewsync];

    /// What it is called in flags and results.
    pub fn name(self) -> &'static str {
        match self {
            Self::InnoDb => "innodb",
            Self::InnoDbNoFsync => "innodb-no-fsync",
            Self::MyRocks => "myrocks",
            Self::Fewsync => "fewsync",
        }
    }

    /// What it is called in SQL, and in the names of its variables.
    pub(super) fn sql_name(self) -> &'static str {
        match self {
            Self::InnoDb | Self::InnoDbNoFsync => "innodb",
            Self::MyRocks => "rocksdb",
            Self::Fewsync => "fewsync",
        }
    }

    pub(super) fn caveat(self) -> Option<&'static str> {
        match self {
            Self::InnoDbNoFsync => {
                Some("a power cut may damage it on a disk with a volatile cache")
            }
            Self::MyRocks => Some("its memtables, indexes and filters came on top of its memory"),
            Self::InnoDb | Self::Fewsync => None,
        }
    }

    /// What the original benchmark has it do before the queries, besides `analyze`.
    pub(super) fn settling(self) -> Option<&'static str> {
        (self == Self::MyRocks)
            .then_some("set global rocksdb_force_flush_memtable_and_lzero_now = 1")
    }

    /// `flush_setting` is a value of InnoDB's `flush_log_at_trx_commit`, which all three take.
    pub(super) fn options(self, memory_bytes: usize, flush_setting: u8) -> Vec<String> {
        let (memory, tuning, more): (_, &[&str], &[&str]) = match self {
            Self::InnoDb => {
                ("buffer-pool-size", &INNODB_TUNING, &["--innodb-flush-method=O_DIRECT"])
            }
            Self::InnoDbNoFsync => {
                ("buffer-pool-size", &INNODB_TUNING, &["--innodb-flush-method=O_DIRECT_NO_FSYNC"])
            }
            Self::MyRocks => ("block-cache-size", &MYROCKS_TUNING, &["--skip-innodb"]),
            Self::Fewsync => (
                "memory",
                &["--plugin-maturity=alpha", "--plugin-load-add=ha_fewsync"],
                &["--skip-innodb"],
            ),
        };
        let name = self.sql_name();
        let mut options = vec![
            "--skip-grant-tables".into(),
            format!("--default-storage-engine={name}"),
            format!("--{name}-{memory}={memory_bytes}"),
            format!("--{name}-flush-log-at-trx-commit={flush_setting}"),
        ];
        options.extend(tuning.iter().chain(more).map(|option| (*option).into()));
        options
    }
}

impl FromStr for StorageEngine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::Setup(format!("unknown storage engine {text:?}; choose from {names}"))
        })
    }
}
