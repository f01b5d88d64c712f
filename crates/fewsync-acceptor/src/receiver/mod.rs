//! The receiver: it keeps a stock PostgreSQL's WAL and base backups, and recovers from them.

pub(crate) mod backup;
pub(crate) mod directory;
mod other_archive;
pub(crate) mod primary;
pub(crate) mod protection;
pub(crate) mod receive;
pub(crate) mod recover;
pub(crate) mod restore;
pub(crate) mod serve;
