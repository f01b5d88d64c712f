//! Turns a shortage of memory into an error. Rust aborts the process when an allocation fails, so
//! whoever is about to need much asks first.

use std::io;
use std::path::Path;

use memmap2::MmapMut;

use crate::{Error, Result};

fn shortage(path: &Path, bytes: usize, cause: io::Error) -> Error {
    Error::io(&format!("get {bytes} bytes of memory"), path, cause)
}

/// Fails unless the system would give this process `bytes` more now. It touches and keeps none.
pub fn check_memory(path: &Path, bytes: usize) -> Result<()> {
    MmapMut::map_anon(bytes).map(drop).map_err(|cause| shortage(path, bytes, cause))
}

/// Makes room for `bytes` more in `buf`, which is needed for the file or directory `path`.
#[inline]
pub fn reserve_memory(path: &Path, buf: &mut Vec<u8>, bytes: usize) -> Result<()> {
    // Where doubling the buffer is too much, what was asked for may still fit.
    if buf.try_reserve(bytes).is_ok() || buf.try_reserve_exact(bytes).is_ok() {
        return Ok(());
    }
    Err(shortage(path, bytes, io::Error::from_raw_os_error(libc::ENOMEM)))
}
