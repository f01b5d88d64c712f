//! Which file holds which segment.

use std::collections::BTreeMap;

use fewsync_disk::{Access, AlignedBuf, ErrorKind, PAGE_BYTES, Result};

use super::Control;
use super::folder::{FileName, Folder, SPARE};
use crate::Lsn;

#[derive(Debug, Default)]
pub(super) struct Listing {
    /// The name of each segment, from the store's start on.
    pub(super) segments: BTreeMap<Lsn, String>,
    /// Unused spares, second names, and segments whose removal a crash undid.
    pub(super) strays: Vec<String>,
    /// The end of the last segment that has its final name. All before it was durable.
    pub(super) finished: Lsn,
}

impl Listing {
    pub(super) fn read(folder: &Folder, control: &Control) -> Result<Self> {
        let (mut listing, layout) = (Self::default(), folder.layout);
        let names = folder.place.volume.list(&folder.place.dir)?;
        let (spares, mut others): (Vec<_>, _) =
            names.into_iter().partition(|name| name.starts_with(SPARE));
        others.sort_by_key(|name| FileName::parse(name).map(FileName::doubt));
        for name in others.into_iter().chain(spares) {
            let form =
                FileName::parse(&name).filter(|form| !form.is_partial || form.packing.is_none());
            let segment = match form.and_then(|form| form.segment(layout)) {
                Some((timeline, segment))
                    if timeline == folder.timeline && segment >= control.floor =>
                {
                    Some(segment)
                }
                None if name.starts_with(SPARE) => segment_in_spare(folder, &name)?,
                _ => continue,
            };
            let is_new = |segment: &Lsn| {
                *segment >= layout.segment_of(control.start)
                    && !listing.segments.contains_key(segment)
            };
            let Some(segment) = segment.filter(is_new) else {
                listing.strays.push(name);
                continue;
            };
            if is_finished(&name) {
                listing.finished = listing.finished.max(layout.segment_end(segment));
            }
            listing.segments.insert(segment, name);
        }
        Ok(listing)
    }

    /// The segments that a crash left under a spare's name.
    pub(super) fn in_spares(&self) -> BTreeMap<Lsn, String> {
        let spares = self.segments.iter().filter(|(_, name)| name.starts_with(SPARE));
        spares.map(|(segment, name)| (*segment, name.clone())).collect()
    }
}

pub(super) fn is_finished(name: &str) -> bool {
    FileName::parse(name).is_some_and(|form| !form.is_partial)
}

/// A reused file shows a segment from before the store's start, until it is overwritten.
fn segment_in_spare(folder: &Folder, name: &str) -> Result<Option<Lsn>> {
    match folder.open(name, Access::Read) {
        Ok(file) if file.size() >= PAGE_BYTES as u64 => {
            let mut page = AlignedBuf::zeroed(PAGE_BYTES);
            file.read(&mut page, 0)?;
            Ok(folder.layout.segment_by_header(&page))
        }
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(None),
    }
}
