//! The same workload under each flush method, on fewsync or on a MariaDB of our own.

use std::path::{Path, PathBuf};

use fewsync::{Durability, FlushMethod};

use super::{Embedded, Settings, run, server};
use crate::mariadb::INNODB_TUNING;
use crate::{LocalMariaDb, Observer, Report, Result, scratch_dir};

/// With the original's commit level.
const MARIADB_OPTIONS: [&str; 2] = ["--skip-grant-tables", "--innodb-flush-log-at-trx-commit=2"];

/// From version 11, where switches replaced the methods. The first stands for `O_DIRECT_NO_FSYNC`.
const MARIADB_SWITCHES: [(&str, &str); 6] = [
    ("doublewrite=fast", "--innodb-doublewrite=fast"),
    ("default", "--innodb-doublewrite=ON"),
    ("data_file_buffering", "--innodb-data-file-buffering=ON"),
    ("data_file_write_through", "--innodb-data-file-write-through=ON"),
    ("log_file_write_through", "--innodb-log-file-write-through=ON"),
    ("doublewrite=OFF", "--innodb-doublewrite=OFF"),
];

/// One way to flush, on one engine.
#[derive(Clone, Debug)]
pub struct FlushCase {
    name: &'static str,
    setting: Setting,
}

#[derive(Clone, Debug)]
enum Setting {
    Fewsync(FlushMethod),
    MariaDb { program: PathBuf, option: String },
}

impl FlushCase {
    /// fewsync's methods that differ. The unsafe one that the default must match comes first.
    pub fn of_fewsync() -> Vec<Self> {
        let methods = [
            FlushMethod::ODirectNoFsync,
            FlushMethod::Auto,
            FlushMethod::Fsync,
            FlushMethod::ODsync,
        ];
        methods.map(|method| Self { name: method.name(), setting: Setting::Fewsync(method) }).into()
    }

    /// The methods or switches that the server at `program` has.
    pub fn of_mariadb(program: &Path) -> Result<Vec<Self>> {
        let case = |name, option: String| Self {
            name,
            setting: Setting::MariaDb { program: program.into(), option },
        };
        Ok(match LocalMariaDb::major_version(program)? {
            ..11 => ["O_DIRECT_NO_FSYNC", "O_DIRECT", "fsync", "O_DSYNC"]
                .map(|name| case(name, format!("--innodb-flush-method={name}")))
                .into(),
            _ => MARIADB_SWITCHES.map(|(name, option)| case(name, option.into())).into(),
        })
    }

    /// What it is called.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Runs the benchmark in a fresh folder under `dir`. The inner result is the run's own.
    pub fn run(
        &self,
        dir: &Path,
        memory_bytes: usize,
        settings: &Settings,
        observer: &mut Observer<'_>,
    ) -> Result<(Report, Result<()>)> {
        let scratch = scratch_dir(dir)?;
        match &self.setting {
            Setting::Fewsync(method) => {
                let engine = Embedded::create(
                    scratch.path(),
                    memory_bytes,
                    Durability::Written,
                    (*method).into(),
                )?;
                Ok(run(&engine, settings, observer))
            }
            Setting::MariaDb { program, option } => {
                let mut options = Vec::from(MARIADB_OPTIONS.map(String::from));
                options.extend(INNODB_TUNING.map(String::from));
                options
                    .extend([format!("--innodb-buffer-pool-size={memory_bytes}"), option.clone()]);
                let local = LocalMariaDb::start(program, scratch.path(), &options)?;
                Ok(run(&*server(&local.url("root"))?, settings, observer))
            }
        }
    }
}
