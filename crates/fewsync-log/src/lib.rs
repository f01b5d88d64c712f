//! A write-ahead log: checksummed records over reused segment files.
//!
//! A durable commit costs one sync, which all who wait at that moment share. After a crash the log
//! holds a prefix of its batches, and damage to a record known to be durable is an error.
//!
//! ```
//! use fewsync_log::{Durability, Log};
//!
//! # let dir = tempfile::tempdir()?;
//! let log = Log::open(dir.path())?;
//! let hello = log.append(b"hello")?;
//! log.commit(hello, Durability::Durable)?;
//!
//! let mut reader = log.read_from(hello.position)?;
//! assert_eq!(reader.next_record()?.map(|record| record.bytes), Some(&b"hello"[..]));
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

mod append;
mod background;
mod commit;
mod control;
mod durability;
mod follow;
mod frame;
mod frames;
mod hosted;
mod log;
mod options;
mod position;
mod published;
mod reader;
mod recovery;
#[doc(hidden)]
pub mod salvage;
mod segment;
#[doc(hidden)]
pub mod segments;
mod spares;
mod state;
mod stream;
mod trim;
mod wait;
mod writer;

pub use append::Appended;
pub use durability::Durability;
#[doc(hidden)]
pub use fewsync_disk::Volume;
pub use fewsync_disk::{
    Error, ErrorKind, FlushMethod, FlushSettings, IoCounts, Result, UnknownName,
};
#[doc(hidden)]
pub use follow::Follow;
#[doc(hidden)]
pub use hosted::Host;
pub use log::{Log, LogStats};
pub use options::LogOptions;
pub use position::Position;
#[doc(hidden)]
pub use published::published_end;
pub use reader::{Reader, Record};
pub use wait::Wait;

/// The largest record.
pub const MAX_RECORD_BYTES: usize = (1 << 31) - 1;

/// The format version of the control file and the segments.
const FORMAT_VERSION: u32 = 1;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/log.md")]
struct Guide;
