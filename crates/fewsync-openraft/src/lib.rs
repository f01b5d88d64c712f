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

use fewsync_disk::{BackgroundErrors, PerProcess, Worker};
#[doc(hidden)]
pub use fewsync_log::Volume;
pub use fewsync_log::{Error, ErrorKind, Result};
use openraft::RaftTypeConfig;

use store::Store;

/// One node's entries and vote, in a directory of their own. Clones share them.
///
/// In a forked child every call fails, and dropping it changes nothing.
#[derive(Clone, Debug)]
pub struct LogStore<C: RaftTypeConfig>(PerProcess<Arc<Shared<C>>>);

#[derive(Debug)]
struct Shared<C: RaftTypeConfig> {
    /// A thread each, so that replication reads beside a sync. They are dropped first, which waits for their work.
    writer: Worker<Error>,
    reader: Worker<Error>,
    store: Arc<Store<C>>,
}

impl<C: RaftTypeConfig> LogStore<C> {
    /// Opens the store in `dir`, or makes both. It blocks while it reads every entry.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(Volume::default(), dir)
    }

    /// The same on another disk, such as a simulated one.
    #[doc(hidden)]
    pub fn open_on(volume: Volume, dir: impl AsRef<Path>) -> Result<Self> {
        let store = Arc::new(Store::open(volume, dir.as_ref())?);
        let errors = Arc::new(BackgroundErrors::new(dir.as_ref()));
        let writer = Worker::new("fewsync-raft-write", true, &errors);
        let reader = Worker::new("fewsync-raft-read", true, &errors);
        Ok(Self(PerProcess::new(Arc::new(Shared { writer, reader, store }))))
    }

    /// The store, unless this is a forked child.
    fn store(&self) -> Result<&Arc<Store<C>>> {
        PerProcess::owner(&self.0).check(&self.0.store.dir)?;
        Ok(&self.0.store)
    }
}
