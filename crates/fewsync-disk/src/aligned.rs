use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::PAGE_BYTES;

/// A byte buffer that starts on a page boundary, as direct I/O needs.
#[derive(Default)]
pub struct AlignedBuf {
    storage: Storage,
    start: usize,
    len: usize,
}

enum Storage {
    Heap(Box<[u8]>),
    Mapped(MmapMut),
}

impl Default for Storage {
    fn default() -> Self {
        Self::Heap(Box::default())
    }
}

impl AlignedBuf {
    /// The size of a [`huge`](Self::huge) buffer.
    pub const HUGE_BYTES: usize = 2 << 20;

    /// Zeros in one huge page, where the system gives one. A device then gets a write from it as
    /// one piece of memory and not as hundreds, which is quicker.
    pub fn huge() -> Self {
        Self::try_huge().unwrap_or_else(|| Self::zeroed(Self::HUGE_BYTES))
    }

    /// The same, or `None` while memory is short.
    pub fn try_huge() -> Option<Self> {
        let len = Self::HUGE_BYTES;
        let map = MmapMut::map_anon(2 * len).ok()?;
        let start = map.as_ptr().addr().wrapping_neg() % len;
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, start, len);
        Some(Self { storage: Storage::Mapped(map), start, len })
    }

    /// Zeros that take memory only where they are written, and give it back when dropped.
    pub fn mapped(len: usize) -> Self {
        let Ok(map) = MmapMut::map_anon(len) else { return Self::zeroed(len) };
        Self { storage: Storage::Mapped(map), start: 0, len }
    }

    /// A buffer of `len` zero bytes.
    pub fn zeroed(len: usize) -> Self {
        let storage = vec![0; len + PAGE_BYTES - 1].into_boxed_slice();
        let start = storage.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        Self { storage: Storage::Heap(storage), start, len }
    }

    /// The same memory, of which at most `len` bytes show.
    #[must_use]
    pub fn shortened(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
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
        let whole: &[u8] = match &self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Mapped(map) => map,
        };
        &whole[self.start..self.start + self.len]
    }
}

impl DerefMut for AlignedBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let whole: &mut [u8] = match &mut self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Mapped(map) => map,
        };
        &mut whole[self.start..self.start + self.len]
    }
}

impl std::fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "AlignedBuf({} bytes)", self.len)
    }
}
