//! The directory in which a restored file is put, which for PostgreSQL is `pg_wal`.

use std::path::Path;

use fewsync_disk::{Access, ErrorKind, File, SyncSite, Volume};

use super::source::Opened;
use crate::error::{io_error, require};
use crate::receiver::directory::{Availability, Cluster, end_in};
use crate::store::copy::copy_segment;
use crate::store::{Place, Scanner};
use crate::wal::Tli;
use crate::{Error, Lsn, Result};

const DRAFT: &str = ".fewsync-restore";

pub(super) struct PgWal(pub(super) Place);

/// A copy that has no name yet. Dropping it removes it.
pub(super) struct Draft<'a> {
    place: &'a Place,
    file: File,
}

/// A file that is damaged gives `None`. One that cannot be read may hold anything, so that is an error.
fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::Store(error)) if error.kind() == ErrorKind::Io => Err(error.into()),
        read => Ok(read.ok()),
    }
}

impl PgWal {
    pub(super) fn of(target: &Path) -> Self {
        let dir = target.parent().filter(|dir| !dir.as_os_str().is_empty());
        Self(Place::new(&Volume::default(), dir.unwrap_or(Path::new("."))))
    }

    pub(super) fn has(&self, name: &str) -> Result<bool> {
        let path = self.0.dir.join(name);
        match path.metadata() {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(false),
            metadata => Ok(metadata.map_err(io_error("look at it", &path))?.is_file()),
        }
    }

    /// Reads a segment from the file of this name alone. PostgreSQL knows only the plain one.
    fn scanner(&self, cluster: Cluster, timeline: Tli, segment: Lsn, name: &str) -> Scanner {
        Scanner::new(&cluster.folder(&self.0, timeline), [(segment, name.into())].into())
    }

    /// Whether it has the whole file already.
    pub(super) fn has_whole(
        &self,
        name: &str,
        Availability { cluster, .. }: &Availability,
    ) -> Result<bool> {
        let (true, Some((timeline, segment))) = (self.has(name)?, cluster.layout.parse_name(name))
        else {
            return self.has(name);
        };
        let (scanner, whole) = (
            self.scanner(*cluster, timeline, segment, name),
            segment..cluster.layout.segment_end(segment),
        );
        Ok(unless_damaged(copy_segment(scanner, whole, segment, &mut |_| Ok(())))?.is_some())
    }

    /// The end of the last whole record in its copy of a segment, or else where the segment begins.
    pub(super) fn end_of(&self, cluster: Cluster, timeline: Tli, segment: Lsn) -> Result<Lsn> {
        let name = cluster.layout.name(timeline, segment);
        if !self.has(&name)? {
            return Ok(segment);
        }
        let end = end_in(self.scanner(cluster, timeline, segment, &name), segment);
        Ok(unless_damaged(end)?.unwrap_or(segment))
    }

    pub(super) fn draft(
        &self,
        opened: Opened,
        name: &str,
        availability: &Availability,
    ) -> Result<Draft<'_>> {
        let Availability { cluster, size, held, .. } = *availability;
        let own_name = format!("{DRAFT}.{}", self.0.volume.nonce());
        let draft =
            Draft { place: &self.0, file: self.0.open_buffered(&own_name, Access::CreateNew)? };
        let has_travelled = matches!(opened, Opened::Client(_));
        opened.send(name, &mut |bytes| Ok(draft.file.write(bytes, draft.file.size())?))?;
        if let Some((timeline, segment)) = cluster.layout.parse_name(name).filter(|_| has_travelled)
        {
            require!(draft.file.size() == size, "it sent {} bytes of {size}", draft.file.size());
            let scanner = self.scanner(cluster, timeline, segment, &own_name);
            copy_segment(scanner, segment..segment + held, segment, &mut |_| Ok(()))?;
        }
        Ok(draft)
    }
}

impl Draft<'_> {
    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// The target appears whole or not at all. PostgreSQL syncs what it keeps.
    pub(super) fn rename(self, target: &Path) -> Result<()> {
        Ok(self.place.volume.rename(self.file.path(), target)?)
    }

    /// Makes it a file of `pg_wal`. PostgreSQL takes those for durable, and replays them as they are.
    pub(super) fn install(self, name: &str) -> Result<()> {
        let Place { volume, dir, .. } = self.place;
        self.file.sync(SyncSite("pg_wal.file"))?;
        volume.rename(self.file.path(), &dir.join(name))?;
        Ok(volume.sync_dir(dir, SyncSite("pg_wal.name"))?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.place.volume.discard(self.file.path());
    }
}

/// Places a segment in a `pg_wal` on any disk, as a restore does with the unfinished one.
pub fn install_on(volume: &Volume, pg_wal: &Path, name: &str, segment: &[u8]) -> Result<()> {
    let place = Place::new(volume, pg_wal);
    let draft = Draft { place: &place, file: place.open_buffered(DRAFT, Access::CreateNew)? };
    draft.file.write(segment, 0)?;
    draft.install(name)
}
