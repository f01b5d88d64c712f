//! The real disk.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
#[cfg(target_os = "linux")]
mod uring;

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use portable as platform;

use crate::{Access, DirLock, Disk, DiskFile, OpenMode, ReadRequest, SyncSite};

/// The operating system's files.
#[derive(Clone, Debug)]
pub struct OsDisk {
    io_uring: bool,
}

impl Default for OsDisk {
    fn default() -> Self {
        Self::new()
    }
}

impl OsDisk {
    /// Serves batched reads through io_uring where that is allowed, and else through `pread`.
    pub fn new() -> Self {
        Self { io_uring: true }
    }

    /// Behaves as where io_uring is not allowed, so that tests can reach that path.
    pub fn without_io_uring() -> Self {
        Self { io_uring: false }
    }
}

#[derive(Debug)]
struct OsFile {
    file: fs::File,
    alignment: usize,
    writes_through: bool,
    io_uring: bool,
}

impl OsFile {
    fn plain_options(mode: OpenMode) -> fs::OpenOptions {
        let (mut options, access) = (fs::OpenOptions::new(), mode.access);
        options.create_new(access == Access::CreateNew).mode(mode.permissions.unwrap_or(0o666));
        let create = access == Access::Create;
        options.read(true).write(access != Access::Read).create(create).truncate(create);
        options
    }
}

impl Disk for OsDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let mut file = platform::open(path, mode)?;
        file.io_uring &= self.io_uring;
        if let (Some(bits), Access::CreateNew) = (mode.permissions, mode.access) {
            // The umask may have taken some away.
            file.file.set_permissions(fs::Permissions::from_mode(bits))?;
        }
        Ok(Box::new(file))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn is_unreadable(&self, dir: &Path) -> bool {
        fs::File::open(dir).is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    }

    fn permissions(&self, path: &Path) -> io::Result<Option<u32>> {
        Ok(Some(fs::metadata(path)?.permissions().mode() & 0o777))
    }

    fn modified(&self, path: &Path) -> io::Result<Option<SystemTime>> {
        Ok(fs::metadata(path)?.modified().ok())
    }

    #[cfg(target_os = "linux")]
    fn available_bytes(&self, dir: &Path) -> Option<u64> {
        rustix::fs::statvfs(dir).ok().map(|volume| volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    fn sync_dir(&self, dir: &Path, _site: SyncSite) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn lock(&self, dir: &Path, exclusive: bool) -> io::Result<DirLock> {
        // Locking the directory itself needs no lock file, so it works on read-only media.
        let handle = fs::File::open(dir)?;
        if exclusive { handle.try_lock() } else { handle.try_lock_shared() }?;
        Ok(Box::new(HeldLock(handle)))
    }

    fn nonce(&self) -> u64 {
        RandomState::new().hash_one((SystemTime::now(), std::process::id()))
    }
}

struct HeldLock(fs::File);

impl Drop for HeldLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked holds a copy of the descriptor.
        let _ = self.0.unlock();
    }
}

impl DiskFile for OsFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buf, offset)
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        self.file.write_at(buf, offset)
    }

    fn sync(&self, _site: SyncSite) -> io::Result<()> {
        self.file.sync_data()
    }

    fn write_gathered_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        platform::write_gathered(&self.file, bufs, offset)
    }

    fn sync_all(&self, _site: SyncSite) -> io::Result<()> {
        self.file.sync_all()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn reserve(&self, offset: u64, len: u64) -> io::Result<()> {
        platform::reserve(&self.file, offset, len)
    }

    #[cfg(target_os = "linux")]
    fn punch(&self, offset: u64, len: u64) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(rustix::io::retry_on_intr(|| fallocate(&self.file, flags, offset, len))?)
    }

    fn alignment(&self) -> usize {
        self.alignment
    }

    fn writes_through(&self) -> bool {
        self.writes_through
    }

    fn read_parallel(&self, requests: &mut [ReadRequest<'_>]) {
        if self.io_uring {
            platform::read_parallel(&self.file, requests);
        }
    }
}
