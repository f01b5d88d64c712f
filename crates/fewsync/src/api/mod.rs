//! The handles that a user holds. They are thin: the work is done in the layers below.

mod alter;
mod catch_up;
mod cursor;
mod database;
mod direct;
mod fill;
mod filter;
mod migrate;
mod pinned_bytes;
mod snapshot;
mod transaction;
mod tree;
mod unsynced;

pub use cursor::{Cursor, Entry};
pub use database::Database;
pub use direct::TreeToken;
pub use fill::{Filler, TreeToFill};
pub use filter::{PrefixRule, TreeFilter};
pub use pinned_bytes::PinnedBytes;
pub use snapshot::Snapshot;
pub use transaction::Transaction;
pub use tree::{Tree, TreeMut};
pub use unsynced::Unsynced;
