//! The value that a lookup has found, before it is copied or read.

use std::ops::Range;
use std::sync::Arc;

use super::Content;
use crate::Result;
use crate::store::{Blob, Block};

/// `None` if a source says nothing about a key, and `Some(None)` if it says that it is deleted.
pub(crate) type Settled = Option<Option<Found>>;

pub(crate) enum Found {
    /// These bytes of a block.
    InBlock(Arc<Block>, Range<usize>),
    Copied(Vec<u8>),
    /// A large value, which may still be on disk.
    Large(Arc<Blob>),
}

impl Found {
    /// For content that may change or go away. `None` for a tombstone.
    pub(crate) fn copy_of(content: Content<'_>) -> Option<Self> {
        match content {
            Content::Tombstone => None,
            Content::Inline(value) => Some(Self::Copied(value.to_vec())),
            Content::Blob(blob) => Some(Self::Large(Arc::clone(blob))),
        }
    }

    pub(crate) fn let_go_of_block(&mut self) {
        if let Self::InBlock(block, range) = self {
            *self = Self::Copied(block.bytes()[range.clone()].to_vec());
        }
    }

    #[inline]
    pub(crate) fn content(&self) -> Content<'_> {
        match self {
            Self::InBlock(block, range) => Content::Inline(&block.bytes()[range.clone()]),
            Self::Copied(value) => Content::Inline(value),
            Self::Large(blob) => Content::Blob(blob),
        }
    }

    #[inline]
    pub(crate) fn into_vec(self) -> Result<Vec<u8>> {
        if let Self::Copied(value) = self {
            return Ok(value);
        }
        let mut value = Vec::new();
        self.content().append_to(&mut value)?;
        Ok(value)
    }
}
