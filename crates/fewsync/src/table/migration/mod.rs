//! Schema changes that go on beside writers.
//!
//! A migration that needs new trees has four parts. A commit adds a [`Rebuild`](crate::catalog::Rebuild)
//! to each table's definition, so that every later write updates them. A backfill adds the older rows.
//! A checkpoint makes that durable. Then one commit makes all of the changes. Until that commit no
//! reader sees anything, and an opening after a crash discards what was filled.

mod backfill;
mod plan;
mod run;
mod sorted;
mod steps;

pub(crate) use run::{discard_unfinished, migrate, schema_version};
pub use steps::Migration;
