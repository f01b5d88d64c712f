//! The way from an append to a segment file, for any stream of bytes.
//!
//! The log's records and `fewsync-acceptor`'s WAL both pass through it. Each names and reuses its
//! files in its own way. This has no stable API.

mod pending;
mod pool;

pub use pending::{Chunk, Pending, write_chunks};
pub use pool::Pool;

/// This much is written without waiting for a commit.
pub const STREAM_BYTES: u64 = 1 << 20;

/// An appender who finds this much pending waits. As much again may be on its way to the disk.
pub const MAX_PENDING_BYTES: u64 = 6 << 20;
