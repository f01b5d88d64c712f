//! Tables: typed rows in one tree, and each index in another.

mod alter;
mod catalog;
mod de;
mod definition;
mod encoder;
mod encoding;
mod index_build;
mod index_keys;
mod reader;
mod row;
mod scan;
mod schema;
mod schema_codec;
mod ser;
mod timestamp;
mod value;
mod writer;

pub(crate) use catalog::{Catalog, Definition};
pub(crate) use definition::TableDef;
pub(crate) use index_build::create_indexes;
pub(crate) use index_keys::{IndexKeys, UniqueCheck};
pub use reader::{Rows, Table};
pub use row::Row;
pub use scan::Scan;
pub use schema::{Column, Index, Schema};
pub(crate) use schema_codec::decode_schema;
pub use timestamp::Timestamp;
pub use value::{ColumnType, Value};
pub use writer::TableMut;
