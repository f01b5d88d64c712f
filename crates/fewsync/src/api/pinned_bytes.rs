//! A value that is not copied.

use std::fmt;
use std::ops::Deref;

use fewsync_disk::{PerProcess, Process};

use crate::Result;
use crate::lsm::run::{Content, Found};

/// A value from [`Tree::get_ref`](crate::Tree::get_ref), which dereferences to its bytes. It is owned and `Send`.
///
/// It keeps the block that it lies in alive, outside the memory budget. Copy values that are to be kept for long.
pub struct PinnedBytes(PerProcess<Found>);

impl PinnedBytes {
    #[inline]
    pub(super) fn new(process: Process, found: Found) -> Result<Self> {
        let found = match found {
            Found::Large(_) => Found::Copied(found.into_vec()?),
            at_hand => at_hand,
        };
        Ok(Self(PerProcess::owned_by(process, found)))
    }
}

impl Deref for PinnedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let Content::Inline(bytes) = self.0.content() else {
            unreachable!("a large value is read when it is found");
        };
        bytes
    }
}

impl AsRef<[u8]> for PinnedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for PinnedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}
