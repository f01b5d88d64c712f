//! The seam between fewsync and a device.

use std::any::Any;
use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

/// The name of a place in the code that syncs. The simulator can leave one out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncSite(pub &'static str);

impl SyncSite {
    /// The `tracing` span of one sync.
    pub(crate) fn enter(self, path: &Path) -> tracing::span::EnteredSpan {
        tracing::debug_span!("sync", site = self.0, path = %path.display()).entered()
    }
}

/// What may be done with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Read an existing file.
    Read,
    /// Read and write an existing file.
    Write,
    /// Read and write an empty file, replacing the contents of any that exists.
    Create,
    /// Read and write a new file, or fail if the name is taken.
    CreateNew,
}

/// How a [`Disk`] is to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenMode {
    /// What may be done with it.
    pub access: Access,
    /// Bypass the page cache, where the file system allows that.
    pub direct: bool,
    /// Make each write durable before it returns, where the system allows that.
    pub write_through: bool,
    /// The Unix mode bits of a file that this creates, if not the default.
    pub permissions: Option<u32>,
}

/// One read of a batch.
#[derive(Debug)]
pub struct ReadRequest<'a> {
    pub(crate) offset: u64,
    pub(crate) buf: &'a mut [u8],
    pub(crate) filled: usize,
}

impl<'a> ReadRequest<'a> {
    /// Asks to fill `buf` from `offset`.
    pub fn new(offset: u64, buf: &'a mut [u8]) -> Self {
        Self { offset, buf, filled: 0 }
    }
}

/// Holds a directory's lock until it is dropped or the process ends.
pub type DirLock = Box<dyn Any + Send + Sync>;

/// Tells directories apart, whatever they are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirId {
    pub(crate) device: u64,
    pub(crate) inode: u64,
}

/// A file system, as seen from one directory: at first the current one. Each method is one system
/// call, with all of that call's ways to fail.
pub trait Disk: Debug + Send + Sync {
    /// The same file system, on which relative paths begin at `dir`, even after that has moved.
    fn open_dir(&self, dir: &Path) -> io::Result<Arc<dyn Disk>>;
    /// Which directory a path leads to.
    fn identify(&self, dir: &Path) -> io::Result<DirId>;
    /// Opens a file.
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>>;
    /// Makes one directory, whose parent exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Renames a file, replacing `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Whether this process is forbidden to read a directory, and so to sync it.
    fn is_unreadable(&self, _dir: &Path) -> bool {
        false
    }
    /// A file's Unix mode bits, where there is such a thing.
    fn permissions(&self, _path: &Path) -> io::Result<Option<u32>> {
        Ok(None)
    }
    /// When a file was last written, where that is known.
    fn modified(&self, _path: &Path) -> io::Result<Option<SystemTime>> {
        Ok(None)
    }
    /// How much more this process may store in a directory, where that is known.
    fn available_bytes(&self, _dir: &Path) -> Option<u64> {
        None
    }
    /// Makes durable the entries of the directory that [`open_dir`](Self::open_dir) opened.
    fn sync_dir(&self, site: SyncSite) -> io::Result<()>;
    /// Locks a directory, or fails at once with [`io::ErrorKind::WouldBlock`].
    fn lock(&self, dir: &Path, exclusive: bool) -> io::Result<DirLock>;
    /// Opens a file or a directory as a new owner of read locks, or fails with
    /// [`io::ErrorKind::Unsupported`] where there are none.
    fn range_locks(&self, _path: &Path) -> io::Result<Box<dyn DiskRangeLocks>> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// A number that is unlikely ever to be given again. It is not secret.
    fn nonce(&self) -> u64;
}

/// One owner of read locks on byte ranges. They end when it is dropped or its process ends.
/// Every range is within [`ALL_BYTES`](crate::ALL_BYTES), and is not empty.
pub trait DiskRangeLocks: Debug + Send + Sync {
    /// Locks a range, and joins it in one step with this owner's locks that it touches.
    fn lock(&self, range: Range<u64>) -> io::Result<()>;
    /// Unlocks whatever this owner has of a range.
    fn unlock(&self, range: Range<u64>) -> io::Result<()>;
    /// The whole of any one lock of another owner that overlaps a range.
    fn find(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>>;
}

/// An open file of a [`Disk`].
pub trait DiskFile: Debug + Send + Sync {
    /// Reads some bytes, or none at the end of the file.
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes some bytes.
    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize>;
    /// Writes some bytes of several buffers, end to end. The first is not empty.
    fn write_gathered_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        self.write_at(&bufs[0], offset)
    }
    /// Makes the file's bytes and size durable, as `fdatasync` does.
    fn sync(&self, site: SyncSite) -> io::Result<()>;
    /// Makes the rest of its metadata durable too, as `fsync` does.
    fn sync_all(&self, site: SyncSite) -> io::Result<()> {
        self.sync(site)
    }
    /// The file's size.
    fn size(&self) -> io::Result<u64>;
    /// Cuts the file, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Sets aside space for a range that begins at the end of the file, and extends the file over it.
    fn reserve(&self, offset: u64, len: u64) -> io::Result<()>;
    /// Gives a range's space back, so that it reads as zeros. The size stays.
    fn punch(&self, _offset: u64, _len: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// What offsets and lengths must be multiples of. It is 1 unless I/O is direct.
    fn alignment(&self) -> usize;
    /// Whether each write is durable when it returns.
    fn writes_through(&self) -> bool;
    /// Serves as much of a batch as can be done in parallel. The caller reads what is left.
    fn read_parallel(&self, _requests: &mut [ReadRequest<'_>]) {}
}
