//! Any Unix: buffered I/O, explicit syncs and one read at a time.

use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::OFlags;

use super::{OsDisk, OsFile};
use crate::OpenMode;

pub(super) fn open(disk: &OsDisk, path: &Path, mode: OpenMode) -> io::Result<OsFile> {
    let file = disk.open_file(path, mode, OFlags::empty())?;
    // On macOS `O_DSYNC` leaves the device's cache alone, so only a real sync will do.
    Ok(OsFile { file, alignment: 1, writes_through: false, io_uring: false })
}

pub(super) fn reserve(file: &fs::File, offset: u64, len: u64) -> io::Result<()> {
    file.set_len(offset + len)
}

pub(super) fn write_gathered(
    file: &fs::File,
    bufs: &[io::IoSlice<'_>],
    offset: u64,
) -> io::Result<usize> {
    std::os::unix::fs::FileExt::write_at(file, &bufs[0], offset)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, DiskFile};

    #[test]
    fn claims_neither_direct_io_nor_write_through() {
        let dir = tempfile::tempdir().unwrap();
        let mode = OpenMode {
            access: Access::Create,
            direct: true,
            write_through: true,
            permissions: None,
        };
        let file = open(&OsDisk::new(), &dir.path().join("f"), mode).unwrap();
        assert_eq!((file.alignment(), file.writes_through()), (1, false));

        reserve(&file.file, 0, 100).unwrap();
        assert_eq!(file.size().unwrap(), 100);
        assert_eq!(write_gathered(&file.file, &[io::IoSlice::new(b"abc")], 0).unwrap(), 3);
    }
}
