use std::ops::{Deref, DerefMut};

use crate::PAGE_BYTES;

/// A byte buffer that starts on a page boundary, as direct I/O needs.
#[derive(Default)]
pub struct AlignedBuf {
    storage: Box<[u8]>,
    start: usize,
    len: usize,
}

impl AlignedBuf {
    /// A buffer of `len` zero bytes.
    pub fn zeroed(len: usize) -> Self {
        let storage = vec![0; len + PAGE_BYTES - 1].into_boxed_slice();
        let start = storage.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        Self { storage, start, len }
    }

    /// The first `len` bytes, with any content. The buffer grows if it is shorter.
    pub fn scratch(&mut self, len: usize) -> &mut [u8] {
        if self.len < len {
            *self = Self::zeroed(len);
        }
        &mut self[..len]
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[self.start..self.start + self.len]
    }
}

impl DerefMut for AlignedBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..self.start + self.len]
    }
}

impl std::fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "AlignedBuf({} bytes)", self.len)
    }
}
