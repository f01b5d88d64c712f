//! Locks on single keys, in the order in which they were taken.

use super::Mode;

#[derive(Default)]
pub(super) struct KeyList {
    bytes: Vec<u8>,
    /// Where each key starts.
    locks: Vec<(usize, Mode)>,
}

impl KeyList {
    /// Says whether the list grew. It does not if `key` is the last one, as for a write after a read.
    pub(super) fn push(&mut self, key: &[u8], mode: Mode) -> bool {
        if let Some((start, held)) = self.locks.last_mut()
            && self.bytes[*start..] == *key
        {
            *held = mode.max(*held);
            return false;
        }
        if self.locks.is_empty() {
            // Most transactions then never grow them.
            self.locks.reserve(8);
            self.bytes.reserve(256);
        }
        self.locks.push((self.bytes.len(), mode));
        self.bytes.extend_from_slice(key);
        true
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], Mode)> {
        let ends = self.locks.iter().skip(1).map(|(start, _)| *start).chain([self.bytes.len()]);
        self.locks.iter().zip(ends).map(|(&(start, mode), end)| (&self.bytes[start..end], mode))
    }
}
