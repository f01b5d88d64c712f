//! Pages of the data file that belong to one run or large value.

use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_varint};
use fewsync_disk::{PAGE_BYTES, ReadRequest};

use super::free_map::Extent;
use super::{Lease, PAGE, Store, with_scratch};
use crate::{Error, Result};

const STEP_BYTES: usize = 256 << 10;

/// Which pages an encoded directory names.
pub(crate) enum Layout {
    /// The pages of this file.
    Actual,
    /// The pages of a file without holes, such as a restore makes.
    Packed { next_page: u64 },
}

/// Where pages that lie beyond a limit are moved to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    /// Into the lowest holes.
    Below,
    /// Out of the way, so that the hole which they leave joins its neighbours.
    End,
}

/// Pages of the data file, which are free again when this is dropped. The durable directory keeps alive all that a crash
/// would need, and a snapshot all that it can see, so only the leases of other openings need a guard of their own.
pub(crate) struct Space {
    pub(crate) store: Arc<Store>,
    extents: Vec<Extent>,
    /// In a read-only opening, what keeps the writer from reusing the pages.
    lease: Option<Arc<Lease>>,
}

impl Space {
    pub(crate) fn new(store: &Arc<Store>) -> Self {
        Self { store: Arc::clone(store), extents: Vec::new(), lease: None }
    }

    pub(crate) fn pages(&self) -> u64 {
        self.extents.iter().map(|extent| extent.pages).sum()
    }

    /// The page after its highest.
    pub(crate) fn end(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end()).max().unwrap_or(0)
    }

    /// Adds `pages` in one piece, as low in the file as may be. On a full disk, small holes will do.
    pub(crate) fn reserve_whole(&mut self, pages: u64) -> Result<()> {
        if self.store.reserve.is_tight() && self.store.free_map.lock().lowest(pages).is_none() {
            return self.reserve(pages);
        }
        self.extents.push(self.store.allocate(pages, |free| free.claim(free.lowest(pages)?))?);
        Ok(())
    }

    /// Adds `pages` in any number of pieces.
    pub(crate) fn reserve(&mut self, mut pages: u64) -> Result<()> {
        while pages > 0 {
            let next = self.extents.last().map(|last| Extent { start: last.end(), pages });
            let extent = self.store.allocate(pages, |free| {
                next.and_then(|next| free.claim(next))
                    .or_else(|| free.take_whole(pages))
                    .or_else(|| free.take_piece(self.store.reserve.is_tight()))
            })?;
            match self.extents.last_mut() {
                Some(last) if last.end() == extent.start => last.pages += extent.pages,
                _ => self.extents.push(extent),
            }
            pages -= extent.pages;
        }
        Ok(())
    }

    /// A copy in other pages, if any of these lie from `limit` on and `destination` has room.
    pub(crate) fn moved(&self, limit: u64, destination: Destination) -> Result<Option<Self>> {
        if self.end() <= limit {
            return Ok(None);
        }
        let pages = self.pages();
        let extents = match destination {
            Destination::Below => self.store.free_map.lock().take_below(pages, limit),
            Destination::End => {
                let _resizing = self.store.resizing.lock();
                let mut free_map = self.store.free_map.lock();
                let added = self.store.grow_locked(&mut free_map, pages)?;
                free_map.claim(added).map(|extent| vec![extent])
            }
        };
        let Some(extents) = extents else { return Ok(None) };
        let copy = Self { store: Arc::clone(&self.store), extents, lease: None };
        for page in (0..pages).step_by(STEP_BYTES / PAGE_BYTES) {
            with_scratch(STEP_BYTES.min(((pages - page) * PAGE) as usize), |buf| {
                self.read_at(page, buf)?;
                copy.write_at(page, buf)
            })?;
        }
        Ok(Some(copy))
    }

    /// Appends `len` bytes from `page` on, unverified.
    pub(crate) fn append_to(&self, page: u64, len: usize, out: &mut Vec<u8>) -> Result<()> {
        fewsync_disk::reserve_memory(self.store.file.path(), out, len)?;
        (0..len).step_by(STEP_BYTES).try_for_each(|done| {
            let len = STEP_BYTES.min(len - done);
            with_scratch(len.next_multiple_of(PAGE_BYTES), |buf| {
                self.read_at(page + done as u64 / PAGE, buf)?;
                out.extend_from_slice(&buf[..len]);
                Ok(())
            })
        })
    }

    /// Writes `bytes`, for which it has room from `page` on, and zeros to the end of their last page.
    pub(crate) fn fill(&self, page: u64, bytes: &[u8]) -> Result<()> {
        bytes.chunks(STEP_BYTES).enumerate().try_for_each(|(step, piece)| {
            with_scratch(piece.len().next_multiple_of(PAGE_BYTES), |buf| {
                buf[..piece.len()].copy_from_slice(piece);
                buf[piece.len()..].fill(0);
                self.write_at(page + (step * STEP_BYTES) as u64 / PAGE, buf)
            })
        })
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

    pub(crate) fn encode(&self, layout: &mut Layout, out: &mut Vec<u8>) {
        let extents = match layout {
            Layout::Actual => &self.extents[..],
            Layout::Packed { next_page } => {
                let start = std::mem::replace(next_page, *next_page + self.pages());
                &[Extent { start, pages: self.pages() }]
            }
        };
        put_varint(out, extents.len() as u64);
        for extent in extents {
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
        let lease = store.loading.lock().as_ref().map(|loading| Arc::clone(&loading.lease));
        Some(Self { store: Arc::clone(store), extents, lease })
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        // A read-only opening has the free map of its newest root, which may reach these pages too.
        if self.lease.is_none() {
            let (mut withheld, mut free_map) =
                (self.store.withheld.lock(), self.store.free_map.lock());
            self.extents.iter().for_each(|extent| withheld.free(*extent, &mut free_map));
        }
    }
}
