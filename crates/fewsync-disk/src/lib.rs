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
//! A [`Disk`] is the raw device: [`OsDisk`], or `SimDisk` with the `sim` feature. A [`Volume`] and
//! its [`File`]s wrap one, and add what every caller needs: whole reads and writes, errors that
//! name the file, counters, and syncs whose failure is final.
//!
//! # Fault model
//!
//! Until a sync returns, each unsynced 512-byte sector may hold its old or its new bytes, in any
//! combination, and each unsynced directory change may or may not have happened. Any call may fail
//! or be short. Any stored byte may rot. A sync covers only the file that it is called on.

mod aligned;
mod archive;
mod batch;
mod checksum;
pub mod codec;
mod counters;
mod disk;
mod error;
mod file;
mod flush;
mod os;
#[cfg(feature = "sim")]
mod sim;
mod slot_file;
#[doc(hidden)]
pub mod sync;
mod volume;

pub use aligned::AlignedBuf;
pub use archive::Archive;
pub use batch::{
    Batch, durable_create, durable_create_dir_all, durable_remove, durable_rename, durable_replace,
};
pub use checksum::checksum;
pub use counters::IoCounts;
pub use disk::{Access, DirLock, Disk, DiskFile, OpenMode, ReadRequest, SyncSite};
pub use error::{Error, ErrorKind, Result};
pub use file::File;
pub use flush::{Buffering, FilePolicy, FlushMethod, FlushSettings, SyncPolicy, UnknownName};
pub use os::OsDisk;
#[cfg(feature = "sim")]
pub use sim::{Fault, SimDisk, seeds};
pub use slot_file::{SlotFile, SlotFormat};
pub use volume::Volume;

/// The unit that a power cut leaves either wholly old or wholly new.
pub const SECTOR_BYTES: usize = 512;

/// The alignment of an [`AlignedBuf`], and the largest that a [`File`] ever asks for.
pub const PAGE_BYTES: usize = 4096;
