//! A write-ahead log: checksummed records over reused segment files.
//!
//! A durable commit costs one sync, which all who wait at that moment share. After a crash the log
//! holds a prefix of its records, and damage to a record known to be durable is an error.
#![forbid(unsafe_code)]

mod commit;
mod control;
mod durability;
mod frame;
mod log;
mod options;
mod pending;
mod position;
mod reader;
mod recovery;
mod segment;
mod spares;
mod state;
mod stream;
mod writer;

pub use durability::Durability;
pub use fewsync_disk::{Error, ErrorKind, Result};
pub use log::{Log, LogStats};
pub use options::LogOptions;
pub use position::Position;
pub use reader::{Reader, Record};

/// The largest record.
pub const MAX_RECORD_BYTES: usize = (1 << 31) - 1;

/// The format version of the control file and the segments.
const FORMAT_VERSION: u32 = 1;
