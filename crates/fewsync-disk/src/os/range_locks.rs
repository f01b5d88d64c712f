//! Linux's open file description locks, as `fcntl(2)` describes them.
#![expect(unsafe_code, reason = "neither the standard library nor rustix has these locks")]

use std::ffi::{c_int, c_short};
use std::ops::Range;
use std::{fs, io};

use super::fork::Descriptor;
use crate::{ALL_BYTES, DiskRangeLocks};

/// The locks of one open file description.
#[derive(Debug)]
struct OsRangeLocks(Descriptor);

pub(super) fn open(
    open_file: impl FnOnce() -> io::Result<fs::File>,
) -> io::Result<Box<dyn DiskRangeLocks>> {
    let locks = OsRangeLocks(Descriptor::open(open_file)?);
    // Kernels before 3.15 refuse the command, and some network file systems have no locks.
    let lacking = [libc::EINVAL, libc::ENOLCK, libc::ENOSYS, libc::EOPNOTSUPP].map(Some);
    match locks.find(ALL_BYTES) {
        Err(cause) if lacking.contains(&cause.raw_os_error()) => {
            Err(io::ErrorKind::Unsupported.into())
        }
        Err(cause) => Err(cause),
        Ok(_) => Ok(Box::new(locks)),
    }
}

impl OsRangeLocks {
    fn call(&self, command: c_int, kind: c_int, range: Range<u64>) -> io::Result<libc::flock> {
        // To the kernel, a length of zero means all the rest of the file.
        if range.is_empty() || range.end > ALL_BYTES.end {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let descriptor = self.0.number()?;
        // SAFETY: `flock` holds only integers, for which zero is valid. These commands need a zero `l_pid`.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_whence) = (kind as c_short, libc::SEEK_SET as c_short);
        (lock.l_start, lock.l_len) = (range.start as i64, (range.end - range.start) as i64);
        // SAFETY: both commands take a pointer to one `flock`, and use it only during the call.
        // The descriptor stays open for as long as `self` lives in this process.
        while unsafe { libc::fcntl(descriptor, command, &raw mut lock) } == -1 {
            let cause = io::Error::last_os_error();
            if cause.kind() != io::ErrorKind::Interrupted {
                return Err(cause);
            }
        }
        Ok(lock)
    }
}

impl DiskRangeLocks for OsRangeLocks {
    fn lock(&self, range: Range<u64>) -> io::Result<()> {
        self.call(libc::F_OFD_SETLK, libc::F_RDLCK, range).map(drop)
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        self.call(libc::F_OFD_SETLK, libc::F_UNLCK, range).map(drop)
    }

    fn find(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        // Only a write lock would conflict with read locks. Asking about one needs no right to write.
        let found = self.call(libc::F_OFD_GETLK, libc::F_WRLCK, range)?;
        if c_int::from(found.l_type) == libc::F_UNLCK {
            return Ok(None);
        }
        let (start, len) = (found.l_start as u64, found.l_len as u64);
        Ok(Some(start..if len == 0 { ALL_BYTES.end } else { start + len }))
    }
}

impl Drop for OsRangeLocks {
    fn drop(&mut self) {
        // Closing is not enough while a child that is about to `exec` has a copy of the descriptor.
        if self.0.number().is_ok()
            && let Err(error) = self.unlock(ALL_BYTES)
        {
            tracing::warn!(%error, "cannot unlock a file; closing it instead");
        }
    }
}
