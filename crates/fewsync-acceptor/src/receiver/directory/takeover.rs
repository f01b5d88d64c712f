//! WAL that `pg_receivewal` wrote, of which only the files tell.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use fewsync_disk::{Access, Error, ErrorKind, SyncSite, Volume};

use super::catalog::{Catalog, Cluster, Stretch};
use crate::store::{FileName, FileReader, Packing, Place, Scanner};
use crate::wal::{Boundary, Layout, Lineage, Tli};
use crate::{Lsn, Result};

fn unpacked(place: &Place, name: &str) -> Result<Box<dyn Read + Send>> {
    let packing = FileName::parse(name).and_then(|form| form.packing);
    Ok(Packing::unpack(packing, FileReader::new(place.open_buffered(name, Access::Read)?)))
}

pub(super) fn is_packed_partial(name: &str) -> bool {
    FileName::parse(name).is_some_and(|form| form.is_partial && form.packing.is_some())
}

/// Turns each compressed unfinished segment into a plain one. It ends wherever its writer did.
pub(super) fn unpack_partials(place: &Place) -> Result<()> {
    for name in place.volume.list(&place.dir)?.iter().filter(|name| is_packed_partial(name)) {
        let plain = format!("{}.partial", &name[..24]);
        // Where there is a plain one too, each holds a beginning of the same WAL.
        let file = match place.open_buffered(&plain, Access::Write) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                place.open_buffered(&plain, Access::CreateNew)
            }
            opened => opened,
        }?;
        let (mut bytes, mut buf, mut offset) =
            (unpacked(place, name)?.take(1 << 30), vec![0; 64 << 10], 0);
        loop {
            match bytes.read(&mut buf) {
                Ok(count @ 1..) => {
                    offset += file.write(&buf[..count], offset).map(|()| count as u64)?
                }
                Err(cause) if cause.kind() != std::io::ErrorKind::UnexpectedEof => {
                    let damage = |cause| Error::damaged(&place.dir.join(name), offset, cause);
                    return Err(cause.downcast().unwrap_or_else(damage).into());
                }
                _ => break,
            }
        }
        file.sync(SyncSite("takeover.file"))?;
        place.volume.sync_dir(&place.dir, SyncSite("takeover.name"))?;
        place.volume.remove(&place.dir.join(name))?;
        place.volume.sync_dir(&place.dir, SyncSite("takeover.remove"))?;
    }
    Ok(())
}

/// The first step of a takeover, in a directory on any disk.
pub fn unpack_partials_on(volume: &Volume, dir: &Path) -> Result<()> {
    unpack_partials(&Place::new(volume, dir))
}

/// What the newest segment that has a first page says.
fn cluster_of(place: &Place, names: &[String]) -> Result<Option<Cluster>> {
    for name in names.iter().rev().filter(|name| FileName::parse(name).is_some()) {
        let mut header = Vec::new();
        let read = unpacked(place, name)?.take(512).read_to_end(&mut header);
        let is_unpacked = match read.map_err(std::io::Error::downcast::<Error>) {
            Err(Ok(of_the_file)) => return Err(of_the_file.into()),
            read => read.is_ok(),
        };
        match Layout::of_first_page(&header) {
            Some((layout, system_id)) => return Ok(Some(Cluster { system_id, layout })),
            None if is_unpacked
                && name.ends_with(".partial")
                && header.iter().all(|byte| *byte == 0) => {}
            None => {
                return Err(Error::damaged(
                    &place.dir.join(name),
                    0,
                    "it does not begin as a WAL segment does",
                )
                .into());
            }
        }
    }
    Ok(None)
}

/// Adds the timelines that are newer than any in `known`, and says whether there are such.
pub(super) fn extend(place: &Place, known: &mut Option<Catalog>) -> Result<bool> {
    let names = place.volume.list(&place.dir)?;
    let cluster = match known {
        Some(known) => known.cluster,
        None => match cluster_of(place, &names)? {
            Some(cluster) => cluster,
            None => return Ok(false),
        },
    };
    let (layout, mut is_finished) = (cluster.layout, BTreeMap::<(Tli, Lsn), bool>::new());
    for form in names.iter().filter_map(|name| FileName::parse(name)) {
        let is_new = |(timeline, _): &(Tli, Lsn)| {
            known.as_ref().is_none_or(|known| *timeline > known.highest_timeline())
        };
        if let Some(segment) = form.segment(layout).filter(is_new) {
            *is_finished.entry(segment).or_default() |= !form.is_partial;
        }
    }
    let Some(&(newest, _)) = is_finished.keys().next_back() else { return Ok(false) };
    let mut stretches: Vec<Stretch> = Vec::new();
    for ((timeline, segment), is_finished) in is_finished {
        let end = if is_finished {
            layout.segment_end(segment)
        } else {
            end_in(Scanner::new(&cluster.folder(place, timeline), BTreeMap::new()), segment)?
        };
        match stretches.last_mut() {
            Some(last) if (last.tli(), last.wal.end) == (timeline, segment) => last.wal.end = end,
            _ => stretches.push(Stretch::new(timeline, segment..end)),
        }
    }
    let history = cluster.folder(place, newest).read_history(newest)?.unwrap_or_default();
    let directory = known.as_ref().map(|known| known.directory).unwrap_or_default();
    stretches.splice(..0, known.take().into_iter().flat_map(|known| known.stretches));
    *known =
        Some(Catalog { directory, cluster, stretches, lineage: Lineage::parse(newest, &history)? });
    Ok(true)
}

/// The end of the last whole record in an unfinished segment.
pub(crate) fn end_in(mut scanner: Scanner, segment: Lsn) -> Result<Lsn> {
    let (mut parser, limit) = (
        scanner.folder.parser(Boundary::first(segment)),
        scanner.folder.layout.segment_end(segment),
    );
    while parser.at() < limit && scanner.step(&mut parser, limit)?.is_none() {}
    Ok(parser.whole().end)
}
