//! The handles that a user holds. They are thin: the work is done in the layers below.

mod alter;
mod database;
mod snapshot;
mod transaction;
mod tree;
mod unsynced;

pub use database::Database;
pub use snapshot::Snapshot;
pub use transaction::Transaction;
pub use tree::{Cursor, Entry, Tree, TreeMut};
pub use unsynced::Unsynced;
