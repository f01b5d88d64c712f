//! Tables: typed rows in one tree, and each index in another.

mod alter;
mod bound;
mod handle;
mod index_build;
mod reader;
mod row;
mod scan;
mod writer;

pub use handle::TableMut;
pub(crate) use index_build::create_indexes;
pub use reader::{Rows, Table};
pub use row::Row;
pub use scan::Scan;
