//! Adds one backup to a receiver's directory, whole or not at all.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use fewsync_disk::{DirLock, SyncSite, Volume};
use jiff::{SignedDuration, Timestamp};

use super::codec::BackupCompression;
use super::manifest::{FileSum, crc32c};
use super::pieces::{self, Tee};
use super::record::{Piece, RECORD_SUFFIX, Record, Tablespace, TarArchive};
use super::{Backup, BackupStore};
use crate::error::unwrap_io;
use crate::store::Place;
use crate::wal::Tli;
use crate::{Error, FORMAT_VERSION, Lsn, Result};

const NAME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// The receiver takes the lock for a moment now and then, and for longer when a backup expires.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// A backup in the making. Dropping it unfinished removes its files.
#[derive(Debug)]
pub struct BackupWriter {
    store: BackupStore,
    compression: BackupCompression,
    record: Record,
    files: FileSum,
    _lock: DirLock,
}

fn malformed(cause: io::Error) -> Error {
    unwrap_io(cause, |cause| Error::Protocol(format!("the server's backup is malformed: {cause}")))
}

/// The time, or just after the newest backup's name if the clock has not passed that.
fn new_name(store: &BackupStore) -> Result<String> {
    let parse = |record: &Record| {
        let time = jiff::civil::DateTime::strptime(NAME_FORMAT, &record.name).ok()?;
        jiff::tz::Offset::UTC
            .to_timestamp(time)
            .ok()?
            .checked_add(SignedDuration::from_secs(1))
            .ok()
    };
    let earliest = store.records()?.last().and_then(parse).unwrap_or_default();
    Ok(Timestamp::now().max(earliest).strftime(NAME_FORMAT).to_string())
}

impl BackupWriter {
    /// Begins one in a receiver's directory on any disk.
    pub fn begin_on(
        volume: &Volume,
        dir: &Path,
        system_id: u64,
        compression: BackupCompression,
    ) -> Result<Self> {
        Self::begin(&Place::new(volume, dir), system_id, compression)
    }

    pub(super) fn begin(
        place: &Place,
        system_id: u64,
        compression: BackupCompression,
    ) -> Result<Self> {
        let (store, began) = (BackupStore::of_directory(place), Instant::now());
        place.volume.create_dirs(&store.place.dir)?;
        place.share(&store.place.dir)?;
        place.volume.sync_dir(&place.dir, SyncSite("backup.create.name"))?;
        let lock = loop {
            match store.try_lock()? {
                Some(lock) => break lock,
                None if began.elapsed() < LOCK_PATIENCE => std::thread::sleep(LOCK_PATIENCE / 100),
                None => {
                    let dir = place.dir.display();
                    return Err(Error::Refused(format!(
                        "{dir}: another backup is being taken here"
                    )));
                }
            }
        };
        store.place.remove_drafts()?;
        store.remove_leftovers()?;
        let record = Record {
            format: FORMAT_VERSION,
            name: new_name(&store)?,
            system_id,
            start: 0,
            end: 0,
            timeline: 0,
            finished: 0,
            standby_names: String::new(),
            codec: compression.codec,
            archives: Vec::new(),
            manifest: Piece::default(),
        };
        Ok(Self { store, compression, record, files: FileSum::default(), _lock: lock })
    }

    pub(super) fn note_standby_names(&mut self, setting: String) {
        self.record.standby_names = setting;
    }

    pub(super) fn name(&self) -> &str {
        &self.record.name
    }

    /// Stores the tar archive of the data directory, or of the tablespace with this id and location.
    pub fn add_archive(
        &mut self,
        tablespace: Option<(u32, String)>,
        tar: &mut dyn Read,
    ) -> Result<()> {
        let tablespace = tablespace.map(|(oid, location)| Tablespace { oid, location });
        let (record, files) = (&self.record, &mut self.files);
        let mut label_time = 0;
        let mut inspect = |tee: &mut Tee<'_>| {
            for entry in tar::Archive::new(&mut *tee).entries()? {
                let mut entry = entry?;
                if *entry.path_bytes() == *b"backup_label" {
                    label_time = entry.header().mtime()?;
                }
                files.read(&mut entry, tablespace.as_ref(), |_| Ok(()))?;
            }
            tee.finish().map(|()| tee.bytes)
        };
        let name = |number| record.piece_name(tablespace.as_ref(), number);
        let (bytes, pieces) =
            pieces::store(&self.store.place, name, self.compression, tar, |tee| {
                inspect(tee).map_err(malformed)
            })?;
        // Commits have the server's times, and its clock may be ahead of this one.
        let label_time = Timestamp::from_second(label_time as i64).unwrap_or_default();
        self.record.finished = self.record.finished.max(label_time.as_microsecond());
        self.record.archives.push(TarArchive { tablespace, bytes, pieces });
        Ok(())
    }

    /// Stores the manifest, which must list just the files of the archives.
    pub fn add_manifest(&mut self, manifest: &mut dyn Read) -> Result<()> {
        let (mut crc, mut bytes, mut buf) = (crc32c(), 0, vec![0; 64 << 10]);
        self.store.place.put_file(&self.record.manifest_file().0, |write| {
            while let count @ 1.. = manifest.read(&mut buf).map_err(malformed)? {
                crc.update(&buf[..count]);
                write(&buf[..count])?;
                bytes += count as u64;
            }
            Ok::<_, Error>(())
        })?;
        self.record.manifest = Piece { bytes, crc32c: crc.finalize() as u32 };
        self.store.check_manifest(&self.record, &self.files)
    }

    /// Lists the backup, which needs `wal`, and which ended at `finished`.
    pub fn finish(
        mut self,
        timeline: Tli,
        wal: Range<Lsn>,
        finished: std::time::SystemTime,
    ) -> Result<Backup> {
        let record = &mut self.record;
        crate::error::require!(record.manifest.bytes > 0, "the server sent no manifest");
        (record.timeline, record.start, record.end) = (timeline.0, wal.start.get(), wal.end.get());
        let finished = Timestamp::try_from(finished).unwrap_or_default().as_microsecond();
        // The server's time is in whole seconds. If it is ahead, the end of that second is safe.
        record.finished =
            if record.finished > finished { record.finished + 1_000_000 } else { finished };
        let (name, text) = (record.file_name(RECORD_SUFFIX), record.encode());
        self.store.place.put_file(&name, |write| write(text.as_bytes()))?;
        Ok(self.record.to_backup(true))
    }
}

impl Drop for BackupWriter {
    fn drop(&mut self) {
        if let Err(error) = self.store.remove_leftovers() {
            tracing::warn!(%error, "the files of an unfinished backup stay until the next one");
        }
    }
}
