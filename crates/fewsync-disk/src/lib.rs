//! Durable file operations with the fewest syncs, and the only code in fewsync that touches stored files.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let (settings, index) = (dir.path().join("settings"), dir.path().join("index"));
//! fewsync_disk::durable_replace(&settings, "old or new, never a mixture")?;
//!
//! let mut batch = fewsync_disk::Batch::new();
//! batch.create(&index, "new")?;
//! batch.remove(&settings)?;
//! batch.commit()?; // One sync of the directory for both.
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The hidden items are the disk layer of fewsync's other crates, and have no stable API. A `Disk` is
//! the raw device, real or simulated. A `Volume` and its `File`s wrap one, and add whole reads and
//! writes, errors that name the file, counters, and syncs whose failure is final. The rest guards
//! against the host program: its forks, its shortages, and panics where no caller waits.
//!
//! # Fault model
//!
//! Until a sync returns, each unsynced 512-byte sector may hold its old or its new bytes, in any
//! combination, and each unsynced directory change may or may not have happened. Any call may fail
//! or be short. Any stored byte may rot. A sync covers only the file that it is called on.

mod aligned;
mod archive;
mod background;
mod batch;
mod checksum;
#[doc(hidden)]
pub mod codec;
mod counters;
mod disk;
mod error;
mod file;
mod flush;
mod memory;
mod os;
mod process;
mod range_locks;
#[cfg(feature = "sim")]
mod sim;
mod slot_file;
#[doc(hidden)]
pub mod sync;
mod volume;
mod worker;

#[doc(hidden)]
pub use aligned::AlignedBuf;
pub use archive::{Archive, ArchivedFile};
#[doc(hidden)]
pub use background::{BackgroundErrors, catch_panic};
pub use batch::{
    Batch, durable_create, durable_create_dir_all, durable_remove, durable_rename, durable_replace,
};
#[doc(hidden)]
pub use checksum::checksum;
pub use counters::IoCounts;
#[doc(hidden)]
pub use disk::{
    Access, DirId, DirLock, Disk, DiskFile, DiskRangeLocks, OpenMode, ReadRequest, SyncSite,
};
pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use file::File;
#[doc(hidden)]
pub use flush::{Buffering, FilePolicy, SyncPolicy};
pub use flush::{FlushMethod, FlushSettings, UnknownName};
#[doc(hidden)]
pub use memory::{check_memory, reserve_memory};
#[doc(hidden)]
pub use os::OsDisk;
#[doc(hidden)]
pub use process::{PerProcess, Process};
#[doc(hidden)]
pub use range_locks::{ALL_BYTES, RangeLocks};
#[cfg(feature = "sim")]
#[doc(hidden)]
pub use sim::{Fault, SimDisk, seeds};
#[doc(hidden)]
pub use slot_file::{SlotFile, SlotFormat};
#[doc(hidden)]
pub use volume::{Volume, is_unsyncable};
#[doc(hidden)]
pub use worker::{Answer, Worker};

/// The unit that a power cut leaves either wholly old or wholly new.
#[doc(hidden)]
pub const SECTOR_BYTES: usize = 512;

/// The alignment of an [`AlignedBuf`], and the largest that a [`File`] ever asks for.
#[doc(hidden)]
pub const PAGE_BYTES: usize = 4096;
