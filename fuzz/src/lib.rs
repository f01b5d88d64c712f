//! What the fuzz targets do. Any error is a fine answer; a panic, a hang or a huge allocation is a find.
//!
//! For a binary format, an input is a list of edits to a valid sample, so no corpus is needed to
//! get past the magic numbers. Under `cfg(fuzzing)` every checksum is zero, so the edits reach the parsers.

pub mod base_backup;
mod edits;
pub mod engine;
pub mod http;
pub mod replication;
mod samples;
pub mod text;
pub mod wal;
pub mod wire;
