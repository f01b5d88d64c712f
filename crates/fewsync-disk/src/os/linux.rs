//! Direct I/O, write-through and preallocation on Linux.

use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use super::{OsDisk, OsFile};
use crate::{OpenMode, PAGE_BYTES};

pub(super) fn open(disk: &OsDisk, path: &Path, mode: OpenMode) -> io::Result<OsFile> {
    let flags = if mode.write_through { OFlags::DSYNC } else { OFlags::empty() };
    let file = disk.open_file(path, mode, flags)?;
    let alignment = if mode.direct { go_direct(&file) } else { None };
    Ok(OsFile {
        file,
        alignment: alignment.unwrap_or(1),
        writes_through: mode.write_through,
        // Cached reads gain nothing from a ring.
        io_uring: alignment.is_some(),
    })
}

/// Switches to direct I/O and gives its alignment, unless the file system refuses.
fn go_direct(file: &fs::File) -> Option<usize> {
    let alignment = match rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        Ok(stat) if stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => {
            stat.stx_dio_offset_align.max(stat.stx_dio_mem_align) as usize
        }
        // Kernels before 6.1, and some file systems, do not say. A page suits them.
        _ => PAGE_BYTES,
    };
    if !(2..=PAGE_BYTES).contains(&alignment) {
        return None;
    }
    let flags = rustix::fs::fcntl_getfl(file).ok()?;
    rustix::fs::fcntl_setfl(file, flags | OFlags::DIRECT).ok()?;
    Some(alignment)
}

pub(super) fn reserve(file: &fs::File, offset: u64, len: u64) -> io::Result<()> {
    loop {
        match rustix::fs::fallocate(file, FallocateFlags::empty(), offset, len) {
            Err(Errno::INTR) => {}
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => return file.set_len(offset + len),
            Ok(()) => return Ok(()),
            Err(cause) => {
                // ext4 keeps the part that it found room for.
                let _ = file.set_len(offset);
                return Err(cause.into());
            }
        }
    }
}

pub(super) fn write_gathered(
    file: &fs::File,
    bufs: &[io::IoSlice<'_>],
    offset: u64,
) -> io::Result<usize> {
    Ok(rustix::io::pwritev(file, bufs, offset)?)
}
