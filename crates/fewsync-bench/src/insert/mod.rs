//! Mark Callaghan's Insert Benchmark: a table that is a queue, with three secondary indexes.

mod client;
mod data;
mod embedded;
mod engine;
mod flush_methods;
mod queries;
mod queue;
mod run;
mod settings;
mod sql;
mod verify;
mod writes;

pub use data::Purchase;
pub use embedded::Embedded;
pub use engine::{Connection, Engine, Found, IndexEntry, SecondaryIndex};
pub use flush_methods::FlushCase;
pub use queue::queue;
pub use run::run;
pub use settings::{Settings, Step};
pub(crate) use sql::MysqlServer;
pub use sql::server;
