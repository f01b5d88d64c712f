//! A copy of the finished WAL somewhere else, with a catalog of its own.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::codec::Decoder;
use fewsync_disk::sync::Mutex;
use fewsync_disk::{Archive, ErrorKind, checksum};

use super::SharedDir;
use super::catalog::{Catalog, Cluster, DirectoryId, Stretch, clip, put_stretches, take_stretches};
use super::files::WalFiles;
use crate::store::FileName;
use crate::store::copy::copy_segment;
use crate::wal::{Layout, Tli};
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

pub(crate) fn encode_catalog(catalog: &Catalog) -> Vec<u8> {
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
    decode_catalog(archive, &bytes).map(Some)
}

/// `archive` is where it came from.
pub(crate) fn decode_catalog(archive: &dyn Archive, bytes: &[u8]) -> Result<Catalog> {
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
    decode(&mut fields).ok_or_else(|| {
        failure(archive, CATALOG_NAME, ErrorKind::Damaged, "damaged: it fails its checksum")
    })
}

impl WalFiles {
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
    pub(crate) archive: Arc<dyn Archive>,
    /// Held while the archive's catalog is changed.
    writing: Mutex<()>,
    /// The archive's catalog, once it has been read. A new archive's lists no WAL.
    uploaded: Mutex<Option<Catalog>>,
}

impl Uploader {
    pub(crate) fn new(archive: Arc<dyn Archive>) -> Self {
        Self { archive, writing: Mutex::default(), uploaded: Mutex::default() }
    }

    /// The archive, once it has proved to be this directory's and holds some of its WAL.
    pub(crate) fn files(&self) -> Option<WalFiles> {
        let catalog =
            self.uploaded.lock().clone().filter(|catalog| !catalog.stretches.is_empty())?;
        Some(WalFiles::of_archive(&self.archive, catalog))
    }

    /// What is held and not uploaded, one segment each. It includes the segment that is being filled.
    pub(super) fn outstanding<'a>(
        &self,
        catalog: &'a Catalog,
    ) -> impl Iterator<Item = Stretch> + use<'a> {
        let layout = catalog.layout();
        let uploaded = self.uploaded.lock().clone().map(|own| own.stretches).unwrap_or_default();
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

    /// The archive's catalog, which must be that of the directory that `own` is of.
    fn claim(&self, own: &Catalog) -> Result<Catalog> {
        if let Some(uploaded) = &*self.uploaded.lock() {
            return Ok(uploaded.clone());
        }
        let found = read_catalog(&*self.archive)?;
        let found = found.unwrap_or(Catalog { stretches: Vec::new(), ..own.clone() });
        let other = if found.cluster != own.cluster {
            format!("the WAL of another cluster, {}", found.cluster.system_id)
        } else if !found.lineage.agrees_with(&own.lineage) {
            "another history of this cluster; use a new prefix".into()
        } else if found.directory != own.directory {
            "the WAL of another receiver's directory; use a new prefix".into()
        } else {
            return Ok(self.uploaded.lock().insert(found).clone());
        };
        Err(Error::Refused(format!("{} holds {other}", self.archive)))
    }

    fn publish(&self, next: Catalog) -> Result<()> {
        self.put(CATALOG_NAME, &mut &*encode_catalog(&next))?;
        *self.uploaded.lock() = Some(next);
        Ok(())
    }

    /// Uploads one segment, if there is one, and says which.
    pub(crate) fn step(&self, files: &WalFiles) -> Result<Option<Stretch>> {
        let _writing = self.writing.lock();
        let before = self.claim(&files.catalog)?;
        let (mut next, piece) = (before.clone(), self.backlog(&files.catalog).next());
        if let Some(piece) = &piece {
            let is_extended = |done: &&mut Stretch| {
                done.tli() == piece.tli()
                    && (done.wal.start..=done.wal.end).contains(&piece.wal.start)
            };
            match next.stretches.iter_mut().find(is_extended) {
                Some(done) => done.wal.end = piece.wal.end,
                None => {
                    self.put_histories(files, files.catalog.highest_timeline())?;
                    next.stretches.push(piece.clone());
                }
            }
            self.put_segment(files, piece.tli(), piece.wal.start)?;
        }
        // The archive follows the directory from timeline to timeline, as far as it has their WAL.
        let Some(last) = next.stretches.last().map(Stretch::tli) else { return Ok(None) };
        let newest = files.catalog.lineage.timelines().rfind(|own| next.end_of(*own).is_some());
        next.lineage = files.lineage_of(newest.unwrap_or(last))?;
        if next != before {
            self.publish(next)?;
        }
        Ok(piece)
    }

    /// Removes the archive's WAL before `start`, which begins a segment that it holds.
    pub(crate) fn remove_before(&self, start: Lsn) -> Result<()> {
        let writing = self.writing.lock();
        let Some(WalFiles { catalog: mut next, .. }) = self.files() else { return Ok(()) };
        let layout = next.layout();
        if start > next.start() {
            clip(&mut next.stretches, start, next.lineage.timeline);
            self.publish(next)?;
        }
        drop(writing);
        let archive = &*self.archive;
        for file in archive.list().map_err(|cause| io_failure(archive, "", "list", cause))? {
            let segment = FileName::parse(&file.name).and_then(|form| form.segment(layout));
            if segment.is_some_and(|(_, segment)| segment < start) {
                let removed = archive.remove(&file.name);
                removed.map_err(|cause| io_failure(archive, &file.name, "remove", cause))?;
            }
        }
        Ok(())
    }

    fn put_histories(&self, files: &WalFiles, newest: Tli) -> Result<()> {
        for timeline in files
            .folder(newest)
            .place
            .histories()?
            .into_iter()
            .filter(|timeline| *timeline <= newest)
        {
            files
                .history(timeline)?
                .iter()
                .try_for_each(|history| self.put(&timeline.history_name(), &mut &**history))?;
        }
        Ok(())
    }

    fn put_segment(&self, files: &WalFiles, timeline: Tli, segment: Lsn) -> Result<()> {
        // The upload lets the local copy go, so it must be sound.
        for held in files.catalog.of_timeline(timeline).filter(|held| held.wal.contains(&segment)) {
            copy_segment(files.scanner(timeline), held.wal.clone(), segment, &mut |_| Ok(()))?;
        }
        let folder = files.folder(timeline);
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

impl SharedDir {
    /// Uploads every finished segment, on this thread.
    pub fn upload_all(&self, archive: Arc<dyn Archive>) -> Result<()> {
        let uploader = Uploader::new(archive);
        while uploader.step(&self.files()?)?.is_some() {}
        Ok(())
    }
}
