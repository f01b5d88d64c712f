//! A disk's content. It is sparse, and a copy shares its pages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

const PAGE: u64 = 4096;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Image {
    pub size: u64,
    pages: BTreeMap<u64, Arc<[u8; PAGE as usize]>>,
}

/// Each page that `range` touches, with the part of that page and of the range.
fn spans(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    (range.start / PAGE..range.end.div_ceil(PAGE)).map(move |page| {
        let (from, to) = (range.start.max(page * PAGE), range.end.min((page + 1) * PAGE));
        let relative = |base: u64| (from - base) as usize..(to - base) as usize;
        (page, relative(page * PAGE), relative(range.start))
    })
}

impl Image {
    pub fn new(size: u64) -> Self {
        Self { size, pages: BTreeMap::new() }
    }

    pub fn read(&self, range: Range<u64>) -> Vec<u8> {
        let range = range.start.min(self.size)..range.end.min(self.size);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        for (page, within, place) in spans(range) {
            if let Some(page) = self.pages.get(&page) {
                bytes[place].copy_from_slice(&page[within]);
            }
        }
        bytes
    }

    /// Sets `range` to `bytes`, or with none to zeros.
    pub fn write(&mut self, range: Range<u64>, bytes: Option<&[u8]>) {
        for (number, within, place) in spans(range) {
            let part = bytes.map(|bytes| &bytes[place]).filter(|part| part.iter().any(|b| *b != 0));
            if part.is_none() && within.len() == PAGE as usize {
                self.pages.remove(&number);
                continue;
            }
            let page = self.pages.entry(number).or_insert_with(|| Arc::new([0; PAGE as usize]));
            let target = &mut Arc::make_mut(page)[within];
            match part {
                Some(part) => target.copy_from_slice(part),
                None => target.fill(0),
            }
        }
    }

    pub fn save(&self, path: &Path) -> std::io::Result<()> {
        let file = std::fs::File::create_new(path)?;
        file.set_len(self.size)?;
        self.pages.iter().try_for_each(|(number, page)| file.write_all_at(&page[..], number * PAGE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_plain_bytes() {
        let (mut image, mut plain) = (Image::new(40_000), vec![0; 40_000]);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (start, len, fill) = (rng.usize(..25_000), rng.usize(..15_000), rng.u8(..3));
            plain[start..start + len].fill(fill);
            let bytes = Some(&plain[start..start + len]).filter(|_| fill > 0 || rng.bool());
            image.write(start as u64..(start + len) as u64, bytes);
            assert_eq!(image.read(start as u64 / 2..50_000), plain[start / 2..]);
        }
    }
}
