//! Keys that wait to be sorted.

use crate::Result;
use crate::key::{KeyRef, PREFIX_BYTES, prefix_of};
use crate::lsm::run::{Content, RunBuilder};

/// One key in this many is a sample.
const SAMPLE_EVERY: usize = 4096;

pub(super) struct Chunk {
    limit: usize,
    /// Each is a prefix whose spare last byte is the key's length. They sort as plain numbers.
    short: Vec<u128>,
    long: Vec<Long>,
    long_bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
#[repr(Rust, packed(8))]
struct Long {
    prefix: u128,
    start: u32,
    end: u32,
}

impl Chunk {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            short: Vec::with_capacity(limit / size_of::<u128>() + 1),
            long: Vec::new(),
            long_bytes: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8]) {
        let prefix = prefix_of(key);
        if key.len() < PREFIX_BYTES {
            self.short.push(prefix | key.len() as u128);
        } else {
            let start = self.long_bytes.len() as u32;
            self.long_bytes.extend_from_slice(key);
            self.long.push(Long { prefix, start, end: self.long_bytes.len() as u32 });
        }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        size_of_val(&self.short[..]) + size_of_val(&self.long[..]) + self.long_bytes.len()
            >= self.limit
    }

    /// Moves the keys to `builder` in order.
    pub(super) fn drain_into(
        &mut self,
        builder: &mut RunBuilder,
        samples: &mut Vec<u128>,
    ) -> Result<()> {
        let key_of = |long: &Long| KeyRef {
            bytes: &self.long_bytes[long.start as usize..long.end as usize],
            prefix: long.prefix,
        };
        self.short.sort_unstable();
        self.long.sort_unstable_by_key(|long| long.prefix);
        for tied in self.long.chunk_by_mut(|one, other| { one.prefix } == { other.prefix }) {
            tied.sort_unstable_by_key(|long| key_of(long).bytes);
        }
        samples.extend(self.short.iter().skip(SAMPLE_EVERY / 2).step_by(SAMPLE_EVERY));
        samples.extend(
            self.long.iter().skip(SAMPLE_EVERY / 2).step_by(SAMPLE_EVERY).map(|long| long.prefix),
        );

        let mut push = |key: KeyRef<'_>| builder.push(key, Content::Inline(&[]));
        let mut long = self.long.iter().map(key_of).peekable();
        for short in &self.short {
            let bytes = short.to_be_bytes();
            let key =
                KeyRef { bytes: &bytes[..bytes[PREFIX_BYTES - 1].into()], prefix: short & !0xff };
            while let Some(earlier) = long.next_if(|long| long.compare(key).is_lt()) {
                push(earlier)?;
            }
            push(key)?;
        }
        long.try_for_each(push)?;
        self.short.clear();
        self.long.clear();
        self.long_bytes.clear();
        Ok(())
    }
}
