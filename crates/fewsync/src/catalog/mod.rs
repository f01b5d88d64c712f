//! What tables there are, and how their rows and index entries become bytes. Nothing here does I/O.

mod alteration;
mod cast;
mod codec;
mod date;
pub(crate) mod de;
mod decimal;
mod decimal_encoding;
pub(crate) mod definition;
pub(crate) mod descending;
mod description;
pub(crate) mod encoder;
pub(crate) mod encoding;
mod entry;
mod index_keys;
mod json;
mod names;
mod rebuild;
pub(crate) mod row_patch;
pub(crate) mod ser;
mod text_serde;
mod timestamp;
mod uuid;
pub(crate) mod uuid_key;
pub(crate) mod value;

pub(crate) use alteration::Alteration;
pub(crate) use codec::{SchemaForm, decode_schema};
pub use date::Date;
pub use decimal::Decimal;
pub(crate) use definition::TableDef;
pub use description::{Column, Index, Schema};
pub(crate) use entry::Definition;
pub(crate) use index_keys::{IndexKeys, UniqueCheck};
pub(crate) use names::Catalog;
pub(crate) use rebuild::{Rebuild, RebuiltRow};
pub use timestamp::Timestamp;
pub use value::{ColumnType, Value};
