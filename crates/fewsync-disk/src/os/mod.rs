//! The real disk.

pub(crate) mod fork;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
// Elsewhere the C library's offsets may have only 32 bits.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod range_locks;

std::cfg_select! {
    all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")
    ) => {
        mod uring;
        use uring::read_parallel;
    }
    _ => {
        fn read_parallel(_file: &fs::File, _requests: &mut [ReadRequest<'_>]) {}
    }
}

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode, OFlags, RawMode, Stat};

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use portable as platform;

use crate::{Access, DirId, DirLock, Disk, DiskFile, OpenMode, ReadRequest, SyncSite};

/// The operating system's files.
#[derive(Clone, Debug)]
pub struct OsDisk {
    io_uring: bool,
    /// Where relative paths begin, if not in the current directory.
    dir: Option<Arc<fs::File>>,
}

impl Default for OsDisk {
    fn default() -> Self {
        Self::new()
    }
}

impl OsDisk {
    /// Serves batched reads through io_uring where that is allowed, and else through `pread`.
    pub fn new() -> Self {
        Self { io_uring: true, dir: None }
    }

    /// Behaves as where io_uring is not allowed, so that tests can reach that path.
    pub fn without_io_uring() -> Self {
        Self { io_uring: false, dir: None }
    }

    fn base(&self) -> BorrowedFd<'_> {
        self.dir.as_ref().map_or(rustix::fs::CWD, |dir| dir.as_fd())
    }

    fn open_at(&self, path: &Path, flags: OFlags, bits: u32) -> io::Result<fs::File> {
        let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(bits as RawMode));
        let opened =
            rustix::io::retry_on_intr(|| rustix::fs::openat(self.base(), path, flags, mode));
        Ok(opened?.into())
    }

    fn open_file(&self, path: &Path, mode: OpenMode, more: OFlags) -> io::Result<fs::File> {
        let flags = match mode.access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR,
            Access::Create => OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC,
            Access::CreateNew => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        self.open_at(path, flags | more, mode.permissions.unwrap_or(0o666))
    }

    fn open_directory(&self, dir: &Path) -> io::Result<fs::File> {
        self.open_at(dir, OFlags::RDONLY | OFlags::DIRECTORY, 0)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        Ok(rustix::fs::statat(self.base(), path, AtFlags::empty())?)
    }
}

#[derive(Debug)]
struct OsFile {
    file: fs::File,
    alignment: usize,
    writes_through: bool,
    io_uring: bool,
}

#[allow(clippy::unnecessary_cast, reason = "the fields of `Stat` differ from system to system")]
impl Disk for OsDisk {
    fn open_dir(&self, dir: &Path) -> io::Result<Arc<dyn Disk>> {
        let dir = Some(Arc::new(self.open_directory(dir)?));
        Ok(Arc::new(Self { io_uring: self.io_uring, dir }))
    }

    fn identify(&self, dir: &Path) -> io::Result<DirId> {
        let stat = self.stat(dir)?;
        Ok(DirId { device: stat.st_dev as u64, inode: stat.st_ino as u64 })
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let mut file = platform::open(self, path, mode)?;
        file.io_uring &= self.io_uring;
        if let (Some(bits), Access::CreateNew) = (mode.permissions, mode.access) {
            // The umask may have taken some away.
            file.file.set_permissions(fs::Permissions::from_mode(bits))?;
        }
        Ok(Box::new(file))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::mkdirat(self.base(), path, Mode::from_raw_mode(0o777))?)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(self.open_directory(dir)?)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name != "." && name != ".." {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Ok(rustix::fs::renameat(self.base(), from, self.base(), to)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(self.base(), path, AtFlags::empty())?)
    }

    fn is_unreadable(&self, dir: &Path) -> bool {
        self.open_directory(dir).is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    }

    fn permissions(&self, path: &Path) -> io::Result<Option<u32>> {
        Ok(Some(self.stat(path)?.st_mode as u32 & 0o777))
    }

    fn modified(&self, path: &Path) -> io::Result<Option<SystemTime>> {
        let stat = self.stat(path)?;
        let since = Duration::new((stat.st_mtime as i64).max(0) as u64, stat.st_mtime_nsec as u32);
        Ok(SystemTime::UNIX_EPOCH.checked_add(since))
    }

    #[cfg(target_os = "linux")]
    fn available_bytes(&self, dir: &Path) -> Option<u64> {
        let volume = match &self.dir {
            Some(held) => rustix::fs::fstatvfs(held),
            None => rustix::fs::statvfs(dir),
        };
        volume.ok().map(|volume| volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    fn sync_dir(&self, _site: SyncSite) -> io::Result<()> {
        self.dir.as_ref().ok_or(io::ErrorKind::InvalidInput)?.sync_all()
    }

    fn lock(&self, dir: &Path, exclusive: bool) -> io::Result<DirLock> {
        // Locking the directory itself needs no lock file, so it works on read-only media.
        Ok(Box::new(fork::Lock::take(|| self.open_directory(dir), exclusive)?))
    }

    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    fn range_locks(&self, path: &Path) -> io::Result<Box<dyn crate::DiskRangeLocks>> {
        range_locks::open(|| self.open_at(path, OFlags::RDONLY, 0))
    }

    fn nonce(&self) -> u64 {
        RandomState::new().hash_one((SystemTime::now(), std::process::id()))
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
            read_parallel(&self.file, requests);
        }
    }
}
