//! The log-structured merge tree: sorted runs, the memtables and leaves that are made of them, and
//! the merges that turn one into the other. Nothing here knows of tables, the log or transactions.

pub(crate) mod dead_spans;
mod flush;
pub(crate) mod leaves;
pub(crate) mod memtable;
pub(crate) mod run;
pub(crate) mod sort;
mod spill;

pub(crate) use flush::Flush;
pub(crate) use spill::spill;
