//! Keys that carry their first 16 bytes as a number, which settles most comparisons.

use std::cmp::Ordering;

pub(crate) const PREFIX_BYTES: usize = 16;

/// The first bytes, padded with zeros. Prefixes that differ are ordered as their keys are.
#[inline]
pub(crate) fn prefix_of(key: &[u8]) -> u128 {
    if let Some(whole) = key.first_chunk() {
        return u128::from_be_bytes(*whole);
    }
    // Two overlapping loads are much quicker than a copy of variable length.
    let len = key.len();
    if let (Some(front), Some(back)) = (key.first_chunk(), key.last_chunk()) {
        let (front, back) = (u64::from_be_bytes(*front), u64::from_be_bytes(*back));
        return u128::from(front) << 64 | u128::from(back) << (128 - 8 * len);
    }
    if let (Some(front), Some(back)) = (key.first_chunk(), key.last_chunk()) {
        let (front, back) = (u32::from_be_bytes(*front), u32::from_be_bytes(*back));
        return u128::from(u64::from(front) << 32 | u64::from(back) << (64 - 8 * len)) << 64;
    }
    let short = key.iter().fold(0u64, |short, byte| short << 8 | u64::from(*byte));
    u128::from(short << 8 << (56 - 8 * len)) << 64
}

/// The prefix of the first `len` of `bytes`, with no branch on the length.
#[inline(always)]
pub(crate) fn prefix_within(bytes: &[u8], len: usize) -> u128 {
    match bytes.first_chunk() {
        Some(whole) => u128::from_be_bytes(*whole) & LEADING[len.min(PREFIX_BYTES)],
        None => prefix_of(&bytes[..len]),
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyRef<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) prefix: u128,
}

impl<'a> KeyRef<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, prefix: prefix_of(bytes) }
    }

    #[inline]
    pub(crate) fn compare(self, other: KeyRef<'_>) -> Ordering {
        match self.prefix.cmp(&other.prefix) {
            Ordering::Equal if self.bytes.len().min(other.bytes.len()) <= PREFIX_BYTES => {
                self.bytes.len().cmp(&other.bytes.len())
            }
            Ordering::Equal => self.bytes[PREFIX_BYTES..].cmp(&other.bytes[PREFIX_BYTES..]),
            unequal => unequal,
        }
    }

    /// The number of leading bytes that the two keys share.
    #[inline]
    pub(crate) fn shared_with(self, other: KeyRef<'_>) -> usize {
        let shorter = self.bytes.len().min(other.bytes.len());
        let shared = ((self.prefix ^ other.prefix).leading_zeros() / 8) as usize;
        if shared < PREFIX_BYTES || shorter <= PREFIX_BYTES {
            return shared.min(shorter);
        }
        let tails = self.bytes[PREFIX_BYTES..].iter().zip(&other.bytes[PREFIX_BYTES..]);
        PREFIX_BYTES + tails.take_while(|(ours, theirs)| ours == theirs).count()
    }
}

/// A key that is rewritten in place, once for each entry that a cursor passes.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyBuf {
    /// Longer than the key, so that short copies can have a fixed size.
    buf: Vec<u8>,
    len: usize,
    prefix: u128,
}

impl KeyBuf {
    #[inline]
    pub(crate) fn get(&self) -> KeyRef<'_> {
        KeyRef { bytes: &self.buf[..self.len], prefix: self.prefix }
    }

    #[inline]
    pub(crate) fn prefix(&self) -> u128 {
        self.prefix
    }

    #[inline]
    pub(crate) fn set(&mut self, key: KeyRef<'_>) {
        self.make_room(key.bytes.len());
        if key.bytes.len() <= PREFIX_BYTES {
            self.buf[..PREFIX_BYTES].copy_from_slice(&key.prefix.to_be_bytes());
        } else {
            self.buf[..key.bytes.len()].copy_from_slice(key.bytes);
        }
        (self.len, self.prefix) = (key.bytes.len(), key.prefix);
    }

    /// Keeps `shared` bytes and appends the first `added` of `source`, if there are that many.
    #[inline(always)]
    pub(crate) fn splice(&mut self, shared: usize, source: &[u8], added: usize) -> Option<()> {
        if shared > self.len {
            return None;
        }
        let len = shared + added;
        self.make_room(len);
        match source.first_chunk::<PREFIX_BYTES>() {
            Some(chunk) if added <= PREFIX_BYTES => {
                self.buf[shared..shared + PREFIX_BYTES].copy_from_slice(chunk);
                // Reading the prefix back from the buffer would stall on the store above.
                if shared < PREFIX_BYTES {
                    let fresh = u128::from_be_bytes(*chunk) >> (8 * shared);
                    let kept = self.prefix & LEADING[shared];
                    self.prefix = (kept | fresh) & LEADING[len.min(PREFIX_BYTES)];
                }
            }
            _ => {
                self.buf[shared..len].copy_from_slice(source.get(..added)?);
                self.prefix = prefix_of(&self.buf[..len]);
            }
        }
        self.len = len;
        Some(())
    }

    #[inline(always)]
    fn make_room(&mut self, len: usize) {
        if self.buf.len() < len + PREFIX_BYTES {
            self.grow(len);
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.buf.resize(len + 4 * PREFIX_BYTES, 0);
    }
}

/// Masks that keep the first bytes of a prefix.
const LEADING: [u128; PREFIX_BYTES + 1] = {
    let mut masks = [0; PREFIX_BYTES + 1];
    let mut bytes = 1;
    while bytes <= PREFIX_BYTES {
        masks[bytes] = u128::MAX << (128 - 8 * bytes);
        bytes += 1;
    }
    masks
};

/// How many of some sorted keys come before the one sought. `heads` are numbers made of their first
/// bytes, and `is_before` settles those whose head equals `head`.
#[inline]
pub(crate) fn count_before<T: Ord + Copy>(
    heads: &[T],
    head: T,
    is_before: impl Fn(usize) -> bool,
) -> usize {
    let mut low = heads.partition_point(|other| *other < head);
    if heads.get(low) != Some(&head) {
        return low;
    }
    let mut high = low + heads[low..].partition_point(|other| *other == head);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_agree_with_plain_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut buf, mut old) = (KeyBuf::default(), Vec::new());
        for _ in 0..20_000 {
            let shared = rng.usize(..=old.len().min(40));
            let source: Vec<u8> =
                (0..rng.usize(..24)).map(|_| [0, 0, 1, 255][rng.usize(..4)]).collect();
            let added = rng.usize(..=source.len());
            let new = [&old[..shared], &source[..added]].concat();

            buf.splice(shared, &source, added).unwrap();

            let padded: Vec<u8> = new.iter().copied().chain([0; 16]).take(16).collect();
            assert_eq!(buf.prefix().to_be_bytes()[..], padded);
            assert_eq!((buf.get().bytes, prefix_of(&new)), (&new[..], buf.prefix()));
            assert_eq!(buf.get().compare(KeyRef::new(&old)), new.cmp(&old));
            let common = new.iter().zip(&old).take_while(|(a, b)| a == b).count();
            assert_eq!(buf.get().shared_with(KeyRef::new(&old)), common);
            old = new;
        }
    }
}
