//! Pages of the data file that belong to one run or large value.

use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_varint};
use fewsync_disk::{PAGE_BYTES, ReadRequest};

use super::free_map::Extent;
use super::{PAGE, Store};
use crate::{Error, Result};

/// Its pages are free again when it is dropped. The durable directory keeps alive all that a crash
/// would need, and a snapshot all that it can see, so nothing else guards against early reuse.
pub(crate) struct Space {
    pub(crate) store: Arc<Store>,
    extents: Vec<Extent>,
}

impl Space {
    pub(crate) fn new(store: &Arc<Store>) -> Self {
        Self { store: Arc::clone(store), extents: Vec::new() }
    }

    pub(crate) fn pages(&self) -> u64 {
        self.extents.iter().map(|extent| extent.pages).sum()
    }

    /// Adds `pages` in one piece, for [`write_at`](Self::write_at).
    pub(crate) fn reserve_whole(&mut self, pages: u64) -> Result<()> {
        self.extents.push(self.store.allocate(pages, None, true)?);
        Ok(())
    }

    /// Adds `pages` in any number of pieces.
    pub(crate) fn reserve(&mut self, mut pages: u64) -> Result<()> {
        while pages > 0 {
            let extent = self.store.allocate(pages, self.extents.last().map(|e| e.end()), false)?;
            match self.extents.last_mut() {
                Some(last) if last.end() == extent.start => last.pages += extent.pages,
                _ => self.extents.push(extent),
            }
            pages -= extent.pages;
        }
        Ok(())
    }

    /// Writes whole, aligned pages that were reserved.
    pub(crate) fn write_at(&self, page: u64, mut bytes: &[u8]) -> Result<()> {
        for (offset, len) in self.pieces(page, bytes.len()) {
            let piece = bytes.split_off(..len).unwrap_or_default();
            self.store.file.write(piece, offset)?;
        }
        Ok(())
    }

    /// Adds the requests that fill `buf`, which is whole, aligned pages, from `page` on.
    pub(crate) fn plan_read<'a>(
        &self,
        page: u64,
        mut buf: &'a mut [u8],
        requests: &mut Vec<ReadRequest<'a>>,
    ) -> Result<()> {
        for (offset, len) in self.pieces(page, buf.len()) {
            requests.push(ReadRequest::new(offset, buf.split_off_mut(..len).unwrap_or_default()));
        }
        if buf.is_empty() { Ok(()) } else { Err(self.damage(0, "it is longer than its extents")) }
    }

    pub(crate) fn read_at(&self, page: u64, buf: &mut [u8]) -> Result<()> {
        let mut requests = Vec::new();
        self.plan_read(page, buf, &mut requests)?;
        Ok(self.store.file.read_batch(&mut requests)?)
    }

    pub(crate) fn damage(&self, page: u64, cause: &str) -> Error {
        let offset = self.pieces(page, PAGE_BYTES).next().map_or(0, |(offset, _)| offset);
        self.store.damage(offset, cause)
    }

    /// The file offsets and lengths of `len` bytes from `page` on.
    fn pieces(&self, mut page: u64, mut len: usize) -> impl Iterator<Item = (u64, usize)> {
        self.extents.iter().filter_map(move |extent| {
            let skipped = page.min(extent.pages);
            page -= skipped;
            let piece = ((extent.pages - skipped) * PAGE).min(len as u64) as usize;
            len -= piece;
            (piece > 0).then_some(((extent.start + skipped) * PAGE, piece))
        })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        put_varint(out, self.extents.len() as u64);
        for extent in &self.extents {
            put_varint(out, extent.start);
            put_varint(out, extent.pages);
        }
    }

    /// Takes the pages out of the free map. It fails if any is outside the file or taken already.
    pub(crate) fn decode(store: &Arc<Store>, fields: &mut Decoder<'_>) -> Option<Self> {
        let extents = fields.list(|fields| {
            let extent = Extent { start: fields.varint()?, pages: fields.varint()? };
            store.free_map.lock().claim(extent)
        })?;
        Some(Self { store: Arc::clone(store), extents })
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        let mut free_map = self.store.free_map.lock();
        self.extents.iter().for_each(|extent| free_map.free(*extent));
    }
}
