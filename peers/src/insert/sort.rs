//! An external sort of index keys, so that each store gets the sorted bulk load that it advises.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use super::Bytes;

const KEY_BYTES: usize = 24;
const READ_BYTES: usize = 64 << 10;

/// A key padded with zeros, as numbers that compare quickly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey([u64; 3]);

impl SortKey {
    pub fn new(key: &[u8]) -> Self {
        let mut padded = [[0; 8]; 3];
        padded.as_flattened_mut()[..key.len()].copy_from_slice(key);
        Self(padded.map(u64::from_be_bytes))
    }

    fn padded(self) -> [[u8; 8]; 3] {
        self.0.map(u64::to_be_bytes)
    }

    pub fn bytes(self, len: usize) -> Bytes {
        Bytes::EMPTY.and(&self.padded().as_flattened()[..len])
    }
}

/// Sorted chunks go to unnamed files in `dir`, through the page cache and with no sync.
pub fn sorted(
    keys: impl Iterator<Item = SortKey>,
    dir: &Path,
    memory_bytes: usize,
) -> io::Result<impl Iterator<Item = io::Result<SortKey>>> {
    let (mut keys, mut chunk, mut runs) = (keys.peekable(), Vec::new(), Vec::new());
    while keys.peek().is_some() {
        chunk.extend(keys.by_ref().take(memory_bytes / KEY_BYTES));
        chunk.sort_unstable();
        let mut out = BufWriter::with_capacity(READ_BYTES, tempfile::tempfile_in(dir)?);
        chunk.drain(..).try_for_each(|key| out.write_all(key.padded().as_flattened()))?;
        let mut file = out.into_inner()?;
        file.rewind()?;
        runs.push(BufReader::with_capacity(READ_BYTES, file));
    }
    let mut heads = BinaryHeap::new();
    for (number, run) in runs.iter_mut().enumerate() {
        heads.extend(read_key(run)?.map(|key| Reverse((key, number))));
    }
    Ok(std::iter::from_fn(move || {
        let mut least = heads.peek_mut()?;
        let Reverse((key, number)) = *least;
        Some(read_key(&mut runs[number]).map(|next| {
            match next {
                Some(next) => *least = Reverse((next, number)),
                None => _ = PeekMut::pop(least),
            }
            key
        }))
    }))
}

fn read_key(run: &mut BufReader<File>) -> io::Result<Option<SortKey>> {
    let mut bytes = [0; KEY_BYTES];
    match run.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(SortKey::new(&bytes))),
    }
}
