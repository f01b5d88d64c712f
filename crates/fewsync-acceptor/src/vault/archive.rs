//! A copy of the finished WAL somewhere else, with a catalog of its own.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::codec::Decoder;
use fewsync_disk::sync::Mutex;
use fewsync_disk::{Archive, ErrorKind, checksum};

use super::Shelf;
use super::catalog::{Catalog, Cluster, DirectoryId, Stretch, put_stretches, take_stretches};
use super::library::Library;
use crate::store::copy::copy_segment;
use crate::wal::{Layout, Lineage, Tli};
use crate::{Error, FORMAT_VERSION, Lsn, Result};

const CATALOG_NAME: &str = "fewsync.catalog";
const MAGIC: [u8; 8] = *b"fewswalc";
const MAX_CATALOG_BYTES: u64 = 4 << 20;

fn failure(
    archive: &dyn Archive,
    name: &str,
    kind: ErrorKind,
    message: impl fmt::Display,
) -> Error {
    fewsync_disk::Error::new(kind, &Path::new(&archive.to_string()).join(name), message.to_string())
        .into()
}

fn encode(catalog: &Catalog) -> Vec<u8> {
    let Layout { magic, page_bytes, segment_bytes } = catalog.layout();
    let mut out = MAGIC.to_vec();
    out.extend(
        [FORMAT_VERSION, magic.into(), page_bytes as u32, segment_bytes as u32]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    out.extend(catalog.cluster.system_id.to_le_bytes());
    out.extend(catalog.directory.0.to_le_bytes());
    put_stretches(&mut out, &catalog.stretches, &catalog.lineage);
    out.extend(checksum(0, &out).to_le_bytes());
    out
}

fn decode(fields: &mut Decoder<'_>) -> Option<Catalog> {
    let layout =
        Layout::new(fields.u32()?.try_into().ok()?, fields.u32()?.into(), fields.u32()?.into())
            .ok()?;
    let (system_id, directory) = (fields.u64()?, DirectoryId(fields.u64()?));
    let (stretches, lineage) = take_stretches(fields)?;
    Some(Catalog { directory, cluster: Cluster { system_id, layout }, stretches, lineage })
}

fn io_failure(archive: &dyn Archive, name: &str, action: &str, cause: std::io::Error) -> Error {
    let path = std::path::Path::new(&archive.to_string()).join(name);
    fewsync_disk::Error::io_only(action, &path, cause).into()
}

fn read_catalog(archive: &dyn Archive) -> Result<Option<Catalog>> {
    let (unreadable, mut bytes) =
        (|cause| io_failure(archive, CATALOG_NAME, "read", cause), Vec::new());
    let Some(stored) = archive.get(CATALOG_NAME).map_err(unreadable)? else { return Ok(None) };
    stored.take(MAX_CATALOG_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    let sound = bytes
        .split_last_chunk()
        .filter(|(content, sum)| checksum(0, content).to_le_bytes() == **sum);
    let mut fields = Decoder::new(
        sound.and_then(|(content, _)| content.strip_prefix(&MAGIC)).unwrap_or_default(),
    );
    if let Some(newer) = fields.u32().filter(|version| *version > FORMAT_VERSION) {
        return Err(fewsync_disk::Error::unsupported_version(
            Path::new(&archive.to_string()),
            newer,
            FORMAT_VERSION,
        )
        .into());
    }
    decode(&mut fields).map(Some).ok_or_else(|| {
        failure(archive, CATALOG_NAME, ErrorKind::Damaged, "damaged: it fails its checksum")
    })
}

impl Library {
    pub(crate) fn open_archive(archive: &Arc<dyn Archive>) -> Result<Self> {
        let catalog = read_catalog(&**archive)?;
        let missing = || {
            failure(
                &**archive,
                CATALOG_NAME,
                ErrorKind::NotFound,
                "it is missing, so no WAL has been uploaded there",
            )
        };
        Ok(Self::of_archive(archive, catalog.ok_or_else(missing)?))
    }
}

/// Uploads finished segments in order. The archive's catalog is the only record of how far it has come.
#[derive(Debug)]
pub(crate) struct Uploader {
    archive: Arc<dyn Archive>,
    /// `None` until the archive's catalog has been read.
    uploaded: Mutex<Option<Vec<Stretch>>>,
}

impl Uploader {
    pub(crate) fn new(archive: Arc<dyn Archive>) -> Self {
        Self { archive, uploaded: Mutex::default() }
    }

    /// What is held and not uploaded, one segment each. It includes the segment that is being filled.
    pub(super) fn outstanding<'a>(
        &self,
        catalog: &'a Catalog,
    ) -> impl Iterator<Item = Stretch> + use<'a> {
        let (layout, uploaded) =
            (catalog.layout(), self.uploaded.lock().clone().unwrap_or_default());
        let pieces = catalog.stretches.iter().flat_map(move |held| {
            let piece = move |segment| {
                Stretch::new(held.tli(), segment..layout.segment_end(segment).min(held.wal.end))
            };
            layout.segments(held.wal.start, held.wal.end).map(piece)
        });
        let covers = |done: &Stretch, piece: &Stretch| {
            done.timeline == piece.timeline
                && done.wal.start <= piece.wal.start
                && piece.wal.end <= done.wal.end
        };
        pieces.filter(move |piece| !uploaded.iter().any(|done| covers(done, piece)))
    }

    /// Those of them that will not grow.
    pub(crate) fn backlog<'a>(
        &'a self,
        catalog: &'a Catalog,
    ) -> impl Iterator<Item = Stretch> + 'a {
        let grows = |piece: &Stretch| {
            let is_last = catalog
                .stretches
                .last()
                .is_some_and(|own| (own.timeline, own.wal.end) == (piece.timeline, piece.wal.end));
            is_last && piece.wal.end < catalog.layout().segment_end(piece.wal.start)
        };
        self.outstanding(catalog).filter(move |piece| !grows(piece))
    }

    /// Uploads one segment, if there is one, and says which.
    pub(crate) fn step(&self, library: &Library) -> Result<Option<Stretch>> {
        let catalog = &library.catalog;
        if self.uploaded.lock().is_none() {
            let found = read_catalog(&*self.archive)?;
            if let Some(other) = found.as_ref().filter(|found| found.cluster != catalog.cluster) {
                let (archive, other) = (&self.archive, other.cluster.system_id);
                return Err(Error::Refused(format!(
                    "{archive} holds the WAL of another cluster, {other}"
                )));
            }
            if found.as_ref().is_some_and(|found| !found.lineage.agrees_with(&catalog.lineage)) {
                return Err(Error::Refused(format!(
                    "{} holds another history of this cluster; use a new prefix",
                    self.archive
                )));
            }
            if found.as_ref().is_some_and(|found| found.directory != catalog.directory) {
                return Err(Error::Refused(format!(
                    "{} holds the WAL of another receiver's directory; use a new prefix",
                    self.archive
                )));
            }
            *self.uploaded.lock() = Some(found.map(|found| found.stretches).unwrap_or_default());
        }
        let Some(piece) = self.backlog(catalog).next() else { return Ok(None) };
        let (timeline, mut stretches) =
            (piece.tli(), self.uploaded.lock().clone().unwrap_or_default());
        match stretches.iter_mut().find(|done| {
            done.tli() == timeline && (done.wal.start..=done.wal.end).contains(&piece.wal.start)
        }) {
            Some(done) => done.wal.end = piece.wal.end,
            None => {
                self.put_histories(library, timeline)?;
                stretches.push(piece.clone());
            }
        }
        self.put_segment(library, timeline, piece.wal.start)?;
        let newest = stretches.last().map_or(timeline, Stretch::tli);
        let lineage = Lineage::parse(newest, &library.history(newest)?.unwrap_or_default())?;
        let next =
            Catalog { directory: catalog.directory, cluster: catalog.cluster, stretches, lineage };
        self.put(CATALOG_NAME, &mut &*encode(&next))?;
        *self.uploaded.lock() = Some(next.stretches);
        Ok(Some(piece))
    }

    fn put_histories(&self, library: &Library, newest: Tli) -> Result<()> {
        for timeline in library
            .folder(newest)
            .place
            .histories()?
            .into_iter()
            .filter(|timeline| *timeline <= newest)
        {
            library
                .history(timeline)?
                .iter()
                .try_for_each(|history| self.put(&timeline.history_name(), &mut &**history))?;
        }
        Ok(())
    }

    fn put_segment(&self, library: &Library, timeline: Tli, segment: Lsn) -> Result<()> {
        // The upload lets the local copy go, so it must be sound.
        for held in library.catalog.of_timeline(timeline).filter(|held| held.wal.contains(&segment))
        {
            copy_segment(library.scanner(timeline), held.wal.clone(), segment, &mut |_| Ok(()))?;
        }
        let folder = library.folder(timeline);
        for name in folder.names(segment) {
            if let Some(mut stored) = folder.open_stored(&name)? {
                return self.put(&name, &mut stored);
            }
        }
        Err(fewsync_disk::Error::new(
            ErrorKind::NotFound,
            &folder.path(&folder.final_name(segment)),
            "",
        )
        .missing_is_damage()
        .into())
    }

    fn put(&self, name: &str, content: &mut dyn Read) -> Result<()> {
        let put = self.archive.put(name, content);
        put.map_err(|cause| io_failure(&*self.archive, name, "upload", cause))
    }
}

impl Shelf {
    /// Uploads every finished segment, on this thread.
    pub fn upload_all(&self, archive: Arc<dyn Archive>) -> Result<()> {
        let uploader = Uploader::new(archive);
        while uploader.step(&self.library()?)?.is_some() {}
        Ok(())
    }
}
