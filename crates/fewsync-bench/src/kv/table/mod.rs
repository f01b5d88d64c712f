//! A table of users, with a random UUID as its key, two unique indexes and two plain ones.

mod embedded;
mod in_map;
mod steps;

pub(super) use embedded::EmbeddedUsers;
pub use steps::run;

use crate::Result;

/// Sixteen random bytes.
pub type Uuid = [u8; 16];

/// The indexed columns, in the order of [`Users::count`]. The first two are unique.
pub const INDEXED: [&str; 4] = ["email", "token", "city", "joined"];

/// A row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The primary key.
    pub id: Uuid,
    /// Unique, and in random order.
    pub email: String,
    /// Unique, and in random order.
    pub token: Uuid,
    /// One of a thousand.
    pub city: i64,
    /// It rises from row to row.
    pub joined: i64,
    /// What an update changes. No index has it.
    pub logins: i64,
    /// Random letters.
    pub profile: String,
}

/// The table in a store under test. Each call is one transaction, which waits for no sync.
pub trait Users: Send {
    /// Adds all the rows, which differ from one another. If any has the key or a unique value of an
    /// older row, it adds none and gives `false`.
    fn insert(&mut self, rows: &[User]) -> Result<bool>;

    /// Adds one to the `logins` of each of these rows, which differ and exist.
    fn log_in(&mut self, ids: &[Uuid]) -> Result<()>;

    /// The row with this key.
    fn get(&mut self, id: Uuid) -> Result<Option<User>>;

    /// The number of entries in the index on one of [`INDEXED`].
    fn count(&mut self, index: usize) -> Result<u64>;
}
