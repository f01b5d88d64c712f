//! A stored run as the directory sees it: its entry there, and the pages that it owns.

use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::{Body, Run, StoredRun};
use crate::store::{Blob, Destination, Layout, PAGE, Seal, Space, Store};
use crate::{Compression, Result};

/// The pages of one run or large value. They never change, and do not depend on where they lie.
#[derive(Clone, Copy)]
pub(crate) struct Object<'a> {
    /// Tells it from any other.
    pub(crate) seal: Seal,
    pub(crate) space: &'a Space,
    run: Option<&'a StoredRun>,
}

impl Object<'_> {
    pub(crate) fn bytes(&self) -> u64 {
        self.space.pages() * PAGE
    }

    /// Appends all its pages, verified.
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.space.append_to(0, self.bytes() as usize, out)?;
        match self.run {
            Some(run) => run.verify_whole(&out[start..]),
            None if self.seal.open(&out[start..]).is_some() => Ok(()),
            None => Err(self.space.damage(0, "a large value fails its checksum")),
        }
    }
}

impl Run {
    pub(crate) fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        let own = self.stored().map(|run| Object {
            seal: run.index_seal,
            space: &run.space,
            run: Some(run),
        });
        own.into_iter().chain(self.large_values())
    }

    fn large_values(&self) -> impl Iterator<Item = Object<'_>> {
        let stored = self.blobs.iter().filter_map(|blob| blob.stored());
        stored.map(|blob| Object { seal: blob.seal, space: &blob.space, run: None })
    }

    /// What it takes of the data file, with its index and large values.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.objects().map(|object| object.bytes()).sum()
    }

    /// The size of its blocks and large values.
    pub(crate) fn weight(&self) -> u64 {
        self.bytes + self.large_values().map(|object| object.bytes()).sum::<u64>()
    }

    pub(crate) fn is_stored_as(&self, compression: Compression) -> bool {
        self.stored().is_some_and(|stored| stored.compression == compression)
            && self.blobs.iter().all(|blob| blob.is_stored_as(compression))
    }

    /// The same run with what lay from the page `limit` on in other pages, if any could be moved.
    pub(crate) fn moved(&self, limit: u64, destination: Destination) -> Result<Option<Arc<Self>>> {
        let Some(stored) = self.stored() else { return Ok(None) };
        let (mut blobs, mut changed) = (self.blobs.clone(), false);
        for blob in &mut blobs {
            if let Some(moved) = blob.moved(limit, destination)? {
                (*blob, changed) = (moved, true);
            }
        }
        let own = stored.moved(limit, destination)?.map(Arc::new);
        let (true, Body::Stored(unmoved)) = (changed || own.is_some(), &self.body) else {
            return Ok(None);
        };
        let body = Body::Stored(own.unwrap_or_else(|| Arc::clone(unmoved)));
        let (first, last) = (self.first.clone(), self.last.clone());
        Ok(Some(Arc::new(Self { first, last, blobs, body, ..*self })))
    }

    /// Appends the directory's entry for a run that is in the data file.
    pub(crate) fn encode(&self, layout: &mut Layout, out: &mut Vec<u8>) {
        let stored = self.stored().expect("leaves hold only stored runs");
        out.push(stored.compression.code());
        stored.index_seal.encode(out);
        stored.space.encode(layout, out);
        let (filter_pages, blocks) = (stored.filter_pages as u64, stored.blocks as u64);
        for number in [filter_pages, blocks, self.bytes / PAGE, self.entries, self.tombstones] {
            put_varint(out, number);
        }
        put_bytes(out, &self.first);
        put_bytes(out, &self.last);
        put_varint(out, self.blobs.len() as u64);
        self.blobs.iter().for_each(|blob| blob.encode(layout, out));
    }

    pub(crate) fn decode(store: &Arc<Store>, fields: &mut Decoder<'_>) -> Option<Self> {
        let compression = Compression::from_code(fields.u8()?)?;
        let (index_seal, space) = (Seal::decode(fields)?, Space::decode(store, fields)?);
        let filter_pages: u32 = fields.varint()?;
        let pages = space.pages().checked_sub(index_seal.pages() + u64::from(filter_pages))?;
        let units = pages * PAGE / compression.unit_bytes() as u64;
        let blocks = fields.varint().filter(|blocks| (1..=units).contains(&(*blocks as u64)))?;
        let stored = StoredRun::new(space, index_seal, compression, blocks, filter_pages as usize);
        let (pages, entries): (u32, u32) = (fields.varint()?, fields.varint()?);
        Some(Self {
            bytes: u64::from(pages) * PAGE,
            entries: entries.into(),
            tombstones: fields.varint().filter(|count| *count <= entries.into())?,
            first: fields.bytes()?.into(),
            last: fields.bytes()?.into(),
            blobs: fields.list(|fields| Blob::decode(store, fields))?,
            seq: store.decoded_seq(),
            body: Body::Stored(Arc::new(stored)),
        })
    }
}
