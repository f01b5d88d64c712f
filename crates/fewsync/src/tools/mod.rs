//! What is built on a whole database: backups, dumps, salvage, verification and the change feed.

mod backup;
mod check;
mod draft;
mod dump;
mod feed;
mod salvage;

pub use backup::{Backup, Backups};
pub use check::CheckReport;
pub use feed::{Change, Commit, Feed, FeedPosition};
pub use salvage::{Loss, Salvage};
