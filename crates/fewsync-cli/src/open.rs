//! The flags that say how to open a database.

use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use fewsync::limits::MIN_MEMORY_BYTES;
use fewsync::{Compression, Database, Durability, FlushMethod, FlushSettings, Options};

use crate::{Result, output, units};

#[derive(Args)]
pub struct Memory {
    /// The budget for the cache, memtables, block indexes and merges
    #[arg(long = "memory", value_name = "SIZE", default_value = "64MiB", value_parser = parse_memory)]
    pub bytes: usize,
}

fn parse_memory(text: &str) -> std::result::Result<usize, String> {
    Some(units::parse_size(text)?)
        .filter(|bytes| *bytes >= MIN_MEMORY_BYTES)
        .ok_or_else(|| format!("the least is {}KiB", MIN_MEMORY_BYTES >> 10))
}

impl Memory {
    /// Changes nothing, and lets other readers in.
    pub fn open_read_only(&self, path: &Path) -> Result<Database> {
        Ok(Options::new().memory_bytes(self.bytes).read_only(true).open(path)?)
    }

    /// The size of a transaction that leaves the budget whole.
    pub fn batch_bytes(&self) -> usize {
        (self.bytes / 8).min(64 << 20)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Args)]
#[command(next_help_heading = "Flushing")]
pub struct Flush {
    /// How data reaches the device; the last two are unsafe at a power cut
    #[arg(long, value_name = "METHOD", default_value = "auto", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(FlushMethod::ALL.iter().map(|method| method.name())).try_map(|name| name.parse::<FlushMethod>()))]
    flush_method: FlushMethod,
    /// Whether the data file uses the page cache
    #[arg(long, value_name = "on|off", ignore_case = true, hide_possible_values = true)]
    data_file_buffering: Option<Switch>,
    /// Whether each write to the data file is durable when it returns
    #[arg(long, value_name = "on|off", ignore_case = true, hide_possible_values = true)]
    data_file_write_through: Option<Switch>,
    /// Whether the log uses the page cache
    #[arg(long, value_name = "on|off", ignore_case = true, hide_possible_values = true)]
    log_file_buffering: Option<Switch>,
    /// Whether each write to the log is durable when it returns
    #[arg(long, value_name = "on|off", ignore_case = true, hide_possible_values = true)]
    log_file_write_through: Option<Switch>,
}

impl Flush {
    /// The settings, with a warning on standard error if they are unsafe.
    pub fn settings(&self) -> FlushSettings {
        let is_on = |switch: Option<Switch>| switch.map(|switch| matches!(switch, Switch::On));
        let mut settings = FlushSettings::from(self.flush_method);
        settings.data_file_buffering = is_on(self.data_file_buffering);
        settings.data_file_write_through = is_on(self.data_file_write_through);
        settings.log_file_buffering = is_on(self.log_file_buffering);
        settings.log_file_write_through = is_on(self.log_file_write_through);
        if let Some(warning) = settings.warning() {
            output::tell(format_args!("warning: {warning}"));
        }
        settings
    }
}

pub fn durability_parser() -> impl TypedValueParser<Value = Durability> {
    PossibleValuesParser::new(Durability::ALL.iter().map(|level| level.name()))
        .try_map(|name| name.parse())
}

pub fn compression_parser() -> impl TypedValueParser<Value = Compression> {
    PossibleValuesParser::new(Compression::ALL.iter().map(|codec| codec.name()))
        .try_map(|name| name.parse())
}

#[derive(Args)]
pub struct Writing {
    #[command(flatten)]
    pub memory: Memory,
    /// What a commit survives when it returns: a power cut, the process, or neither yet
    #[arg(long, value_name = "LEVEL", default_value = "durable", ignore_case = true, value_parser = durability_parser())]
    durability: Durability,
    #[command(flatten)]
    flush: Flush,
}

impl Writing {
    pub fn options(&self) -> Options {
        Options::new()
            .memory_bytes(self.memory.bytes)
            .durability(self.durability)
            .flush(self.flush.settings())
    }
}
