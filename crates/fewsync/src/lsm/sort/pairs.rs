//! Lets the sort of keys carry values too, as a key, its value, and the value's length.
//!
//! That keeps the keys' order as long as no key begins with another.

use super::tournament::Tournament;
use crate::Result;
use crate::key::KeyRef;
use crate::lsm::leaves::Ascending;
use crate::lsm::run::Content;

pub(crate) const MAX_SORTED_VALUE_BYTES: usize = 8 << 10;

/// What each of the things that are sorted consists of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Items {
    Keys,
    Pairs,
}

pub(crate) fn join_pair(key: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(key);
    out.extend_from_slice(value);
    out.extend((value.len() as u16).to_le_bytes());
}

pub(super) fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    let (both, length) = pair.split_last_chunk().expect("it came from `join_pair`");
    both.split_at(both.len() - usize::from(u16::from_le_bytes(*length)))
}

pub(super) struct Pairs<'a>(pub(super) Tournament<'a>);

impl Ascending for Pairs<'_> {
    fn is_over(&self) -> bool {
        self.0.is_over()
    }

    fn drain(
        &mut self,
        mut visit: impl FnMut(KeyRef<'_>, Content<'_>) -> Result<bool>,
    ) -> Result<()> {
        self.0.drain(|pair, _| {
            let (key, value) = split_pair(pair.bytes);
            visit(KeyRef::new(key), Content::Inline(value))
        })
    }
}
