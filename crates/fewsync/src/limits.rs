//! The stated limits. Past one, a call fails at once with [`ErrorKind::Limit`].

use crate::{Error, ErrorKind, Result};

/// The longest key of a tree, and the longest primary key or index entry as encoded.
pub const MAX_KEY_BYTES: usize = 16 << 10;

/// The longest value of a tree, and the longest row as encoded.
pub const MAX_VALUE_BYTES: usize = 256 << 20;

/// The longest id of a prepared transaction.
pub const MAX_PREPARED_ID_BYTES: usize = 1024;

/// The highest cap that [`Options::transaction_bytes`](crate::Options::transaction_bytes) takes. By default there is none.
pub const MAX_TRANSACTION_BYTES: usize = 2000 << 20;

/// The smallest memory budget.
pub const MIN_MEMORY_BYTES: usize = 256 << 10;

/// The most columns in a table.
pub const MAX_COLUMNS: usize = 4096;

/// The most indexes on a table.
pub const MAX_INDEXES: usize = 256;

/// The most columns in a primary key or an index.
pub const MAX_KEY_COLUMNS: usize = 64;

/// The most digits in a [`Decimal`](crate::Decimal), not counting zeros that lead its whole part.
pub const MAX_DECIMAL_DIGITS: usize = 38;

/// The most levels of arrays and objects in a JSON value.
pub const MAX_JSON_DEPTH: usize = 100;

/// How deeply the `and`, `or` and `!` of a [`Condition`](crate::Condition) may nest. A chain of one kind is one level.
pub const MAX_CONDITION_DEPTH: usize = 256;

/// The most that [`Options::feed_bytes`](crate::Options::feed_bytes) can keep.
pub const MAX_FEED_BYTES: u64 = 256 << 30;

/// The longest name of a tree, table, column or index.
pub const MAX_NAME_BYTES: usize = 1024;

#[inline]
pub(crate) fn check(what: &str, size: usize, limit: usize) -> Result<()> {
    if size > limit {
        let message = format!("{what} of {size} bytes is over the limit of {limit}");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(())
}
