//! [openraft](https://docs.rs/openraft/0.9)'s log storage on [`fewsync_log`].
//!
//! ```
//! # use std::io::Cursor;
//! openraft::declare_raft_types!(pub Types);
//!
//! # let dir = tempfile::tempdir()?;
//! let store = fewsync_openraft::LogStore::<Types>::open(dir.path())?; // For `Raft::new`.
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! An append, a truncation and a vote cost one sync each, and a purge two. The state machine and
//! its snapshots are the application's. The commit index is not stored. So that reads stay
//! linearizable, a reopened store gives its vote as not committed, and a leader must be elected again.
#![forbid(unsafe_code)]

mod entries;
mod storage;
mod store;

use std::path::Path;
use std::sync::Arc;

#[doc(hidden)]
pub use fewsync_log::Volume;
pub use fewsync_log::{Error, ErrorKind, Result};
use openraft::RaftTypeConfig;

use store::Store;

/// One node's entries and vote, in a directory of their own. Clones share them.
#[derive(Clone, Debug)]
pub struct LogStore<C: RaftTypeConfig>(Arc<Store<C>>);

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens the store in `dir`, or makes both. It blocks while it reads every entry.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(Volume::default(), dir)
    }

    /// The same on another disk, such as a simulated one.
    #[doc(hidden)]
    pub fn open_on(volume: Volume, dir: impl AsRef<Path>) -> Result<Self> {
        Store::open(volume, dir.as_ref()).map(Arc::new).map(Self)
    }
}
