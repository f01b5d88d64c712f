//! Tables: typed rows in one tree, and each index in another.

mod alter;
mod bound;
mod condition;
pub(crate) mod expiry;
mod filter;
mod handle;
mod migration;
mod plan;
mod reader;
mod row;
mod rows;
mod scan;
mod set;
mod writer;

pub use condition::Condition;
pub use handle::TableMut;
pub use migration::Migration;
pub(crate) use migration::{discard_unfinished, migrate, schema_version};
pub use reader::Table;
pub use row::Row;
pub use rows::Rows;
pub use scan::Scan;
pub use set::Set;
